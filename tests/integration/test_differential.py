"""The proxy sends only what a real API server could have sent.

One seeded history of writes, opt-ins, opt-outs and restarts is watched through the proxy and directly. Afterwards, each
object that the proxy sent is read back from the API server at that very version. NSGATE_SEED picks another history.
"""

import os
import random
import signal
from contextlib import ExitStack

import pytest

from informer import Informer, in_members, join, key, new_viewer, pod_token
from support import eventually, path, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources:
      - configmaps
      - gadgets.example.com
      - {name: secrets, watch: namespaced}
      - {name: widgets.example.com, watch: namespaced}
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount",)
CUSTOM_KINDS = {
    "widgets.example.com": {"apiVersion": "example.com/v1", "kind": "Widget"},
    "gadgets.example.com": {"apiVersion": "example.com/v1", "kind": "Gadget"},
}
KINDS = {"configmaps": {}, "secrets": {}, **CUSTOM_KINDS}
TAGGED = ("configmaps", "gadgets.example.com")
SEED = int(os.environ.get("NSGATE_SEED", "1"))


@pytest.fixture(scope="module")
def direct(cluster):
    """Installs the CRDs, and returns the viewer's client of the API server itself."""
    for manifest in CUSTOM_KINDS.values():
        cluster.install_crd(manifest["kind"])
    return new_viewer(cluster, ["configmaps", "secrets", "widgets", "gadgets"])


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def content(obj):
    """The object without its type, which a list leaves out, and without its version, which a deletion changes."""
    rest = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind")}
    return {**rest, "metadata": {**obj["metadata"], "resourceVersion": ""}}


class Judge:
    """Checks the lists and events that one informer was sent against what the API server stored at their versions.

    `steady` are the namespaces that never opt out, and `flipping` those that opt in and out.
    """

    def __init__(self, cluster, resource, steady, flipping):
        self._cluster = cluster
        self._resource = resource
        self._steady = steady
        self._flipping = flipping
        self._cache = {}
        self.counts = dict.fromkeys(["LIST", "ADDED", "MODIFIED", "DELETED", "BOOKMARK"], 0)

    def stored(self, namespace, version):
        target = f"{path(self._resource, namespace)}?resourceVersion={version}&resourceVersionMatch=Exact"
        return {key(obj): obj for obj in self._cluster.api.call("GET", target)["items"]}

    def check(self, what, obj):
        self.counts[what] += 1
        if what == "LIST":
            self._check_list(obj)
        elif what != "BOOKMARK":
            self._check_event(what, obj)

    def _check_list(self, listed):
        before = self._cache
        self._cache = {key(obj): obj for obj in listed["items"]}
        assert {namespace for namespace, _ in self._cache} <= {*self._steady, *self._flipping}
        for namespace in (*self._steady, *self._flipping):
            stored = {name: content(obj) for name, obj in self.stored(namespace, version_of(listed)).items()}
            shown = {name: content(obj) for name, obj in self._cache.items() if name[0] == namespace}
            if self._resource in TAGGED:  # objects are tagged one by one, so a namespace may be shown in part
                assert shown.items() <= stored.items()
            else:
                assert shown in ({}, stored)
            assert shown == stored or namespace in self._flipping
            if self._resource in CUSTOM_KINDS:  # a custom object that was shown must stay shown while it exists
                assert before.keys() & stored.keys() <= shown.keys()

    def _check_event(self, what, obj):
        name = key(obj)
        version = version_of(obj)
        known = self._cache.pop(name, None)
        assert (what == "ADDED") == (known is None)
        assert not known or version_of(known) <= version
        stored = self.stored(name[0], version).get(name)
        if what != "DELETED":
            self._cache[name] = obj
            assert (content(stored), version_of(stored)) == (content(obj), version)
            return
        assert content(obj) == content(known)
        if stored:  # the object still exists, so it has only left the scope
            assert name[0] in self._flipping and self._resource not in CUSTOM_KINDS


