"""A read-only registry of the images that the node holds. It is containerd's mirror for every host.

A Pod with `imagePullPolicy: Always` needs it: containerd asks a registry even for an image that it has.
"""

import ctypes
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from e2e.node.files import REGISTRY_PORT
from e2e.packages import run

CLONE_NEWNET = 0x40000000


class _Manifests(BaseHTTPRequestHandler):
    """Answers with an image's digest. containerd has the content under that digest, and so asks for nothing more."""

    def do_HEAD(self):
        target = urlsplit(self.path)
        asked = re.fullmatch(r"/v2/(.+)/manifests/([\w.-]+)", target.path)
        [host] = parse_qs(target.query).get("ns", [""])
        # Each row starts with an image's name, media type and digest.
        rows = [line.split() for line in run(self.server.folder / "ctr", "images", "list").splitlines()]
        found = [row for row in rows if asked and row[0] == f"{host}/{asked[1]}:{asked[2]}"]
        if not found:
            self.send_error(404)
            return
        media_type, digest = found[0][1:3]
        blobs = self.server.folder / "root/var/lib/containerd/io.containerd.content.v1.content/blobs"
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str((blobs / digest.replace(":", "/")).stat().st_size))
        self.send_header("Docker-Content-Digest", digest)
        self.end_headers()

    def log_message(self, *_):
        pass


def serve_registry(folder, pid):
    """Serves in the background, on loopback in the network namespace of the process `pid`."""

    def listen():
        with open(f"/proc/{pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return ThreadingHTTPServer(("127.0.0.1", REGISTRY_PORT), _Manifests)

    with ThreadPoolExecutor(1) as thread:  # only this thread enters the namespace, and the socket stays there
        server = thread.submit(listen).result()
    server.folder = folder
    threading.Thread(target=server.serve_forever, daemon=True).start()
