"""etcd, kube-apiserver and kube-controller-manager, on loopback."""

import base64
import http.client
import random
import secrets
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.deploy.sandbox._binaries import find_binaries
from nsgate.deploy.sandbox._child import Child

HOST = "127.0.0.1"
# The API server dials a webhook's ClusterIP. In this range that is loopback, where a process can bind it.
SERVICE_RANGE = "127.77.0.0/16"
CONTROLLERS = ("clusterrole-aggregation", "deployment", "garbagecollector", "namespace", "replicaset", "serviceaccount")


def free_port() -> int:
    """One from below the range that the kernel hands out, so that no connection takes it meanwhile.

    It is left in TIME_WAIT. For a minute that keeps it from other calls, in any process, but not from a server.
    """
    while True:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port := random.SystemRandom().randrange(10000, 32000)))
            except OSError:
                continue
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.listen()
            with socket.create_connection((HOST, port)):
                probe.accept()[0].close()
            return port


def answers(connection: http.client.HTTPConnection, path: str) -> bool:
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


class ControlPlane:
    def __init__(self, folder: Path, flags: Sequence[str] = (), controllers: Sequence[str] = CONTROLLERS) -> None:
        self.folder, self.binaries = folder, find_binaries()
        self.port, self.etcd = free_port(), f"http://{HOST}:{free_port()}"
        self.token = secrets.token_hex(16)
        self.children: dict[str, Child] = {}
        self._flags, self._controllers = flags, controllers
        self._write_credentials()
        self.kubeconfig = self.write_kubeconfig("admin", self.token)

    def start(self) -> None:
        self._run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls=http://{HOST}:0",
            "--unsafe-no-fsync",
        )
        self.start_api_server()
        if not (self.binaries / "kube-controller-manager").exists():
            print(f"{self.binaries} has no kube-controller-manager: deleted namespaces will stay.", file=sys.stderr)
            return
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(self._controllers)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )

    def start_api_server(self) -> None:
        child = self._run(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.folder / 'server.crt'}",
            f"--tls-private-key-file={self.folder / 'server.key'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--service-account-key-file={self.folder / 'accounts.pub'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            *self._flags,
        )
        tls = ssl.create_default_context(cafile=self.folder / "ca.crt")

        def ready() -> bool:
            self.children["etcd"].check()
            return answers(http.client.HTTPSConnection(HOST, self.port, context=tls, timeout=5), "/readyz")

        child.wait_until(ready)

    def stop(self) -> None:
        while self.children:
            self.children.popitem()[1].stop(signal.SIGKILL)  # none of them has anything to save

    def write_kubeconfig(self, name: str, token: str, namespace: str = "default") -> Path:
        ca = base64.b64encode((self.folder / "ca.crt").read_bytes()).decode()
        cluster = {"server": f"https://{HOST}:{self.port}", "certificate-authority-data": ca}
        kubeconfig = Context("sandbox", cluster, {"token": token}, namespace).document()
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as draft:
            draft.write(dump_yaml(kubeconfig))
        return Path(draft.name).replace(self.folder / f"{name}.kubeconfig")  # a process may be reading the last one

    def _run(self, name: str, *flags: str) -> Child:
        self.children[name] = Child(name, [str(self.binaries / name), *flags], self.folder)
        return self.children[name]

    def _write_credentials(self) -> None:
        now = datetime.now(UTC)
        ca = new_ca(now)
        server, accounts = new_leaf(ca, [HOST, "localhost"], now), new_ca(now)
        public = accounts.key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        for name, content in {
            "ca.crt": ca.certificate_pem,
            "server.crt": server.certificate_pem,
            "server.key": server.key_pem,
            "accounts.key": accounts.key_pem,
            "accounts.pub": public,
            "tokens.csv": f"{self.token},admin,admin,system:masters\n".encode(),
        }.items():
            (self.folder / name).write_bytes(content)
