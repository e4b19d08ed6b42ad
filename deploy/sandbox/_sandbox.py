"""The public `Sandbox`, which installs nsgate on a local control plane and runs its processes in place of Pods."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Self
from urllib.parse import quote as url_quote

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.model import install
from nsgate.core.model.authorities import ca_bundles
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config, read_config
from nsgate.deploy.render import policy_engine
from nsgate.deploy.render.manifests import processes, render
from nsgate.deploy.render.workloads import SERVERS
from nsgate.deploy.sandbox._child import Child, environment
from nsgate.deploy.sandbox._plane import CONTROLLERS, HOST, SERVICE_RANGE, ControlPlane, answers, free_port

# `without` may name these processes even if the config does not need them, and `apply` starts them once it does.
_OPTIONAL_PROCESSES = ("webhook", "controller")
NSGATE = (sys.executable, "-m", "nsgate.cli")


def _load(config: str | Path | None) -> Config:
    """Reads a config that is given as a path or as text. None means the demo's config."""
    if isinstance(config, Path):
        return read_config(str(config))
    if config is None:
        config = files("nsgate.deploy").joinpath("config.yaml").read_text()
    elif config.endswith((".yaml", ".yml")) and "\n" not in config:
        return read_config(config)
    return parse_config(config, "config")


