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

from informer import new_viewer, pod_token
from support import Cluster, becomes, path, scope_config

_ROUNDS = 7
_READER = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}


def writes(report):
    """Each viewer watches the kind that it writes, so the fence is at work and each write comes back as an event."""
    for title, sharded in (("A write through the proxy", False), ("A replica's write", True)):
        viewer = {"serviceAccount": "default/operator", "sharded": sharded}
        grant = {"clusterRole": "operator", "serviceAccount": "default/operator"}
        with Cluster(scope_config(watch="namespaced", grants=[grant], viewers=[viewer]), without=["controller"]) as c:
            took = _write_times(c, report.count(2000))
        report.add(f"{title}, median", "ms", median(took["proxy"]), "direct", median(took["direct"]), at_most=1.2)
        ours, theirs = (quantiles(each, n=100)[-1] for each in (took["proxy"], took["direct"]))
        report.add(f"{title}, 99th percentile", "ms", ours, "direct", theirs, at_most=1.5)
    report.add(
        "The same through Go's bare reverse proxy, median", "ms", median(took["bare"]), "direct", median(took["direct"])
    )


def _write_times(cluster, count):
    new_viewer(cluster, ["configmaps"])
    namespace, token = cluster.api.new_namespace(**MEMBER), pod_token(cluster, "pod")
    clients = {"proxy": cluster.behind_proxy(token), "direct": cluster._client(token)}
    watch = clients["proxy"].stream(path("configmaps") + "?watch=true")
    threading.Thread(target=drain, args=[watch], daemon=True).start()
    target, dice = path("configmaps", namespace), random.Random(0)
    becomes(lambda: clients["proxy"].send("POST", target, config_map("first")).status, 201)
    connections = {name: Connection.to(cluster, client) for name, client in clients.items()}
    with peers.bare_proxy(cluster) as url:
        connections["bare"] = Connection(url, cluster._folder / "ca.crt", token)
        took = {name: [] for name in connections}
        for number in range(count):
            for name in dice.sample(list(connections), len(connections)):
                took[name].append(connections[name].time("POST", target, config_map(f"{name}-{number}"))[0])
    return took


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
