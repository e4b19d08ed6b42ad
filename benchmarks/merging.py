"""Measures the proxy's merged view of many namespaces: the time to sync, the delay of an event, CPU and memory."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from statistics import median

from load import MEMBER, OPERATOR_GRANT, STREAMING_LIST, config_map, fill, objects_before_bookmark, write_all
from probes import api_server_pid, cpu_seconds, cpu_when_quiet, memory, peak_memory

from informer import events, new_viewer
from nsgate.core.kube.client.api import METADATA
from support import Cluster, becomes, encoded, eventually, in_parallel, path, scope_config, total

_CUSTOM = [f"Kind{letter}" for letter in "abcdefgh"]
_KINDS = ["configmaps", "secrets", *(f"{kind.lower()}s.example.com" for kind in _CUSTOM)]
_LARGE_BYTES = 150_000  # which are 200 KB in base64
_IDLE_SECONDS = 20


def merged(report):
    count = report.count(500, step=10)
    config = scope_config(
        resources=[{"name": kind, "watch": "namespaced"} for kind in _KINDS],
        grants=[OPERATOR_GRANT],
        viewers=["default/operator"],
    )
    cluster = Cluster(config, without=["controller"])
    cluster._controllers = ("namespace",)
    with cluster:
        viewer = cluster.behind_proxy(new_viewer(cluster, ["*"]).token)
        members = _add_filled_members(cluster, count)
        load = f"{count} namespaces of 10 merged kinds"
        server = api_server_pid(cluster)
        memory_before = memory(server)
        idle_before = _idle_millicores(report, server)

        with _synced(cluster, viewer, count) as (synced, watching, config_map_events):
            report.add(f"Caches synced, {load}", "s", synced, "limit", 15, at_most=1)

            # What the open watches cost the API server while nothing changes.
            requests_before = _custom_kind_requests(cluster)
            idle = _idle_millicores(report, server)
            report.add("API server's CPU while they are idle", "millicores", idle, "with no viewer", idle_before)
            requests = _custom_kind_requests(cluster) - requests_before
            report.add("Requests for those kinds meanwhile", "", requests, "watches", 10 * count, at_most=0)
            grown = memory(server) - memory_before
            report.note(
                f"The merged watches were all open after {watching:.1f} s, and cost the API server {grown:.0f} MiB."
            )

            # What events cost.
            added = _added_delay(cluster, members, config_map_events)
            report.add("Delay added to a merged event", "ms", added, "limit", 5, at_most=1)
            small = peak_memory(cluster.pid("proxy"))
            _report_event_rates(report, cluster, members, config_map_events)
        report.add(f"Proxy's peak memory, {load}", "MiB", small, "limit", 250, at_most=1)

        # Sync again, with large objects and a new proxy.
        change = {"data": {"large": encoded(os.urandom(_LARGE_BYTES))}}
        changes = ((path(kind, ns, "o"), change) for kind in ("configmaps", "secrets") for ns in members)
        write_all(cluster, "PATCH", changes, accept=METADATA)
        cluster.restart("proxy")
        with _synced(cluster, viewer, count):
            large = peak_memory(cluster.pid("proxy"))
        report.add(f"The same, with {2 * count:,} objects of 200 KB", "MiB", large, "with 2 KB", small, at_most=1.1)


def _add_filled_members(cluster, count):
    """Creates members that each hold an object "o" of every kind, and returns their names once they have grants."""
    in_parallel(cluster.install_crd, _CUSTOM)
    members = in_parallel(lambda _: cluster.api.new_namespace(**MEMBER), range(count))
    bodies = [config_map("o"), {"metadata": {"name": "o"}, "stringData": config_map("o")["data"]}]
    bodies += [{"apiVersion": "example.com/v1", "kind": kind, **config_map("o")} for kind in _CUSTOM]
    write_all(cluster, "POST", ((path(k, ns), body) for k, body in zip(_KINDS, bodies, strict=True) for ns in members))
    direct = cluster.client_for("default/operator")
    for ns in members:
        eventually(lambda ns=ns: direct.may("list", "secrets", ns))
    return members


@contextmanager
def _synced(cluster, viewer, count):
    """Opens a streaming list of every kind through the proxy, and keeps them open for the block.

    Yields the seconds until all stored objects had arrived, the seconds until the proxy had opened all its own watches,
    and an iterator of the later events of ConfigMaps.
    """

    def sync(kind):
        lines = iter(stack.enter_context(viewer.stream(path(kind) + STREAMING_LIST)))
        assert objects_before_bookmark(lines) == count
        return (event for event in events(lines) if event["type"] != "BOOKMARK")

    with ExitStack() as stack:
        started = time.monotonic()
        later_events = in_parallel(sync, _KINDS, len(_KINDS))
        synced = time.monotonic() - started
        becomes(lambda: cluster.metric("proxy", "nsgate_proxy_merged_watches"), count * len(_KINDS), 120)
        yield synced, time.monotonic() - started, later_events[_KINDS.index("configmaps")]


def _idle_millicores(report, pid):
    time.sleep(report.count(5, 1))  # lets earlier work end
    seconds = report.count(_IDLE_SECONDS, 1)
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return 1000 * (cpu_seconds(pid) - before) / seconds


def _custom_kind_requests(cluster):
    """The API server's count of namespaced requests for the custom kinds, which only the proxy reads."""
    text = cluster.api.send("GET", "/metrics").data.decode()
    return total(text, "apiserver_request_total", group="example.com", scope="namespace")


