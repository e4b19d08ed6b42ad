"""The context that handlers get, and which changes call a handler.

Each function in CONTRACT runs twice: with a MemoryContext, and with the live context of a controller that runs in this
process against a real API server. The other tests use only the live one.
"""

import asyncio
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from itertools import product

import pytest

from nsgate.controller import Conflict, Controller, MemoryContext, NotFound, generation_changed, labelled
from nsgate.core.kube.client.api import Api
from support import SYSTEM_NS, eventually, serving, unique, until

CONFIG = """
version: 1
scopes:
  - name: a
    namespaces: {selector: a=yes}
    resources: [gizmos.example.com, configmaps, {name: secrets, watch: namespaced}]
controllers: [{name: own, scope: a, module: unused, writes: [gizmos.example.com, configmaps, secrets]}]
"""
WITHOUT = ("controller", "operator-own")
CONTROLLERS = ("namespace",)
GIZMOS = "gizmos.example.com"
GIZMO = {"apiVersion": "example.com/v1", "kind": "Gizmo", "spec": {"n": 1}}
ANOTHER_OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u", "controller": True}


@pytest.fixture(scope="module")
def account(cluster):
    cluster.install_crd("Gizmo")
    return f"{SYSTEM_NS}/nsgate-operator-own"


@pytest.fixture
def ns(cluster, account):
    """A new member, in which the controller's account has its grant."""
    ns = cluster.api.new_namespace(a="yes")
    client = cluster.client_for(account)
    eventually(lambda: client.may("create", "secrets", ns))
    return ns


def by_colour(obj):
    return [obj["metadata"].get("labels", {}).get("colour", "")]


def child(kind, name="c", **meta):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **meta}}


async def writes_are_read_back_at_once(ctx):
    for kind, resource in (("ConfigMap", "configmaps"), ("Secret", "secrets")):
        for number in range(10):
            made = await ctx.create(child(kind))
            assert ctx.get(resource, ctx.key.namespace, "c") == made == await ctx.fetch(resource, "c")
            patched = await ctx.patch(resource, "c", {"metadata": {"annotations": {"n": str(number)}}})
            assert ctx.list(resource, ctx.key.namespace) == [patched]
            await ctx.delete(resource, "c")
            assert ctx.get(resource, ctx.key.namespace, "c") is None


async def errors_have_names(ctx):
    await ctx.create(child("Secret"))
    with pytest.raises(Conflict):
        await ctx.create(child("Secret"))
    with pytest.raises(NotFound):
        await ctx.patch("configmaps", "absent", {"data": {"k": "v"}})
    with pytest.raises(ValueError, match="its own namespace"):
        await ctx.apply(child("Secret", namespace="other"))
    await ctx.create(child("Secret", "theirs", ownerReferences=[ANOTHER_OWNER]), owned=False)
    for owned in (True, False):
        with pytest.raises(Conflict, match="belongs to Pod"):
            await ctx.apply(child("Secret", "theirs"), owned=owned)
    await ctx.delete("configmaps", "absent")


async def apply_owns_removes_what_it_dropped_and_keeps_what_others_set(ctx):
    first = await ctx.apply({**child("ConfigMap"), "data": {"a": "1", "b": "2"}})
    assert [owner["name"] for owner in first["metadata"]["ownerReferences"]] == [ctx.key.name]
    assert await ctx.apply({**child("ConfigMap"), "data": {"a": "1", "b": "2"}}) == first
    await ctx.patch("configmaps", "c", {"data": {"other": "3"}})
    assert (await ctx.apply({**child("ConfigMap"), "data": {"a": "1"}}))["data"] == {"a": "1", "other": "3"}


async def apply_takes_back_its_orphan_and_adopts_a_tenants_object_only_when_told(ctx):
    theirs = await ctx.create({**child("Secret", "theirs"), "data": {"k": "MA=="}}, owned=False)
    wanted = {**child("Secret", "theirs"), "data": {"k": "MQ=="}}
    with pytest.raises(Conflict, match="did not apply it"):
        await ctx.apply(wanted)
    assert await ctx.fetch("secrets", "theirs") == theirs
    adopted = await ctx.apply(wanted, adopt=True)
    assert (adopted["data"], adopted["metadata"]["ownerReferences"][0]["name"]) == ({"k": "MQ=="}, ctx.key.name)

    await ctx.patch("secrets", "theirs", {"metadata": {"ownerReferences": None}})
    assert (await ctx.apply(wanted))["metadata"]["ownerReferences"] == adopted["metadata"]["ownerReferences"]


async def apply_removes_a_key_that_string_data_has_dropped(ctx):
    await ctx.apply({**child("Secret"), "stringData": {"old": "1"}})
    wanted = {**child("Secret"), "data": {"both": "MA==", "plain": "MA=="}, "stringData": {"new": "2", "both": "é"}}
    stored = await ctx.apply(wanted)
    assert stored["data"] == {"new": "Mg==", "both": "w6k=", "plain": "MA=="}
    assert await ctx.apply(wanted) == stored


