"""Measures KubeRay after `nsgate adopt`: the memory of a small install, and its speed with thousands of namespaces."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from load import MEMBER, add_members, config_map, write_all
from operating import NO_ELECTION, seconds_until_pods
from probes import api_server_pid, cpu_seconds, cpu_when_quiet, memory, peak_memory

from interop.operators import adopt, install_kuberay, kuberay_manifests, ray_cluster, running_kuberay
from nsgate.core.kube.client.api import METADATA
from support import Cluster, becomes, eventually, in_parallel, path, pod_spec

_ROUNDS = 5


@contextmanager
def _adopted(*flags):
    """Yields a cluster with KubeRay adopted. The account default/direct is a cluster-admin, for runs without nsgate."""
    cluster = Cluster('{"version": 1, "scopes": []}', without=["controller"])
    cluster._controllers = ("serviceaccount",)
    with cluster, tempfile.TemporaryDirectory() as folder:
        install_kuberay(cluster, without=())
        adopt(cluster, Path(folder), kuberay_manifests(cluster), "--scope=ray", "--selector=a=on", *flags)
        cluster.new_account("direct")
        cluster.bind("cluster-admin", "direct")
        yield cluster


def footprint(report):
    """Measures the idle memory of nsgate, and the memory of KubeRay with the proxy and without it."""
    count = report.count(20_000, 200)
    with _adopted() as cluster:
        member = cluster.api.new_namespace(**MEMBER)
        with running_kuberay(cluster, None, NO_ELECTION), cluster.second_proxy() as (second, _):
            seconds_until_pods(cluster, 3, lambda: ray_cluster(cluster, member, "ray"))
            cpu_when_quiet(cluster.pid("proxy"))
            idle = {process: memory(cluster.pid(process)) for process in ("keeper", "proxy", second)}
        _fill_outside(cluster, count)
        used = {}
        for way, kubeconfig in {"proxy": None, "direct": cluster.kubeconfig_for("default/direct")}.items():
            with running_kuberay(cluster, kubeconfig, NO_ELECTION) as kuberay:
                cpu_when_quiet(kuberay.process.pid)
                used[way] = memory(kuberay.process.pid)
    report.add("nsgate's memory for one adopted operator, idle", "MiB", sum(idle.values()), "goal", 200, at_most=1)
    report.note("That is the keeper and two proxies: " + ", ".join(f"{size:.0f}" for size in idle.values()) + " MiB.")
    work = f"KubeRay's memory, with {count:,} Secrets and Pods outside its members"
    report.add(work, "MiB", used["proxy"], "cluster-wide", used["direct"])


def _fill_outside(cluster, count):
    """Creates `count` objects in 100 namespaces that are no members: half Secrets, and half Pods that are not Ray's."""
    outside = in_parallel(lambda _: cluster.api.new_namespace(), range(100))
    for namespace in outside:
        eventually(lambda namespace=namespace: cluster.api.get("serviceaccounts", namespace, "default"))
    writes = []
    for number in range(count // 2):
        namespace = outside[number % len(outside)]
        template = config_map(f"o{number}")
        writes.append((path("secrets", namespace), {"metadata": template["metadata"], "stringData": template["data"]}))
        writes.append((path("pods", namespace), {"metadata": template["metadata"], "spec": pod_spec()}))
    write_all(cluster, "POST", writes, accept=METADATA)


def fleet(report):
    """Measures KubeRay, adopted with `--on-demand`. Every namespace has the label, and one in five has a RayCluster."""
    for count in (report.count(500, 5), report.count(5000, 5)):
        with _adopted("--on-demand") as cluster:
            _serve_fleet(report, cluster, count)


def _serve_fleet(report, cluster, count):
    namespaces = [f"team-{number}" for number in range(count)]
    busy, idle = namespaces[: count // 5], namespaces[count // 5 :]
    add_members(cluster, namespaces)
    becomes(lambda: len(cluster.api.items("serviceaccounts")) > count, True, 600)
    pids = {process: cluster.pid(process) for process in ("keeper", "proxy")}
    pids["API server"] = api_server_pid(cluster)
    load = f"{count:,} namespaces, {len(busy):,} with a RayCluster"

    started = time.monotonic()
    in_parallel(lambda namespace: ray_cluster(cluster, namespace, "ray", 0), busy)
    becomes(lambda: len(cluster.status().granted_in.get("ray", ())) >= len(busy), True, 600)
    granted = time.monotonic() - started

    started = time.monotonic()
    with running_kuberay(cluster, None, NO_ELECTION) as kuberay:
        synced = time.monotonic() - started
        becomes(lambda: len(cluster.api.items("pods")) >= len(busy), True, 600)
        cpu_when_quiet(kuberay.process.pid)

        def seconds_to_first_pod(namespace):
            cpu_when_quiet(kuberay.process.pid)
            return seconds_until_pods(cluster, 1, lambda: ray_cluster(cluster, namespace, "ray", 0))

        joined = median(map(seconds_to_first_pod, idle[:_ROUNDS]))
        watches = cluster.metric("proxy", "nsgate_proxy_merged_watches")
        for process, pid in pids.items():
            report.usage(process, load, peak_memory(pid), cpu_seconds(pid), granted if process == "keeper" else synced)
    report.add(f"KubeRay's caches synced, {load}", "s", synced, "limit", 60, at_most=1)
    report.add(f"A namespace's first RayCluster to its Pod, {load}", "s", joined, "limit", 1, at_most=1)
    report.note(f"With {load}, the proxy held {watches:,.0f} watches.")
