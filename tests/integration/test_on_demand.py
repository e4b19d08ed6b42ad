"""Membership on demand, and the Events and `nsgate explain` that tell a tenant why a namespace is not served.

The fixture `direct` installs the CRDs, and is the viewer's client of the API server.
"""

import json
from contextlib import ExitStack

import pytest

from informer import Informer, new_viewer, pod_token, write
from replicas import Elector
from support import RBAC, SYSTEM_NS, becomes, eventually, nsgate, path, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {holding: [widgets.example.com], names: ["*", "!excluded-*"]}
    watch: namespaced
    resources: [secrets, configmaps, widgets.example.com]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
    brake: 1
  - name: tags
    namespaces: {selector: tags=yes, holding: [gadgets.example.com]}
    resources: [configmaps, gadgets.example.com]
  - name: labelled
    namespaces: {selector: labelled=yes}
    resources: [gizmos.example.com]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount", "clusterrole-aggregation")
TIMINGS = {"nsgate.keeper.members.demand:QUIET_SECONDS": 8}  # its unit tests have the real one, in virtual time
WIDGETS, GADGETS, GIZMOS = (f"{plural}.example.com" for plural in ("widgets", "gadgets", "gizmos"))


@pytest.fixture(scope="module")
def direct(cluster):
    for kind in ("Widget", "Gadget", "Gizmo"):
        cluster.install_crd(kind)
    rule = {"apiGroups": ["example.com"], "resources": ["*"], "verbs": ["get", "list"]}
    into_admin = {"rbac.authorization.k8s.io/aggregate-to-admin": "true"}
    cluster.api.create(f"clusterroles.{RBAC}", None, "examples", into_admin, rules=[rule])
    return new_viewer(cluster, ["secrets", "configmaps", "widgets"])


def put(cluster, resource, namespace, name="one"):
    """Creates an object of one of the example.com kinds."""
    kind = resource.partition(".")[0].removesuffix("s").capitalize()
    return cluster.api.create(resource, namespace, name, apiVersion="example.com/v1", kind=kind)


def is_granted(direct, namespace):
    return direct.may("list", "secrets", namespace)


def grant_uids(cluster, namespace):
    return {binding["metadata"]["uid"] for binding in cluster.api.items(f"rolebindings.{RBAC}", namespace)}


def cached_namespaces(informer):
    return {namespace for namespace, _name in list(informer.cache)}


def messages(cluster, namespace, reason):
    return [event["message"] for event in cluster.api.items("events", namespace) if event["reason"] == reason]


def explained(cluster, *args, kubeconfig=None):
    """What `nsgate explain` says for each scope: whether it serves the namespace or object, and why."""
    done = nsgate("explain", *args, "-o", "json", "--kubeconfig", kubeconfig or cluster.kubeconfig)
    assert done.returncode == 0, done.stderr
    return {row["scope"]: (row["served"], "; ".join(row["why"])) for row in json.loads(done.stdout)}


def test_rights_come_with_the_first_object_stay_while_objects_come_and_go_and_leave_after_the_last(cluster, direct):
    # `steady` always holds a Widget, and `idle` never does. The Widget in `busy` is replaced again and again.
    # `emptied` loses its Widget while the keeper runs, and `stale` while the keeper is down.
    steady, busy, emptied, stale, idle = (cluster.api.new_namespace() for _ in range(5))
    operator = cluster.behind_proxy(pod_token(cluster, unique("pod")))
    with Informer(operator, WIDGETS) as widgets, Informer(operator, "secrets"):
        for namespace in (steady, busy, emptied, stale):
            put(cluster, WIDGETS, namespace)
        put(cluster, WIDGETS, steady, "two")
        becomes(lambda: len(widgets.cache), 5)
        becomes(lambda: write(operator, steady, "configmaps").status, 201)
        grants = grant_uids(cluster, busy)
        with cluster.stopped("keeper"):
            cluster.api.delete(WIDGETS, stale, "one")
        cluster.api.delete(WIDGETS, steady, "two")
        cluster.api.delete(WIDGETS, emptied, "one")

        def have_left():
            """Whether `emptied` and `stale` have lost their grants. Each call also replaces the Widget in `busy`."""
            cluster.api.delete(WIDGETS, busy, "one")
            has_rights = is_granted(direct, emptied) or is_granted(direct, stale)
            put(cluster, WIDGETS, busy)
            return not has_rights

        eventually(have_left, 90)
        widgets.agrees(lambda: cluster.api.items(WIDGETS))
    assert cluster.status().holding[WIDGETS] == {steady, busy}
    assert grant_uids(cluster, busy) == grants
    assert is_granted(direct, steady) and not is_granted(direct, idle)
    assert cluster.status().change("apps") is None


def test_an_object_opens_no_namespace_that_the_rule_or_nsgate_keeps_out(cluster, direct):
    barred = ["kube-system", "kube-public", SYSTEM_NS, cluster.api.new_namespace("excluded")]
    for namespace in barred:
        put(cluster, WIDGETS, namespace)
    member = cluster.api.new_namespace()
    put(cluster, WIDGETS, member)
    eventually(lambda: is_granted(direct, member))
    assert cluster.status().holding[WIDGETS] >= set(barred)
    assert [namespace for namespace in barred if is_granted(direct, namespace)] == []
    assert explained(cluster, "kube-system")["apps"] == (False, "a kube-* namespace must be listed by its exact name")
    [message] = eventually(lambda: messages(cluster, barred[-1], "NotServed"))
    assert message == "Scope apps does not serve this namespace: no label can opt it in, so ask a cluster admin."


