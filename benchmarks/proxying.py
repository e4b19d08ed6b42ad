"""Compares writes and reads through the proxy with the same requests sent directly, and measures its peak memory."""

import random
import threading
import time
from contextlib import suppress
from statistics import median, quantiles

import controllers
import peers
import urllib3
from load import MEMBER, OPERATOR_GRANT, TAG, Connection, config_map, filled_namespace
from probes import peak_memory

from informer import Informer, new_viewer, pod_token, write
from support import Cluster, becomes, in_parallel, path, scope_config, unique

_ROUNDS = 7
_BARE_PYTHON = "a bare aiohttp proxy"
_READER = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}


def writes(report):
    """Measures the latency of a create through nsgate's proxy, through two bare proxies, and directly.

    The viewer watches the kind that it writes, so the fence is at work and each write comes back as an event.
    """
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
    config = scope_config(watch="namespaced", grants=[OPERATOR_GRANT], viewers=[viewer])
    with Cluster(config, without=["controller"]) as cluster:
        return _write_in_turns(cluster, count)


def _write_in_turns(cluster, count):
    """Returns the milliseconds of `count` creates for each way to the API server. The ways take shuffled turns."""
    new_viewer(cluster, ["configmaps"])
    namespace = cluster.api.new_namespace(**MEMBER)
    token = pod_token(cluster, "pod")
    clients = {"proxy": cluster.behind_proxy(token), "direct": cluster._client(token)}
    watch = clients["proxy"].stream(path("configmaps") + "?watch=true")
    threading.Thread(target=discard_body, args=[watch], daemon=True).start()
    target = path("configmaps", namespace)
    becomes(lambda: clients["proxy"].send("POST", target, config_map("first")).status, 201)
    connections = {name: Connection.to(cluster, client) for name, client in clients.items()}
    with peers.bare_proxy(cluster) as in_go, peers.bare_proxy(cluster, in_python=True) as in_python:
        for name, url in {peers.BARE_GO: in_go, _BARE_PYTHON: in_python}.items():
            connections[name] = Connection(url, cluster._folder / "ca.crt", token)
        took = {name: [] for name in connections}
        dice = random.Random(0)
        for _ in range(count):
            for name in dice.sample(list(connections), len(connections)):
                milliseconds, _ = connections[name].time("POST", target, config_map(unique("o")))
                took[name].append(milliseconds)
    return took


def floods(report):
    """Measures the proxy's peak memory under two heavy loads from one viewer. Each load gets a new cluster."""
    config = scope_config(watch="namespaced", grants=[OPERATOR_GRANT], viewers=["default/operator"])
    loads = {"100 writes of 3 MiB at once": _write_much, "a slow reader of 100 events of 900 KB": _read_slowly}
    for title, load in loads.items():
        with Cluster(config, without=["controller"]) as cluster:
            new_viewer(cluster, ["configmaps"])
            load(cluster, cluster.behind_proxy(pod_token(cluster, "pod")))
            peak = peak_memory(cluster.pid("proxy"))
        report.add(f"Proxy's peak memory, {title}", "MiB", peak, "its Pod's limit", 512, at_most=1)


def _write_much(cluster, operator):
    """Sends 100 dry-run creates of 3 MiB at once, and then a delete of a collection whose reply has 200 MB."""
    namespace = cluster.api.new_namespace(**MEMBER)
    becomes(lambda: write(operator, namespace, "configmaps").status, 201)
    padding = "x" * ((3 << 20) - 1000)  # just under the API server's limit for a request
    data = {"k": "x" * 1_000_000}
    replies = in_parallel(lambda _: write(operator, namespace, "configmaps", ignored=padding), range(100), 100)
    assert {reply.status for reply in replies} == {201}
    in_parallel(lambda number: operator.create("configmaps", namespace, f"c{number}", data=data), range(200))
    assert len(operator.send("DELETE", path("configmaps", namespace)).data) > 200_000_000


def _read_slowly(cluster, operator):
    namespaces = in_parallel(lambda _: cluster.api.new_namespace(**MEMBER), range(100))
    becomes(lambda: sum(map(len, cluster.status().granted_in.values())), len(namespaces))
    with Informer(operator, "configmaps") as informer:
        informer.pause = 0.05  # seconds for each event
        data = {"k": "x" * 900_000}
        in_parallel(lambda namespace: cluster.api.create("configmaps", namespace, "large", data=data), namespaces)
        becomes(lambda: len(informer.cache), len(namespaces))


def discard_body(reply):
    assert reply.status == 200, reply.data
    with suppress(urllib3.exceptions.HTTPError):
        for _ in reply.stream(1 << 18):
            pass


def tagged(report):
    """Compares the speed of a list and a watch of a tagged kind: through the proxy, and directly with its selector."""
    count = report.count(10_000)
    config = scope_config(viewers=["default/viewer"])
    with Cluster(config, without=["controller", "keeper", "webhook", "proxy"]) as cluster:
        filled_namespace(cluster, count, member=True)
        controllers.start_keeper(cluster)
        cluster.start("proxy")
        cluster.stop("keeper")  # it has issued the proxy's certificate
        proxied = cluster.behind_proxy(cluster.new_account("viewer").token)
        direct = cluster.new_account("reader", [_READER])
        selector = f"&labelSelector={TAG}%3Dtrue"
        for work, query, lines in (("list", "limit=0", None), ("watch", "watch=true&resourceVersion=0", count)):
            ours, theirs = [], []
            for _ in range(_ROUNDS):
                proxied_size, proxied_seconds = _read(proxied, query, lines)
                direct_size, direct_seconds = _read(direct, query + selector, lines)
                assert abs(proxied_size / direct_size - 1) < 0.001, "the replies differ"
                ours.append(proxied_size / proxied_seconds)
                theirs.append(direct_size / direct_seconds)
            title = f"A tagged {work} through the proxy"
            report.add(title, "MB/s", median(ours), "direct", median(theirs), at_least=0.8)


def _read(client, query, lines):
    """Reads a reply to its end, or only its first `lines`. Returns the megabytes read and the seconds taken."""
    size = seen = 0
    started = time.perf_counter()
    reply = client.stream(f"{path('configmaps')}?{query}&timeoutSeconds=60")
    assert reply.status == 200, reply.data
    for chunk in reply.stream(1 << 18):
        size += len(chunk)
        if lines:
            seen += chunk.count(b"\n")
            if seen >= lines:
                break
    seconds = time.perf_counter() - started
    reply.close()
    assert seen >= (lines or 0), f"the watch ended after {seen} events"
    return size / 1e6, seconds
