"""Each replica of a sharded viewer sees, and writes in, only its share of the namespaces.

A replica is an operator's Pod, which `replica` imitates with threads in the test's process. In a share, the namespace
"" stands for the cluster-scoped objects.
"""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from informer import Informer, new_viewer, pod_token, write
from nsgate.core.base.errors import Problem
from nsgate.proxy.protobuf import MAGIC, write_field
from replicas import LEASES, Elector
from support import RBAC, SYSTEM_NS, becomes, eventually, in_parallel, path, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [configmaps, {name: secrets, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers:
      - serviceAccount: default/operator
        sharded: true
        canaries: [{namespaces: ring=first, pods: track=new}]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount",)
SHARDS = "apps.default.operator"
KINDS = ("configmaps", "secrets")


@pytest.fixture(scope="module")
def spaces(cluster):
    """The names of 24 members, each with a ConfigMap and a Secret.

    The operator may write Endpoints, Events, Leases and Nodes everywhere, so only the proxy can refuse those writes.
    """
    direct = new_viewer(cluster, [*KINDS])
    kinds = ["endpoints", "events", "leases", "nodes"]
    rule = {"apiGroups": ["", "coordination.k8s.io"], "resources": kinds, "verbs": ["get", "create", "update"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "writer", rules=[rule])
    cluster.bind("writer", "operator")
    names = [cluster.api.new_namespace(apps="yes") for _ in range(24)]
    in_parallel(lambda ns: [cluster.api.create(kind, ns, "o") for kind in KINDS], names)
    eventually(lambda: all(direct.may("list", "secrets", ns) for ns in names))
    return {*names}


@contextmanager
def replica(cluster, *, elects=True, labels=None, far=lambda client: client):
    """Imitates an operator's Pod, which holds a Lease if it `elects`, and watches ConfigMaps and Secrets.

    `far` turns the Pod's client into the client for the watch of Secrets, which may use another proxy.
    """
    name = unique("pod")
    client = cluster.behind_proxy(pod_token(cluster, name, labels=labels))
    with ExitStack() as stack:
        elector = stack.enter_context(Elector(client, name)) if elects else None
        informers = [
            stack.enter_context(Informer(client, "configmaps")),
            stack.enter_context(Informer(far(client), "secrets")),
        ]
        yield SimpleNamespace(name=name, client=client, elector=elector, informers=informers, stop=stack.close)


def settled(cluster, spaces, *replicas):
    """Waits until each replica sees just its share, and may write only there. Returns the shares, in the same order."""
    shares = cluster.shared_out(SHARDS, [pod.name for pod in replicas], {*spaces, ""})
    for pod in replicas:
        share = shares[pod.name] - {""}
        for informer in pod.informers:
            becomes(lambda informer=informer: {ns for ns, _ in list(informer.cache)}, share)
        becomes(lambda pod=pod: {ns for ns in spaces if write(pod.client, ns).status != 503}, share)
    return [shares[pod.name] for pod in replicas]


def apply_in_chunks(client, ns, name):
    """Applies a Secret, by a request that has no Content-Length and whose path ends in the Secret's name."""
    body = json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}).encode()
    headers = {"Authorization": f"Bearer {client.token}", "Content-Type": "application/apply-patch+yaml"}
    url = f"{client.url}{path('secrets', ns, name)}?fieldManager=test"
    return client._pool.request("PATCH", url, body=iter([body]), headers=headers, chunked=True)


def leases(cluster):
    """Returns the metadata of the stored Leases, by holder."""
    return {lease["spec"]["holderIdentity"]: lease["metadata"] for lease in cluster.api.items(LEASES, "default")}


def test_replicas_all_lead_and_share_the_namespaces_as_they_come_and_go(cluster, spaces):
    with replica(cluster) as one, replica(cluster) as two:
        before = settled(cluster, spaces, one, two)

        # A third replica only takes namespaces from the others. Each believes that it holds the Lease "leader".
        with replica(cluster) as three:
            after = settled(cluster, spaces, one, two, three)
            assert after[0] <= before[0] and after[1] <= before[1]
            assert {pod.elector.lease["metadata"]["name"] for pod in (one, two, three)} == {"leader"}
            assert leases(cluster)[three.name]["ownerReferences"][0]["name"] == three.name

            # The status and the metrics show the same shares.
            report = json.loads(cluster.cli("status", "-o", "json").stdout)
            rows = {}
            for row in report["replicas"]:
                rows[row["replica"]] = {*row["namespaces"], ""} if row["clusterScoped"] else {*row["namespaces"]}
            assert [rows[pod.name] for pod in (one, two, three)] == after
            assert report["moves"] == []
            assert [entry for entry in report["problems"] if "shard" in entry["problem"]] == []
            assert cluster.metric("proxy", "nsgate_shard_namespaces", replica=three.name) == len(after[2] - {""})

            # One replica writes cluster-scoped objects and in the operator's own namespace. All may post Events there.
            for pod, share in zip((one, two, three), after, strict=True):
                for ns, kind in ((None, "nodes"), ("default", "endpoints")):
                    assert write(pod.client, ns, kind).status == (201 if "" in share else 503)
                assert write(pod.client, "kube-public").status == 503
                assert pod.client.may("create", "nodes")
                for ns in (*sorted(spaces)[:6], "default"):
                    posted = write(pod.client, ns, "events", involvedObject={"namespace": ns})
                    assert posted.status == (201 if ns in (*share, "default") else 503)

        # The third has gone. The other two get their shares back, and never had to list again.
        assert settled(cluster, spaces, one, two) == before
        becomes(lambda: leases(cluster).keys() & {one.name, two.name, three.name}, {one.name, two.name})
        told = [event["reason"] for event in cluster.api.items("events", SYSTEM_NS) if three.name in event["message"]]
        assert sorted(told) == ["ReplicaJoined", "ReplicaLeft"]
        assert [informer.lists for informer in (*one.informers, *two.informers)] == [1] * 4


def test_a_paused_replica_loses_its_share_also_when_its_watches_are_on_another_proxy(cluster, spaces):
    with cluster.second_proxy() as (_, far), replica(cluster, far=far) as one, replica(cluster, far=far) as two:
        lost = settled(cluster, spaces, one, two)[1] - {""}
        two.elector.awake.clear()
        settled(cluster, spaces, one)
        replies = [write(client, ns) for client in (two.client, far(two.client)) for ns in lost]
        assert {(reply.status, reply.headers.get("Retry-After")) for reply in replies} == {(503, None)}
        assert f"the share of replica {one.name}" in replies[0].json()["message"]
        two.elector.awake.set()
        assert settled(cluster, spaces, one, two)[1] >= lost


def test_a_namespace_moves_only_once_its_last_write_has_ended(cluster, spaces):
    ns = min(spaces)
    arrived, release = threading.Event(), threading.Event()

    def slowly(_):
        arrived.set()
        release.wait(25)
        return {}

    with replica(cluster, elects=False) as old, replica(cluster, elects=False, labels={"track": "new"}) as new:
        assert settled(cluster, spaces, old, new) == [{*spaces, ""}, set()]

        # A webhook holds up a write of the old replica, while the namespace is assigned to the canary.
        with cluster.other_webhook("validating", ns, slowly, "secrets"), ThreadPoolExecutor() as pool:
            slow = pool.submit(apply_in_chunks, old.client, ns, "proxy")
            assert arrived.wait(30)
            cluster.api.label(ns, ring="first")
            eventually(lambda: "moving to another replica" in write(old.client, ns).json().get("message", ""))
            move = {"shards": SHARDS, "moving": ns, "from": old.name, "to": new.name}
            assert json.loads(cluster.cli("status", "-o", "json").stdout)["moves"] == [move]
            assert (write(new.client, ns).status, new.informers[1].cache) == (503, {})
            release.set()
            assert slow.result().status == 201

        # The canary now has the namespace, and sees the Secret that the slow write made.
        assert settled(cluster, spaces, old, new)[1] == {ns} and (ns, "proxy") in new.informers[1].cache
        assert f"it is with {new.name}" in cluster.cli("explain", ns).stdout
        new.stop()
        assert settled(cluster, spaces, old) == [{*spaces, ""}]
    cluster.api.label(ns, ring=None)


def test_a_restart_of_the_proxy_or_a_deleted_record_moves_nothing(cluster, spaces):
    with replica(cluster) as one, replica(cluster) as two:
        before = settled(cluster, spaces, one, two)
        logs = [informer.log for informer in (*one.informers, *two.informers)]
        for log in logs:
            log.clear()
        cluster.api.delete("configmaps", SYSTEM_NS, f"nsgate-shards.{SHARDS}")
        assert settled(cluster, spaces, one, two) == before
        cluster.kill("proxy")
        cluster.start("proxy")
        eventually(lambda: all(informer.lists > 1 for informer in (one.informers[1], two.informers[1])))
        assert settled(cluster, spaces, one, two) == before
        # After the fence has refused a write, the proxy sends that namespace's objects again as MODIFIED.
        assert {what for log in logs for what, *_ in log} <= {"MODIFIED"}


def test_every_lease_of_a_replica_goes_also_when_it_ends_while_the_proxy_is_down(cluster, spaces):
    def held():
        return [lease for lease in cluster.api.items(LEASES, "default") if lease["spec"]["holderIdentity"] == two.name]

    def stored():
        return "".join(cluster.api.get("configmaps", SYSTEM_NS, f"nsgate-shards.{SHARDS}")["data"].values())

    with replica(cluster) as one, replica(cluster) as two:
        settled(cluster, spaces, one, two)
        spec = {"holderIdentity": two.name, "leaseDurationSeconds": 1}
        two.client.create(LEASES, "default", "second", spec=spec)
        assert len(held()) == 2
        # Waits until the proxy has recorded the new Lease. Its first write may have begun before the Lease was made.
        for _ in range(2):
            seen = stored()
            eventually(lambda seen=seen: stored() != seen)
        with cluster.stopped("proxy", by=signal.SIGKILL):
            two.stop()
        becomes(held, [])
        assert one.name in leases(cluster)


def test_a_replica_deletes_its_lease_as_a_go_client_does(cluster, spaces):
    name = unique("pod")
    client = cluster.behind_proxy(pod_token(cluster, name))
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["delete"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "deleter", rules=[rule])
    cluster.bind("deleter", "operator")
    eventually(lambda: client.may("delete", LEASES, "default"))
    client.create(LEASES, "default", "lock", spec={"holderIdentity": name, "leaseDurationSeconds": 15})

    # client-go sends empty DeleteOptions, in a protobuf envelope whose fields are the type and the object.
    kind = write_field(1, "coordination.k8s.io/v1") + write_field(2, "DeleteOptions")
    options = MAGIC + write_field(1, kind) + write_field(2, b"")
    as_protobuf = {"Content_Type": "application/vnd.kubernetes.protobuf"}
    reply = client.send("DELETE", path(LEASES, "default", "lock"), options, **as_protobuf)
    assert reply.status == 200, reply.data
    assert name not in leases(cluster)


def test_a_lease_in_a_member_is_an_ordinary_object_except_in_kube_system(cluster, spaces):
    config = CONFIG.replace("{selector: apps=yes}", "{names: [kube-system, 'ns-*']}")
    with cluster.configured(config), replica(cluster) as one:
        cluster.shared_out(SHARDS, [one.name], {*spaces, "kube-system", ""})
        for ns, is_renamed in ((min(spaces), False), ("kube-system", True)):
            body = {"metadata": {"name": "lock"}, "spec": {"holderIdentity": one.name}}
            becomes(lambda ns=ns, body=body: one.client.send("POST", path(LEASES, ns), body).status, 201)
            [stored] = (lease for lease in cluster.api.items(LEASES, ns) if lease["spec"] == body["spec"])
            assert (stored["metadata"]["name"] != "lock") == is_renamed


def test_the_first_replica_may_write_at_start_before_it_leads_or_watches(cluster, spaces):
    becomes(lambda: cluster.shares(SHARDS), {})
    assert write(cluster.behind_proxy(pod_token(cluster, unique("pod"))), None, "nodes").status == 201


def test_a_newly_tagged_kind_takes_nothing_from_a_replica_and_fences_it_until_the_backfill(cluster, spaces):
    with replica(cluster) as one:
        settled(cluster, spaces, one)
        lists_before = [informer.lists for informer in one.informers]
        with cluster.stopped("keeper"):
            cluster.apply(CONFIG.replace("[configmaps,", "[configmaps, services,"))
            eventually(lambda: "still being tagged" in write(one.client, min(spaces)).json().get("message", ""))
        settled(cluster, spaces, one)
        assert "DELETED" not in {what for informer in one.informers for what, *_ in informer.log}
        assert [informer.lists for informer in one.informers] == lists_before


def test_a_token_that_names_no_pod_is_refused_and_the_proxy_can_delete_no_other_lease(cluster, spaces):
    reply = cluster.behind_proxy(cluster.client_for("default/operator").token).send("GET", path("secrets"))
    assert reply.status == 403 and "names no Pod" in reply.json()["message"]
    kubeconfig = cluster._proxy_kubeconfig(cluster._config.scopes[0].name, "default/operator")
    with pytest.raises(Problem, match="names no Pod"):
        cluster.kubectl("api-versions", f"--kubeconfig={kubeconfig}")
    proxy = cluster.client_for(f"{SYSTEM_NS}/nsgate-proxy")
    refused = proxy.send("DELETE", path(LEASES, SYSTEM_NS, "nsgate-keeper"))
    assert refused.status == 403 and "only replicas' Leases" in refused.json()["message"]


def test_turning_shards_off_or_on_fences_the_replicas_and_prune_removes_the_rest(cluster, spaces):
    with replica(cluster, elects=False) as one, replica(cluster, elects=False) as two:
        settled(cluster, spaces, one, two)

        # With shards off, both replicas see every member, and may not write at first.
        cluster.apply(CONFIG.partition("      - serviceAccount")[0] + "      - default/operator")
        for informer in (*one.informers, *two.informers):
            becomes(lambda informer=informer: {ns for ns, _ in list(informer.cache)}, spaces)
        assert "turned on or off" in write(one.client, min(spaces)).json()["message"]
        pruned = cluster.cli("prune", "--yes").stdout
        assert all(name in pruned for name in ("nsgate-shards.", "nsgate-proxy-canaries", "nsgate-proxy-leases"))
        becomes(lambda: write(one.client, min(spaces)).status, 201)

        # Shards are turned on again.
        cluster.apply(CONFIG)
        eventually(lambda: "turned on or off" in write(one.client, min(spaces)).json().get("message", ""))
        settled(cluster, spaces, one, two)
