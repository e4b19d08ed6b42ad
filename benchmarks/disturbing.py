"""Measures how much a viewer is disturbed by a restart of the proxy, and by another Pod's large list."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import peers
from load import MEMBER, OPERATOR_GRANT, Connection, fill, write_all
from proxying import discard_body

from informer import Informer, new_viewer, pod_token
from nsgate.core.kube.client.api import METADATA
from support import Client, Cluster, becomes, encoded, in_parallel, path, scope_config

_LEASES = "leases.coordination.k8s.io"
_NAMESPACES = 100


def _cluster():
    config = scope_config(watch="namespaced", grants=[OPERATOR_GRANT], viewers=["default/operator"])
    return Cluster(config, without=["controller"])


def _members(cluster):
    """Creates the viewer and the members, and returns the members' names once each has its grant."""
    new_viewer(cluster, ["configmaps", "leases"])
    namespaces = in_parallel(lambda _: cluster.api.new_namespace(**MEMBER), range(_NAMESPACES))
    becomes(lambda: sum(map(len, cluster.status().granted_in.values())), len(namespaces))
    return namespaces


def restart(report):
    """Measures how much an informer is sent when the proxy restarts. A hundred objects change while the proxy is down.

    The proxy restarts twice, because a rolling restart of two proxies can disconnect a client twice.
    """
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
    """Measures the latency of one Pod's Lease reads, sent every 10 ms, while another Pod lists large ConfigMaps."""
    count = report.count(500, _NAMESPACES)
    with _cluster() as cluster:
        namespaces = _members(cluster)
        data = {"k": encoded(os.urandom(700_000))}
        objects = ((namespaces[number % _NAMESPACES], f"large-{number}") for number in range(count))
        writes = ((path("configmaps", ns), {"metadata": {"name": name}, "data": data}) for ns, name in objects)
        write_all(cluster, "POST", writes, accept=METADATA, connections=4)
        cluster.api.create(_LEASES, namespaces[0], "leader")
        lease = path(_LEASES, namespaces[0], "leader")
        token = pod_token(cluster, "leader")
        lister = cluster.behind_proxy(pod_token(cluster, "lister"))
        ca = cluster._folder / "ca.crt"
        with peers.bare_proxy(cluster) as bare:
            through_proxy = Connection.to(cluster, cluster.behind_proxy(token))
            # Each way has a connection for the Lease reads, and a client for the list.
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
    """Reads the Lease for as long as one list takes, and returns the milliseconds of each read."""
    took = []
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(lambda: discard_body(lister.stream(path("configmaps"))))
        while not listing.done():
            took.append(connection.time("GET", lease, {})[0])
            time.sleep(0.01)
        listing.result()
    return took
