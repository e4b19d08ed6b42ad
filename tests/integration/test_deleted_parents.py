"""Handlers and decorators leave the children of a deleted parent to the garbage collector.

The parents are ConfigMaps, as the collector takes up to 30 s to notice a new CRD. The children are Secrets.
"""

import asyncio
import json
import threading
from contextlib import contextmanager

import pytest

from nsgate.controller import Conflict, Controller, labelled
from support import SYSTEM_NS, becomes, encoded, eventually, json_server, path, serving, unique, until

SCOPE = {
    "name": "a",
    "namespaces": {"selector": "a=yes"},
    "resources": ["configmaps", "secrets"],
    "watch": "namespaced",
}
OWN = {"name": "own", "scope": "a", "module": "unused", "writes": ["configmaps", "secrets"]}
CONFIG = json.dumps({"version": 1, "scopes": [SCOPE], "controllers": [OWN]})
WITHOUT = ("controller", "operator-own")
CONTROLLERS = ("garbagecollector",)
ACCOUNT = f"{SYSTEM_NS}/nsgate-operator-own"
HOLD = "example.com/hold"
MARK = "metacontroller.k8s.io/decorator-controller"
NAMES = [f"child-{number}" for number in range(15)]


def secret(name, value="1"):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"k": encoded(value.encode())}}


class Family:
    """One member namespace, for the ConfigMap "parent" and its Secrets."""

    def __init__(self, cluster):
        self.api = cluster.api
        self.label = unique("family")
        self.namespace = cluster.api.new_namespace(a="yes")
        operator = cluster.client_for(ACCOUNT)
        eventually(lambda: operator.may("create", "secrets", self.namespace))

    def create_parent(self, *finalizers):
        self.api.create("configmaps", self.namespace, "parent", {self.label: ""}, {"finalizers": finalizers})

    def delete_parent(self, policy):
        """Returns once the garbage collector has done its part."""
        self.api.call("DELETE", path("configmaps", self.namespace, "parent"), {"propagationPolicy": policy})
        eventually(lambda: not {"orphan", "foregroundDeletion"} & set(self.finalizers() or ()))

    def finalizers(self):
        """The parent's finalizers, or None once the parent is gone."""
        parent = self.api.get("configmaps", self.namespace, "parent")
        return parent and parent["metadata"].get("finalizers", [])

    def owned(self):
        """For each Secret, whether it has an owner."""
        found = (child["metadata"] for child in self.api.items("secrets", self.namespace))
        return {meta["name"]: "ownerReferences" in meta for meta in found}


@pytest.fixture
def family(cluster):
    return Family(cluster)


@pytest.mark.parametrize("finalizers", [[], [HOLD]])
@pytest.mark.parametrize(("policy", "left"), [("Orphan", dict.fromkeys(NAMES, False)), ("Foreground", {})])
async def test_a_handler_neither_adopts_nor_recreates_children(cluster, family, policy, left, finalizers):
    controller = Controller()
    uids = set()
    ended = []  # the parent's finalizers at each call during its deletion, and [] once it is gone

    @controller.reconcile("configmaps", owns="secrets", when=labelled(family.label))
    async def keep_children(parent, ctx):
        try:
            for name in NAMES:
                uids.add((await ctx.apply(secret(name)))["metadata"]["uid"])
        finally:
            if "deletionTimestamp" in parent["metadata"]:
                ended.append(parent["metadata"]["finalizers"])

    @controller.gone("configmaps")
    async def note_gone(key, why, ctx):
        if key.namespace == family.namespace:
            ended.append([])

    family.create_parent(*finalizers)
    async with serving(cluster, ACCOUNT, controller):
        await until(lambda: len(uids) == len(NAMES))
        await asyncio.to_thread(family.delete_parent, policy)
        await until(lambda: finalizers in ended)
    assert (family.owned(), len(uids)) == (left, len(NAMES))
    assert ["orphan"] not in ended and ["foregroundDeletion"] not in ended  # no call while only the collector holds it


@pytest.mark.parametrize(("policy", "left"), [("Orphan", {"child": False}), ("Foreground", {})])
async def test_a_call_whose_caches_have_yet_to_show_the_deletion_changes_no_owner(cluster, family, policy, left):
    controller = Controller()
    contexts = []

    @controller.reconcile("configmaps", when=labelled(family.label))
    async def keep_context(parent, ctx):
        if not contexts:
            await ctx.apply(secret("child"))
            contexts.append(ctx)

    family.create_parent(HOLD)
    async with serving(cluster, ACCOUNT, controller):
        await until(lambda: contexts)
        family.delete_parent(policy)  # this blocks the event loop, so no watch is read meanwhile
        [ctx] = contexts
        assert ctx.get("secrets", family.namespace, "child")["metadata"]["ownerReferences"]
        for write in (ctx.apply(secret("child", "2")), ctx.create(secret("new"))):
            with pytest.raises(Conflict, match="is being deleted"):
                await write
        assert family.owned() == left
        await ctx.apply(secret("new"))  # allowed: a new child is deleted with the parent
    family.api.patch("configmaps", family.namespace, "parent", metadata={"finalizers": []})
    becomes(family.owned, left)


