"""The controller, and changes of its config while it runs, on a real API server.

Most tests read the calls that the installed controller prints, as it has no handlers. The async tests run a controller
with handlers in this process.
"""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import pytest

from nsgate.controller import Controller
from nsgate.core.kube.client import http2
from nsgate.core.kube.watch import watcher
from support import (
    ROOT,
    SYSTEM_NS,
    Relay,
    becomes,
    deployment_spec,
    eventually,
    in_parallel,
    labels,
    path,
    through,
    unique,
    until,
)

CONFIG = """
version: 1
scopes:
  - name: demo
    namespaces: {selector: demo=yes}
    resources: [configmaps, deployments.apps, widgets.example.com]
"""
CONTROLLERS = ("namespace", "serviceaccount")
TAG = {"scope.nsgate.dev/demo": "true"}
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget"}


def served(cluster, *names):
    """Creates a member with these ConfigMaps, and returns its name once the controller has reported them."""
    ns = cluster.api.new_namespace(demo="yes")
    for name in names:
        cluster.api.create("configmaps", ns, name)
        becomes(lambda name=name: cluster.states(ns, name), ["present"])
    return ns


@asynccontextmanager
async def serving(cluster, controller, kubeconfig=None):
    """Runs a controller in this process for the block, and then checks that it has left no task behind."""
    kubeconfig = kubeconfig or cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller")
    before = asyncio.all_tasks()
    task = asyncio.create_task(controller.serve(kubeconfig=str(kubeconfig)))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
    assert asyncio.all_tasks() <= before


def test_each_call_is_one_line_of_the_contract(cluster):
    ns = served(cluster, "c")
    cluster.api.delete("configmaps", ns, "c")
    line = {"cluster": "local", "scope": "demo", "resource": "configmaps", "namespace": ns, "name": "c"}
    becomes(lambda: cluster.calls(ns), [{**line, "state": "present"}, {**line, "state": "deleted"}])


def test_more_namespaces_take_no_more_watches(cluster):
    served(cluster, "c")
    watches = 3 + 2  # the config, the status and the namespaces, and the two kinds that exist
    becomes(lambda: cluster.metric("controller", "nsgate_watches"), watches)
    in_parallel(lambda _: served(cluster, "c"), range(20))
    becomes(lambda: cluster.metric("controller", "nsgate_watches"), watches)


def test_deleting_a_namespace_reports_its_objects_as_deleted(cluster):
    ns = served(cluster, "c")
    cluster.api.delete("namespaces", None, ns)
    becomes(lambda: cluster.states(ns, "c"), ["present", "deleted"])


def test_a_crd_may_come_go_and_come_back(cluster):
    ns = served(cluster)
    eventually(lambda: any("widgets.example.com is not served" in problem for problem in cluster.keeper_problems()))
    for name in ("first", "second"):
        widgets = cluster.install_crd("Widget")
        cluster.api.create(widgets, ns, name, **WIDGET)
        becomes(lambda name=name: cluster.states(ns, name), ["present"])
        cluster.kubectl("delete", "crd", widgets)
        becomes(lambda name=name: cluster.states(ns, name), ["present", "deleted"])


def test_an_object_nested_too_deeply_for_python_stops_nothing(cluster):
    ns = served(cluster)
    widgets = cluster.install_crd("Widget")
    depths = (*range(930, 1000, 2), 3000)  # just below Python's recursion limit, and far above it
    template = '{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w%d"},"spec":%s}'
    for depth in depths:
        spec = '{"a\\"[":' * depth + "1" + "}" * depth  # with a quote and a bracket in each key
        body = template % (depth, spec)
        assert cluster.api.send("POST", path(widgets, ns), body.encode()).status == 201
    becomes(lambda: len({call["name"] for call in cluster.calls(ns)}), len(depths))
    with cluster.stopped("controller", "keeper"):
        seen = len(cluster.calls(ns))
    eventually(lambda: len(cluster.calls(ns)) == seen + len(depths))
    cluster.kubectl("delete", "crd", widgets)


def test_a_tag_alone_is_not_enough_and_leaving_needs_no_keeper(cluster):
    inside, outside = served(cluster, "c"), cluster.api.new_namespace()
    with cluster.stopped("keeper", "webhook"):
        cluster.api.create("configmaps", outside, "forged", TAG)
        cluster.api.label(inside, demo=None)
        becomes(lambda: cluster.states(inside, "c"), ["present", "left"])
        assert cluster.calls(outside) == []
        cluster.api.label(outside, demo="yes")
        becomes(lambda: cluster.states(outside, "forged"), ["present"])
    becomes(lambda: cluster.api.labels("configmaps", inside, "c"), {})


