"""nsgate's own controller and decorator, with each replica at work on its share."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

from support import SYSTEM_NS, becomes, eventually, in_parallel, pod_spec

HANDLERS = """
import asyncio, json, os, time
from nsgate.controller import Controller

controller = Controller()

def say(what, ctx, **more):
    print(json.dumps({"what": what, "namespace": ctx.key.namespace, "at": time.time(), **more}), flush=True)

@controller.reconcile("configmaps")
async def mark(obj, ctx):
    if "slow" in obj.get("data", {}) and obj["data"].get("by") == os.environ["HOSTNAME"] == obj["data"]["slow"]:
        say("began", ctx)
        while "slow" in ctx.get("configmaps", ctx.key.namespace, ctx.key.name)["data"]:
            await asyncio.sleep(0.05)
        say("ended", ctx)
    elif obj["metadata"]["name"] == "o":
        held = [sorted(dispatcher.cache._cache._stores) for dispatcher in ctx._access.dispatchers.values()]
        for other in (None, *(ctx._access.served.unsharded.of("a") - {*held[0]})):
            try:
                say("partial", ctx, found=ctx.list("secrets", other))
            except LookupError:
                pass
        say("present", ctx, held=held)
        await ctx.patch("configmaps", "o", {"data": {"by": os.environ["HOSTNAME"]}})

@controller.gone("configmaps")
async def gone(key, why, ctx):
    say(why, ctx)

@controller.left
async def left(namespace, ctx):
    say("namespace left", ctx)
"""
HOOKS = """
import os

def sync(request):
    data = {"by": os.environ["HOSTNAME"]}
    name = request["controller"]["metadata"]["name"]
    return {"attachments": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}]}
"""


def decorator(name, **more):
    spec = {
        "resources": [{"apiVersion": "v1", "resource": "namespaces"}],
        "attachments": [{"apiVersion": "v1", "resource": "configmaps", "updateStrategy": {"method": "InPlace"}}],
        "hooks": {"sync": {"python": "sync"}},
    }
    head = {"apiVersion": "metacontroller.k8s.io/v1alpha1", "kind": "DecoratorController", "metadata": {"name": name}}
    return {"scope": "a", "controller": {**head, "spec": spec}, **more}


SCOPE = {"name": "a", "namespaces": {"selector": "a=on"}}
SCOPE["resources"] = ["configmaps", {"name": "secrets", "watch": "namespaced"}]
OWN = {"name": "own", "scope": "a", "module": "handlers.py", "writes": ["configmaps"], "sharded": True}
OWN["canaries"] = [{"namespaces": "ring=first", "pods": "track=new"}]
DOCUMENT = {"version": 1, "scopes": [SCOPE], "controllers": [OWN], "sharded": ["controller", "decorator"]}
DOCUMENT["decorators"] = [decorator("split"), decorator("spanning", related=["secrets"])]
CONFIG = json.dumps(DOCUMENT)
WITHOUT = ("controller", "decorator", "operator-own")
CONTROLLERS = ("serviceaccount",)


@pytest.fixture(scope="module")
def spaces(cluster):
    names = [cluster.api.new_namespace(a="on") for _ in range(20)]
    in_parallel(lambda ns: [cluster.api.create(kind, ns, "o") for kind in ("configmaps", "secrets")], names)
    (cluster._folder / "handlers.py").write_text(HANDLERS)
    (cluster._folder / "hooks.py").write_text(HOOKS)
    return {*names}


def own(cluster, **options):
    return cluster.replica("operator-own", f"--handlers={cluster._folder / 'handlers.py'}", **options)


def marked(cluster, shards, spaces, *pods, name="o"):
    """Waits until the object in each namespace bears the name of that namespace's replica."""
    shares = cluster.shared_out(shards, pods, {*spaces, ""})
    wanted = {ns: pod for pod, share in shares.items() for ns in share if ns}
    becomes(lambda: writers(cluster, name, spaces), wanted)
    return shares


def writers(cluster, name, spaces):
    found = (configmap for configmap in cluster.api.items("configmaps") if configmap["metadata"]["name"] == name)
    return {
        ns: configmap.get("data", {}).get("by")
        for configmap in found
        if (ns := configmap["metadata"]["namespace"]) in spaces
    }


