"""Installs and runs the programs that nsgate is compared with. Their source is in programs/."""

import base64
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.deploy.sandbox._plane import HOST, free_port
from support import ROOT

PROGRAMS = Path(__file__).parent / "programs"
# kopf gets a virtual environment of its own. In nsgate's, it would import kubernetes_asyncio, which takes 40 MB.
_KOPF = ROOT / ".venv" / "kopf"
_KOPF_PYTHON = _KOPF / "bin" / "python"
_RUNTIME = ROOT / ".venv" / "peers" / "controller-runtime"
BARE_GO = "Go's bare proxy"
_TAG = "scope.nsgate.dev/peer"  # the label that the peers' webhooks set; no scope has it, so nsgate leaves it alone


def install():
    """Builds the controller-runtime program and installs kopf. Returns their names and versions."""
    go = {"cwd": PROGRAMS / "controller-runtime", "check": True, "text": True}
    subprocess.run(["go", "build", "-o", _RUNTIME, "."], **go)
    module = subprocess.run(["go", "list", "-m", "sigs.k8s.io/controller-runtime"], stdout=subprocess.PIPE, **go).stdout
    return f"controller-runtime {module.split()[1].lstrip('v')}, kopf {_install_kopf()}"


def controller_runtime(cluster, **env):
    return cluster.running("controller-runtime", _RUNTIME, **{"KUBECONFIG": cluster.kubeconfig, **env})


def _install_kopf():
    if not _KOPF_PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", _KOPF], check=True)
    pip = [_KOPF_PYTHON, "-m", "pip", "install", "--quiet", "-c", ROOT / "constraints.txt", "kopf", "uvloop"]
    subprocess.run(pip, check=True, stdout=sys.stderr)
    return subprocess.check_output([_KOPF_PYTHON, "-c", "import kopf; print(kopf.__version__)"], text=True).strip()


def kopf(cluster, program, **env):
    """Runs a kopf program for a `with` block. `kopf run` uses uvloop, which is installed beside it."""
    command = [_KOPF_PYTHON, "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet", PROGRAMS / program]
    return cluster.running("kopf", *command, KUBECONFIG=cluster.kubeconfig, PYTHONPATH=PROGRAMS, **env)


@dataclass(frozen=True)
class Webhook:
    pid: int
    url: str
    ca: Path
    server_hostname: str | None = None

    @property
    def client_config(self):
        return {"url": self.url, "caBundle": base64.b64encode(self.ca.read_bytes()).decode()}


@contextmanager
def webhooks(cluster):
    """Runs the peers' webhooks, and yields them by name. Their certificate is of the kind that nsgate issues."""
    ca_file = cluster._folder / "peers-ca.crt"
    pair = cluster._folder / "peers.pem"
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, [HOST], now)
    ca_file.write_bytes(ca.certificate_pem)
    pair.write_bytes(leaf.certificate_pem + leaf.key_pem)

    starters = {
        "controller-runtime": partial(controller_runtime, cluster),
        "kopf": partial(kopf, cluster, "kopf_webhook.py"),
        "constant reply": partial(cluster.running, "constant", sys.executable, PROGRAMS / "constant_webhook.py"),
    }
    with ExitStack() as stack:
        found = {}
        for name, start in starters.items():
            port = free_port()
            child = stack.enter_context(start(PORT=port, PAIR=pair, TAG=_TAG))
            child.wait_until(partial(_accepts, port))
            found[name] = Webhook(child.process.pid, f"https://{HOST}:{port}/tag", ca_file)
        yield found


@contextmanager
def bare_proxy(cluster, *, in_python=False):
    """Yields the URL of a proxy that checks nothing, in Go or on aiohttp. It has the API server's own certificate."""
    port = free_port()
    folder = cluster._folder
    env = {"RELAY": f"{HOST}:{port}", "CERT": folder / "server.crt", "KEY": folder / "server.key"}
    if in_python:
        env |= {"SERVER": cluster.api.url, "CA": folder / "ca.crt"}
        running = cluster.running("bare", sys.executable, PROGRAMS / "bare_proxy.py", **env)
    else:
        running = controller_runtime(cluster, **env)
    with running as child:
        child.wait_until(partial(_accepts, port))
        yield f"https://{HOST}:{port}"


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
