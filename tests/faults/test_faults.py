"""Causes one fault after another, while ConfigMaps are written and namespaces opt in and out all the time.

Two replicas each of the webhook, the keeper and the controller run against a real API server. No write may fail because
of nsgate, and at the end the tags and the handlers' calls must be right. NSGATE_FAULT_ROUNDS repeats the faults.
"""

import itertools
import os
import random
import signal
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
import urllib3

from nsgate.deploy.sandbox._plane import free_port
from support import RBAC, SYSTEM_NS, Relay, becomes, eventually, in_parallel, labels, path, through, total, unique

CONFIG = """
version: 1
scopes:
  - name: a
    namespaces: {selector: a=yes}
    resources: [configmaps]
    grants: [{clusterRole: view, serviceAccount: default/operator}]
    drain: {finalizers: [example.com/x]}
"""
WITHOUT = ["webhook", "keeper", "controller"]
CONTROLLERS = ("namespace",)
TAG = {"scope.nsgate.dev/a": "true"}
MUTATING = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
FLOW = "flowcontrol.apiserver.k8s.io"
ROUNDS = int(os.environ.get("NSGATE_FAULT_ROUNDS", "1"))
MAX_WRITES = 20_000 * ROUNDS


class Load:
    """Two threads that run during a `with` block. One writes ConfigMaps, and one opts their namespaces in and out."""

    def __init__(self, api):
        self.api = api
        self.namespaces = [api.new_namespace(a="yes") for _ in range(6)]
        self.deleted = set()  # the namespace and name of each object that a DELETE was sent for
        self.refused_by_nsgate = []
        self.accepted = 0
        self.flips = 0
        self._done = threading.Event()
        self._threads = [threading.Thread(target=work) for work in (self._write, self._flip)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _send(self, *request):
        with suppress(urllib3.exceptions.HTTPError):  # the API server is down
            reply = self.api.send(*request)
            if reply.status < 300:
                self.accepted += 1
            if reply.status >= 400 and b"nsgate" in reply.data:
                self.refused_by_nsgate.append(reply.data)

    def _write(self):
        dice = random.Random(1)
        for number in range(MAX_WRITES):
            if self._done.wait(0.03):
                return
            ns = dice.choice(self.namespaces)
            name = f"c{dice.randrange(30)}"
            obj = {"metadata": {"name": name, "labels": dice.choice([{}, {}, TAG])}, "data": {"n": str(number)}}
            if dice.random() < 0.1 and name < "c2":  # the others are never deleted
                self.deleted.add((ns, name))
                self._send("DELETE", path("configmaps", ns, name))
            else:
                method, target = dice.choice([("POST", path("configmaps", ns)), ("PUT", path("configmaps", ns, name))])
                self._send(method, target, obj)

    def _flip(self):
        dice = random.Random(2)
        while not self._done.wait(0.4) and self.flips < MAX_WRITES:
            self.flips += 1
            change = {"metadata": {"labels": {"a": dice.choice(["yes", None])}}}
            self._send("PATCH", path("namespaces", None, dice.choice(self.namespaces)), change)

    def wait_for_writes(self):
        """Waits until the API server has accepted 30 more writes."""
        target = self.accepted + 30
        eventually(lambda: self.accepted >= target)


class Rig:
    """The replicas of nsgate's processes, and two TCP relays with which their connections can be broken.

    `front` stands for the webhook's Service. The keepers and the controllers reach the API server through `back`.
    """

    def __init__(self, cluster, front, back):
        self.cluster = cluster
        self.api = cluster.api
        self.front = front
        self.back = back
        self.replicas = {"webhook": {}, "keeper": {}, "controller": {}}  # each running replica's alias, with a port
        self.controllers = []  # the alias of every controller that has run

    def spawn(self, process):
        alias = unique(process)
        port = free_port()
        kubeconfig = self.cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-{process}")
        flags = [f"--kubeconfig={through(self.back, kubeconfig, self.cluster._plane.port)}"]
        self.cluster._spawn(process, [f"--address=127.0.0.1:{port}"] if process == "webhook" else flags, alias)
        self.replicas[process][alias] = port
        if process == "controller":
            self.controllers.append(alias)
        return alias

    def start(self, *processes):
        """Starts a replica of each process, and points `front` at the webhooks that are running now."""
        for alias in [self.spawn(process) for process in processes]:
            self.cluster._wait_until_ready(alias)
        self.front.backends = [("127.0.0.1", port) for port in self.replicas["webhook"].values()]

    def kill(self, process, alias):
        self.cluster.kill(alias)
        del self.replicas[process][alias]

    def leader(self, process, among=None):
        """Waits until a replica holds the Lease, and returns its alias."""
        candidates = among or self.replicas[process]

        def leading():
            found = [alias for alias in candidates if self.cluster.metric(alias, "nsgate_leases_held")]
            assert len(found) <= 1
            return found

        return eventually(leading, 120)[0]

    def webhook_certificates(self):
        return {ssl.get_server_certificate(backend) for backend in self.front.backends}


def kill_each_process_mid_backfill(rig, load):
    ns = rig.api.new_namespace()
    in_parallel(lambda number: rig.api.create("configmaps", ns, f"kept-{number}"), range(400))
    keeper, controller = rig.leader("keeper"), rig.leader("controller")
    rig.api.label(ns, a="yes")
    eventually(lambda: rig.api.labels("configmaps", ns, "kept-0"))
    for process, alias in (("keeper", keeper), ("controller", controller), ("webhook", min(rig.replicas["webhook"]))):
        rig.kill(process, alias)
    load.wait_for_writes()  # with the dead webhook still behind the Service
    rig.start("webhook", "keeper", "controller")
    becomes(lambda: sum(labels(obj) == TAG for obj in rig.api.items("configmaps", ns)), 400)


def restart_the_api_server(rig, load):
    with rig.cluster.api_server_down():
        pass


def compact_etcd(rig, load):
    revision = rig.api.call("GET", path("namespaces") + "?limit=1")["metadata"]["resourceVersion"]
    etcd = rig.cluster._plane.etcd
    assert urllib3.request("POST", f"{etcd}/v3/kv/compaction", json={"revision": revision}).status == 200
    rig.back.drop()


def pause_the_leader(rig, load):
    paused = rig.leader("controller")
    os.kill(rig.cluster.pid(paused), signal.SIGSTOP)
    try:
        successor = rig.leader("controller", set(rig.replicas["controller"]) - {paused})
        calls = rig.cluster.output(paused)
    finally:
        os.kill(rig.cluster.pid(paused), signal.SIGCONT)
    becomes(lambda: rig.cluster.metric(paused, "nsgate_leases_held"), 0)
    # Only the calls that were under way when it was paused may finish, one for each of its 8 workers.
    assert rig.cluster.output(paused).count("\n") - calls.count("\n") <= 8
    assert rig.leader("controller") == successor


def answer_429(rig, load):
    """Puts nsgate's accounts into a priority level that has no share, until 20 requests have been rejected."""

    def rejected():
        return total(rig.api.send("GET", "/metrics").data.decode(), "apiserver_flowcontrol_rejected_requests_total")

    name = unique("jail")
    before = rejected()
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rig.api.create(f"prioritylevelconfigurations.{FLOW}", None, name, spec={"type": "Limited", "limited": limited})
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": SYSTEM_NS, "name": "*"}}],
        "resourceRules": [everything],
    }
    spec = {"priorityLevelConfiguration": {"name": name}, "matchingPrecedence": 10, "rules": [rule]}
    rig.api.create(f"flowschemas.{FLOW}", None, name, spec=spec)
    eventually(lambda: rejected() >= before + 20)
    rig.api.delete(f"flowschemas.{FLOW}", None, name)


