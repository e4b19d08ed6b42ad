"""The public Sandbox."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Self

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.model import install
from nsgate.core.model.authorities import ca_bundles
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config, read_config
from nsgate.deploy.render import policy_engine
from nsgate.deploy.render.manifests import processes, render
from nsgate.deploy.sandbox._child import Child, environment
from nsgate.deploy.sandbox._plane import CONTROLLERS, HOST, ControlPlane, answers, free_port

# A config may need these or not, and a caller of the sandbox does not have to know which.
_ON_DEMAND = ("webhook", "controller")


def _load(config: str | Path | None) -> Config:
    if isinstance(config, Path):
        return read_config(str(config))
    if config is None:
        config = files("nsgate.deploy").joinpath("config.yaml").read_text()
    elif config.endswith((".yaml", ".yml")) and "\n" not in config:
        return read_config(config)
    return parse_config(config, "config")


class Sandbox:
    """Runs while its `with` block does, and then leaves no process and no file.

    `config` is the config's text or path. The processes named in `without` are not started.
    """

    namespace = install.DEFAULT_NAMESPACE
    _api_server_flags: tuple[str, ...] = ()
    _controllers: tuple[str, ...] = CONTROLLERS

    def __init__(self, config: str | Path | None = None, *, without: Iterable[str] = ()) -> None:
        self._config, self._without = _load(config), set(without)
        for process in self._without.difference(_ON_DEMAND):
            self._check_name(process)
        self._children: dict[str, Child] = {}
        self._health_ports: dict[str, int] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._folder = Path(tempfile.mkdtemp(prefix="nsgate-"))
            cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
            policies = any(scope.engine == "policy" for scope in self._config.scopes)
            self._plane = ControlPlane(
                self._folder, (*self._api_server_flags, *(policy_engine.FLAGS if policies else ())), self._controllers
            )
            cleanup.callback(self._plane.stop)
            cleanup.callback(self._kill_children)
            self._plane.start()
            self._install()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def kubeconfig(self) -> Path:
        """An admin's."""
        return self._plane.kubeconfig

    def kubeconfig_for(self, service_account: str) -> Path:
        """A kubeconfig for an existing ServiceAccount, given as namespace/name."""
        namespace, _, name = service_account.partition("/")
        return self._plane.write_kubeconfig(f"{namespace}.{name}", self._token(namespace, name), namespace)

    def kubectl(self, *args: str, input: str | None = None) -> str:
        """Runs kubectl as the admin and returns its output. A failure raises with kubectl's message."""
        done = self._kubectl(*args, input=input)
        if done.returncode:
            raise Problem(f"kubectl {args[0]} failed: {done.stderr.strip()}")
        return done.stdout

    def apply(self, config: str | Path) -> None:
        """Renders and applies another config, as an admin would. No process restarts.

        If that creates the Deployment of the webhook or the controller, the process starts, unless it is in `without`.
        """
        self._config = _load(config)
        deployed = self.kubectl("get", "deployments", "-n", self.namespace, "-o", "jsonpath={.items[*].metadata.name}")
        self._apply()
        needed = [process for process in processes(self._config) if process in _ON_DEMAND]
        created = [process for process in needed if install.process_name(process) not in deployed.split()]
        for process in created:
            if process in self._children:  # it has outlived a prune, which deleted its ServiceAccount
                self.stop(process)
        self._start_all(created)

    def start(self, process: str, *flags: str) -> None:
        """Starts a process as its Deployment would, with extra flags, and waits until it is ready."""
        self._check_name(process)
        self._spawn(process, flags)
        self._wait_until_ready(process)

    def stop(self, process: str) -> int:
        """Sends SIGTERM, and returns the exit status."""
        if process not in self._children:
            raise Problem(f"{quote(process)} is not running")
        return self._children.pop(process).stop()

    def logs(self, process: str) -> str:
        """All that it has written to stderr."""
        return (self._folder / f"{process}.log").read_text()

    def output(self, process: str) -> str:
        """All that it has written to stdout."""
        return (self._folder / f"{process}.out").read_text()

    def _check_name(self, process: str) -> None:
        if process not in (known := processes(self._config)):
            raise Problem(f"there is no process {quote(process)}; this config needs {', '.join(known)}")

    def _kubectl(self, *args: str, input: str | None = None) -> subprocess.CompletedProcess[str]:
        command = [str(self._plane.binaries / "kubectl"), *args]
        return subprocess.run(command, input=input or "", capture_output=True, text=True, env=self._env(), timeout=300)

    def _env(self) -> dict[str, str]:
        return {
            **environment(),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self._folder / "cache"),
            "PATH": f"{self._plane.binaries}{os.pathsep}{os.environ.get('PATH', '')}",
        }

    def _apply(self) -> None:
        version = policy_engine.VERSIONS[-1]
        if any(scope.engine == "policy" for scope in self._config.scopes):
            version = policy_engine.version_for(json.loads(self.kubectl("get", "--raw", "/version"))["gitVersion"])
        objects = render(self._config, policy_version=version)
        # In a real cluster, the admin would have made the viewers' namespaces first.
        for name in {each["metadata"].get("namespace", self.namespace) for each in objects} - {self.namespace}:
            if not self.kubectl("get", "namespace", name, "--ignore-not-found"):
                self.kubectl("create", "namespace", name)
        self.kubectl("apply", "-f", "-", input=dump_yaml(*objects))

    def _install(self) -> None:
        self._apply()
        self._start_all(processes(self._config))

    def _start_all(self, candidates: list[str]) -> None:
        """Starts those of the processes that are not in `without`, and waits until they work."""
        wanted = [process for process in candidates if process not in self._without]
        for process in wanted:
            self._spawn(process)
        has_keeper = "keeper" in self._children
        for process in wanted:
            if process not in ("webhook", "proxy") or has_keeper:  # those two need the keeper's certificate
                self._wait_until_ready(process)
        if has_keeper and "webhook" in wanted:
            self._children["webhook"].wait_until(self._is_admitting)

    def _spawn(self, process: str, flags: Iterable[str] = (), alias: str | None = None) -> Child:
        """With an `alias`, a further replica."""
        name, alias = install.process_name(process), alias or process
        if alias in self._children:
            raise Problem(f"{alias} is already running; stop it first")
        found = self.kubectl("get", f"deployment/{name}", f"service/{name}", "-n", self.namespace, "-o", "json")
        deployment, service = (item["spec"] for item in json.loads(found)["items"])
        pod = deployment["template"]["spec"]
        port = self._health_ports[alias] = free_port()
        args = []
        for arg in pod["containers"][0]["args"]:
            if arg.startswith("--health-address="):
                arg = f"--health-address={HOST}:{port}"
            elif arg.startswith("--address="):
                arg = f"--address={_bindable(service['clusterIP'])}:{arg.rpartition(':')[2]}"
            args.append(arg)
        kubeconfig = self.kubeconfig_for(f"{self.namespace}/{pod['serviceAccountName']}")
        args += [f"--kubeconfig={kubeconfig}", f"--namespace={self.namespace}", *flags]
        self._children[alias] = Child(
            alias, [sys.executable, "-m", "nsgate.cli", *args], self._folder, {"HOSTNAME": alias}
        )
        return self._children[alias]

    def _wait_until_ready(self, alias: str) -> None:
        port = self._health_ports[alias]

        def ready() -> bool:
            self._check()
            return answers(http.client.HTTPConnection(HOST, port, timeout=5), "/readyz")

        self._children[alias].wait_until(ready)

    def _is_admitting(self) -> bool:
        """Whether the API server reaches the webhook: it then refuses a dry run of a broken config."""
        names = (f"{kind.resource}/{install.REGISTRATION}" for kind in REGISTRATIONS)
        for registration in json.loads(self.kubectl("get", *names, "-o", "json"))["items"]:
            if not all(ca_bundles(registration.get("webhooks"))):
                return False
        patch = json.dumps({"data": {install.CONFIG_KEY: str(time.time())}})
        target = f"configmap/{install.CONFIG_MAP}"
        return "denied" in self._kubectl("patch", target, "-n", self.namespace, "--dry-run=server", "-p", patch).stderr

    def _proxy_kubeconfig(self, scope: str, service_account: str) -> Path:
        """What `nsgate kubeconfig` gives an operator, with the proxy's address and a token for this machine."""
        namespace, _, name = service_account.partition("/")
        token, path = (self._folder / f"{namespace}.{name}.{scope}.{suffix}" for suffix in ("token", "kubeconfig"))
        token.write_text(self._token(namespace, name))
        service = f"service/{install.process_name('proxy')}"
        address = self.kubectl("get", service, "-n", self.namespace, "-o", "jsonpath={.spec.clusterIP}")
        flags = [f"--scope={scope}", f"--server={address}:{install.TLS_PORT}", f"--token-file={token}"]
        command = [sys.executable, "-m", "nsgate.cli", "kubeconfig", *flags]
        path.write_bytes(subprocess.check_output(command, env=self._env()))
        return path

    def _token(self, namespace: str, name: str) -> str:
        return self.kubectl("create", "token", name, "-n", namespace, "--duration=720h").strip()

    def _check(self) -> None:
        """Raises if a process has ended by itself."""
        for child in (*self._plane.children.values(), *self._children.values()):
            child.check()

    def _kill_children(self) -> None:
        for child in self._children.values():
            child.process.kill()
        while self._children:
            self._children.popitem()[1].process.wait()


def _bindable(address: str) -> str:
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            raise Problem(
                f"this system does not treat {address} as loopback, and the sandbox's Services need all of "
                "127.77.0.0/16 to be; run it on Linux"
            ) from None
    return address
