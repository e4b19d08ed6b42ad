"""Measures the real KubeRay behind the proxy: how fast it makes Pods, how soon it serves an opt-in, and its shards."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from statistics import median

import peers
from load import MEMBER, add_members, write_all
from probes import cpu_when_quiet

from informer import Informer, events, pod_token
from interop.operators import (
    RAY_ACCOUNT,
    install_kuberay,
    kuberay_command,
    pod_kubeconfig,
    ray_cluster,
    running_kuberay,
)
from nsgate.core.kube.client.api import METADATA
from support import Cluster, becomes, eventually, in_parallel, path, unique

_RAY = "rayclusters.ray.io"
NO_ELECTION = "--enable-leader-election=false"


@contextmanager
def _cluster(members, viewer=RAY_ACCOUNT):
    """Yields a cluster with KubeRay installed, and its members. default/direct has KubeRay's rights everywhere."""
    scope = {"name": "ray", "namespaces": {"selector": "a=on"}, "watch": "namespaced", "viewers": [viewer]}
    scope |= {"resources": [_RAY, "pods", "services"], "drain": {"finalizers": ["ray.io/*"], "objects": []}}
    scope["grants"] = [{"clusterRole": "kuberay-operator", "serviceAccount": RAY_ACCOUNT}]
    cluster = Cluster(json.dumps({"version": 1, "scopes": [scope]}), without=["controller"])
    cluster._controllers = ("serviceaccount",)
    with cluster:
        install_kuberay(cluster)
        cluster.new_account("direct")
        cluster.bind("kuberay-operator", "direct")
        namespaces = [unique("member") for _ in range(members)]
        add_members(cluster, namespaces)
        account = cluster.client_for(RAY_ACCOUNT)
        for namespace in namespaces:
            eventually(
                lambda ns=namespace: (
                    account.may("list", "pods", ns) and cluster.api.get("serviceaccounts", ns, "default")
                )
            )
        yield cluster, namespaces


def seconds_until_pods(cluster, count, cause):
    """Calls `cause` in a thread, and returns the seconds from then until `count` Pods have been created."""
    version = cluster.api.call("GET", path("pods") + "?limit=1")["metadata"]["resourceVersion"]
    target = f"{path('pods')}?watch=true&timeoutSeconds=300&resourceVersion={version}"
    with cluster.api.stream(target, Accept=METADATA) as reply, ThreadPoolExecutor() as pool:
        started = time.monotonic()
        causing = pool.submit(cause)
        created = (event for event in events(reply) if event["type"] == "ADDED")
        assert len(list(islice(created, count))) == count
        took = time.monotonic() - started
        causing.result()
    return took


def _make_pods(cluster, namespaces, workers):
    """Creates a RayCluster in each namespace, and returns the seconds until KubeRay has made all their Pods."""

    def create():
        in_parallel(lambda namespace: ray_cluster(cluster, namespace, unique("ray"), workers), namespaces, 4)

    return seconds_until_pods(cluster, (1 + workers) * len(namespaces), create)


def _clear(cluster, namespaces):
    write_all(cluster, "DELETE", ((path(kind, ns), {}) for kind in (_RAY, "pods", "services") for ns in namespaces))