def rotate_the_ca_under_fail_with_ca_bundle_late(rig, load):
    """Deletes the CA while the keeper may not write `caBundle`. The webhooks must keep their old certificate."""
    cluster = rig.cluster
    before = rig.webhook_certificates()
    keeper = rig.leader("keeper")
    with cluster.configured(CONFIG + "    failurePolicy: Fail"):
        rules = rig.api.get(f"clusterroles.{RBAC}", None, "nsgate-keeper")["rules"]
        blocked = [{**rule, "verbs": ["get", "list", "watch"]} if "resourceNames" in rule else rule for rule in rules]
        rig.api.patch(f"clusterroles.{RBAC}", None, "nsgate-keeper", rules=blocked)
        eventually(lambda: not cluster.client_for(f"{SYSTEM_NS}/nsgate-keeper").may("patch", MUTATING, None, "nsgate"))
        rig.api.delete("secrets", SYSTEM_NS, "nsgate-ca-key")
        rig.api.delete("secrets", SYSTEM_NS, "nsgate-tls")
        eventually(lambda: any("cannot keep the certificates: 403" in problem for problem in cluster.keeper_problems()))
        load.wait_for_writes()
        assert rig.webhook_certificates() == before, cluster.logs(keeper)
        rig.api.patch(f"clusterroles.{RBAC}", None, "nsgate-keeper", rules=rules)
        eventually(lambda: not rig.webhook_certificates() & before)
        load.wait_for_writes()


