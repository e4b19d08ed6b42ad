"""Namespaces that join a scope: a small one, and a large one."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

import controllers
from load import MEMBER, TAG, TAGGED, Connection, filled_namespace, write_all
from probes import cpu_when_quiet

from nsgate.core.kube.client.api import METADATA, METADATA_LIST
from nsgate.core.kube.watch.store import key_of
from support import SYSTEM_NS, Cluster, eventually, path, scope_config

_SMALL = 40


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


def _bare_patches(cluster, namespace):
    """Seconds, for the keeper's list and patches from a client that does nothing else."""
    token, started = cluster._token(SYSTEM_NS, "nsgate-keeper"), time.monotonic()
    stored = cluster.api.send("GET", path("configmaps", namespace), Accept=METADATA_LIST).json()["items"]
    patches = (
        (
            path("configmaps", *key_of(obj)),
            {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], "labels": TAGGED}},
        )
        for obj in stored
    )
    write_all(cluster, "PATCH", patches, token=token, accept=METADATA, lanes=32)
    return time.monotonic() - started


@contextmanager
def _bystander(cluster, took):
    """Another client, which writes ten times a second."""
    namespace, done, connection = cluster.api.new_namespace(), threading.Event(), Connection.to(cluster, cluster.api)

    def write():
        for number in range(3000):
            took.append(connection.time("POST", path("secrets", namespace), {"metadata": {"name": f"o{number}"}})[0])
            if done.wait(0.1):
                return

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            done.set()
        writing.result()


def backfill(report):
    """Bare patches and the keeper take turns. The keeper is not running while the others are sent."""
    count, rounds = report.count(2000), report.count(3, 1)
    took, others, waits = Counter(), {"keeper": [], "bare": []}, []
    with Cluster(scope_config(), without=["controller", "keeper", "webhook"]) as cluster:

        def patched():
            return cluster.metric("keeper", "nsgate_tag_patches_total", outcome="done")

        def untagged(namespace):
            return cluster.api.call("GET", f"{path('configmaps', namespace)}?labelSelector=!{TAG}")["items"]

        for _ in range(rounds):
            bare, large, small = (filled_namespace(cluster, size, member=False) for size in (count, count, _SMALL))
            cluster.api.label(bare, **MEMBER)
            with _bystander(cluster, others["bare"]):
                took["bare"] += _bare_patches(cluster, bare) / count
            controllers.start_keeper(cluster)
            cpu_when_quiet(cluster.pid("keeper"))
            with _bystander(cluster, others["keeper"]):
                earlier, started = patched(), time.monotonic()
                cluster.api.label(large, **MEMBER)
                eventually(lambda earlier=earlier: patched() >= earlier + count / 10)
                joined = time.monotonic()
                cluster.api.label(small, **MEMBER)
                eventually(lambda small=small: not untagged(small), 300)
                waits.append(time.monotonic() - joined)
                eventually(lambda earlier=earlier: patched() >= earlier + count + _SMALL, 300)
                took["keeper"] += (time.monotonic() - started) / (count + _SMALL)
            assert not untagged(large)
            cluster.stop("keeper")
    report.add("Backfill", "per s", rounds / took["keeper"], "bare patches", rounds / took["bare"], at_least=0.95)
    report.add(
        "Another client's create meanwhile",
        "ms",
        median(others["keeper"]),
        "with bare patches",
        median(others["bare"]),
        at_most=1,
    )
    report.add(
        f"Tagging {_SMALL} objects that opt in meanwhile",
        "s",
        median(waits),
        f"the {count:,}",
        count * took["keeper"] / rounds,
    )
