"""A blocking client with which tests call the API server or the proxy."""

import functools
import json
import ssl

import urllib3

from support.objects import labels, path, unique


@functools.cache
def _trusting(ca):
    """Returns a TLS context that trusts a CA. It is cached, as building one takes longer than most requests do."""
    return ssl.create_default_context(cadata=ca)


class Client:
    """Sends requests with a bearer token, and never retries. `ca` is a file, and `options` go to urllib3's pool."""

    def __init__(self, url, ca, token, **options):
        self.url = url
        self.token = token
        tls = _trusting(ca.read_text())
        self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=32, retries=False, timeout=70, **options)

    def stream(self, target, **headers):
        """Returns the reply to a GET, with its body unread."""
        headers["Authorization"] = f"Bearer {self.token}"
        return self._pool.request("GET", self.url + target, headers=headers, preload_content=False)

    def send(self, method, target, body=None, **headers):
        """Returns the reply, whatever its status. An underscore in a header's name stands for a hyphen."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, **{key.replace("_", "-"): value for key, value in headers.items()}}
        if self.token:
            headers.setdefault("Authorization", f"Bearer {self.token}")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return self._pool.request(method, self.url + target, body=data, headers=headers)

    def call(self, method, target, body=None):
        """Returns the decoded body of a request that must succeed."""
        reply = self.send(method, target, body)
        assert reply.status < 300, reply.data
        return reply.json()

    def get(self, resource, namespace=None, name=None):
        """Returns the object or the list, or None for a 404."""
        reply = self.send("GET", path(resource, namespace, name))
        assert reply.status in (200, 404), reply.data
        return reply.json() if reply.status == 200 else None

    def items(self, resource, namespace=None):
        return self.call("GET", path(resource, namespace))["items"]

    def create(self, resource, namespace, name, labels=None, meta=None, **body):
        meta = {"name": name, **({"labels": labels} if labels else {}), **(meta or {})}
        return self.call("POST", path(resource, namespace), {"metadata": meta, **body})

    def patch(self, resource, namespace, name, **body):
        return self.call("PATCH", path(resource, namespace, name), body)

    def delete(self, resource, namespace, name):
        return self.call("DELETE", path(resource, namespace, name))

    def label(self, namespace, **changes):
        """Changes the labels of a namespace. None removes a label."""
        return self.patch("namespaces", None, namespace, metadata={"labels": changes})

    def new_namespace(self, prefix="ns", **given):
        """Creates a namespace with the given labels, and returns its name."""
        return self.create("namespaces", None, unique(prefix), given)["metadata"]["name"]

    def labels(self, resource, namespace, name):
        return labels(self.get(resource, namespace, name))

    def may(self, verb, resource, namespace=None, name=None):
        """Asks the API server whether this client has a right, as `kubectl auth can-i` does."""
        plural, _, group = resource.partition(".")
        asked = {"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name}
        review = {"spec": {"resourceAttributes": asked}}
        return self.call("POST", path("selfsubjectaccessreviews.authorization.k8s.io"), review)["status"]["allowed"]