def let_a_platform_add_selector_terms(rig, load):
    registration = rig.api.get(MUTATING, None, "nsgate")
    for entry in registration["webhooks"]:
        entry["namespaceSelector"].setdefault("matchExpressions", []).append(
            {"key": "control-plane", "operator": "DoesNotExist"}
        )
    version = rig.api.call("PUT", path(MUTATING, None, "nsgate"), registration)["metadata"]["resourceVersion"]
    load.wait_for_writes()
    assert rig.api.get(MUTATING, None, "nsgate")["metadata"]["resourceVersion"] == version
    assert "no longer matches" not in rig.cluster.cli("status").stdout


def silence_every_connection(rig, load):
    rig.back.silence()


FAULTS = [
    kill_each_process_mid_backfill,
    restart_the_api_server,
    compact_etcd,
    pause_the_leader,
    answer_429,
    rotate_the_ca_under_fail_with_ca_bundle_late,
    let_a_platform_add_selector_terms,
    silence_every_connection,
]


@contextmanager
def rigged(cluster):
    service = cluster.api.get("services", SYSTEM_NS, "nsgate-webhook")["spec"]["clusterIP"], 8443
    with Relay(address=service) as front, Relay(("127.0.0.1", cluster._plane.port)) as back:
        yield Rig(cluster, front, back)


@pytest.mark.timeout(600 * ROUNDS)
def test_no_fault_fails_a_write_leaves_a_wrong_tag_or_misleads_a_handler(cluster):
    api = cluster.api
    with rigged(cluster) as rig:
        # Replicas that start at once, with no certificate yet, must agree on one. Two of each process then remain.
        rig.start(*["keeper", "webhook"] * 3, "controller", "controller")
        assert len(rig.webhook_certificates()) == 1
        eventually(cluster._is_admitting)
        for process in ("keeper", "webhook"):
            spare = min(set(rig.replicas[process]) - {rig.leader("keeper")})
            cluster.stop(spare)
            del rig.replicas[process][spare]
        rig.start()

        with Load(api) as load:
            for fault in FAULTS * ROUNDS:
                fault(rig, load)
                load.wait_for_writes()
        assert load.refused_by_nsgate == []

        # Once membership stops changing, just the members' objects have the tag.
        members = set(load.namespaces[::2])
        for ns in load.namespaces:
            api.label(ns, a="yes" if ns in members else None)
        objects = {(ns, obj["metadata"]["name"]) for ns in load.namespaces for obj in api.items("configmaps", ns)}
        in_members = {(ns, name) for ns, name in objects if ns in members}

        def tagged():
            return {
                (ns, obj["metadata"]["name"])
                for ns in load.namespaces
                for obj in api.items("configmaps", ns)
                if labels(obj)
            }

        becomes(tagged, in_members, 150)

        # The handlers last saw just those objects as present, and were told of no deletion that did not happen.
        def present():
            last = {
                (call["namespace"], call["name"]): call["state"]
                for call in cluster.calls(None, rig.leader("controller"))
            }
            return {key for key, state in last.items() if state == "present" and key[0] in load.namespaces}

        becomes(present, in_members, 150)
        calls = list(itertools.chain(*(cluster.calls(None, alias) for alias in rig.controllers)))
        assert {(call["namespace"], call["name"]) for call in calls if call["state"] == "deleted"} <= load.deleted

        # Nothing of nsgate's keeps a namespace from being deleted.
        for ns in load.namespaces:
            api.delete("namespaces", None, ns)
        becomes(lambda: [ns for ns in load.namespaces if api.get("namespaces", None, ns)], [], 150)
    print(f"\n{len(FAULTS) * ROUNDS} faults, {load.accepted} accepted writes, {load.flips} flips, {len(calls)} calls")
