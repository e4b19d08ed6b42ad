"""The load of the benchmarks: two fast HTTP clients, and functions that fill a cluster with namespaces and objects."""

import asyncio
import base64
import json
import random
import re
import socket
import ssl
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import httptools
import uvloop

from nsgate.core.base.tasks import together
from nsgate.core.kube.client.api import METADATA
from support import path

# For the scope of `support.scope_config`: its tag's key, the labels of a tagged object, and the labels of a member.
TAG = "scope.nsgate.dev/a"
TAGGED = {TAG: "true"}
MEMBER = {"a": "on"}
# The grant for the account and the ClusterRole that `informer.new_viewer` creates.
OPERATOR_GRANT = {"clusterRole": "operator", "serviceAccount": "default/operator"}
# The query of a watch that first sends every stored object, and then a bookmark.
STREAMING_LIST = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"


def send_all(method, url, requests, ca, *, token=None, accept="*/*", server_hostname=None, connections=16):
    """Sends each (path, body) over kept-alive connections, and returns the last reply's body. Any refusal raises.

    It writes HTTP itself. A client library costs more than a webhook does, which would then idle between requests.
    """
    server = urlsplit(url)
    tls = ssl.create_default_context(cafile=ca)
    kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
    headers = f"Host: {server.netloc}\r\nAccept: {accept}\r\nContent-Type: {kind}\r\n"
    if token:
        headers += f"Authorization: Bearer {token}\r\n"
    requests = iter(requests)  # shared by the connections
    last = b""

    async def send_on_one_connection():
        nonlocal last
        name = server_hostname or server.hostname
        reader, writer = await asyncio.open_connection(
            server.hostname, server.port, ssl=tls, server_hostname=name, limit=1 << 26
        )
        for target, body in requests:
            writer.write(f"{method} {target} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"Content-Length: (\d+)", head)
            last = await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n"))
            assert head.startswith(b"HTTP/1.1 2"), last
        writer.close()

    uvloop.run(together(*(send_on_one_connection() for _ in range(connections))))
    return last


def objects_before_bookmark(lines):
    """Reads the lines of a streaming list up to its first bookmark, and returns how many objects came before."""
    return next(number for number, line in enumerate(lines) if b'"BOOKMARK"' in line[:30])


class Connection:
    """A TLS connection for timing single requests. It uses no client library, whose work would be timed too."""

    def __init__(self, url, ca, token, server_hostname=None):
        self._server = urlsplit(url)
        self._token = token
        plain = socket.create_connection((self._server.hostname, self._server.port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls = ssl.create_default_context(cafile=ca)
        self._socket = tls.wrap_socket(plain, server_hostname=server_hostname or self._server.hostname)

    @classmethod
    def to(cls, cluster, client):
        """Connects with the URL and the token of a `support.Client`, which is for the API server or for the proxy."""
        if client.url == cluster.api.url:
            return cls(client.url, cluster._folder / "ca.crt", client.token)
        _, ca, name = cluster.service("proxy")
        return cls(client.url, ca, client.token, name)

    def time(self, method, target, obj):
        """Sends one request, and returns the milliseconds that it took and the decoded reply."""
        body = json.dumps(obj).encode()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        head = (
            f"{method} {self._server.path}{target} HTTP/1.1\r\nHost: {self._server.netloc}\r\nContent-Type: {kind}\r\n"
        )
        head += f"Authorization: Bearer {self._token}\r\nContent-Length: {len(body)}\r\n\r\n"
        parts, ended = [], []  # filled by the parser's callbacks
        parser = httptools.HttpResponseParser(
            SimpleNamespace(on_body=parts.append, on_message_complete=lambda: ended.append(1))
        )
        started = time.perf_counter()
        self._socket.sendall(head.encode() + body)
        while not ended:
            data = self._socket.recv(1 << 16)
            assert data, "the connection has ended"
            parser.feed_data(data)
        milliseconds = 1000 * (time.perf_counter() - started)
        assert parser.get_status_code() < 300, parts
        return milliseconds, json.loads(b"".join(parts))


def write_all(cluster, method, writes, token=None, **options):
    """Sends each (path, object) to the API server, by default as the admin."""
    requests = ((target, json.dumps(obj).encode()) for target, obj in writes)
    send_all(method, cluster.api.url, requests, cluster._folder / "ca.crt", token=token or cluster.api.token, **options)


def config_map(name, labels=None, seed=""):
    """A ConfigMap that has about 2 KB once stored. Its values are random, so only its keys and metadata compress."""
    labels = {"app.kubernetes.io/name": "shop", "app.kubernetes.io/instance": name, **(labels or {})}
    dice = random.Random(seed + name)
    data = {f"setting-{number}": base64.b64encode(dice.randbytes(30)).decode() for number in range(20)}
    return {"metadata": {"name": name, "labels": labels}, "data": data}


def fill(cluster, namespace, count, labels=None):
    target = path("configmaps", namespace)
    write_all(cluster, "POST", ((target, config_map(f"o{number}", labels)) for number in range(count)))


def filled_namespace(cluster, count, *, member):
    """Creates a namespace with `count` ConfigMaps. In a member they are sent tagged, so nsgate need not be running."""
    namespace = cluster.api.new_namespace(**(MEMBER if member else {}))
    fill(cluster, namespace, count, TAGGED if member else None)
    return namespace


def add_members(cluster, names, objects=0):
    """Creates member namespaces, each with `objects` tagged ConfigMaps."""
    write_all(cluster, "POST", ((path("namespaces"), {"metadata": {"name": ns, "labels": MEMBER}}) for ns in names))
    writes = ((path("configmaps", ns), config_map(f"o{n}", TAGGED, ns)) for ns in names for n in range(objects))
    write_all(cluster, "POST", writes, accept=METADATA)


def touch(cluster, namespace, count, value):
    """Changes each of the first `count` objects once, so that no two events can be merged."""
    change = {"data": {"touched": str(value)}}
    write_all(cluster, "PATCH", ((path("configmaps", namespace, f"o{number}"), change) for number in range(count)))