def test_with_a_selector_tags_need_the_label_and_the_object(cluster, direct):
    namespace = cluster.api.new_namespace()
    cluster.api.create("configmaps", namespace, "stored")
    enabled = cluster.cli("enable", "tags", namespace)
    assert f"may join tags (tags=yes), and is served only while it holds {GADGETS}" in enabled.stdout, enabled.stderr
    assert explained(cluster, namespace)["tags"] == (False, f"it holds no {GADGETS}")
    forged = cluster.api.create("configmaps", namespace, "forged", {"scope.nsgate.dev/tags": "true"})
    assert not forged["metadata"].get("labels")
    put(cluster, GADGETS, namespace)
    for resource, name in ((GADGETS, "one"), ("configmaps", "stored")):
        eventually(lambda resource=resource, name=name: cluster.api.labels(resource, namespace, name))
    assert explained(cluster, namespace)["tags"][0] is True
    assert "has no label to set" in cluster.cli("disable", "apps", namespace).stderr


def test_plan_finds_the_members_of_a_kind_that_the_keeper_does_not_watch_yet(cluster, direct, tmp_path):
    namespace = cluster.api.new_namespace()
    put(cluster, GIZMOS, namespace)
    (tmp_path / "new.yaml").write_text(CONFIG.replace("{selector: labelled=yes}", f"{{holding: [{GIZMOS}]}}"))
    rows = json.loads(cluster.cli("plan", "-f", tmp_path / "new.yaml", "-o", "json").stdout)
    assert {"scope": "labelled", "namespace": namespace, "action": "tag", "what": GIZMOS, "count": 1} in rows


def test_an_unserved_object_gets_one_event_that_names_the_label(cluster, direct):
    outside, inside = cluster.api.new_namespace(), cluster.api.new_namespace(labelled="yes")
    put(cluster, GIZMOS, inside)
    cluster.api.create("configmaps", outside, "plain")
    put(cluster, GIZMOS, outside)
    cluster.api.patch(GIZMOS, outside, "one", spec={"changed": True})
    put(cluster, GADGETS, outside)
    becomes(
        lambda: sorted(messages(cluster, outside, "NotServed")),
        [
            f"Scope {scope} does not serve this namespace: ask for `kubectl label namespace {outside} {scope}=yes`."
            for scope in ("labelled", "tags")
        ],
    )
    assert messages(cluster, inside, "NotServed") == []
    put(cluster, GIZMOS, "kube-node-lease")
    assert "no label can opt it in" in eventually(lambda: messages(cluster, "kube-node-lease", "NotServed"))[0]


def test_a_namespaces_own_admin_is_told_why_and_learns_no_other_namespaces_name(cluster, direct):
    namespace, other = cluster.api.new_namespace(), cluster.api.new_namespace()
    tenant = cluster.new_account("tenant")
    cluster.kubectl(
        "create", "rolebinding", "own", "-n", namespace, "--clusterrole=admin", "--serviceaccount=default:tenant"
    )
    eventually(lambda: tenant.may("list", WIDGETS, namespace) and tenant.may("list", "events", namespace))
    kubeconfig = cluster.kubeconfig_for("default/tenant")
    before = explained(cluster, namespace, kubeconfig=kubeconfig)
    assert before["apps"] == (False, f"it holds no {WIDGETS}; it joins once it does")
    assert before["labelled"] == (
        False,
        f"its labels do not match labelled=yes; ask for `kubectl label namespace {namespace} labelled=yes`",
    )
    cluster.api.label(namespace, labelled="yes")
    put(cluster, WIDGETS, namespace)
    put(cluster, GIZMOS, namespace)
    eventually(lambda: is_granted(direct, namespace) and cluster.api.labels(GIZMOS, namespace, "one"))
    assert explained(cluster, namespace, "widget/one", kubeconfig=kubeconfig) == {
        "apps": (True, "the namespace has the scope's grants")
    }
    served, why = explained(cluster, namespace, "gizmo/one", kubeconfig=kubeconfig)["labelled"]
    assert served and "the object has the tag" in why
    refused = nsgate("explain", other, "--kubeconfig", kubeconfig)
    assert refused.returncode and "you must be its admin" in refused.stderr
    assert "excluded" not in json.dumps(tenant.get("configmaps", SYSTEM_NS, "nsgate-scopes"))
    for private in ("nsgate", "nsgate-status"):
        assert tenant.send("GET", path("configmaps", SYSTEM_NS, private)).status == 403


def test_members_on_demand_are_shared_out_among_an_operators_replicas(cluster, direct):
    electing = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "electing", rules=[electing])
    cluster.bind("electing", "operator")
    cluster.apply(CONFIG.replace("[default/operator]", "[{serviceAccount: default/operator, sharded: true}]"))
    eventually(lambda: cluster.api.get("configmaps", SYSTEM_NS, "nsgate-shards.apps.default.operator"))
    with ExitStack() as stack:
        informers = {}
        for pod in (unique("pod"), unique("pod")):
            client = cluster.behind_proxy(pod_token(cluster, pod))
            stack.enter_context(Elector(client, pod))
            informers[pod] = stack.enter_context(Informer(client, WIDGETS))
        namespaces = {cluster.api.new_namespace() for _ in range(6)}
        for namespace in namespaces:
            put(cluster, WIDGETS, namespace)
        shares = cluster.shared_out("apps.default.operator", informers, namespaces)
        for pod, informer in informers.items():
            becomes(lambda informer=informer: cached_namespaces(informer) & namespaces, shares[pod] & namespaces)
