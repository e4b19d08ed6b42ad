"""Sharding of nsgate's own controller and decorator: each replica works only in its share of the namespaces.

The tests start the replicas themselves. A replica writes its name into ConfigMaps as `data.by`, which shows who serves
a namespace. In a share, the namespace "" stands for the cluster-scoped objects.
"""

import json
import os
import signal
from contextlib import ExitStack

import pytest

from support import SYSTEM_NS, becomes, eventually, in_parallel, pod_spec

# The handlers print a JSON line for each call. A ConfigMap whose `data.slow` names the replica blocks the call until
# that key is removed. "partial" is printed if a replica can list outside its share, and `held` is what its caches hold.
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


SCOPE = {
    "name": "a",
    "namespaces": {"selector": "a=on"},
    "resources": ["configmaps", {"name": "secrets", "watch": "namespaced"}],
}
OWN = {
    "name": "own",
    "scope": "a",
    "module": "handlers.py",
    "writes": ["configmaps"],
    "sharded": True,
    "canaries": [{"namespaces": "ring=first", "pods": "track=new"}],
}
DOCUMENT = {
    "version": 1,
    "scopes": [SCOPE],
    "controllers": [OWN],
    "sharded": ["controller", "decorator"],
    "decorators": [decorator("split"), decorator("spanning", related=["secrets"])],
}
CONFIG = json.dumps(DOCUMENT)
WITHOUT = ("controller", "decorator", "operator-own")
CONTROLLERS = ("serviceaccount",)


@pytest.fixture(scope="module")
def spaces(cluster):
    """Twenty members, each with a ConfigMap and a Secret called "o". Also writes the handlers and the hooks."""
    names = [cluster.api.new_namespace(a="on") for _ in range(20)]
    in_parallel(lambda ns: [cluster.api.create(kind, ns, "o") for kind in ("configmaps", "secrets")], names)
    (cluster._folder / "handlers.py").write_text(HANDLERS)
    (cluster._folder / "hooks.py").write_text(HOOKS)
    return {*names}


def own(cluster, **options):
    """Runs a replica of the controller "own", with HANDLERS, for a `with` block."""
    return cluster.replica("operator-own", f"--handlers={cluster._folder / 'handlers.py'}", **options)


def marked(cluster, shards, spaces, *pods, name="o"):
    """Waits until `pods` share the namespaces, and each has written its name in its own. Returns the shares."""
    shares = cluster.shared_out(shards, pods, {*spaces, ""})
    wanted = {ns: pod for pod, share in shares.items() for ns in share if ns}
    becomes(lambda: writers(cluster, name, spaces), wanted)
    return shares


def writers(cluster, name, spaces):
    """Returns for each namespace the replica that last wrote the ConfigMap `name`."""
    found = {}
    for configmap in cluster.api.items("configmaps"):
        meta = configmap["metadata"]
        if meta["name"] == name and meta["namespace"] in spaces:
            found[meta["namespace"]] = configmap.get("data", {}).get("by")
    return found


def test_each_replica_handles_and_holds_its_share_and_a_move_is_no_departure(cluster, spaces):
    shards = "nsgate-operator-own"
    with own(cluster) as one, own(cluster) as two:
        before = marked(cluster, shards, spaces, one, two)

        # A third replica comes and goes. Each replica's two caches hold just its share, and no handler hears of a move.
        with own(cluster) as three:
            shares = marked(cluster, shards, spaces, one, two, three)
            assert shares[one] <= before[one] and shares[two] <= before[two]
            for pod, share in shares.items():
                for ns in sorted(share - {""})[:1]:
                    cluster.api.patch("configmaps", ns, "o", data={"by": "nobody"})
                    becomes(lambda pod=pod: cluster.calls(None, pod)[-1]["held"], [sorted(share - {""})] * 2)
        assert marked(cluster, shards, spaces, one, two) == before
        assert {call["what"] for pod in (one, two, three) for call in cluster.calls(None, pod)} == {"present"}

        # A frozen replica loses its share, and gets it back when it runs again.
        os.kill(cluster.pid(two), signal.SIGSTOP)
        try:
            marked(cluster, shards, spaces, one)
        finally:
            os.kill(cluster.pid(two), signal.SIGCONT)
        assert marked(cluster, shards, spaces, one, two) == before
        assert "work has stopped" in cluster.logs(two)

        # The handlers do hear of an opt-out.
        ns = min(before[one] - {""})
        cluster.api.label(ns, a=None)
        eventually(lambda: {"left", "namespace left"} <= {call["what"] for call in cluster.calls(ns, one)})
        cluster.api.label(ns, a="on")


def test_a_namespace_moves_once_the_call_there_has_ended_with_its_cache_or_is_cancelled(cluster, spaces):
    shards = "nsgate-operator-own"
    ns = max(spaces)
    spec = {**pod_spec(), "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
    spec["containers"][0]["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    cluster.api.create("pods", SYSTEM_NS, "canary", {"track": "new"}, spec=spec)
    with own(cluster) as old, own(cluster, alias="canary") as new:
        assert marked(cluster, shards, spaces, old, new)[new] == set()

        # The namespace moves to the canary only after the old replica's call has ended.
        cluster.api.patch("configmaps", ns, "o", data={"slow": old})
        becomes(lambda: cluster.calls(ns, old)[-1]["what"], "began")
        cluster.api.label(ns, ring="first")
        eventually(lambda: cluster.metric(new, "nsgate_shard_moving_namespaces") == 1)
        eventually(lambda: cluster.metric(old, "nsgate_shard_moving_namespaces") == 1)
        cluster.api.patch("configmaps", ns, "o", data={"slow": None})
        assert marked(cluster, shards, spaces, old, new)[new] == {ns}
        ended, first = cluster.calls(ns, old)[-1], cluster.calls(ns, new)[0]
        assert ended["what"] == "ended" and ended["at"] < first["at"]

        # On the way back, the canary's call never ends, and is cancelled.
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

        # A decorator that is added later is split too.
        other = {**decorator("late"), "scope": "b"}
        scopes = [SCOPE, {"name": "b", "namespaces": SCOPE["namespaces"], "resources": ["services"]}]
        cluster.apply(json.dumps({**DOCUMENT, "scopes": scopes, "decorators": [*DOCUMENT["decorators"], other]}))
        marked(cluster, "nsgate-decorator", spaces, *pods, name="late")

        # The remaining replica takes over both kinds of decorator.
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
        report = json.loads(cluster.cli("status", "-o", "json").stdout)
        problems = [entry["problem"] for entry in report["problems"]]
        assert "the shards of nsgate-decorator have no live replica" in problems
        assert not [problem for problem in problems if "controller" in problem]

        # With shards turned off, the remaining replica becomes the leader and handles every namespace.
        cluster.stop(one)
        with cluster.configured(json.dumps({**DOCUMENT, "sharded": []})):
            becomes(lambda: cluster.metric(two, "nsgate_leases_held"), 1)
            becomes(lambda: handled(two), spaces)
