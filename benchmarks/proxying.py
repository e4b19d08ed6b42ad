"""Writing and reading through the proxy, beside the same requests to the API server."""

import random
import threading
import time
from contextlib import suppress
from statistics import median, quantiles

import controllers
import peers
import urllib3
from load import MEMBER, TAG, Connection, config_map, filled_namespace
from probes import peak_memory

from informer import Informer, new_viewer, pod_token, write
from support import Cluster, becomes, in_parallel, path, scope_config, unique

_ROUNDS = 7
_BARE_PYTHON = "a bare aiohttp proxy"
_READER = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}


def writes(report):
    """Each viewer watches the kind that it writes, so the fence is at work and each write comes back as an event."""
    took = _write_times(report.count(2000), sharded=False)
    work = "A write through the proxy"
    for peer, target in {"direct": 1.2, peers.BARE_GO: None, _BARE_PYTHON: None}.items():
        report.add(f"{work}, median", "ms", median(took["proxy"]), peer, median(took[peer]), at_most=target)
    ours, theirs = (quantiles(took[way], n=100)[-1] for way in ("proxy", "direct"))
    report.add(f"{work}, 99th percentile", "ms", ours, "direct", theirs, at_most=1.5)
    took = _write_times(report.count(2000), sharded=True)
    ours, theirs = median(took["proxy"]), median(took["direct"])
    report.add("A sharded operator's write, median", "ms", ours, "direct", theirs, at_most=1.2)


def _write_times(count, *, sharded):
    viewer = {"serviceAccount": "default/operator", "sharded": sharded}
    grant = {"clusterRole": "operator", "serviceAccount": "default/operator"}
    with Cluster(scope_config(watch="namespaced", grants=[grant], viewers=[viewer]), without=["controller"]) as cluster:
        return _write_in_turns(cluster, count)


def _write_in_turns(cluster, count):
    new_viewer(cluster, ["configmaps"])
    namespace, token = cluster.api.new_namespace(**MEMBER), pod_token(cluster, "pod")
    clients = {"proxy": cluster.behind_proxy(token), "direct": cluster._client(token)}
    watch = clients["proxy"].stream(path("configmaps") + "?watch=true")
    threading.Thread(target=drain, args=[watch], daemon=True).start()
    target, dice = path("configmaps", namespace), random.Random(0)
    becomes(lambda: clients["proxy"].send("POST", target, config_map("first")).status, 201)
    connections = {name: Connection.to(cluster, client) for name, client in clients.items()}
    with peers.bare_proxy(cluster) as in_go, peers.bare_proxy(cluster, in_python=True) as in_python:
        for name, url in {peers.BARE_GO: in_go, _BARE_PYTHON: in_python}.items():
            connections[name] = Connection(url, cluster._folder / "ca.crt", token)
        took = {name: [] for name in connections}
        for _ in range(count):
            for name in dice.sample(list(connections), len(connections)):
                took[name].append(connections[name].time("POST", target, config_map(unique("o")))[0])
    return took


def floods(report):
    """What one viewer can make the proxy hold, each time in a new proxy."""
    grant = {"clusterRole": "operator", "serviceAccount": "default/operator"}
    config = scope_config(watch="namespaced", grants=[grant], viewers=["default/operator"])
    loads = {"100 writes of 3 MiB at once": _write_much, "a slow reader of 100 events of 900 KB": _read_slowly}
    for title, load in loads.items():
        with Cluster(config, without=["controller"]) as cluster:
            new_viewer(cluster, ["configmaps"])
            load(cluster, cluster.behind_proxy(pod_token(cluster, "pod")))
            peak = peak_memory(cluster.pid("proxy"))
        report.add(f"Proxy's peak memory, {title}", "MiB", peak, "its Pod's limit", 512, at_most=1)


def _write_much(cluster, operator):
    """The writes are followed by one whose reply has 200 MB."""
    namespace = cluster.api.new_namespace(**MEMBER)
    becomes(lambda: write(operator, namespace, "configmaps").status, 201)
    padding, data = "x" * ((3 << 20) - 1000), {"k": "x" * 1_000_000}
    replies = in_parallel(lambda _: write(operator, namespace, "configmaps", ignored=padding), range(100), 100)
    assert {reply.status for reply in replies} == {201}
    in_parallel(lambda number: operator.create("configmaps", namespace, f"c{number}", data=data), range(200))
    assert len(operator.send("DELETE", path("configmaps", namespace)).data) > 200_000_000


def _read_slowly(cluster, operator):
    namespaces = in_parallel(lambda _: cluster.api.new_namespace(**MEMBER), range(100))
    becomes(lambda: sum(map(len, cluster.status().granted_in.values())), len(namespaces))
    with Informer(operator, "configmaps") as informer:
        informer.pause, data = 0.05, {"k": "x" * 900_000}
        in_parallel(lambda namespace: cluster.api.create("configmaps", namespace, "large", data=data), namespaces)
        becomes(lambda: len(informer.cache), len(namespaces))


def drain(reply):
    with suppress(urllib3.exceptions.HTTPError):
        for _ in reply.stream(1 << 18):
            pass


def tagged(report):
    count = report.count(10_000)
    with Cluster(scope_config(viewers=["default/viewer"]), without=["controller", "keeper", "webhook", "proxy"]) as c:
        filled_namespace(c, count, member=True)
        controllers.start_keeper(c)
        c.start("proxy")
        c.stop("keeper")  # it has issued the certificate
        proxied, direct = c.behind_proxy(c.new_account("viewer").token), c.new_account("reader", [_READER])
        selector = f"&labelSelector={TAG}%3Dtrue"
        for work, query, lines in (("list", "limit=0", None), ("watch", "watch=true&resourceVersion=0", count)):
            rounds = [(_read(proxied, query, lines), _read(direct, query + selector, lines)) for _ in range(_ROUNDS)]
            assert all(abs(ours[0] / theirs[0] - 1) < 0.001 for ours, theirs in rounds), "the replies differ"
            ours, theirs = (median(size / seconds for size, seconds in side) for side in zip(*rounds, strict=True))
            report.add(f"A tagged {work} through the proxy", "MB/s", ours, "direct", theirs, at_least=0.8)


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
