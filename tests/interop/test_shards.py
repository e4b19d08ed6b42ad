"""Sharded replicas of a real operator are added, stopped, frozen and killed under load, behind two proxies.

The operator is KubeRay or Kubernetes' workload controllers, with leader election on. The API server's audit log shows
which replica wrote in each namespace, and when: `turns` reads it, and fails if the writes of two replicas overlap.
"""

import itertools
import json
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from informer import Informer, key
from interop.operators import (
    MANAGER_ACCOUNT,
    RAY_ACCOUNT,
    install_kuberay,
    install_manager,
    kuberay_command,
    manager_command,
    pod_kubeconfig,
    ray_cluster,
)
from nsgate.core.model.install import account_username
from replicas import LEASES, audit_flags, turns
from support import Cluster, becomes, deployment_spec, path, unique

_MAX_WORKLOADS = 400
_PODS_PER_WORKLOAD = 3


class KubeRay:
    account = RAY_ACCOUNT
    role = "kuberay-operator"
    lease_namespace = "ray-system"
    resources = ("rayclusters.ray.io", "pods", "services")
    install = staticmethod(install_kuberay)
    create = staticmethod(ray_cluster)

    @staticmethod
    def command(_, kubeconfig):
        return kuberay_command(kubeconfig)


class Manager:
    account = MANAGER_ACCOUNT
    role = "manager"
    lease_namespace = "kube-system"
    resources = ("deployments.apps", "replicasets.apps", {"name": "pods", "watch": "tagged"})
    install = staticmethod(install_manager)
    command = staticmethod(manager_command)

    @staticmethod
    def create(cluster, namespace, name):
        spec = {**deployment_spec(), "replicas": _PODS_PER_WORKLOAD, "selector": {"matchLabels": {"app": name}}}
        spec["template"]["metadata"]["labels"]["app"] = name
        cluster.api.create("deployments.apps", namespace, name, spec=spec)


@pytest.fixture(params=[KubeRay, Manager], ids=lambda operator: operator.__name__)
def operator(request):
    return request.param


@pytest.fixture
def cluster(operator, tmp_path):
    scope = {"name": "s", "namespaces": {"selector": "s=yes"}, "watch": "namespaced", "resources": operator.resources}
    scope["grants"] = [{"clusterRole": operator.role, "serviceAccount": operator.account}]
    scope["viewers"] = [{"serviceAccount": operator.account, "sharded": True}]
    running = Cluster(json.dumps({"version": 1, "scopes": [scope]}), without=["controller"])
    running._controllers = ("garbagecollector", "serviceaccount")
    running._api_server_flags = audit_flags(tmp_path, account_username(operator.account))
    with running, running.second_proxy() as (second, _):
        operator.install(running)
        yield running
        assert "Traceback" not in running.logs("proxy") + running.logs(second)


def test_no_namespace_has_two_writers_and_no_pod_is_created_twice_or_deleted(cluster, operator, tmp_path):
    spaces = [cluster.api.new_namespace(s="yes") for _ in range(30)]
    proxy_ports = itertools.cycle((8443, 9443))
    replicas = {}  # the process of each live replica by its Pod's name, oldest first
    done = threading.Event()
    handover_seconds = {}  # by the name of the signal

    def add_replica():
        pod = unique("replica")
        kubeconfig = pod_kubeconfig(cluster, "s", operator.account, pod, next(proxy_ports))
        replicas[pod] = stack.enter_context(cluster.running(pod, *operator.command(cluster, kubeconfig)))

    def settled_shares():
        return cluster.shared_out(f"s.{operator.account.replace('/', '.')}", replicas, spaces)

    def writers_since(moment):
        return {pod for writers in turns(tmp_path, spaces).values() for pod, _, ended in writers if ended > moment}

    def wait_until_all_write(shares):
        """Creates work in each replica's share, and waits until every replica that has a namespace has written."""
        since = time.time()
        for share in shares.values():
            for namespace in sorted(share - {""})[:2]:
                operator.create(cluster, namespace, unique("probe"))
        busy = {pod for pod, share in shares.items() if share - {""}}
        becomes(lambda: writers_since(since) >= busy, True)

    def signal_oldest_replica(number):
        """Returns the signalled replica, once the others have taken over its namespaces and lost none of their own."""
        before = settled_shares()
        started = time.monotonic()
        child = replicas.pop(next(iter(replicas)))
        child.process.send_signal(number)
        after = settled_shares()
        handover_seconds[number.name] = round(time.monotonic() - started, 1)
        assert all(after[pod] >= before[pod] for pod in replicas)
        wait_until_all_write(after)
        return child

    def load():
        for namespace in random.Random(0).choices(spaces, k=_MAX_WORKLOADS):
            operator.create(cluster, namespace, unique("load"))
            if done.wait(0.4):
                return

    with Informer(cluster.api, "pods") as witness, ExitStack() as stack:
        for namespace in spaces:
            operator.create(cluster, namespace, "first")
        loading = stack.enter_context(ThreadPoolExecutor()).submit(load)
        stack.callback(done.set)

        # One replica starts, and then two more.
        for count in (1, 2):
            for _ in range(count):
                add_replica()
            wait_until_all_write(settled_shares())

        # One is stopped and replaced, one is frozen, replaced and thawed, and one is killed.
        signal_oldest_replica(signal.SIGTERM)
        add_replica()
        wait_until_all_write(settled_shares())
        paused = signal_oldest_replica(signal.SIGSTOP)
        add_replica()
        wait_until_all_write(settled_shares())
        paused.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):  # it finds its Lease lost and ends, or it joins again
            paused.process.wait(6)
        paused.stop()
        signal_oldest_replica(signal.SIGKILL)

        # The load ends. Every workload gets its Pods, and only the two live replicas keep a Lease.
        done.set()
        loading.result()
        workloads = sum(key(obj)[0] in spaces for obj in cluster.api.items(operator.resources[0]))
        wanted = _PODS_PER_WORKLOAD * workloads
        becomes(lambda: sum(ns in spaces for ns, _ in list(witness.cache)) >= wanted, True, 120)
        leases = f"{path(LEASES, operator.lease_namespace)}?labelSelector=nsgate.dev/shard"
        becomes(lambda: len(cluster.api.call("GET", leases)["items"]), 2)
        witness.agrees(lambda: cluster.api.items("pods"))

    changes = [what for what, namespace, _ in witness.log if namespace in spaces]
    assert (changes.count("ADDED"), changes.count("DELETED"), witness.lists) == (wanted, 0, 1)
    assert not any("deletionTimestamp" in obj["metadata"] for obj in witness.cache.values())
    handovers = sum(len(writers) - 1 for writers in turns(tmp_path, spaces).values())
    assert handovers >= 10
    summary = f"{wanted} Pods, {handovers} changes of writer; seconds to hand over: {handover_seconds}"
    print(f"\n{operator.__name__}: {summary}")