async def status_and_conditions_merge_and_say_what_they_observed(ctx):
    await ctx.set_status({"n": 1})
    await ctx.set_condition("Ready", None, "Starting")
    await ctx.set_condition("Other", True, "Fine")
    await ctx.set_condition("Ready", False, "Broken", "why")
    stored = await ctx.fetch(GIZMOS, ctx.key.name)
    await ctx.set_condition("Ready", False, "Broken", "why")
    await ctx.set_status({"n": 1})
    assert await ctx.fetch(GIZMOS, ctx.key.name) == stored
    conditions = [
        (condition["type"], condition["status"], condition["observedGeneration"])
        for condition in stored["status"].pop("conditions")
    ]
    assert (conditions, stored["status"]) == (
        [("Ready", "False", 1), ("Other", "True", 1)],
        {"n": 1, "observedGeneration": 1},
    )


async def an_index_follows_writes(ctx):
    for name, colour in (("a", "red"), ("b", "red"), ("c", "blue")):
        await ctx.create(child("ConfigMap", name, labels={"colour": colour}))
    await ctx.patch("configmaps", "a", {"metadata": {"labels": {"colour": "blue"}}})
    await ctx.delete("configmaps", "c")
    assert [[key.name for key in ctx.find(by_colour, hue)] for hue in ("red", "blue", "green")] == [["b"], ["a"], []]


CONTRACT = [
    writes_are_read_back_at_once,
    errors_have_names,
    apply_owns_removes_what_it_dropped_and_keeps_what_others_set,
    apply_takes_back_its_orphan_and_adopts_a_tenants_object_only_when_told,
    apply_removes_a_key_that_string_data_has_dropped,
    status_and_conditions_merge_and_say_what_they_observed,
    an_index_follows_writes,
]


@pytest.fixture
def controller():
    found = Controller()
    found.index("configmaps")(by_colour)
    return found


@pytest.mark.parametrize("check", CONTRACT)
async def test_in_memory(controller, check):
    ctx = MemoryContext(controller, {**GIZMO, "metadata": {"name": "g"}})
    await check(ctx)
    assert ctx.writes


@pytest.mark.parametrize("check", CONTRACT)
async def test_live(cluster, account, ns, controller, check):
    contexts = []

    @controller.reconcile(GIZMOS)
    async def note(_, ctx):
        if ctx.key.namespace == ns and ctx.list("secrets", ns) + ctx.list("configmaps", ns) == []:
            contexts.append(ctx)

    cluster.api.create(GIZMOS, ns, "g", **GIZMO)
    async with serving(cluster, account, controller):
        await until(lambda: contexts)
        await check(contexts[0])


async def test_own_status_and_what_a_predicate_declines_wake_nothing_and_events_are_aggregated(cluster, account, ns):
    controller = Controller()
    calls = []

    @controller.reconcile(GIZMOS, when=labelled("wanted"))
    async def count(obj, ctx):
        await ctx.set_status({"call": unique("call")})
        await ctx.event("Seen", "again")
        calls.append((ctx.key.name, obj["spec"]["n"]))

    @controller.map("secrets", when=lambda old, new: old is None or old.get("data") != new.get("data"))
    def same_name(_, ctx):
        return [replace(ctx.key, resource=GIZMOS)]

    cluster.api.create(GIZMOS, ns, "unwanted", **GIZMO)
    cluster.api.create(GIZMOS, ns, "g", {"wanted": ""}, **GIZMO)
    async with serving(cluster, account, controller):
        await until(lambda: calls)
        cluster.api.create("secrets", ns, "g")
        await until(lambda: len(calls) >= 2)
        cluster.api.patch("secrets", ns, "g", metadata={"labels": {"no": "matter"}})
        cluster.api.patch(GIZMOS, ns, "g", spec={"n": 2})
        await until(lambda: ("g", 2) in calls)
    assert calls == [("g", 1), ("g", 1), ("g", 2)]
    assert [event["message"] for event in cluster.api.items("events", ns) if event["reason"] == "Seen"] == ["again"]
    old, new = ({"metadata": {"generation": generation}} for generation in (1, 2))
    assert [generation_changed(*change) for change in ((None, old), (old, old), (old, new))] == [True, False, True]


async def test_joined_and_left_take_turns_inside_the_lifespan(cluster, account, ns):
    controller = Controller()
    calls = []

    @controller.lifespan
    @asynccontextmanager
    async def connected():
        calls.append("start")
        try:
            yield
        finally:
            calls.append("stop")

    @controller.joined
    async def welcome(namespace, ctx):
        if namespace == ns:
            await ctx.apply(child("Secret", "welcome"))
            calls.append("joined")

    @controller.left
    async def forget(namespace, _):
        if namespace == ns:
            calls.append("left")

    async with serving(cluster, account, controller):
        for count, next_label in ((2, None), (3, "yes"), (4, "yes")):
            await until(lambda count=count: len(calls) == count)
            cluster.api.label(ns, a=next_label)
    assert calls == ["start", "joined", "left", "joined", "stop"] and cluster.api.get("secrets", ns, "welcome")


