"""A long run of KubeRay and Kubernetes' workload controllers behind the proxy, under random load and faults.

Threads write ConfigMaps and flip namespaces in and out of their scopes. Meanwhile the test edits the config, kills
nsgate's processes and the API server, and deletes members. NSGATE_SOAK_SEED fixes the choices, but not their timing.
"""

import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import urllib3

from informer import Informer, key
from interop.operators import (
    MANAGER_ACCOUNT,
    RAY_ACCOUNT,
    install_kuberay,
    install_manager,
    ray_cluster,
    running_kuberay,
    running_manager,
)
from support import RBAC, becomes, deployment_spec, eventually, labels, path, unique

WRITES = int(os.environ.get("NSGATE_SOAK_WRITES", "100000"))
FLIPS = int(os.environ.get("NSGATE_SOAK_FLIPS", "5000"))
SEED = os.environ.get("NSGATE_SOAK_SEED", "1")
CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount")
SCOPES = ("apps", "ray")
TAG = {"scope.nsgate.dev/apps": "true"}
HOLD = {"finalizers": ["example.com/hold"]}
WRITERS = 4


def config(dice):
    """A config whose order of resources, brake, number of workers and optional third scope are random."""

    def scope(name, resources, role, account, **more):
        grants = [{"clusterRole": role, "serviceAccount": account}]
        rule = {"selector": f"{name}=yes"}
        order = dice.sample(resources, len(resources))
        return {"name": name, "namespaces": rule, "resources": order, "grants": grants, "viewers": [account], **more}

    apps = ["deployments.apps", {"name": "replicasets.apps", "watch": "namespaced"}, "pods", "configmaps"]
    scopes = [
        scope("apps", apps, "manager", MANAGER_ACCOUNT, drain=HOLD, **dice.choice([{}, {"brake": "50%"}])),
        scope(
            "ray",
            ["rayclusters.ray.io", "pods"],
            "kuberay-operator",
            RAY_ACCOUNT,
            watch="namespaced",
            drain={"objects": []},
        ),
    ]
    extra = {"name": "extra", "namespaces": {"selector": dice.choice(SCOPES)}, "resources": ["endpoints"]}
    settings = {"workers": dice.randint(4, 12)}
    if dice.randrange(2):
        scopes.append(extra)
    return json.dumps({"version": 1, "settings": settings, "scopes": scopes})


CONFIG = config(random.Random(SEED))


class Soak:
    """The load and the faults, with a record of what they have done."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.api = cluster.api
        self.done = False
        self.spaces = {
            scope: [self.api.new_namespace(scope) for _ in range(count)] for scope, count in (("apps", 50), ("ray", 15))
        }
        self.counts = Counter()  # of successful writes and flips, and of each kind of disturbance
        self.pods = Counter()  # how many Pods each namespace should have
        self.refused = []  # the error replies that name nsgate
        self.deleted = set()  # the namespace and name of each ConfigMap that a writer has tried to delete
        self.doomed = []  # the deleted namespaces, which a finalizer keeps terminating

    def send(self, what, *request):
        """Sends a request, and counts it under `what` if it succeeds."""
        with suppress(urllib3.exceptions.HTTPError):
            reply = self.api.send(*request)
            self.counts[what] += reply.status < 300
            if reply.status >= 400 and b"nsgate" in reply.data:
                self.refused.append(reply.data)
            return
        time.sleep(0.2)  # the API server is down

    def write(self, dice):
        """Creates, replaces and deletes random ConfigMaps until the run ends. Half of the bodies carry the tag."""
        for number in range(4 * WRITES):
            if self.done:
                return
            ns = dice.choice(self.spaces["apps"])
            name = f"c{dice.randrange(8)}"
            obj = {"metadata": {"name": name, "labels": dice.choice([{}, TAG])}, "data": {"n": str(number)}}
            chance = dice.random()
            if chance < 0.05 and name < "c3":  # c3 to c7 are never deleted, so a false "deleted" shows up
                self.deleted.add((ns, name))
                self.send("writes", "DELETE", path("configmaps", ns, name))
            elif chance < 0.15:
                self.send("writes", "POST", path("configmaps", ns), obj)
            else:
                self.send("writes", "PUT", path("configmaps", ns, name), obj)

    def flip(self, dice):
        """Opts random namespaces in and out until the run ends, at the rate of FLIPS flips to WRITES writes."""
        members = set()
        while not self.done:
            if self.counts["flips"] * WRITES > self.counts["writes"] * FLIPS:
                time.sleep(0.02)
                continue
            scope, ns = dice.choice([(scope, ns) for scope in SCOPES for ns in self.spaces[scope]])
            members ^= {ns}
            change = {"metadata": {"labels": {scope: "yes" if ns in members else None}}}
            self.send("flips", "PATCH", path("namespaces", None, ns), change)

    def add_workloads(self, dice, count):
        """Creates `count` Deployments and as many RayClusters, each of two Pods, in random namespaces."""
        for _ in range(count):
            apps_ns = dice.choice(self.spaces["apps"])
            name = unique("web")
            self.api.create("deployments.apps", apps_ns, name, spec=two_pod_deployment(name))
            ray_ns = dice.choice(self.spaces["ray"])
            ray_cluster(self.cluster, ray_ns, unique("ray"), workers=1)
            self.pods.update({apps_ns: 2, ray_ns: 2})

    def delete_a_member(self):
        """Creates a member and deletes it. A ConfigMap's finalizer keeps it terminating until the end of the test."""
        ns = self.api.new_namespace("doomed", apps="yes")
        self.doomed.append(ns)
        self.api.create("configmaps", ns, "held", meta=HOLD)
        eventually(lambda: len(self.api.items(f"rolebindings.{RBAC}", ns)) == 2, 120)
        self.api.delete("namespaces", None, ns)

    def disturb(self, dice):
        what = dice.choice(["keeper", "webhook", "proxy", "controller", "edit", "edit", "deletion", "outage"])
        self.counts[what] += 1
        if what == "edit":
            self.cluster.apply(config(dice))
        elif what == "deletion":
            self.delete_a_member()
        elif what == "outage":
            with self.cluster.api_server_down():
                time.sleep(dice.uniform(0, 3))
        else:
            self.cluster.kill(what)
            self.cluster.start(what)


