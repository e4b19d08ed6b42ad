"""Opting out and in, again and again, makes no operator create a Pod twice or delete one.

KubeRay and Kubernetes' workload controllers run behind two proxies. A flip is one opt-out and the opt-in after it.
"""

import json
import os
import random
import time

import pytest
import yaml

from informer import Informer
from interop.operators import (
    MANAGER_ACCOUNT,
    RAY_ACCOUNT,
    install_kuberay,
    install_manager,
    manager_command,
    pod_kubeconfig,
    ray_cluster,
    running_kuberay,
    two_proxies,
    wait_for_pods,
)
from support import Cluster, deployment_spec, eventually, path, pod_spec

FLIPS = int(os.environ.get("NSGATE_FLIPS", "8"))
RAY = ["rayclusters.ray.io", "pods", "services"]
APPS = ["deployments.apps", "statefulsets.apps", "jobs.batch", "replicasets.apps", "pods"]


def config(watch, order):
    """A scope for each operator. With `order` 1, it lists parent kinds before their children, and with -1 after."""

    def scope(name, resources, role, account, **more):
        return {
            "name": name,
            "namespaces": {"selector": f"{name}=yes"},
            "resources": [{"name": resource, "watch": watch} for resource in resources[::order]],
            "grants": [{"clusterRole": role, "serviceAccount": account}],
            "viewers": [account],
            **more,
        }

    ray = scope("ray", RAY, "kuberay-operator", RAY_ACCOUNT, drain={"finalizers": ["ray.io/*"], "objects": []})
    return json.dumps({"version": 1, "scopes": [ray, scope("apps", APPS, "manager", MANAGER_ACCOUNT)]})


@pytest.fixture(
    params=[(watch, order) for watch in ("namespaced", "tagged") for order in (1, -1)],
    ids=lambda case: f"{case[0]}-{'parents' if case[1] == 1 else 'children'}-first",
)
def cluster(request):
    running = Cluster(config(*request.param), without=["controller"])
    running._controllers = ("garbagecollector", "serviceaccount")
    with running:
        install_kuberay(running)
        install_manager(running)
        yield running
        assert "Traceback" not in running.logs("proxy")


@pytest.fixture
def service(cluster):
    """Runs both operators with leader election. Yields the relay that spreads their connections over two proxies."""
    with two_proxies(cluster) as (second, service):
        service.backends = [service.first, service.second]
        ray = pod_kubeconfig(cluster, "ray", RAY_ACCOUNT, "ray", service.port)
        apps = pod_kubeconfig(cluster, "apps", MANAGER_ACCOUNT, "apps", service.port)
        with cluster.running("manager", *manager_command(cluster, apps)) as manager, running_kuberay(cluster, ray):
            yield service
            manager.check()
        assert "Traceback" not in cluster.logs(second)


def create_workloads(cluster, ray, apps):
    """Creates workloads that need 30 Pods in the namespace `ray`, and 55 in the namespace `apps`."""
    for number in range(10):
        ray_cluster(cluster, ray, f"ray-{number}")
        cluster.api.create("deployments.apps", apps, f"web-{number}", spec={**deployment_spec(), "replicas": 5})
    template = {"metadata": {"labels": {"app": "set"}}, "spec": pod_spec()}
    spec = {"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "set"}}}
    cluster.api.create("statefulsets.apps", apps, "set", spec={**spec, "template": template})
    template = {"spec": {**pod_spec(), "restartPolicy": "Never"}}
    cluster.api.create("jobs.batch", apps, "job", spec={"parallelism": 2, "completions": 2, "template": template})


@pytest.mark.timeout(300 + 20 * FLIPS)
def test_no_pod_is_created_twice_and_none_is_deleted(cluster, service):
    spaces = {scope: cluster.api.new_namespace() for scope in ("ray", "apps")}
    clients = {}  # each has the token of its operator's Pod
    for scope in spaces:
        [user] = yaml.safe_load((cluster._folder / f"{scope}.kubeconfig").read_text())["users"]
        clients[scope] = cluster.behind_proxy(user["user"]["token"], scope)
    chance = random.Random(0)

    def label(value):
        for scope, ns in spaces.items():
            cluster.api.label(ns, **{scope: value})

    def may_write(scope):
        pod = {"metadata": {"name": "probe"}, "spec": pod_spec()}
        return clients[scope].send("POST", path("pods", spaces[scope]) + "?dryRun=All", pod).status == 201

    create_workloads(cluster, *spaces.values())
    with Informer(cluster.api, "pods") as witness:
        label("yes")
        wait_for_pods(cluster, spaces["ray"], 30)
        wait_for_pods(cluster, spaces["apps"], 55)

        # The flips. Halfway through, one opt-in happens while the first proxy is down.
        for number in range(FLIPS):
            label(None)
            time.sleep(chance.choice([0, 0.05, 0.3, 0.6, 1, 1.5, 2.5]))  # the rhythm is the test's input
            if number == FLIPS // 2:
                service.backends = [service.second]
                with cluster.stopped("proxy"):
                    label("yes")
                service.backends = [service.first, service.second]
            label("yes")
            if number % 2 == 0:  # the other flips are too quick for the operators to settle
                eventually(lambda: all(map(may_write, spaces)), 120)
            time.sleep(chance.choice([0, 0.05, 0.3, 0.6, 1]))

        # Both operators still take new work.
        ray_cluster(cluster, spaces["ray"], "last")
        cluster.api.patch("deployments.apps", spaces["apps"], "web-0", spec={"replicas": 6})
        wait_for_pods(cluster, spaces["ray"], 33)
        wait_for_pods(cluster, spaces["apps"], 56)
        witness.agrees(lambda: cluster.api.items("pods"))

    changes = [what for what, *_ in witness.log]
    assert (changes.count("ADDED"), changes.count("DELETED"), witness.lists) == (33 + 56, 0, 1)
    assert not any("deletionTimestamp" in obj["metadata"] for obj in witness.cache.values())
    fenced = cluster.metric("proxy", "nsgate_proxy_fenced_writes_total")
    print(f"\n{FLIPS} flips, and {fenced:.0f} fenced writes at the first proxy since its restart")