def pods(report):
    """Compares how long KubeRay takes to make Pods through nsgate's proxy, directly, and through a bare proxy."""
    count = report.count(100, 10)  # RayClusters, of three Pods each
    took = defaultdict(list)
    with _cluster(10) as (cluster, namespaces), peers.bare_proxy(cluster) as bare:
        direct = cluster.kubeconfig_for("default/direct")
        through_bare = cluster._folder / "bare.kubeconfig"
        through_bare.write_text(direct.read_text().replace(cluster.api.url, bare))
        ways = {"proxy": None, "direct": direct, peers.BARE_GO: through_bare}
        for way in [*ways] * report.count(5, 1):
            with running_kuberay(cluster, ways[way], NO_ELECTION) as child:
                cpu_when_quiet(child.process.pid)
                took[way].append(_make_pods(cluster, namespaces * (count // 10), 2))
            _clear(cluster, namespaces)
    for way, target in {"direct": 1.1, peers.BARE_GO: None}.items():
        ours, theirs = median(took["proxy"]), median(took[way])
        report.add(f"KubeRay making {3 * count} Pods", "s", ours, way, theirs, at_most=target)


def label(report):
    """Compares how soon KubeRay serves a new namespace after a label, and after a restart with a new flag.

    The new namespace holds one RayCluster, as does each of the other members.
    """
    count = report.count(200, 10)
    rounds = report.count(3, 1)
    with _cluster(count) as (cluster, namespaces):

        def join(child):
            namespace = _unserved_namespace(cluster)
            cpu_when_quiet(child.process.pid)
            return seconds_until_pods(cluster, 1, lambda: cluster.api.label(namespace, **MEMBER))

        with running_kuberay(cluster) as child:
            _make_pods(cluster, namespaces, 0)
            cpu_when_quiet(cluster.pid("proxy"))
            joined = median(join(child) for _ in range(3 * rounds))
            refused = cluster.metric("proxy", "nsgate_proxy_fenced_writes_total")

        account = "--serviceaccount=default:direct"
        cluster.kubectl("create", "rolebinding", "direct", "-nray-system", "--clusterrole=cluster-admin", account)
        with_election = median(_restart_times(cluster, namespaces, rounds))
        without_election = median(_restart_times(cluster, namespaces, rounds, NO_ELECTION))
    work = f"Label to KubeRay's first Pod, {count} other members with a RayCluster"
    report.add(work, "s", joined, "limit", 0.5, at_most=1)
    report.add("Writes that were refused meanwhile", "", refused, "opt-ins", 3 * rounds, at_most=0)
    report.add(work, "s", joined, "restart", with_election, at_most=0.1)
    report.add(work, "s", joined, "restart, no leader election", without_election)


def _unserved_namespace(cluster):
    """Creates a namespace that is no member and holds a RayCluster."""
    namespace = cluster.api.new_namespace()
    ray_cluster(cluster, namespace, "ray", 0)
    eventually(lambda: cluster.api.get("serviceaccounts", namespace, "default"))
    return namespace


def _restart_times(cluster, namespaces, rounds, *flags):
    """Restarts KubeRay with one more name in --watch-namespace each round, and yields the seconds until its Pod."""
    kubeconfig = cluster.kubeconfig_for("default/direct")
    watched = list(namespaces)
    cluster.api.call("DELETE", path("leases.coordination.k8s.io", "ray-system"))
    with ExitStack() as stack:
        child = stack.enter_context(
            running_kuberay(cluster, kubeconfig, f"--watch-namespace={','.join(watched)}", *flags)
        )
        child.check = lambda: None  # `running_kuberay` must not object that the first restart has stopped this process

        def restart():
            nonlocal child
            child.stop()
            command = kuberay_command(kubeconfig, f"--watch-namespace={','.join(watched)}", *flags)
            child = stack.enter_context(cluster.running("kuberay", *command))

        for _ in range(rounds):
            watched.append(_unserved_namespace(cluster))
            cpu_when_quiet(child.process.pid)
            yield seconds_until_pods(cluster, 1, restart)


def shards(report):
    """Compares one and three replicas of a sharded KubeRay, each limited to 10 requests a second."""
    count = report.count(300, 30)
    shard_map = f"ray.{RAY_ACCOUNT.replace('/', '.')}"
    took = {}
    with _cluster(count, {"serviceAccount": RAY_ACCOUNT, "sharded": True}) as (cluster, namespaces):
        for replicas in (1, 3):
            with ExitStack() as stack:
                names = [unique("replica") for _ in range(replicas)]
                for pod in names:
                    kubeconfig = pod_kubeconfig(cluster, "ray", RAY_ACCOUNT, pod)
                    stack.enter_context(running_kuberay(cluster, kubeconfig, "--qps=10", "--burst=10"))
                cluster.shared_out(shard_map, names, namespaces)
                cpu_when_quiet(cluster.pid("proxy"))
                took[replicas] = _make_pods(cluster, namespaces, 1)
            if replicas == 1:
                _clear(cluster, namespaces)
        shares = _objects_by_replica(cluster, shard_map, namespaces)
    work = f"Three replicas' speed at 10 requests a second, {count} namespaces"
    report.add(work, "Pods/s", 2 * count / took[3], "one", 2 * count / took[1], at_least=2.4)
    report.add("The largest of three replicas' objects", "", max(shares), "all", sum(shares), at_most=0.45)


def _objects_by_replica(cluster, shard_map, namespaces):
    """Counts the RayClusters that each of three replicas is sent. They are informers, as KubeRay does not tell."""
    names = [unique("informer") for _ in range(3)]
    namespace, account = RAY_ACCOUNT.split("/")
    clients = (cluster.behind_proxy(pod_token(cluster, pod, account, namespace)) for pod in names)
    with ExitStack() as stack:
        informers = [stack.enter_context(Informer(client, _RAY)) for client in clients]
        cluster.shared_out(shard_map, names, namespaces)
        becomes(lambda: sum(len(informer.cache) for informer in informers), len(namespaces))
        return [len(informer.cache) for informer in informers]