def test_each_replica_handles_and_holds_its_share_and_a_move_is_no_departure(cluster, spaces):
    shards = "nsgate-operator-own"
    with own(cluster) as one, own(cluster) as two:
        before = marked(cluster, shards, spaces, one, two)
        with own(cluster) as three:
            shares = marked(cluster, shards, spaces, one, two, three)
            assert shares[one] <= before[one] and shares[two] <= before[two]
            for pod, share in shares.items():
                for ns in sorted(share - {""})[:1]:
                    cluster.api.patch("configmaps", ns, "o", data={"by": "nobody"})
                    becomes(lambda pod=pod: cluster.calls(None, pod)[-1]["held"], [sorted(share - {""})] * 2)
        assert marked(cluster, shards, spaces, one, two) == before
        assert {call["what"] for pod in (one, two, three) for call in cluster.calls(None, pod)} == {"present"}

        os.kill(cluster.pid(two), signal.SIGSTOP)
        try:
            marked(cluster, shards, spaces, one)
        finally:
            os.kill(cluster.pid(two), signal.SIGCONT)
        assert marked(cluster, shards, spaces, one, two) == before
        assert "work has stopped" in cluster.logs(two)

        cluster.api.label(ns := min(before[one] - {""}), a=None)
        eventually(lambda: {"left", "namespace left"} <= {call["what"] for call in cluster.calls(ns, one)})
        cluster.api.label(ns, a="on")


def test_a_namespace_moves_once_the_call_there_has_ended_with_its_cache_or_is_cancelled(cluster, spaces):
    shards, ns = "nsgate-operator-own", max(spaces)
    spec = {**pod_spec(), "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
    spec["containers"][0]["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    cluster.api.create("pods", SYSTEM_NS, "canary", {"track": "new"}, spec=spec)
    with own(cluster) as old, own(cluster, alias="canary") as new:
        assert marked(cluster, shards, spaces, old, new)[new] == set()
        cluster.api.patch("configmaps", ns, "o", data={"slow": old})
        becomes(lambda: cluster.calls(ns, old)[-1]["what"], "began")
        cluster.api.label(ns, ring="first")
        eventually(lambda: cluster.metric(new, "nsgate_shard_moving_namespaces") == 1)
        eventually(lambda: cluster.metric(old, "nsgate_shard_moving_namespaces") == 1)
        cluster.api.patch("configmaps", ns, "o", data={"slow": None})
        assert marked(cluster, shards, spaces, old, new)[new] == {ns}
        ended, first = cluster.calls(ns, old)[-1], cluster.calls(ns, new)[0]
        assert ended["what"] == "ended" and ended["at"] < first["at"]

        cluster.api.patch("configmaps", ns, "o", data={"slow": new})
        becomes(lambda: cluster.calls(ns, new)[-1]["what"], "began")
        cluster.api.label(ns, ring=None)
        becomes(lambda: writers(cluster, "o", spaces)[ns], old)
        assert cluster.calls(ns, new)[-1]["what"] == "began" and "cancelling a call" in cluster.logs(new)
    cluster.api.patch("configmaps", ns, "o", data={"slow": None})


def test_decorators_are_split_unless_they_span_namespaces(cluster, spaces):
    with ExitStack() as stack:
        flag = f"--hooks={cluster._folder / 'hooks.py'}"
        pods = [stack.enter_context(cluster.replica("decorator", flag)) for _ in range(2)]
        shares = marked(cluster, "nsgate-decorator", spaces, *pods, name="split")
        [single] = (pod for pod in pods if "" in shares[pod])
        becomes(lambda: writers(cluster, "spanning", spaces), dict.fromkeys(spaces, single))
        other = {**decorator("late"), "scope": "b"}
        scopes = [SCOPE, {"name": "b", "namespaces": SCOPE["namespaces"], "resources": ["services"]}]
        cluster.apply(json.dumps({**DOCUMENT, "scopes": scopes, "decorators": [*DOCUMENT["decorators"], other]}))
        marked(cluster, "nsgate-decorator", spaces, *pods, name="late")
        cluster.stop(single)
        pods.remove(single)
        for name in ("split", "spanning"):
            marked(cluster, "nsgate-decorator", spaces, *pods, name=name)


def test_the_default_controller_is_sharded_until_the_config_says_otherwise(cluster, spaces):
    def handled(pod):
        return {call["namespace"] for call in cluster.calls(None, pod)}

    with cluster.replica("controller") as one, cluster.replica("controller") as two:
        shares = cluster.shared_out("nsgate-controller", (one, two), spaces)
        becomes(lambda: handled(two), shares[two] - {""})
        problems = [
            problem["problem"] for problem in json.loads(cluster.cli("status", "-o", "json").stdout)["problems"]
        ]
        assert "the shards of nsgate-decorator have no live replica" in problems
        assert not [problem for problem in problems if "controller" in problem]
        cluster.stop(one)
        with cluster.configured(json.dumps({**DOCUMENT, "sharded": []})):
            becomes(lambda: cluster.metric(two, "nsgate_leases_held"), 1)
            becomes(lambda: handled(two), spaces)