def _report_event_rates(report, cluster, members, proxied):
    """Measures the proxy's events per CPU-second, when they come from one namespace and when from all."""
    count = report.count(5000, 500)
    pid = cluster.pid("proxy")

    def rate(objects):
        changes = ((path("configmaps", *key), {"data": {"n": str(n)}}) for n, key in zip(range(count), cycle(objects)))
        with ThreadPoolExecutor() as pool:
            before = cpu_when_quiet(pid)
            reading = pool.submit(lambda: sum(1 for _ in islice(proxied, count)))
            write_all(cluster, "PATCH", changes, accept=METADATA)
            assert reading.result(120) == count
        return count / (cpu_when_quiet(pid) - before)

    # The first member gets as many objects as there are members, so that both runs change equally many objects.
    fill(cluster, members[0], len(members))
    assert len(list(islice(proxied, len(members)))) == len(members)
    in_one = rate([(members[0], f"o{n}") for n in range(len(members))])
    in_all = rate([(ns, "o") for ns in members])
    write_all(cluster, "DELETE", ((path("configmaps", members[0], f"o{n}"), {}) for n in range(len(members))))
    report.add("Merged events per CPU-second, in one namespace", "", in_one, "goal", 10_000, at_least=1)
    report.add(f"Merged events per CPU-second, over {len(members)}", "", in_all, "in one", in_one, at_least=0.8)


def _added_delay(cluster, members, proxied):
    """The median milliseconds by which a single event arrives later through the proxy than on a direct watch."""

    def arrival(stream):
        next(event for event in stream if event["type"] == "MODIFIED")
        return time.perf_counter()

    version = cluster.api.call("GET", path("configmaps") + "?limit=1")["metadata"]["resourceVersion"]
    target = f"{path('configmaps')}?watch=1&fieldSelector=metadata.name%3Do&resourceVersion={version}"
    samples = []
    with cluster.api.stream(target) as reply, ThreadPoolExecutor(2) as pool:
        direct = events(reply)
        for ns in members[:200]:
            waiting = [pool.submit(arrival, stream) for stream in (proxied, direct)]
            time.sleep(0.01)
            cluster.api.patch("configmaps", ns, "o", data={"touched": "1"})
            ours, theirs = (future.result(60) for future in waiting)
            samples.append(ours - theirs)
    return 1000 * median(samples)