@pytest.mark.parametrize(("policy", "left"), [("Orphan", {"child": False}), ("Background", {}), ("Foreground", {})])
async def test_a_cleanup_handler_can_apply_and_create_and_orphans_outlive_it(cluster, family, policy, left):
    controller = Controller()
    made = []

    @controller.reconcile("configmaps", when=labelled(family.label))
    async def keep_child(parent, ctx):
        made.append(await ctx.fetch("secrets", "child") or await ctx.create(secret("child")))

    @controller.cleanup("configmaps")
    async def clean_up(parent, ctx):
        made.append(await ctx.apply(secret("job")))
        made.append(await ctx.apply(secret("child", "last")))

    family.create_parent()
    async with serving(cluster, ACCOUNT, controller):
        await until(lambda: made)
        await asyncio.to_thread(family.delete_parent, policy)
        await until(lambda: family.finalizers() is None)
    job, child = made[-2:]
    assert job["metadata"]["ownerReferences"][0]["name"] == "parent"
    assert child["data"] == secret("child", "last")["data"]
    becomes(family.owned, left, 15)


async def test_a_handler_that_keeps_a_finalizer_of_its_own_is_called_to_remove_it(cluster, family):
    controller = Controller()

    @controller.reconcile("configmaps", when=labelled(family.label))
    async def release(parent, ctx):
        if "deletionTimestamp" in parent["metadata"]:
            await ctx.patch("configmaps", "parent", {"metadata": {"finalizers": []}})

    family.create_parent(HOLD)
    family.delete_parent("Background")
    assert family.finalizers() == [HOLD]
    async with serving(cluster, ACCOUNT, controller):
        await until(lambda: family.finalizers() is None)


@contextmanager
def decorating(cluster, family, url, method):
    """Runs a decorator for the family's parent. The decorator is named after the family's label."""
    spec = {
        "resources": [
            {"apiVersion": "v1", "resource": "configmaps", "labelSelector": {"matchLabels": {family.label: ""}}}
        ],
        "attachments": [{"apiVersion": "v1", "resource": "secrets", "updateStrategy": {"method": method}}],
        "hooks": {hook: {"webhook": {"url": f"{url}/{hook}", "timeout": "60s"}} for hook in ("sync", "finalize")},
    }
    manifest = {
        "apiVersion": "metacontroller.k8s.io/v1alpha1",
        "kind": "DecoratorController",
        "metadata": {"name": family.label},
        "spec": spec,
    }
    cluster.apply(json.dumps({**json.loads(CONFIG), "decorators": [{"scope": "a", "controller": manifest}]}))
    cluster.start("decorator")
    try:
        yield
    finally:
        cluster.stop("decorator")


def test_a_finalize_hook_that_still_lists_orphaned_attachments_does_not_get_them_back(cluster, family):
    def answer(hook, request):
        collected = "orphan" not in request["object"]["metadata"].get("finalizers", ())
        return 200, {"attachments": [secret(name) for name in NAMES], "finalized": hook == "/finalize" and collected}

    with json_server(answer) as url, decorating(cluster, family, url, "InPlace"):
        family.create_parent()
        becomes(family.owned, dict.fromkeys(NAMES, True))
        family.delete_parent("Orphan")
        becomes(family.finalizers, None)
    assert family.owned() == dict.fromkeys(NAMES, False)


@pytest.mark.parametrize(("policy", "kept"), [("Orphan", {"child": False}), ("Foreground", {})])
def test_a_reply_that_comes_after_the_parents_deletion_changes_no_attachment(cluster, family, policy, kept):
    syncing, deleted, finalizing = threading.Event(), threading.Event(), threading.Event()

    def answer(hook, request):
        if hook == "/finalize":  # one parent has one pass at a time, so the late reply has been dealt with
            finalizing.set()
            return 500, {}
        if not request["object"].get("data"):
            return 200, {"attachments": [secret("child")]}
        syncing.set()
        deleted.wait(60)
        return 200, {"attachments": [secret("child", "2"), secret("new"), secret("stray")]}

    with json_server(answer) as url, decorating(cluster, family, url, "Recreate"):
        family.create_parent()
        becomes(family.owned, {"child": True})
        family.api.create("secrets", family.namespace, "stray", meta={"annotations": {MARK: family.label}})
        family.api.patch("configmaps", family.namespace, "parent", data={"k": "2"})
        assert syncing.wait(60)
        family.delete_parent(policy)
        deleted.set()
        assert finalizing.wait(60)
    assert family.owned() == {"stray": False, **kept}
