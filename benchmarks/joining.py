"""Namespaces that join a scope: many of them, a small one, and a large one."""

import time
from statistics import median

import controllers
from load import MEMBER, TAG, TAGGED, config_map, filled_namespace, write_all
from probes import cpu_seconds, cpu_when_quiet, peak_memory

from nsgate.core.kube.api import METADATA
from nsgate.core.kube.store import key_of
from support import SYSTEM_NS, Cluster, eventually, path, scope_config

_SMALL = 40


def namespaces(report):
    few = report.count(500)
    with Cluster(scope_config(), without=["controller", "keeper", "webhook"]) as cluster:
        small, large = (_serve(report, cluster, *span) for span in ((0, few), (few, 10 * few)))
    for what, unit, limit in (("watches", "", 1), ("time to handle all", "s", 10), ("memory", "MiB", 10)):
        work = f"{10 * few:,} member namespaces: {what}"
        report.add(work, unit, large[what], f"with {few:,}", small[what], at_most=limit)
    report.note(
        "Each member namespace holds one object. Watches and memory are sums over the controller, the keeper and "
        "the webhook. The time runs from starting the controller to its last handler call."
    )


def _serve(report, cluster, existing, count):
    """Adds members until there are `count`, and starts each process afresh."""
    names = [f"member-{number}" for number in range(existing, count)]
    write_all(cluster, "POST", ((path("namespaces"), {"metadata": {"name": ns, "labels": MEMBER}}) for ns in names))
    write_all(cluster, "POST", ((path("configmaps", ns), config_map("o", TAGGED)) for ns in names))
    controllers.start_keeper(cluster)
    cluster.start("webhook")
    started = time.monotonic()
    with cluster.replica("controller") as alias:
        eventually(lambda: cluster.output(alias).count("\n") >= count)
        found = {"time to handle all": time.monotonic() - started, "watches": 0, "memory": 0}
        for process, name in (("controller", alias), ("keeper", "keeper"), ("webhook", "webhook")):
            cpu, memory = cpu_when_quiet(cluster.pid(name)), peak_memory(cluster.pid(name))
            found["watches"] += cluster.metric(name, "nsgate_watches")
            found["memory"] += memory
            report.usage(process, f"{count:,} member namespaces", memory, f"{cpu:.1f} s to start and list")
    cluster.stop("keeper")
    cluster.stop("webhook")
    return found


def opt_in(report):
    """Both times run from the start of the same kubectl call."""
    with Cluster(scope_config()) as cluster:
        spaces = [filled_namespace(cluster, _SMALL, member=False) for _ in range(9)]
        labelled, handled = zip(*(_opt_in(cluster, namespace) for namespace in spaces), strict=True)
    work = f"Label to first handler call, {_SMALL} stored objects"
    report.add(work, "ms", 1000 * median(handled), "kubectl label", 1000 * median(labelled), at_most=2)


def _opt_in(cluster, namespace):
    """A handler that is called before kubectl has exited counts as called when it exits."""
    started = time.monotonic()
    cluster.kubectl("label", "namespace", namespace, "a=on")
    labelled = time.monotonic() - started
    while f'"{namespace}"' not in cluster.output("controller"):
        assert time.monotonic() < started + 60, f"no handler was called for {namespace}"
        time.sleep(0.001)
    handled = time.monotonic() - started
    eventually(lambda: len(cluster.calls(namespace)) >= _SMALL)
    return labelled, handled


def _bare_patches(cluster, count):
    """How many the API server takes in a second."""
    namespace, token = filled_namespace(cluster, count, member=False), cluster._token(SYSTEM_NS, "nsgate-keeper")
    cluster.api.label(namespace, **MEMBER)
    versions = {key_of(obj): obj["metadata"]["resourceVersion"] for obj in cluster.api.items("configmaps", namespace)}
    patches = [
        (path("configmaps", *key), {"metadata": {"resourceVersion": version, "labels": TAGGED}})
        for key, version in versions.items()
    ]
    started = time.monotonic()
    write_all(cluster, "PATCH", patches, token=token, accept=METADATA, lanes=32)
    return count / (time.monotonic() - started)


def backfill(report):
    """kubectl and then the keeper put a label on the same objects. The keeper is not running while kubectl does."""
    count = report.count(10_000)
    with Cluster(scope_config(), without=["controller", "keeper", "webhook"]) as cluster:
        large, small = (filled_namespace(cluster, each, member=False) for each in (count, _SMALL))
        started = time.monotonic()
        cluster.kubectl("label", "configmaps", "--all", "-n", large, "by=kubectl")
        by_kubectl = time.monotonic() - started

        limit = _bare_patches(cluster, count // 5)

        controllers.start_keeper(cluster)
        cluster.start("webhook")
        pid = cluster.pid("keeper")

        def patched():
            return cluster.metric("keeper", "nsgate_tag_patches_total", outcome="done")

        def untagged(namespace):
            return cluster.api.call("GET", f"{path('configmaps', namespace)}?labelSelector=!{TAG}")["items"]

        cpu, earlier, started = cpu_when_quiet(pid), patched(), time.monotonic()
        cluster.api.label(large, **MEMBER)
        eventually(lambda: patched() >= count / 10)
        joined = time.monotonic()
        cluster.api.label(small, **MEMBER)
        eventually(lambda: not untagged(small), 300)
        waited = time.monotonic() - joined
        eventually(lambda: patched() >= earlier + count + _SMALL, 300)
        took, cpu = time.monotonic() - started, cpu_seconds(pid) - cpu
        assert not untagged(large)
        spent = f"{1000 * cpu / count:.2f} ms for each, {cpu / took:.2f} cores"
        report.usage("keeper", f"backfill of {count:,} objects", peak_memory(pid), spent)
    work = f"Backfill of {count:,} objects"
    report.add(work, "per s", count / took, "kubectl label --all", count / by_kubectl, at_least=2.5)
    report.add(work, "per s", count / took, "bare patches", limit)
    report.note("Bare patches are the keeper's, 32 at once under its account, from a client that does nothing else.")
    report.add(f"Tagging {_SMALL} objects that opt in meanwhile", "s", waited, "the backfill", took, at_most=0.1)
