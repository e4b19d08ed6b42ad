"""The merged view over many namespaces: how soon it is whole, what it adds to an event, and what it takes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from statistics import median

from load import MEMBER, config_map, fill, write_all
from probes import cpu_seconds, cpu_when_quiet, memory, peak_memory

from informer import events, new_viewer
from nsgate.core.kube.client.api import METADATA
from support import Cluster, becomes, encoded, eventually, in_parallel, path, scope_config, total

_CUSTOM = [f"Kind{letter}" for letter in "abcdefgh"]
_KINDS = ["configmaps", "secrets", *(f"{kind.lower()}s.example.com" for kind in _CUSTOM)]
_STREAM = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
_LARGE_BYTES = 150_000
_IDLE_SECONDS = 20


def merged(report):
    count = report.count(500, step=10)
    config = scope_config(
        resources=[{"name": kind, "watch": "namespaced"} for kind in _KINDS],
        grants=[{"clusterRole": "operator", "serviceAccount": "default/operator"}],
        viewers=["default/operator"],
    )
    cluster = Cluster(config, without=["controller"])
    cluster._controllers = ("namespace",)
    with cluster:
        viewer = cluster.behind_proxy(new_viewer(cluster, ["*"]).token)
        spaces = _fill(cluster, count)
        server, load = cluster._plane.children["kube-apiserver"].process.pid, f"{count} namespaces of 10 merged kinds"
        before, idle_before = memory(server), _idle(report, server)
        with _synced(cluster, viewer, count) as (synced, watching, replies):
            report.add(f"Caches synced, {load}", "s", synced, "limit", 15, at_most=1)
            requests, idle = _requests(cluster), _idle(report, server)
            report.add("API server's CPU while they are idle", "millicores", idle, "with no viewer", idle_before)
            report.add(
                "Requests for those kinds meanwhile",
                "",
                _requests(cluster) - requests,
                "watches",
                10 * count,
                at_most=0,
            )
            grown = memory(server) - before
            report.note(
                f"The merged watches were all open after {watching:.1f} s, and cost the API server {grown:.0f} MiB."
            )
            added = _delay(cluster, spaces, replies[0])
            report.add("Delay added to a merged event", "ms", added, "limit", 5, at_most=1)
            small = peak_memory(cluster.pid("proxy"))
            _events(report, cluster, spaces, replies[0])
        report.add(f"Proxy's peak memory, {load}", "MiB", small, "limit", 250, at_most=1)
        change = {"data": {"large": encoded(os.urandom(_LARGE_BYTES))}}
        write_all(
            cluster, "PATCH", ((path(kind, ns, "o"), change) for kind in _KINDS[:2] for ns in spaces), accept=METADATA
        )
        with cluster.stopped("proxy"):
            pass
        with _synced(cluster, viewer, count):
            large = peak_memory(cluster.pid("proxy"))
        report.add(f"The same, with {2 * count:,} objects of 200 KB", "MiB", large, "with 2 KB", small, at_most=1.1)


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
        return (event for event in events(lines) if event["type"] != "BOOKMARK")

    with ExitStack() as stack:
        started = time.monotonic()
        replies = in_parallel(sync, _KINDS, len(_KINDS))
        synced = time.monotonic() - started
        becomes(lambda: cluster.metric("proxy", "nsgate_proxy_merged_watches"), count * len(_KINDS), 120)
        yield synced, time.monotonic() - started, replies


def _idle(report, pid):
    """In millicores."""
    time.sleep(report.count(5, 1))
    before = cpu_seconds(pid)
    time.sleep(seconds := report.count(_IDLE_SECONDS, 1))
    return 1000 * (cpu_seconds(pid) - before) / seconds


def _requests(cluster):
    """For the kinds that only the viewer reads, by the API server's own count."""
    text = cluster.api.send("GET", "/metrics").data.decode()
    return total(text, "apiserver_request_total", group="example.com", scope="namespace")


def _events(report, cluster, spaces, proxied):
    count, pid, rates = report.count(5000, 500), cluster.pid("proxy"), []
    fill(cluster, spaces[0], len(spaces))
    assert len(list(islice(proxied, len(spaces)))) == len(spaces)
    for places in ([(spaces[0], f"o{n}") for n in range(len(spaces))], [(ns, "o") for ns in spaces]):
        changes = ((path("configmaps", *at), {"data": {"n": str(n)}}) for n, at in zip(range(count), cycle(places)))
        with ThreadPoolExecutor() as pool:
            before, reading = cpu_when_quiet(pid), pool.submit(lambda: sum(1 for _ in islice(proxied, count)))
            write_all(cluster, "PATCH", changes, accept=METADATA)
            assert reading.result(120) == count
        rates.append(count / (cpu_when_quiet(pid) - before))
    write_all(cluster, "DELETE", ((path("configmaps", spaces[0], f"o{n}"), {}) for n in range(len(spaces))))
    report.add("Merged events per CPU-second, in one namespace", "", rates[0], "goal", 10_000, at_least=1)
    report.add(f"Merged events per CPU-second, over {len(spaces)}", "", rates[1], "in one", rates[0], at_least=0.8)


def _delay(cluster, spaces, proxied):
    """The milliseconds that the proxy adds to a lone event."""

    def arrival(stream):
        next(event for event in stream if event["type"] == "MODIFIED")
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
            waiting = [pool.submit(arrival, stream) for stream in (proxied, direct)]
            time.sleep(0.01)
            cluster.api.patch("configmaps", ns, "o", data={"touched": "1"})
            ours, theirs = (future.result(60) for future in waiting)
            samples.append(ours - theirs)
    return 1000 * median(samples)
