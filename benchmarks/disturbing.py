"""What a viewer pays for the proxy's other work: a rolling restart, and another viewer's large list."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import peers
from load import MEMBER, Connection, fill, write_all
from proxying import drain

from informer import Informer, new_viewer, pod_token
from nsgate.core.kube.client.api import METADATA
from support import Client, Cluster, becomes, encoded, in_parallel, path, scope_config

_LEASES = "leases.coordination.k8s.io"
_NAMESPACES = 100


def _cluster():
    grant = {"clusterRole": "operator", "serviceAccount": "default/operator"}
    config = scope_config(watch="namespaced", grants=[grant], viewers=["default/operator"])
    return Cluster(config, without=["controller"])


def _members(cluster):
    new_viewer(cluster, ["configmaps", "leases"])
    namespaces = in_parallel(lambda _: cluster.api.new_namespace(**MEMBER), range(_NAMESPACES))
    becomes(lambda: sum(map(len, cluster.status().granted_in.values())), len(namespaces))
    return namespaces


def restart(report):
    """The proxy is restarted twice, as a client of two proxies meets at most. Each time a hundred objects change."""
    count = report.count(20_000, _NAMESPACES)
    with _cluster() as cluster:
        namespaces = _members(cluster)
        for namespace in namespaces:
            fill(cluster, namespace, count // _NAMESPACES)
        operator = cluster.behind_proxy(pod_token(cluster, "pod"))
        with Informer(operator, "configmaps", streaming=True) as informer:
            at_start = _megabytes(informer.history)
            for turn in ("first", "second"):
                with cluster.stopped("proxy"):
                    changes = ((path("configmaps", name, "o0"), {"data": {"turn": turn}}) for name in namespaces)
                    write_all(cluster, "PATCH", changes, accept=METADATA)
                becomes(
                    lambda turn=turn: {informer.cache[name, "o0"]["data"].get("turn") for name in namespaces}, {turn}
                )
            sent = _megabytes(informer.history) - at_start
    work = f"Sent to an informer of {count:,} objects during a rolling restart"
    report.add(work, "MB", sent, "its first list", at_start, at_most=0.1)


def _megabytes(history):
    return sum(len(json.dumps(obj)) for _, obj in history) / 1e6


def crowding(report):
    """One Pod reads its Lease every 10 ms, while another lists large ConfigMaps. Both go the same way, except once."""
    count = report.count(500, _NAMESPACES)
    with _cluster() as cluster:
        namespaces = _members(cluster)
        data = {"k": encoded(os.urandom(700_000))}
        objects = ((namespaces[number % _NAMESPACES], f"large-{number}") for number in range(count))
        writes = ((path("configmaps", ns), {"metadata": {"name": name}, "data": data}) for ns, name in objects)
        write_all(cluster, "POST", writes, accept=METADATA, lanes=4)
        cluster.api.create(_LEASES, namespaces[0], "leader")
        lease, token = path(_LEASES, namespaces[0], "leader"), pod_token(cluster, "leader")
        ca, lister = cluster._folder / "ca.crt", cluster.behind_proxy(pod_token(cluster, "lister"))
        with peers.bare_proxy(cluster) as bare:
            through_proxy = Connection.to(cluster, cluster.behind_proxy(token))
            ways = {
                "proxy": (through_proxy, lister),
                "direct": (Connection.to(cluster, cluster._client(token)), cluster.api),
                peers.BARE_GO: (Connection(bare, ca, token), Client(bare, ca, cluster.api.token)),
                "the list goes direct": (through_proxy, cluster.api),
            }
            took = {way: [] for way in ways}
            for way in [*ways] * 3:
                leader, lister = ways[way]
                took[way] += _lease_reads(leader, lease, lister)
    work = f"A Lease read while another Pod lists {count * len(data['k']) >> 20} MiB, median"
    ours = median(took.pop("proxy"))
    for way, times in took.items():
        report.add(work, "ms", ours, way, median(times), at_most=1.5 if way == "direct" else None)


def _lease_reads(connection, lease, lister):
    took = []
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(lambda: drain(lister.stream(path("configmaps"))))
        while not listing.done():
            took.append(connection.time("GET", lease, {})[0])
            time.sleep(0.01)
        listing.result()
    return took
