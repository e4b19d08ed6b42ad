"""Runs the sandbox's control plane on loopback: etcd, kube-apiserver and kube-controller-manager."""

import base64
import http.client
import json
import random
import secrets
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.deploy.sandbox._binaries import find_binaries
from nsgate.deploy.sandbox._child import Child

HOST = "127.0.0.1"
# The API server dials a webhook's ClusterIP. In this range that is loopback, where a process can bind it.
SERVICE_RANGE = "127.77.0.0/16"
CONTROLLERS = ("clusterrole-aggregation", "deployment", "garbagecollector", "namespace", "replicaset", "serviceaccount")


def free_port() -> int:
    """Returns a free port from below the kernel's ephemeral range, so that no outgoing connection takes it meanwhile.

    The port is left in TIME_WAIT. For a minute, no other call in any process returns it, but a server can bind it.
    """
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.listen()
            with socket.create_connection((HOST, port)):
                accepted, _ = probe.accept()
                accepted.close()
            return port


def answers(connection: http.client.HTTPConnection, path: str) -> bool:
    """Says whether a GET of `path` gets status 200, and closes the connection."""
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _message_of(refusal: bytes) -> str:
    """Returns the message of a Status. Some refusals of the API server are plain text instead."""
    try:
        return str(json.loads(refusal)["message"])
    except ValueError:
        return refusal.decode(errors="replace").strip()


class ControlPlane:
    """The three servers, with their data, credentials and logs in `folder`. `flags` go to kube-apiserver."""

    def __init__(self, folder: Path, flags: Sequence[str] = ()) -> None:
        self.folder = folder
        self.binaries = find_binaries()
        self.port = free_port()
        self.etcd = f"http://{HOST}:{free_port()}"
        self.token = secrets.token_hex(16)  # the admin's bearer token
        self.children: dict[str, Child] = {}
        self._flags = flags
        self._write_credentials()
        self._tls = ssl.create_default_context(cafile=folder / "ca.crt")
        self.kubeconfig = self.write_kubeconfig("admin", self.token)

    def start(self) -> None:
        """Starts etcd and kube-apiserver, and waits until the API is ready."""
        self._run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls=http://{HOST}:0",
            "--unsafe-no-fsync",
        )
        self.start_api_server()

    def start_controller_manager(self, controllers: Sequence[str]) -> None:
        if not (self.binaries / "kube-controller-manager").exists():
            print(f"{self.binaries} has no kube-controller-manager: deleted namespaces will stay.", file=sys.stderr)
            return
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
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

        def ready() -> bool:
            self.children["etcd"].check()
            return answers(http.client.HTTPSConnection(HOST, self.port, context=self._tls, timeout=5), "/readyz")

        child.wait_until(ready)

    def stop(self) -> None:
        while self.children:
            _, child = self.children.popitem()
            child.stop(signal.SIGKILL)  # no server has anything to save

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Sends a request to the API server as the admin. A refusal raises a Problem with the server's message."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        with closing(http.client.HTTPSConnection(HOST, self.port, context=self._tls, timeout=70)) as connection:
            try:
                connection.request(method, path, None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                content = response.read()
            except (OSError, http.client.HTTPException) as error:
                raise Problem(f"{method} {path} failed: {error}") from None
        if response.status >= 300:
            raise Problem(f"{method} {path} failed: {_message_of(content)}")
        reply: Json = json.loads(content)
        return reply

    def write_kubeconfig(self, name: str, token: str, namespace: str = "default") -> Path:
        ca = base64.b64encode((self.folder / "ca.crt").read_bytes()).decode()
        cluster = {"server": f"https://{HOST}:{self.port}", "certificate-authority-data": ca}
        kubeconfig = Context("sandbox", cluster, {"token": token}, namespace).document()
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as draft:
            draft.write(dump_yaml(kubeconfig))
        # A process may be reading the previous file, so replace it in one step.
        return Path(draft.name).replace(self.folder / f"{name}.kubeconfig")

    def _run(self, name: str, *flags: str) -> Child:
        self.children[name] = Child(name, [str(self.binaries / name), *flags], self.folder)
        return self.children[name]

    def _write_credentials(self) -> None:
        now = datetime.now(UTC)
        ca = new_ca(now)
        server = new_leaf(ca, [HOST, "localhost"], now)
        token_signer = new_ca(now)  # only its key is used, to sign the tokens of ServiceAccounts
        public_key = token_signer.key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        files = {
            "ca.crt": ca.certificate_pem,
            "server.crt": server.certificate_pem,
            "server.key": server.key_pem,
            "accounts.key": token_signer.key_pem,
            "accounts.pub": public_key,
            "tokens.csv": f"{self.token},admin,admin,system:masters\n".encode(),
        }
        for name, content in files.items():
            (self.folder / name).write_bytes(content)
