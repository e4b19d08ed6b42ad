"""Real KubeRay behind the proxy: beside direct access, beside a restart, and sharded."""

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
    """Yields it and its members. The account default/direct has KubeRay's rights everywhere."""
    scope = {"name": "ray", "namespaces": {"selector": "a=on"}, "watch": "namespaced", "viewers": [viewer]}
    scope |= {"resources": [_RAY, "pods", "services"], "drain": {"finalizers": ["ray.io/*"], "objects": []}}
    scope["grants"] = [{"clusterRole": "kuberay-operator", "serviceAccount": RAY_ACCOUNT}]
    cluster = Cluster(json.dumps({"version": 1, "scopes": [scope]}), without=["controller"])
    cluster._controllers = ("serviceaccount",)
    with cluster:
        install_kuberay(cluster)
        cluster.new_account("direct")
        cluster.bind("kuberay-operator", "direct")
        add_members(cluster, spaces := [unique("member") for _ in range(members)])
        account = cluster.client_for(RAY_ACCOUNT)
        for namespace in spaces:
            eventually(
                lambda ns=namespace: (
                    account.may("list", "pods", ns) and cluster.api.get("serviceaccounts", ns, "default")
                )
            )
        yield cluster, spaces


def until_pods(cluster, count, cause):
    """The seconds from the start of `cause` until so many Pods have been created."""
    version = cluster.api.call("GET", path("pods") + "?limit=1")["metadata"]["resourceVersion"]
    target = f"{path('pods')}?watch=true&timeoutSeconds=300&resourceVersion={version}"
    with cluster.api.stream(target, Accept=METADATA) as reply, ThreadPoolExecutor() as pool:
        started, causing = time.monotonic(), pool.submit(cause)
        assert len(list(islice((event for event in events(reply) if event["type"] == "ADDED"), count))) == count
        took = time.monotonic() - started
        causing.result()
    return took


def _make_pods(cluster, spaces, workers):
    def create():
        in_parallel(lambda namespace: ray_cluster(cluster, namespace, unique("ray"), workers), spaces, 4)

    return until_pods(cluster, (1 + workers) * len(spaces), create)


def _clear(cluster, spaces):
    write_all(cluster, "DELETE", ((path(kind, ns), {}) for kind in (_RAY, "pods", "services") for ns in spaces))


def pods(report):
    count, took = report.count(100, 10), defaultdict(list)
    with _cluster(10) as (cluster, spaces), peers.bare_proxy(cluster) as bare:
        direct, through_bare = cluster.kubeconfig_for("default/direct"), cluster._folder / "bare.kubeconfig"
        through_bare.write_text(direct.read_text().replace(cluster.api.url, bare))
        ways = {"proxy": None, "direct": direct, peers.BARE_GO: through_bare}
        for way in [*ways] * report.count(5, 1):
            with running_kuberay(cluster, ways[way], NO_ELECTION) as child:
                cpu_when_quiet(child.process.pid)
                took[way].append(_make_pods(cluster, spaces * (count // 10), 2))
            _clear(cluster, spaces)
    for way, target in {"direct": 1.1, peers.BARE_GO: None}.items():
        ours, theirs = median(took["proxy"]), median(took[way])
        report.add(f"KubeRay making {3 * count} Pods", "s", ours, way, theirs, at_most=target)


def label(report):
    """The namespace that joins holds one RayCluster, as does each of the others."""
    count, rounds = report.count(200, 10), report.count(3, 1)
    with _cluster(count) as (cluster, spaces):

        def waiting():
            ray_cluster(cluster, namespace := cluster.api.new_namespace(), "ray", 0)
            eventually(lambda: cluster.api.get("serviceaccounts", namespace, "default"))
            return namespace

        def join(child):
            namespace = waiting()
            cpu_when_quiet(child.process.pid)
            return until_pods(cluster, 1, lambda: cluster.api.label(namespace, **MEMBER))

        with running_kuberay(cluster) as child:
            _make_pods(cluster, spaces, 0)
            cpu_when_quiet(cluster.pid("proxy"))
            joined = median(join(child) for _ in range(3 * rounds))
            refused = cluster.metric("proxy", "nsgate_proxy_fenced_writes_total")
        cluster.kubectl(
            "create",
            "rolebinding",
            "direct",
            "-nray-system",
            "--clusterrole=cluster-admin",
            "--serviceaccount=default:direct",
        )
        restarts = [median(_restarts(cluster, spaces, waiting, rounds, *flags)) for flags in ([], [NO_ELECTION])]
    work = f"Label to KubeRay's first Pod, {count} other members at work"
    report.add(work, "s", joined, "limit", 0.5, at_most=1)
    report.add("Writes that were refused meanwhile", "", refused, "opt-ins", 3 * rounds, at_most=0)
    report.add(work, "s", joined, "restart", restarts[0], at_most=0.1)
    report.add(work, "s", joined, "restart, no leader election", restarts[1])


def _restarts(cluster, spaces, waiting, rounds, *flags):
    kubeconfig, watched = cluster.kubeconfig_for("default/direct"), list(spaces)
    cluster.api.call("DELETE", path("leases.coordination.k8s.io", "ray-system"))
    with ExitStack() as stack:
        child = stack.enter_context(
            running_kuberay(cluster, kubeconfig, f"--watch-namespace={','.join(watched)}", *flags)
        )
        child.check = lambda: None  # it is stopped below

        def restart():
            nonlocal child
            child.stop()
            command = kuberay_command(kubeconfig, f"--watch-namespace={','.join(watched)}", *flags)
            child = stack.enter_context(cluster.running("kuberay", *command))

        for _ in range(rounds):
            watched.append(waiting())
            cpu_when_quiet(child.process.pid)
            yield until_pods(cluster, 1, restart)


def shards(report):
    count, name, took = report.count(300, 30), f"ray.{RAY_ACCOUNT.replace('/', '.')}", {}
    with _cluster(count, {"serviceAccount": RAY_ACCOUNT, "sharded": True}) as (cluster, spaces):
        for replicas in (1, 3):
            with ExitStack() as stack:
                names = [unique("replica") for _ in range(replicas)]
                for pod in names:
                    kubeconfig = pod_kubeconfig(cluster, "ray", RAY_ACCOUNT, pod)
                    stack.enter_context(running_kuberay(cluster, kubeconfig, "--qps=10", "--burst=10"))
                cluster.shared_out(name, names, spaces)
                cpu_when_quiet(cluster.pid("proxy"))
                took[replicas] = _make_pods(cluster, spaces, 1)
            if replicas == 1:
                _clear(cluster, spaces)
        shares = _objects_by_replica(cluster, name, spaces)
    report.add(
        f"Three replicas' speed at 10 requests a second, {count} namespaces",
        "Pods/s",
        2 * count / took[3],
        "one",
        2 * count / took[1],
        at_least=2.4,
    )
    report.add("The largest of three replicas' objects", "", max(shares), "all", sum(shares), at_most=0.45)


def _objects_by_replica(cluster, name, spaces):
    """Three informers stand in for the replicas, as KubeRay does not say what it is sent."""
    names = [unique("informer") for _ in range(3)]
    clients = (cluster.behind_proxy(pod_token(cluster, pod, *reversed(RAY_ACCOUNT.split("/")))) for pod in names)
    with ExitStack() as stack:
        informers = [stack.enter_context(Informer(client, _RAY)) for client in clients]
        cluster.shared_out(name, names, spaces)
        becomes(lambda: sum(len(informer.cache) for informer in informers), len(spaces))
        return [len(informer.cache) for informer in informers]