def write_one(cluster, client, dice, namespace):
    """Creates, deletes or patches one random object."""
    resource = dice.choice(list(KINDS))
    name = f"o{dice.randrange(4)}"
    target = path(resource, namespace, name)
    notes = {"annotations": {"n": unique("n")}}
    if not cluster.api.get(resource, namespace, name):
        client.send("POST", path(resource, namespace), {"metadata": {"name": name, **notes}, **KINDS[resource]})
    elif dice.random() < 0.4:
        client.send("DELETE", target)
    else:
        client.send("PATCH", target, {"metadata": notes})


def play(cluster, operator, informers, steady, flipping):
    """Runs the history. An "own write" goes through the proxy, and "empty" deletes the custom objects and opts out."""
    dice = random.Random(SEED)
    outside = cluster.api.new_namespace()
    steps = ["write"] * 200 + ["own write"] * 50 + ["flip"] * 14 + ["empty"] * 6 + ["hang up"] * 10
    steps += ["restart the proxy", "kill the proxy", "restart the API server"] + ["settle"] * 10
    dice.shuffle(steps)
    for step in steps:
        namespace = dice.choice(flipping)
        if step == "write":
            write_one(cluster, cluster.api, dice, dice.choice([*steady, *flipping, outside]))
        elif step == "own write":
            write_one(cluster, operator, dice, dice.choice(steady))
        elif step in ("flip", "empty"):
            if step == "empty":  # so that the namespace's drain can end
                for resource in CUSTOM_KINDS:
                    cluster.api.call("DELETE", path(resource, namespace))
            is_member = "apps" in cluster.api.labels("namespaces", None, namespace)
            cluster.api.label(namespace, apps=None if is_member or step == "empty" else "yes")
        elif step == "hang up":
            dice.choice(informers).disconnect()
        elif step in ("restart the proxy", "kill the proxy"):
            with cluster.stopped("proxy", by=signal.SIGKILL if step == "kill the proxy" else signal.SIGTERM):
                write_one(cluster, cluster.api, dice, steady[0])
        elif step == "restart the API server":  # which expires every version of its watches
            with cluster.api_server_down():
                pass
        else:
            settle(cluster, informers)


def settle(cluster, informers):
    """Waits until each informer has just the objects of the members and of the draining namespaces."""

    def served(resource):
        held = cluster.status().held.get("apps", ())
        return [obj for obj in cluster.api.items(resource) if obj["metadata"]["namespace"] in held]

    eventually(lambda: all(entry.waiting_for for entry in cluster.status().draining("apps").values()))
    for informer in informers:
        informer.agrees(lambda resource=informer.resource: served(resource))


def test_the_proxy_sends_nothing_that_the_api_server_could_not_have_sent(cluster, direct):
    steady = [join(cluster, direct) for _ in range(3)]
    flipping = [join(cluster, direct) for _ in range(3)]
    operator = cluster.behind_proxy(pod_token(cluster, "operator"))
    with ExitStack() as stack:
        informers = [
            stack.enter_context(Informer(operator, resource, streaming=resource in CUSTOM_KINDS, seconds=7))
            for resource in KINDS
        ]
        witnesses = [stack.enter_context(Informer(cluster.api, resource)) for resource in KINDS]
        play(cluster, operator, informers, steady, flipping)

        # With all of them members again, the proxy and the API server must show the same objects.
        for namespace in flipping:
            join(cluster, direct, namespace)
        for informer, witness in zip(informers, witnesses, strict=True):
            witness.agrees(lambda resource=witness.resource: cluster.api.items(resource))
            informer.agrees(lambda resource=informer.resource: in_members(cluster, resource))
            assert informer.cache.keys() == {name for name in witness.cache if name[0] in (*steady, *flipping)}

    # Check all that the proxy sent on the way.
    for informer in informers:
        judge = Judge(cluster, informer.resource, steady, flipping)
        for what, obj in informer.history:
            judge.check(what, obj)
        assert all(judge.counts[what] for what in ("LIST", "ADDED", "MODIFIED", "DELETED")), judge.counts
    assert "Traceback" not in cluster.logs("proxy")