def test_a_new_config_applies_with_no_restart(cluster):
    ns = cluster.api.new_namespace(demo="yes", extra="yes")
    for resource, name in (("serviceaccounts", "s"), ("configmaps", "c")):
        cluster.api.create(resource, ns, name)
    becomes(lambda: cluster.states(ns, "c"), ["present"])
    wider = CONFIG.replace("[configmaps, ", "[serviceaccounts, ") + (
        "  - {name: extra, namespaces: {selector: extra}, resources: [configmaps]}\nsettings: {logLevel: debug}"
    )
    with cluster.configured(wider):
        becomes(lambda: cluster.states(ns, "s"), ["present"])
        becomes(
            lambda: [cluster.states(ns, "c", scope=s) for s in ("demo", "extra")], [["present", "left"], ["present"]]
        )
        eventually(lambda: "scope.nsgate.dev/extra" in labels(cluster.api.create("configmaps", ns, unique("c"))))
        assert " debug " in cluster.logs("keeper")
    becomes(lambda: cluster.states(ns, "s"), ["present", "left"])
    becomes(lambda: [cluster.states(ns, "c", scope=s)[-1] for s in ("demo", "extra")], ["present", "left"])


def test_a_broken_or_deleted_config_keeps_the_last_good_one_across_restarts(cluster):
    ns = served(cluster, "c")
    with cluster.configured(CONFIG):
        becomes(lambda: "extra" in cluster.status().data["config.yaml"], False)
        with cluster.stopped("webhook", "keeper", "controller"):
            cluster.api.patch("configmaps", SYSTEM_NS, "nsgate", data={"config.yaml": "scopes: ["})
        eventually(
            lambda: any("not valid YAML" in problem and "last good" in problem for problem in cluster.keeper_problems())
        )
        cluster.api.delete("configmaps", SYSTEM_NS, "nsgate")
        eventually(lambda: "does not exist (the last good one stays in force)" in cluster.logs("controller"))
        assert cluster.api.create("configmaps", ns, "d")["metadata"]["labels"] == TAG
        becomes(lambda: [cluster.states(ns, name) for name in "cd"], [["present"]] * 2)


@pytest.mark.parametrize("process", ["controller", "keeper"])
def test_a_standby_does_nothing_until_the_leader_stops(cluster, process):
    def leading(name):
        return cluster.metric(name, "nsgate_leases_held")

    becomes(lambda: leading(process), 1)
    with cluster.replica(process) as standby:
        eventually(lambda: "standing by" in cluster.logs(standby))
        served(cluster, "c")
        assert (leading(standby), cluster.output(standby)) == (0, "")
        assert cluster.stop(process) == 0
        becomes(lambda: leading(standby), 1)
        ns = cluster.api.new_namespace()
        cluster.api.create("configmaps", ns, "c")
        cluster.api.label(ns, demo="yes")
        becomes(lambda: cluster.states(ns, "c", standby if process == "controller" else "controller"), ["present"])
    lease = cluster.api.get("leases.coordination.k8s.io", SYSTEM_NS, f"nsgate-{process}")
    assert not lease["spec"].get("holderIdentity")
    cluster.start(process)


async def test_handlers_retry_requeue_and_read_the_cache(cluster):
    ns = served(cluster, "failing", "again", "hanging")
    controller = Controller(scope="demo")
    seen = {"failing": [], "again": [], "hanging": [], "gone": []}

    @controller.reconcile("configmaps")
    async def reconcile(obj, ctx):
        if ctx.key.namespace != ns:
            return None
        name = obj["metadata"]["name"]
        calls = seen[name]
        cached_names = [configmap["metadata"]["name"] for configmap in ctx.list("configmaps", ns)]
        calls.append((obj["kind"], ctx.cluster, cached_names))
        obj["metadata"].clear()  # a copy: the cache must not notice
        assert ctx.get("configmaps", SYSTEM_NS, "nsgate") is None
        if name == "hanging":
            await asyncio.Future()
        if name == "failing" and len(calls) < 3:
            raise RuntimeError("not yet")
        return timedelta(milliseconds=10) if name == "again" and len(calls) < 3 else None

    @controller.gone("configmaps")
    async def gone(key, why, ctx):
        seen["gone"].append((key.name, why))
        if len(seen["gone"]) == 1:
            raise RuntimeError("not yet")

    async with serving(cluster, controller):
        await until(lambda: len(seen["failing"]) == len(seen["again"]) == 3)
        assert seen["again"] == [("ConfigMap", "local", ["again", "failing", "hanging"])] * 3
        cluster.api.patch("configmaps", ns, "hanging", data={"k": "v"})
        cluster.api.delete("configmaps", ns, "again")
        await until(lambda: len(seen["gone"]) == 2)
    assert (seen["gone"], len(seen["hanging"])) == ([("again", "deleted")] * 2, 1)


