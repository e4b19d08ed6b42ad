"""Small HTTP servers on loopback, which stand in for other people's webhooks and hooks."""

import json
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.core.kube.client.transport import as_file
from support.objects import encoded

_SHUTDOWN_POLL_SECONDS = 0.05


def server_tls(leaf):
    """Returns a server's TLS context for a certificate and its key."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with as_file(leaf.certificate_pem + leaf.key_pem) as pair:
        tls.load_cert_chain(pair)
    return tls


def loopback_tls():
    """Returns a server's TLS context, and the caBundle that trusts that server."""
    now = datetime.now(UTC)
    ca = new_ca(now)
    return server_tls(new_leaf(ca, ["127.0.0.1"], now)), encoded(ca.certificate_pem)


def json_patch(*operations):
    """Returns the fields of an admission response that applies these operations."""
    return {"patchType": "JSONPatch", "patch": encoded(json.dumps(operations).encode())}


@contextmanager
def json_server(answer, tls=None, token=None):
    """Answers POSTs of JSON for the block, and yields the server's URL.

    `answer` turns a path and a body into a status, a body and optionally headers. If `token` is given, a request with
    any other Authorization header gets the status 401.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body, *headers = answer(self.path, request)
            with suppress(OSError):
                self.send_response(401 if token and self.headers.get("Authorization") != token else status)
                for key, value in {"Content-Type": "application/json", **(headers[0] if headers else {})}.items():
                    self.send_header(key, value)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