class Sandbox:
    """A control plane with nsgate installed. It runs inside a `with` block, and leaves no process and no file.

    `config` is the config's text or path. The processes named in `without` are not started.
    """

    namespace = install.DEFAULT_NAMESPACE
    _api_server_flags: tuple[str, ...] = ()
    _controllers: tuple[str, ...] = CONTROLLERS

    def __init__(self, config: str | Path | None = None, *, without: Iterable[str] = ()) -> None:
        self._config = _load(config)
        self._without = set(without)
        for process in self._without.difference(_OPTIONAL_PROCESSES):
            self._check_name(process)
        self._children: dict[str, Child] = {}
        self._health_ports: dict[str, int] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            policy_flags = policy_engine.FLAGS if self._uses_policies() else ()
            flags = (*self._api_server_flags, *policy_flags)
            self._plane = cleanup.enter_context(self._control_plane(flags))
            self._folder = self._plane.folder
            cleanup.callback(self._kill_children)
            self._plane.start_controller_manager(self._controllers)
            self._install()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def kubeconfig(self) -> Path:
        """The path of a kubeconfig for a cluster admin."""
        return self._plane.kubeconfig

    def kubeconfig_for(self, service_account: str) -> Path:
        """Writes a kubeconfig for an existing ServiceAccount, given as namespace/name."""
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
        before = self._plane.request("GET", f"/apis/apps/v1/namespaces/{self.namespace}/deployments")
        deployed = {deployment["metadata"]["name"] for deployment in before["items"]}
        self._apply()
        needed = [process for process in processes(self._config) if process in _OPTIONAL_PROCESSES]
        created = [process for process in needed if install.process_name(process) not in deployed]
        for process in created:
            if process in self._children:  # `nsgate prune` deleted its Deployment and account, but it still runs
                self.stop(process)
        self._start_all(created)

    def start(self, process: str, *flags: str) -> None:
        """Starts a process as its Deployment would, with extra flags, and waits until it is ready."""
        self._check_name(process)
        self._spawn(process, flags)
        self._wait_until_ready(process)

    def stop(self, process: str) -> int:
        """Sends SIGTERM to a process, and returns its exit status."""
        if process not in self._children:
            raise Problem(f"{quote(process)} is not running")
        return self._children.pop(process).stop()

    def logs(self, process: str) -> str:
        """Returns all that a process has written to stderr."""
        return (self._folder / f"{process}.log").read_text()

    def output(self, process: str) -> str:
        """Returns all that a process has written to stdout."""
        return (self._folder / f"{process}.out").read_text()

    def _check_name(self, process: str) -> None:
        known = processes(self._config)
        if process not in known:
            raise Problem(f"there is no process {quote(process)}; this config needs {', '.join(known)}")

    def _kubectl(self, *args: str, input: str | None = None) -> subprocess.CompletedProcess[str]:
        command = [str(self._plane.binaries / "kubectl"), *args]
        return subprocess.run(command, input=input or "", capture_output=True, text=True, env=self._env(), timeout=300)

    def _env(self) -> dict[str, str]:
        """Returns an environment in which kubectl and nsgate act on the sandbox as its admin."""
        return {
            **environment(),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self._folder / "cache"),
            "PATH": f"{self._plane.binaries}{os.pathsep}{os.environ.get('PATH', '')}",
        }

    @contextmanager
    def _control_plane(self, flags: tuple[str, ...]) -> Iterator[ControlPlane]:
        """Runs etcd and an API server with these extra flags, in a new temporary folder."""
        with ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix="nsgate-"))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            plane = ControlPlane(folder, flags)
            cleanup.callback(plane.stop)
            plane.start()
            yield plane

    def _uses_policies(self) -> bool:
        return any(scope.engine == "policy" for scope in self._config.scopes)

    def _apply(self) -> None:
        """Renders the manifests of the current config, and applies them."""
        version = policy_engine.VERSIONS[-1]
        if self._uses_policies():
            version = policy_engine.version_for(self._plane.request("GET", "/version")["gitVersion"])
        manifests = render(self._config, policy_version=version)
        # In a real cluster, the admin would have made the viewers' namespaces first.
        namespaces = {manifest["metadata"].get("namespace", self.namespace) for manifest in manifests}
        for name in namespaces - {self.namespace}:
            if not self.kubectl("get", "namespace", name, "--ignore-not-found"):
                self.kubectl("create", "namespace", name)
        self._apply_manifests(manifests)

    def _apply_manifests(self, manifests: list[Json], *flags: str) -> None:
        # kubectl knows all of these kinds. Computing its patches from the server's OpenAPI would take seconds.
        self.kubectl("apply", "-f", "-", "--openapi-patch=false", *flags, input=dump_yaml(*manifests))

    def _install(self) -> None:
        self._apply()
        self._start_all(processes(self._config))

    def _start_all(self, candidates: list[str]) -> None:
        """Starts the candidates that are not in `without`, and waits until they work."""
        wanted = [process for process in candidates if process not in self._without]
        for process in wanted:
            self._spawn(process)
        has_keeper = "keeper" in self._children
        for process in wanted:
            if has_keeper or process not in SERVERS:  # a TLS server is not ready until the keeper issues a certificate
                self._wait_until_ready(process)
        if has_keeper and "webhook" in wanted:
            self._children["webhook"].wait_until(self._is_admitting)

    def _spawn(self, process: str, flags: Iterable[str] = (), alias: str | None = None) -> Child:
        """Runs the command of a process's Deployment, and does not wait. A second replica needs its own `alias`."""
        alias = alias or process
        if alias in self._children:
            raise Problem(f"{alias} is already running; stop it first")
        deployment = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{install.process_name(process)}"
        pod = self._plane.request("GET", deployment)["spec"]["template"]["spec"]
        self._health_ports[alias] = free_port()
        args = []
        for arg in pod["containers"][0]["args"]:
            if arg.startswith("--health-address="):
                arg = f"--health-address={HOST}:{self._health_ports[alias]}"
            elif arg.startswith("--address="):
                port = arg.rpartition(":")[2]
                arg = f"--address={_bindable(self._cluster_ip(process))}:{port}"
            args.append(arg)
        kubeconfig = self.kubeconfig_for(f"{self.namespace}/{pod['serviceAccountName']}")
        args += [f"--kubeconfig={kubeconfig}", f"--namespace={self.namespace}", *flags]
        self._children[alias] = self._start_nsgate(alias, args)
        return self._children[alias]

    def _start_nsgate(self, alias: str, args: list[str]) -> Child:
        return Child(alias, [*NSGATE, *args], self._folder, {"HOSTNAME": alias})

    def _cluster_ip(self, process: str) -> str:
        service = f"/api/v1/namespaces/{self.namespace}/services/{install.process_name(process)}"
        return str(self._plane.request("GET", service)["spec"]["clusterIP"])

    def _wait_until_ready(self, alias: str) -> None:
        port = self._health_ports[alias]

        def ready() -> bool:
            self._check()
            return answers(http.client.HTTPConnection(HOST, port, timeout=5), "/readyz")

        self._children[alias].wait_until(ready)

    def _is_admitting(self) -> bool:
        """Says whether the API server reaches the webhook, which then refuses a dry run of a broken config."""
        for kind in REGISTRATIONS:
            path = f"/apis/admissionregistration.k8s.io/v1/{kind.plural}/{install.REGISTRATION}"
            registration = self._plane.request("GET", path)
            if not all(ca_bundles(registration.get("webhooks"))):
                return False
        config_map = f"/api/v1/namespaces/{self.namespace}/configmaps/{install.CONFIG_MAP}"
        broken = {"data": {install.CONFIG_KEY: str(time.time())}}
        try:
            self._plane.request("PATCH", f"{config_map}?dryRun=All", broken)
        except Problem as refusal:
            return "denied" in str(refusal)
        return False

    def _proxy_kubeconfig(self, scope: str, service_account: str) -> Path:
        """Writes what `nsgate kubeconfig` gives an operator, with a proxy address and a token that work here."""
        namespace, _, name = service_account.partition("/")
        token_file = self._folder / f"{namespace}.{name}.{scope}.token"
        token_file.write_text(self._token(namespace, name))
        server = f"{self._cluster_ip('proxy')}:{install.TLS_PORT}"
        flags = [f"--scope={scope}", f"--server={server}", f"--token-file={token_file}"]
        kubeconfig = token_file.with_suffix(".kubeconfig")
        kubeconfig.write_text(self._nsgate_output("kubeconfig", *flags))
        return kubeconfig

    def _nsgate_output(self, *args: str) -> str:
        return subprocess.check_output([*NSGATE, *args], env=self._env(), text=True)

    def _token(self, namespace: str, name: str) -> str:
        """Returns a token of a ServiceAccount that is valid for 30 days."""
        account = f"/api/v1/namespaces/{url_quote(namespace, safe='')}/serviceaccounts/{url_quote(name, safe='')}"
        request: Json = {"spec": {"expirationSeconds": 30 * 24 * 3600}}
        return str(self._plane.request("POST", f"{account}/token", request)["status"]["token"])

    def _check(self) -> None:
        """Raises a Problem if any process of the sandbox has ended by itself."""
        for child in (*self._plane.children.values(), *self._children.values()):
            child.check()

    def _kill_children(self) -> None:
        for child in self._children.values():
            child.process.kill()
        while self._children:
            _, child = self._children.popitem()
            child.process.wait()


def _bindable(address: str) -> str:
    """Returns a Service's ClusterIP, after checking that a process on this system can listen there."""
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            raise Problem(
                f"this system does not treat {address} as loopback, and the sandbox's Services need all of "
                f"{SERVICE_RANGE} to be; run it on Linux"
            ) from None
    return address
