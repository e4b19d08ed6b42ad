"""Real operators, scaled under load and across two proxies, with leader election on."""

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


class KubeRay:
    account, role, lease_namespace = RAY_ACCOUNT, "kuberay-operator", "ray-system"
    resources = ("rayclusters.ray.io", "pods", "services")
    install, create = staticmethod(install_kuberay), staticmethod(ray_cluster)

    @staticmethod
    def command(_, kubeconfig):
        return kuberay_command(kubeconfig)


class Manager:
    account, role, lease_namespace = MANAGER_ACCOUNT, "manager", "kube-system"
    resources = ("deployments.apps", "replicasets.apps", {"name": "pods", "watch": "tagged"})
    install, command = staticmethod(install_manager), staticmethod(manager_command)

    @staticmethod
    def create(cluster, namespace, name):
        spec = {**deployment_spec(), "replicas": 3, "selector": {"matchLabels": {"app": name}}}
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
    ports, replicas, done, took = itertools.cycle((8443, 9443)), {}, threading.Event(), {}

    def add():
        kubeconfig = pod_kubeconfig(cluster, "s", operator.account, pod := unique("replica"), next(ports))
        replicas[pod] = stack.enter_context(cluster.running(pod, *operator.command(cluster, kubeconfig)))

    def settle():
        return cluster.shared_out(f"s.{operator.account.replace('/', '.')}", replicas, spaces)

    def all_write(shares):
        """Each replica then has taken up its share."""
        since = time.time()
        for share in shares.values():
            for namespace in sorted(share - {""})[:2]:
                operator.create(cluster, namespace, unique("probe"))
        busy = {pod for pod, share in shares.items() if share - {""}}
        becomes(
            lambda: (
                {pod for writers in turns(tmp_path, spaces).values() for pod, _, end in writers if end > since} >= busy
            ),
            True,
        )

    def end(number):
        before, started = settle(), time.monotonic()
        (child := replicas.pop(next(iter(replicas)))).process.send_signal(number)
        after = settle()
        took[number.name] = round(time.monotonic() - started, 1)
        assert all(after[pod] >= before[pod] for pod in replicas)
        all_write(after)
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
        for count in (1, 2):
            for _ in range(count):
                add()
            all_write(settle())
        end(signal.SIGTERM)
        add()
        all_write(settle())
        paused = end(signal.SIGSTOP)
        add()
        all_write(settle())
        paused.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):  # it finds its Lease lost and ends, or it joins again
            paused.process.wait(6)
        paused.stop()
        end(signal.SIGKILL)
        done.set()
        loading.result()
        wanted = 3 * sum(key(obj)[0] in spaces for obj in cluster.api.items(operator.resources[0]))
        becomes(lambda: sum(ns in spaces for ns, _ in list(witness.cache)) >= wanted, True, 120)
        leases = f"{path(LEASES, operator.lease_namespace)}?labelSelector=nsgate.dev/shard"
        becomes(lambda: len(cluster.api.call("GET", leases)["items"]), 2)
        witness.agrees(lambda: cluster.api.items("pods"))
    changes = [what for what, namespace, _ in witness.log if namespace in spaces]
    assert (changes.count("ADDED"), changes.count("DELETED"), witness.lists) == (wanted, 0, 1)
    assert not any("deletionTimestamp" in obj["metadata"] for obj in witness.cache.values())
    handovers = sum(len(writers) - 1 for writers in turns(tmp_path, spaces).values())
    assert handovers >= 10
    print(f"\n{operator.__name__}: {wanted} Pods, {handovers} changes of writer; seconds to hand over: {took}")
