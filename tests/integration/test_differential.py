"""One seeded history of writes, flips, outages and restarts, watched through the proxy and directly.

The API server is the judge: each object that the proxy sends is read back from it at that very version.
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
OWN = {f"{kind.lower()}s.example.com": {"apiVersion": "example.com/v1", "kind": kind} for kind in ("Widget", "Gadget")}
KINDS = {"configmaps": {}, "secrets": {}, **OWN}
TAGGED = ("configmaps", "gadgets.example.com")
SEED = int(os.environ.get("NSGATE_SEED", "1"))


@pytest.fixture(scope="module")
def direct(cluster):
    for manifest in OWN.values():
        cluster.install_crd(manifest["kind"])
    return new_viewer(cluster, ["configmaps", "secrets", "widgets", "gadgets"])


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def content(obj):
    """All but the type, which a list leaves out, and the version, which a deletion moves."""
    rest = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind")}
    return {**rest, "metadata": {**obj["metadata"], "resourceVersion": ""}}


class Judge:
    """`steady` are the namespaces that never opt out, and `flipping` the others."""

    def __init__(self, cluster, resource, steady, flipping):
        self._cluster, self._resource, self._steady, self._flipping = cluster, resource, steady, flipping
        self._cache, self.counts = {}, dict.fromkeys(["LIST", "ADDED", "MODIFIED", "DELETED", "BOOKMARK"], 0)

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
        before, self._cache = self._cache, {key(obj): obj for obj in listed["items"]}
        assert {namespace for namespace, _ in self._cache} <= {*self._steady, *self._flipping}
        for namespace in (*self._steady, *self._flipping):
            stored = {name: content(obj) for name, obj in self.stored(namespace, version_of(listed)).items()}
            shown = {name: content(obj) for name, obj in self._cache.items() if name[0] == namespace}
            assert shown.items() <= stored.items() if self._resource in TAGGED else shown in ({}, stored)
            assert shown == stored or namespace in self._flipping
            if self._resource in OWN:  # none that lives may vanish
                assert before.keys() & stored.keys() <= shown.keys()

    def _check_event(self, what, obj):
        name, version = key(obj), version_of(obj)
        known = self._cache.pop(name, None)
        assert (what == "ADDED") == (known is None)
        assert not known or version_of(known) <= version
        stored = self.stored(name[0], version).get(name)
        if what != "DELETED":
            self._cache[name] = obj
            assert (content(stored), version_of(stored)) == (content(obj), version)
            return
        assert content(obj) == content(known)
        if stored:  # so it has only left the scope
            assert name[0] in self._flipping and self._resource not in OWN


def write_one(cluster, client, dice, namespace):
    resource, name = dice.choice(list(KINDS)), f"o{dice.randrange(4)}"
    target, notes = path(resource, namespace, name), {"annotations": {"n": unique("n")}}
    if not cluster.api.get(resource, namespace, name):
        client.send("POST", path(resource, namespace), {"metadata": {"name": name, **notes}, **KINDS[resource]})
    elif dice.random() < 0.4:
        client.send("DELETE", target)
    else:
        client.send("PATCH", target, {"metadata": notes})


def play(cluster, operator, informers, steady, flipping):
    dice, outside = random.Random(SEED), cluster.api.new_namespace()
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
            for resource in OWN if step == "empty" else ():  # so that its drain can end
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
    """Waits until each informer has just the objects of the members, and of the namespaces that own objects hold."""

    def served(resource):
        held = cluster.status().held.get("apps", ())
        return [obj for obj in cluster.api.items(resource) if obj["metadata"]["namespace"] in held]

    eventually(lambda: all(entry.waiting_for for entry in cluster.status().draining("apps").values()))
    for informer in informers:
        informer.agrees(lambda resource=informer.resource: served(resource))


def test_the_proxy_sends_nothing_that_the_api_server_could_not_have_sent(cluster, direct):
    steady, flipping = ([join(cluster, direct) for _ in range(3)] for _ in range(2))
    operator = cluster.behind_proxy(pod_token(cluster, "operator"))
    with ExitStack() as stack:
        informers = [
            stack.enter_context(Informer(operator, resource, streaming=resource in OWN, seconds=7))
            for resource in KINDS
        ]
        witnesses = [stack.enter_context(Informer(cluster.api, resource)) for resource in KINDS]
        play(cluster, operator, informers, steady, flipping)
        for namespace in flipping:
            join(cluster, direct, namespace)
        for informer, witness in zip(informers, witnesses, strict=True):
            witness.agrees(lambda resource=witness.resource: cluster.api.items(resource))
            informer.agrees(lambda resource=informer.resource: in_members(cluster, resource))
            assert informer.cache.keys() == {name for name in witness.cache if name[0] in (*steady, *flipping)}
    for informer in informers:
        judge = Judge(cluster, informer.resource, steady, flipping)
        for what, obj in informer.history:
            judge.check(what, obj)
        assert all(judge.counts[what] for what in ("LIST", "ADDED", "MODIFIED", "DELETED")), judge.counts
    assert "Traceback" not in cluster.logs("proxy")
