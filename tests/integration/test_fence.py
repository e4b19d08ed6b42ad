"""The proxy's fence: a viewer's writes to a namespace get a 503 while it has seen only a part of that namespace.

Informers stand in for an operator, on a real API server. ConfigMaps are watched by their tag, and Secrets by namespace.
Each `write` is a dry run.
"""

import signal
from contextlib import ExitStack

import pytest

from informer import Informer, join, new_viewer, pod_token, write
from support import SYSTEM_NS, becomes, eventually, in_parallel, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [configmaps, {name: secrets, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount",)
# The fence promises nothing to a client that is slower than these timings, so they leave room for a busy machine.
# tests/unit/proxy/fence has the real ones, in virtual time.
TIMINGS = {
    "nsgate.proxy.clients:TIMINGS.settle": 3,
    "nsgate.proxy.clients:TIMINGS.busy_settle": 3,
    "nsgate.proxy.clients:TIMINGS.quick_return": 400,
    "nsgate.proxy.clients:TIMINGS.slow_return": 800,
    "nsgate.proxy.fence.fence:_NOTICE_SECONDS": 1,
}
KINDS = ("configmaps", "secrets")
OBJECTS = 40


@pytest.fixture(scope="module")
def direct(cluster):
    """The viewer's client of the API server itself. RBAC allows its writes everywhere, so only the fence refuses."""
    account = new_viewer(cluster, [*KINDS])
    rule = {
        "apiGroups": ["", "coordination.k8s.io"],
        "resources": ["endpoints", "events", "leases"],
        "verbs": ["create"],
    }
    cluster.api.create("clusterroles.rbac.authorization.k8s.io", None, "writer", rules=[rule])
    cluster.bind("writer", "operator")
    return account


@pytest.fixture
def operator(cluster, direct):
    """A client of the proxy, for a new Pod of the viewer."""
    return cluster.behind_proxy(pod_token(cluster, unique("pod")))


def filled(cluster):
    """Creates a namespace that is no member yet, with OBJECTS objects of each kind."""
    ns = cluster.api.new_namespace()
    in_parallel(lambda number: [cluster.api.create(kind, ns, f"o{number}") for kind in KINDS], range(OBJECTS))
    return ns


def seen(informers, ns):
    """For each informer, how many of the namespace's objects it has."""
    return [sum(namespace == ns for namespace, _ in list(informer.cache)) for informer in informers]


def flip_and_write(cluster, writer, informers, ns):
    """Opts the namespace in and out, and writes all the while. A write must fail while `seen` is partial."""
    empty, full = [0] * 2, [OBJECTS] * 2
    partial_views = 0
    for label, final_counts, final_status in (("yes", full, 201), (None, empty, 503)) * 2:
        cluster.api.label(ns, apps=label)
        for _ in range(20_000):
            counts = seen(informers, ns)
            if counts == final_counts:
                break
            reply = write(writer, ns)
            if counts not in (empty, full):
                partial_views += 1
                assert (reply.status, reply.headers.get("Retry-After")) == (503, None), counts
        assert counts == final_counts
        becomes(lambda: write(writer, ns).status, final_status)
    assert partial_views


def test_writes_are_refused_while_tagged_and_merged_kinds_fill_and_empty(cluster, operator):
    with Informer(operator, KINDS[0]) as maps, Informer(operator, KINDS[1]) as secrets:
        flip_and_write(cluster, operator, [maps, secrets], filled(cluster))


@pytest.mark.parametrize("kind_on_second", KINDS)
def test_writes_are_refused_too_when_the_watches_are_on_two_proxies(cluster, operator, kind_on_second):
    with cluster.second_proxy() as (_, on_second), ExitStack() as stack:
        other = on_second(operator)
        clients = dict.fromkeys(KINDS, operator) | {kind_on_second: other}
        informers = [stack.enter_context(Informer(clients[kind], kind)) for kind in KINDS]
        flip_and_write(cluster, operator, informers, filled(cluster))


def test_a_tagged_kind_keeps_a_namespace_fenced_until_the_backfill_and_leases_and_events_pass(
    cluster, direct, operator
):
    ns, settled = filled(cluster), join(cluster, direct)
    with Informer(operator, "configmaps") as maps:
        eventually(lambda: cluster.status().backfilled(cluster._config.scopes[0]).get(settled))
        with cluster.stopped("keeper"):
            cluster.api.label(ns, apps="yes")
            refused = write(operator, ns)
            assert (refused.status, refused.json()["reason"]) == (503, "ServiceUnavailable")
            eventually(lambda: "your watch of configmaps" in write(operator, ns).json()["message"])
            assert write(operator, ns, "leases.coordination.k8s.io").status == 201
            assert write(operator, ns, "events", involvedObject={"namespace": ns}).status == 201
            becomes(lambda: write(operator, settled).status, 201)
        becomes(lambda: write(operator, ns).status, 201)
        assert seen([maps], ns) == [OBJECTS]


@pytest.mark.parametrize("ending", ["the client", signal.SIGTERM, signal.SIGKILL])
def test_a_watch_that_is_between_reconnects_still_counts(cluster, direct, operator, ending):
    ns, settled = filled(cluster), join(cluster, direct)

    # The Pod watches Secrets, until the client or the proxy ends that watch.
    with ExitStack() as outage, Informer(operator, "secrets"):
        becomes(lambda: write(operator, settled).status, 201)
        # Wait for two of the proxy's reports, as the first may have been under way before the watch opened.
        for _ in range(2):
            before = eventually(lambda: cluster.api.get("configmaps", SYSTEM_NS, "nsgate-fence"))
            eventually(lambda old=before: cluster.api.get("configmaps", SYSTEM_NS, "nsgate-fence") != old)
        if ending != "the client":
            outage.enter_context(cluster.stopped("proxy", by=ending))

    # A namespace that joins now stays fenced until the Pod watches Secrets again.
    join(cluster, direct, ns)
    with Informer(operator, "configmaps") as maps:
        becomes(lambda: seen([maps], ns), [OBJECTS])
        becomes(lambda: write(operator, settled).status, 201)
        assert write(operator, ns).status == 503
        with Informer(operator, "secrets") as secrets:
            becomes(lambda: write(operator, ns).status, 201, seconds=20)
            assert seen([secrets], ns) == [OBJECTS]


def test_another_pod_of_the_viewer_is_fenced_by_its_own_watches_only(cluster, direct, operator):
    ns = cluster.api.new_namespace()
    standby = cluster.behind_proxy(pod_token(cluster, "standby"))
    with Informer(standby, "secrets"):
        pass
    with Informer(operator, "secrets"):
        join(cluster, direct, ns)
        becomes(lambda: write(operator, ns).status, 201)
        assert write(standby, ns).status == 503


def test_a_corrupt_or_deleted_fence_map_is_written_again(cluster, direct, operator):
    def entries():
        return (cluster.api.get("configmaps", SYSTEM_NS, "nsgate-fence") or {}).get("binaryData", {})

    with Informer(operator, "secrets"):
        eventually(entries)
        cluster.api.patch("configmaps", SYSTEM_NS, "nsgate-fence", binaryData={"junk": "anVuaw=="})
        eventually(lambda: "junk" not in entries())
        cluster.api.delete("configmaps", SYSTEM_NS, "nsgate-fence")
        eventually(entries)
        ns = join(cluster, direct)
        becomes(lambda: write(operator, ns).status, 201)
