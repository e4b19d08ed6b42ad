"""Installing and running what nsgate is compared with."""

import base64
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.deploy.sandbox._plane import HOST, free_port
from support import ROOT

PROGRAMS = Path(__file__).parent / "programs"
# kopf imports kubernetes_asyncio if it can, which would cost it 40 MB.
_KOPF = ROOT / ".venv" / "kopf"
_KOPF_PYTHON = _KOPF / "bin" / "python"
_TAG = "scope.nsgate.dev/peer"  # of no scope, so that nsgate leaves it alone


def install_kopf():
    """Returns its version."""
    if not _KOPF_PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", _KOPF], check=True)
    install = [_KOPF_PYTHON, "-m", "pip", "install", "--quiet", "--upgrade", "kopf", "uvloop"]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return subprocess.check_output([_KOPF_PYTHON, "-c", "import kopf; print(kopf.__version__)"], text=True).strip()


def kopf(cluster, program, **env):
    """Its command line uses uvloop when that is installed."""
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
    """Yields kopf's and the constant one, by name. Their certificate is of the kind that nsgate issues."""
    ca_file, pair = cluster._folder / "peers-ca.crt", cluster._folder / "peers.pem"
    ca = new_ca(now := datetime.now(UTC))
    leaf = new_leaf(ca, [HOST], now)
    ca_file.write_bytes(ca.certificate_pem)
    pair.write_bytes(leaf.certificate_pem + leaf.key_pem)

    def serving(child, port):
        child.wait_until(lambda: _accepts(port))
        return Webhook(child.process.pid, f"https://{HOST}:{port}/tag", ca_file)

    with kopf(cluster, "kopf_webhook.py", PORT=(port := free_port()), PAIR=pair, TAG=_TAG) as child:
        found = {"kopf": serving(child, port)}
        command = sys.executable, PROGRAMS / "constant_webhook.py"
        with cluster.running("constant", *command, PORT=(port := free_port()), PAIR=pair, TAG=_TAG) as child:
            yield {**found, "constant": serving(child, port)}


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
