"""Reading through the proxy, beside reading the same bytes from the API server."""

import time
from statistics import median

import controllers
from load import TAG, filled_namespace
from probes import cpu_seconds, peak_memory

from support import Cluster, path, scope_config

_ROUNDS = 7
_READER = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}


def proxy(report):
    count = report.count(10_000)
    with Cluster(scope_config(viewers=["default/viewer"]), without=["controller", "keeper", "webhook", "proxy"]) as c:
        filled_namespace(c, count, member=True)
        controllers.start_keeper(c)
        c.start("proxy")
        c.stop("keeper")  # it has issued the certificate
        _measure(report, c, count)


def _measure(report, cluster, count):
    pid = cluster.pid("proxy")
    proxied, direct = (
        cluster.behind_proxy(cluster.new_account("viewer").token),
        cluster.new_account("reader", [_READER]),
    )
    selector = f"&labelSelector={TAG}%3Dtrue"
    for _ in range(_ROUNDS):
        small = _read(proxied, f"limit={count // 10}")[0]
    memory_when_small = peak_memory(pid)
    for work, query, lines in (("List", "limit=0", None), ("Watch", "watch=true&resourceVersion=0", count)):
        before = cpu_seconds(pid)
        rounds = [(_read(proxied, query, lines), _read(direct, query + selector, lines)) for _ in range(_ROUNDS)]
        assert all(abs(ours[0] / theirs[0] - 1) < 0.001 for ours, theirs in rounds), "the replies differ"
        ours, theirs = (median(size / seconds for size, seconds in side) for side in zip(*rounds, strict=True))
        report.add(f"{work} through the proxy", "MB/s", ours, "direct", theirs, at_least=0.8)
        size = rounds[0][0][0]
        cpu = f"{1000 * (cpu_seconds(pid) - before) / (_ROUNDS * size):.1f} ms for each MB"
        report.usage("proxy", f"{work.lower()} of {size:.0f} MB", peak_memory(pid), cpu)
    work = f"Proxy's peak memory, {size:.0f} MB replies"
    report.add(work, "MiB", peak_memory(pid), f"with {small:.1f} MB", memory_when_small, at_most=1.1)
    report.note("The proxy carries uncompressed JSON. Its watch is one that starts with an event for every object.")


def _read(client, query, lines=None):
    """The megabytes of a reply, or of its first `lines`, and the seconds that they took."""
    size, seen, started = 0, 0, time.perf_counter()
    reply = client.stream(f"{path('configmaps')}?{query}&timeoutSeconds=60")
    assert reply.status == 200, reply.data
    for chunk in reply.stream(1 << 18):
        size += len(chunk)
        if lines and (seen := seen + chunk.count(b"\n")) >= lines:
            break
    seconds = time.perf_counter() - started
    reply.close()
    assert seen >= (lines or 0), f"the watch ended after {seen} events"
    return size / 1e6, seconds