async def test_more_workers_take_effect_at_once(cluster):
    served(cluster, *"abcdefghij")
    controller = Controller(scope="demo")
    running = []

    @controller.reconcile("configmaps")
    async def hang(obj, ctx):
        running.append(ctx.key)
        await asyncio.Future()

    async with serving(cluster, controller):
        await until(lambda: len(running) == 8)  # the default number of workers
        try:  # in a thread, or the controller could not renew its Lease meanwhile
            await asyncio.to_thread(cluster.apply, CONFIG + "settings: {workers: 10}")
            await until(lambda: len(running) == 10)
        finally:
            await asyncio.to_thread(cluster.apply, CONFIG)


async def test_dropped_and_silent_connections_lose_nothing(cluster, monkeypatch):
    monkeypatch.setattr(watcher, "WATCH_SECONDS", (2, 3))
    monkeypatch.setattr(watcher, "GRACE_SECONDS", 1)
    monkeypatch.setattr(http2, "_PING_SECONDS", 2)
    ns = served(cluster, "first")
    controller = Controller(scope="demo")
    seen = set()

    @controller.reconcile("configmaps")
    async def note(obj, ctx):
        seen.add((ctx.key.namespace, ctx.key.name))

    with Relay(("127.0.0.1", cluster._plane.port)) as relay:
        kubeconfig = through(relay, cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller"), cluster._plane.port)
        async with serving(cluster, controller, kubeconfig):
            await until(lambda: (ns, "first") in seen)
            for fault in (relay.drop, relay.silence):
                fault()
                cluster.api.create("configmaps", ns, fault.__name__)
                await until(lambda fault=fault: (ns, fault.__name__) in seen)


def test_what_changes_while_the_watch_is_expired_is_caught_up_truthfully(cluster):
    kept, leaving = served(cluster, "same", "deleted", "reborn"), served(cluster, "c")
    cluster.stop("controller")
    with Relay(("127.0.0.1", cluster._plane.port)) as relay:
        kubeconfig = through(relay, cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller"), cluster._plane.port)
        with cluster.replica("controller", f"--kubeconfig={kubeconfig}", "--log-level=debug") as cut_off:
            eventually(lambda: len(cluster.calls(kept, cut_off)) == 3 and cluster.calls(leaving, cut_off))

            # Cut the controller off, and change objects and a label meanwhile.
            relay.refusing = True
            relay.drop()
            cluster.api.delete("configmaps", kept, "deleted")
            cluster.api.delete("configmaps", kept, "reborn")
            for name in ("reborn", "new"):
                cluster.api.create("configmaps", kept, name)
            cluster.api.label(leaving, demo=None)
            becomes(lambda: cluster.api.labels("configmaps", leaving, "c"), {})
            with cluster.api_server_down():  # it comes back with no history, so old watches get 410
                assert cluster.health(cut_off, "/healthz").status == 200

            # Let it reconnect.
            relay.refusing = False
            becomes(
                lambda: [cluster.states(kept, name, cut_off) for name in ("same", "deleted", "reborn", "new")],
                [["present"], ["present", "deleted"], ["present", "deleted", "present"], ["present"]],
            )
            becomes(lambda: cluster.states(leaving, "c", cut_off), ["present", "left"])
            eventually(lambda: "failed: 410" in cluster.logs(cut_off))  # a relist can precede the 410
    cluster.start("controller")
    cluster.api.label(leaving, demo="yes")  # the keeper has come through as well
    becomes(lambda: cluster.api.labels("configmaps", leaving, "c"), TAG)


@pytest.mark.parametrize("launch", [("-m", "nsgate.cli", "controller", "--handlers"), ()])
def test_the_example_controller_runs_under_the_controllers_account(cluster, launch):
    ns = served(cluster)
    spec = deployment_spec(volumes=[{"name": "v", "configMap": {"name": "settings"}}])
    cluster.api.create("deployments.apps", ns, "web", spec=spec)
    command = sys.executable, *launch, ROOT / "examples/missing_config.py"
    kubeconfig = cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller")
    with cluster.running("example", *command, NSGATE_KUBECONFIG=kubeconfig) as example:
        eventually(lambda: f"{ns}/web: needs missing ConfigMaps: settings" in example.stderr.read_text())
        cluster.api.create("configmaps", ns, "settings")
        eventually(lambda: f"{ns}/web: has all its ConfigMaps" in example.stderr.read_text())
        cluster.api.call("DELETE", path("deployments.apps", ns, "web"))
        eventually(lambda: f"{ns}/web: no longer checked: deleted" in example.stderr.read_text())
    assert (example.process.returncode, "Traceback" in example.stderr.read_text()) == (0, False)
