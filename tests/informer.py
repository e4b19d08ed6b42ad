"""A client that keeps a cache as client-go's reflector does, and the set-up that the proxy's tests share."""

import json
import socket
import threading
import time
from contextlib import suppress

import urllib3

from support import RBAC, becomes, eventually, path


def key(obj):
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def versions(objects):
    return {key(obj): obj["metadata"]["resourceVersion"] for obj in objects}


def events(reply):
    """Returns an iterator over the events of an open watch."""
    return map(json.loads, reply)


class Informer:
    """Lists and watches a resource in a thread, while its `with` block runs.

    With `streaming`, it lists by a watch with sendInitialEvents. `seconds` is the timeout of each watch.
    """

    def __init__(self, client, resource, *, streaming=False, seconds=300):
        self.client = client
        self.resource = resource
        self.cache = {}  # the objects, by (namespace, name)
        self.log = []  # (type, namespace, name) for each event but bookmarks
        self.history = []  # (type, object) for each event, and ("LIST", list object) for each list
        self.lists = 0  # how often the informer has listed, the first time included
        self.reading = threading.Event()  # a test clears this to stop the informer from reading its watch
        self.pause = 0  # the seconds that each event takes
        self._path = path(resource)
        self._streaming = streaming
        self._seconds = seconds
        self._version = ""  # the version to resume from, which is empty while a list is needed
        self._reply = None  # the open watch
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self.reading.set()
        self._thread.start()
        eventually(lambda: self._version and self._reply)
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self.reading.set()
        while self._thread.is_alive():
            self.disconnect()
            self._thread.join(0.1)

    def disconnect(self):
        """Breaks the connection of the open watch, if there is one."""
        # The watch may end by itself at any moment, so each attribute is read only once.
        if (reply := self._reply) and (connection := reply.connection) and (sock := connection.sock):
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # SSLSocket.shutdown would upset the reading thread

    def agrees(self, truth):
        """Waits until the cache holds just the objects that `truth` returns."""

        def differences():
            cached = versions(dict(self.cache).values())
            return cached.items() ^ versions(truth()).items()

        becomes(differences, set())

    def _run(self):
        while not self._stopped.wait(0.05):
            with suppress(urllib3.exceptions.HTTPError, OSError, ValueError):
                if self._version or self._streaming:
                    self._watch()
                else:
                    self._list()

    def _list(self):
        found, token = [], ""
        while (reply := self.client.send("GET", f"{self._path}?limit=3&continue={token}")).status == 200:
            page = reply.json()
            found += page["items"]
            token = page["metadata"].get("continue")
            if not token:
                self._replace({key(obj): obj for obj in found}, page)
                return

    def _replace(self, objects, last):
        """Ends a list. `last` is its last page, or the bookmark that ends the initial events."""
        self.history.append(("LIST", {"metadata": last["metadata"], "items": list(objects.values())}))
        self.cache = objects
        self._version = last["metadata"]["resourceVersion"]
        self.lists += 1

    def _watch(self):
        start = f"resourceVersion={self._version}"
        if not self._version:
            start = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan"
        target = f"{self._path}?watch=true&allowWatchBookmarks=true&timeoutSeconds={self._seconds}&{start}"
        reply = self.client.stream(target)
        initial = {}
        try:
            if reply.status != 200:
                if reply.status == 410:
                    self._version = ""
                return
            self._reply = reply
            for event in events(reply):
                self.reading.wait()
                time.sleep(self.pause)
                what, obj = event["type"], event["object"]
                if what == "ERROR":
                    self._version = ""
                    return
                if self._version:
                    self._note(what, obj)
                elif what == "BOOKMARK":
                    self._replace(initial, obj)
                else:
                    initial[key(obj)] = obj
        finally:
            self._reply = None
            reply.close()

    def _note(self, what, obj):
        self.history.append((what, obj))
        self._version = obj["metadata"]["resourceVersion"]
        if what != "BOOKMARK":
            self.log.append((what, *key(obj)))
            if what == "DELETED":
                self.cache.pop(key(obj), None)
            else:
                self.cache[key(obj)] = obj


def new_viewer(cluster, kinds):
    """Creates the account default/operator with no right of its own, and the ClusterRole "operator" for its grant.

    Returns the account's client of the API server, which tests call `direct` as it bypasses the proxy.
    """
    rule = {"apiGroups": ["", "apps", "example.com", "coordination.k8s.io"], "resources": kinds, "verbs": ["*"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "operator", rules=[rule])
    return cluster.new_account("operator")


def join(cluster, direct, namespace=None, label="apps"):
    """Opts a namespace in, by default a new one, and returns its name. `label` is also the name of the scope.

    Waits until the account behind `direct` has its grant there, and the keeper has recorded the grant. The proxy relies
    on that record, so a test may stop the keeper only afterwards.
    """
    namespace = namespace or cluster.api.new_namespace()
    cluster.api.label(namespace, **{label: "yes"})
    eventually(lambda: direct.may("list", "secrets", namespace))
    eventually(lambda: namespace in cluster.status().granted_in.get(label, ()))
    return namespace


def in_members(cluster, resource, selector="apps%3Dyes"):
    """Returns the objects that a viewer should see, read directly from the API server."""
    found = cluster.api.call("GET", f"{path('namespaces')}?labelSelector={selector}")["items"]
    members = {namespace["metadata"]["name"] for namespace in found}
    return [obj for obj in cluster.api.items(resource) if obj["metadata"]["namespace"] in members]


def pod_token(cluster, name, account="operator", namespace="default", labels=None):
    """Creates a Pod of the account, and returns a token that is bound to the Pod."""
    spec = {"containers": [{"name": "c", "image": "none"}], "serviceAccountName": account}
    cluster.api.create("pods", namespace, name, labels, spec=spec)
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}}
    return cluster.api.call("POST", path("serviceaccounts", namespace, f"{account}/token"), request)["status"]["token"]


def write(client, namespace, resource="endpoints", **body):
    """Returns the reply to a dry run of a create."""
    return client.send("POST", path(resource, namespace) + "?dryRun=All", {"metadata": {"name": "w"}, **body})