async def test_a_predicate_may_want_changes_only(cluster, account, ns):
    controller = Controller()
    asked = []
    calls = []

    def edited(old, new):
        asked.append(new["metadata"]["namespace"])
        return old is not None and old.get("data") != new.get("data")

    @controller.reconcile("configmaps", when=edited)
    async def note(obj, _):
        calls.append(obj["data"])

    cluster.api.create("configmaps", ns, "c")
    async with serving(cluster, account, controller):
        await until(lambda: ns in asked)
        cluster.api.patch("configmaps", ns, "c", data={"k": "v"})
        await until(lambda: calls)
    assert calls == [{"k": "v"}]


RESOURCES = {"ConfigMap": "configmaps", "Secret": "secrets"}  # the first is watched by its tag, the second by namespace


@asynccontextmanager
async def context_of_a_gizmo(cluster, account, ns):
    """A live context whose caches have synced. It has applied each kind once, so it needs no further discovery."""
    controller = Controller()
    contexts = []

    @controller.reconcile(GIZMOS)
    async def keep_context(_, ctx):
        if ctx.key.namespace == ns:
            for kind, resource in RESOURCES.items():
                ctx.list(resource, ns)  # raises, and so retries the call, until that cache has synced
                await ctx.apply(child(kind, "first"))
            contexts.append(ctx)

    cluster.api.create(GIZMOS, ns, "g", **GIZMO)
    async with serving(cluster, account, controller):
        await until(lambda: contexts)
        yield contexts[0]


async def test_apply_creates_a_child_without_reading_it_and_later_removes_dropped_fields(
    cluster, account, ns, monkeypatch
):
    requests = []
    call = Api.call

    async def record(api, method, path, **options):
        if f"/namespaces/{ns}/" in path:
            requests.append((method, path.rpartition("/")[2]))
        return await call(api, method, path, **options)

    async with context_of_a_gizmo(cluster, account, ns) as ctx:
        monkeypatch.setattr(Api, "call", record)
        await ctx.apply({**child("ConfigMap", "owned"), "data": {"a": "1", "b": "2"}})
        await ctx.apply({**child("ConfigMap", "unowned"), "data": {"a": "1", "b": "2"}}, owned=False)
        assert requests == [("PATCH", "owned"), ("PATCH", "unowned")]
        for name in ("owned", "unowned"):
            await ctx.apply({**child("ConfigMap", name), "data": {"a": "1"}}, owned=name == "owned")
            assert cluster.api.get("configmaps", ns, name)["data"] == {"a": "1"}


async def assert_apply_leaves_it_alone(cluster, ctx, kind, name, owned):
    before = cluster.api.get(RESOURCES[kind], ctx.key.namespace, name)
    with pytest.raises(Conflict, match="belongs to Pod"):
        await ctx.apply({**child(kind, name), "data": {"k": "b3Vycw=="}}, owned=owned)
    assert cluster.api.get(RESOURCES[kind], ctx.key.namespace, name) == before


async def test_apply_overwrites_nothing_of_anothers_when_the_cache_is_behind(cluster, account, ns):
    """The test's own requests block the event loop, so the cache cannot learn of them before `apply` looks."""
    async with context_of_a_gizmo(cluster, account, ns) as ctx:
        for (kind, resource), owned in product(RESOURCES.items(), (True, False)):
            created = unique("created")
            cluster.api.create(resource, ns, created, meta={"ownerReferences": [ANOTHER_OWNER]})
            assert ctx.get(resource, ns, created) is None
            await assert_apply_leaves_it_alone(cluster, ctx, kind, created, owned)

            adopted = unique("adopted")
            await ctx.apply(child(kind, adopted), owned=False)
            cluster.api.patch(resource, ns, adopted, metadata={"ownerReferences": [ANOTHER_OWNER]})
            assert "ownerReferences" not in ctx.get(resource, ns, adopted)["metadata"]
            await assert_apply_leaves_it_alone(cluster, ctx, kind, adopted, owned)


async def test_apply_tells_its_own_untagged_child_from_anothers_although_the_cache_has_neither(cluster, account, ns):
    with ExitStack() as outage:
        async with context_of_a_gizmo(cluster, account, ns) as ctx:
            await asyncio.to_thread(outage.enter_context, cluster.stopped("keeper", "webhook"))  # so nothing is tagged
            cluster.api.create("configmaps", ns, "theirs", meta={"ownerReferences": [ANOTHER_OWNER]})
            ours = await ctx.apply({**child("ConfigMap", "ours"), "data": {"a": "1", "b": "2"}})
            cluster.api.patch("configmaps", ns, "ours", metadata={"labels": None})
            await until(lambda: ctx.get("configmaps", ns, "ours") is None)
            assert ctx.get("configmaps", ns, "theirs") is None

            for owned in (True, False):
                await assert_apply_leaves_it_alone(cluster, ctx, "ConfigMap", "theirs", owned)
            updated = await ctx.apply({**child("ConfigMap", "ours"), "data": {"a": "1"}})
            assert (updated["metadata"]["uid"], updated["data"]) == (ours["metadata"]["uid"], {"a": "1"})
            assert ctx.get("configmaps", ns, "ours") == updated