def two_pod_deployment(name):
    """The spec of a Deployment whose Pods have the label app=NAME, in place of app=x."""
    found = json.loads(json.dumps(deployment_spec()).replace('"x"', json.dumps(name)))
    return {**found, "replicas": 2}


def settle(soak, members):
    """Makes just these namespaces members, and waits until every tag and grant is right."""
    for scope in SCOPES:
        for ns in soak.spaces[scope]:
            soak.api.label(ns, **{scope: "yes" if ns in members else None})
    ours = {ns for namespaces in soak.spaces.values() for ns in namespaces}

    def wrong_tags():
        apps_members = members.intersection(soak.spaces["apps"])
        wrong = []
        for kind in ("configmaps", "pods", "deployments.apps"):
            for obj in soak.api.items(kind):
                ns, name = key(obj)
                is_tagged = TAG.items() <= labels(obj).items()
                if ns in ours and is_tagged != (ns in apps_members):
                    wrong.append((ns, name))
        return wrong

    def grants():
        return Counter(ns for ns, _ in map(key, soak.api.items(f"rolebindings.{RBAC}")) if ns in ours)

    becomes(wrong_tags, [], 180)
    becomes(grants, dict.fromkeys(members, 2), 180)


@pytest.mark.timeout(600 + WRITES // 20)
def test_nothing_is_refused_wrong_false_doubled_or_stuck(cluster):
    install_kuberay(cluster)
    install_manager(cluster)
    soak = Soak(cluster)
    dice = random.Random(SEED)
    started = time.monotonic()
    with (
        running_manager(cluster),
        running_kuberay(cluster, None, "--enable-leader-election=false"),
        Informer(cluster.api, "pods") as witness,
        ThreadPoolExecutor(WRITERS + 1) as pool,
    ):
        soak.add_workloads(dice, 20)
        activities = [soak.flip] + [soak.write] * WRITERS
        loads = [pool.submit(activity, random.Random(dice.random())) for activity in activities]
        try:
            while soak.counts["writes"] < WRITES or soak.counts["flips"] < FLIPS:
                soak.add_workloads(dice, 2)
                time.sleep(dice.uniform(5, 20))
                soak.disturb(dice)
                assert not any(load.done() for load in loads)
                print(dict(soak.counts), flush=True)
        finally:
            soak.done = True
        for load in loads:
            load.result()

        # With every namespace a member, each workload gets its Pods. No Pod was ever created twice or deleted.
        everyone = [ns for namespaces in soak.spaces.values() for ns in namespaces]
        settle(soak, {*everyone})
        with suppress(AssertionError):  # the assertion below shows which Pods are missing
            eventually(lambda: not soak.pods - Counter(ns for ns, _ in list(witness.cache)), 400)
        ever = {(ns, name) for _, ns, name in witness.log} | {*witness.cache}
        assert Counter(ns for ns, _ in ever) == Counter(ns for ns, _ in witness.cache) == soak.pods
        settle(soak, {*everyone[::2]})

    # nsgate refused no write, and told the controller of no deletion that did not happen.
    assert soak.refused == []
    deletions = {(call["namespace"], call["name"]) for call in cluster.calls() if call["state"] == "deleted"}
    assert {deletion for deletion in deletions if deletion[0] not in soak.doomed} <= soak.deleted

    # A deleted member keeps its grant while a finalizer holds it, and goes once the finalizer is removed.
    for ns in soak.doomed:
        assert cluster.client_for(MANAGER_ACCOUNT).may("list", "pods", ns)
        cluster.api.patch("configmaps", ns, "held", metadata={"finalizers": None})
    becomes(lambda: [ns for ns in soak.doomed if cluster.api.get("namespaces", None, ns)], [], 300)
    assert not any("Traceback" in cluster.logs(process) for process in ("keeper", "webhook", "proxy", "controller"))
    print(f"{dict(soak.counts)}, {len(ever)} Pods, {time.monotonic() - started:.0f} s")
