"""Measures opt-ins: how soon a small namespace's objects are handled, and how fast a large namespace is backfilled."""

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

_SMALL = 40  # the objects in a small namespace


def opt_in(report):
    """Compares the time from the start of `kubectl label` to the first handler call with the time of kubectl alone."""
    with Cluster(scope_config()) as cluster:
        namespaces = [filled_namespace(cluster, _SMALL, member=False) for _ in range(9)]
        labelled, handled = zip(*(_opt_in(cluster, namespace) for namespace in namespaces), strict=True)
    work = f"Label to first handler call, {_SMALL} stored objects"
    report.add(work, "ms", 1000 * median(handled), "kubectl label", 1000 * median(labelled), at_most=2)


def _opt_in(cluster, namespace):
    """Labels a namespace, and returns the seconds until kubectl exits and the seconds until a handler is called.

    A call that comes before kubectl exits is counted at the time of the exit.
    """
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
    """Sends the list and the patches of a backfill from a client that does nothing else, and returns the seconds."""

    def patch(obj):
        return {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], "labels": TAGGED}}

    token = cluster._token(SYSTEM_NS, "nsgate-keeper")
    started = time.monotonic()
    stored = cluster.api.send("GET", path("configmaps", namespace), Accept=METADATA_LIST).json()["items"]
    patches = ((path("configmaps", *key_of(obj)), patch(obj)) for obj in stored)
    write_all(cluster, "PATCH", patches, token=token, accept=METADATA, connections=32)
    return time.monotonic() - started


@contextmanager
def _bystander(cluster, took):
    """Creates ten Secrets a second during the block, and appends the milliseconds of each create to `took`."""
    namespace = cluster.api.new_namespace()
    connection = Connection.to(cluster, cluster.api)
    done = threading.Event()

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
    """Compares the keeper's backfill with bare patches, in turns. The keeper is stopped while the bare patches run."""
    count = report.count(2000)
    rounds = report.count(3, 1)
    took = Counter()  # the seconds for each object, summed over the rounds
    bystander_ms = {"keeper": [], "bare": []}
    small_waits = []
    with Cluster(scope_config(), without=["controller", "keeper", "webhook"]) as cluster:

        def patched():
            return cluster.metric("keeper", "nsgate_tag_patches_total", outcome="done")

        def untagged(namespace):
            return cluster.api.call("GET", f"{path('configmaps', namespace)}?labelSelector=!{TAG}")["items"]

        for _ in range(rounds):
            bare, large, small = (filled_namespace(cluster, size, member=False) for size in (count, count, _SMALL))
            cluster.api.label(bare, **MEMBER)
            with _bystander(cluster, bystander_ms["bare"]):
                took["bare"] += _bare_patches(cluster, bare) / count

            controllers.start_keeper(cluster)
            cpu_when_quiet(cluster.pid("keeper"))
            with _bystander(cluster, bystander_ms["keeper"]):
                earlier = patched()
                started = time.monotonic()
                cluster.api.label(large, **MEMBER)
                # The small namespace opts in when a tenth of the large one is tagged.
                eventually(lambda earlier=earlier: patched() >= earlier + count / 10)
                joined = time.monotonic()
                cluster.api.label(small, **MEMBER)
                eventually(lambda small=small: not untagged(small), 300)
                small_waits.append(time.monotonic() - joined)
                eventually(lambda earlier=earlier: patched() >= earlier + 0.9 * count, 300)
                while patched() < earlier + count + _SMALL:  # `eventually` would be up to 0.25 s late
                    assert time.monotonic() < started + 300
                    time.sleep(0.03)
                took["keeper"] += (time.monotonic() - started) / (count + _SMALL)
            assert not untagged(large)
            cluster.stop("keeper")
    report.add("Backfill", "per s", rounds / took["keeper"], "bare patches", rounds / took["bare"], at_least=0.95)
    ours, theirs = median(bystander_ms["keeper"]), median(bystander_ms["bare"])
    report.add("Another client's create meanwhile", "ms", ours, "with bare patches", theirs, at_most=1)
    work = f"Tagging {_SMALL} objects that opt in meanwhile"
    report.add(work, "s", median(small_waits), f"the {count:,}", count * took["keeper"] / rounds)
