"""The merged view over many namespaces: how soon it is whole, what it adds to an event, and what it takes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median

from load import MEMBER, config_map, write_all
from probes import cpu_seconds, memory, peak_memory

from informer import events, new_viewer
from nsgate.core.kube.api import METADATA
from support import Cluster, becomes, encoded, eventually, in_parallel, path, scope_config

_CUSTOM = [f"Kind{letter}" for letter in "abcdefgh"]
_KINDS = ["configmaps", "secrets", *(f"{kind.lower()}s.example.com" for kind in _CUSTOM)]
_STREAM = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
_LARGE_BYTES = 150_000
_IDLE_SECONDS = 20


def merged(report):
    count = report.count(500, step=10)
    config = scope_config(
        resources=[{"name": each, "watch": "namespaced"} for each in _KINDS],
        grants=[{"clusterRole": "operator", "serviceAccount": "default/operator"}],
        viewers=["default/operator"],
    )
    cluster = Cluster(config, without=["controller"])
    cluster._controllers = ("namespace",)
    with cluster:
        viewer = cluster.behind_proxy(new_viewer(cluster, ["*"]).token)
        spaces = _fill(cluster, count)
        server, load = cluster._plane.children["kube-apiserver"].process.pid, f"{count} namespaces of 10 merged kinds"
        before, idle_before = memory(server), _idle(server)
        with _synced(cluster, viewer, count) as (synced, watching, replies):
            report.add(f"Caches synced, {load}", "s", synced, "limit", 15, at_most=1)
            report.add("All their watches open upstream", "s", watching, "synced", synced)
            idle = _idle(server) - idle_before
            report.usage("kube-apiserver", f"added by {load}", memory(server) - before, f"{idle:.0f} millicores, idle")
            added, direct = _delay(cluster, spaces, replies[0])
            report.add("Delay added to a merged event", "ms", added, "limit", 5, at_most=1)
            small, idle = peak_memory(cluster.pid("proxy")), _idle(cluster.pid("proxy"))
        report.add(f"Proxy's peak memory, {load}", "MiB", small, "limit", 250, at_most=1)
        report.usage("proxy", load, small, f"{idle:.0f} millicores, idle")
        change = {"data": {"large": encoded(os.urandom(_LARGE_BYTES))}}
        write_all(
            cluster, "PATCH", ((path(kind, ns, "o"), change) for kind in _KINDS[:2] for ns in spaces), accept=METADATA
        )
        with cluster.stopped("proxy"):
            pass
        with _synced(cluster, viewer, count):
            large = peak_memory(cluster.pid("proxy"))
        report.add(f"The same, with {2 * count:,} objects of 200 KB", "MiB", large, "with 2 KB", small, at_most=1.1)
    report.note(
        "Each merged namespace holds one object of each kind, and the client opens ten streaming lists at once. "
        f"An event's delay is the median over the direct watch's, which has it {direct:.1f} ms after the write is sent."
    )


def _fill(cluster, count):
    in_parallel(cluster.install_crd, _CUSTOM)
    spaces = in_parallel(lambda _: cluster.api.new_namespace(**MEMBER), range(count))
    bodies = [config_map("o"), {"metadata": {"name": "o"}, "stringData": config_map("o")["data"]}]
    bodies += [{"apiVersion": "example.com/v1", "kind": kind, **config_map("o")} for kind in _CUSTOM]
    write_all(cluster, "POST", ((path(k, ns), body) for k, body in zip(_KINDS, bodies, strict=True) for ns in spaces))
    direct = cluster.client_for("default/operator")
    for ns in spaces:
        eventually(lambda ns=ns: direct.may("list", "secrets", ns))
    return spaces


@contextmanager
def _synced(cluster, viewer, count):
    """Yields the seconds until every kind's closing bookmark, and until every watch is open, and the events."""

    def sync(kind):
        lines = iter(stack.enter_context(viewer.stream(path(kind) + _STREAM)))
        assert next(number for number, line in enumerate(lines) if b'"BOOKMARK"' in line[:30]) == count
        return events(lines)

    with ExitStack() as stack:
        started = time.monotonic()
        replies = in_parallel(sync, _KINDS, len(_KINDS))
        synced = time.monotonic() - started
        becomes(lambda: cluster.metric("proxy", "nsgate_proxy_merged_watches"), count * len(_KINDS), 120)
        yield synced, time.monotonic() - started, replies


def _idle(pid):
    """In millicores."""
    time.sleep(5)
    before = cpu_seconds(pid)
    time.sleep(_IDLE_SECONDS)
    return 1000 * (cpu_seconds(pid) - before) / _IDLE_SECONDS


def _delay(cluster, spaces, proxied):
    """In milliseconds: what the proxy adds, and what a direct watch takes."""

    def arrival(stream):
        next(each for each in stream if each["type"] == "MODIFIED")
        return time.perf_counter()

    version = cluster.api.call("GET", path("configmaps") + "?limit=1")["metadata"]["resourceVersion"]
    samples = []
    with (
        cluster.api.stream(
            f"{path('configmaps')}?watch=1&fieldSelector=metadata.name%3Do&resourceVersion={version}"
        ) as reply,
        ThreadPoolExecutor(2) as pool,
    ):
        direct = events(reply)
        for ns in spaces[:200]:
            waiting = [pool.submit(arrival, each) for each in (proxied, direct)]
            time.sleep(0.01)
            sent = time.perf_counter()
            cluster.api.patch("configmaps", ns, "o", data={"touched": "1"})
            ours, theirs = (each.result(60) for each in waiting)
            samples.append((ours - theirs, theirs - sent))
    return (1000 * median(column) for column in zip(*samples, strict=True))
