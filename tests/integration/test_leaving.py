"""Leaving a scope loses no data.

Covers `drain.objects`, the keeper's record of granted namespaces, the policy that protects grants, and
`nsgate release`. Only the keeper and the webhook run. The operator is a Deployment whose two Pods never start.
"""

import json

import pytest

from nsgate.core.model.status import Replacing
from support import RBAC, SYSTEM_NS, becomes, deployment_spec, eventually, labels, nsgate, path, pod_spec

CONFIG = """
version: 1
scopes:
  - name: viewed
    namespaces: {selector: viewed=yes}
    resources:
      - {name: widgets.example.com, watch: namespaced}
      - {name: absents.example.com, watch: namespaced, optional: true}
      - limitranges
      - {name: rolebindings.rbac.authorization.k8s.io, watch: namespaced}
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
    drain: {finalizers: [example.com/x]}
  - name: tagged
    namespaces: {selector: tagged=yes}
    resources: [configmaps, serviceaccounts]
    drain: {objects: [configmaps, serviceaccounts], finalizers: [example.com/x], timeout: 1s}
  - name: ungranted
    namespaces: {selector: ungranted=yes}
    resources: [{name: services, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/other}]
    viewers: [default/other]
"""
WITHOUT = ("proxy", "controller")
WIDGETS = "widgets.example.com"
BINDINGS = f"rolebindings.{RBAC}"
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
GRANT = "nsgate:viewed:operator:default:operator"
READER = "nsgate:viewed:nsgate-read-viewed"  # the RoleBinding that lets nsgate itself read a member
TAG = {"scope.nsgate.dev/tagged": "true"}
HELD = {"finalizers": ["example.com/x"]}
SLOW_TO_GO = {"finalizers": ["unlisted.example.com/x"]}  # delays a deletion, and is in no scope's drain.finalizers


@pytest.fixture(scope="module")
def cluster(cluster):
    cluster.install_crd("Widget")
    rules = [{"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get", "list", "watch"]}]
    cluster.api.create(f"clusterroles.{RBAC}", None, "operator", rules=rules)
    cluster.api.create("serviceaccounts", "default", "operator")
    spec = {**deployment_spec(serviceAccountName="operator", terminationGracePeriodSeconds=1), "replicas": 2}
    cluster.api.create("deployments.apps", "default", "operator", spec=spec)
    becomes(lambda: len(operator_pods(cluster)), 2)
    return cluster


def operator_pods(cluster):
    """The names of the operator's Pods, by UID."""
    return {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in cluster.api.items("pods", "default")}


def two_operator_pods(cluster, other_than=()):
    """Waits until the operator has two Pods, none with a UID in `other_than`, and returns them."""

    def current():
        pods = operator_pods(cluster)
        return pods if len(pods) == 2 and pods.keys().isdisjoint(other_than) else None

    return eventually(current)


def granted(cluster, scope="viewed"):
    return cluster.status().granted_in.get(scope, ())


def member(cluster):
    namespace = cluster.api.new_namespace(viewed="yes")
    eventually(lambda: namespace in granted(cluster))
    return namespace


def add_widget(cluster, namespace):
    cluster.api.create(WIDGETS, namespace, "w", apiVersion="example.com/v1", kind="Widget")


def draining_with_widget(cluster):
    namespace = member(cluster)
    add_widget(cluster, namespace)
    cluster.api.label(namespace, viewed=None)
    becomes(lambda: cluster.waiting_for("viewed", namespace), [f"{WIDGETS}/w: deletion"])
    return namespace


def draining_by_tag(cluster):
    namespace = cluster.api.new_namespace(tagged="yes")
    cluster.api.create("configmaps", namespace, "own")
    eventually(lambda: namespace in cluster.status().held.get("tagged", ()))
    cluster.api.label(namespace, tagged=None)
    becomes(lambda: cluster.waiting_for("tagged", namespace), ["configmaps/own: deletion"])
    return namespace


def cli_json(cluster, *args):
    return json.loads(cluster.cli(*args, "-o", "json").stdout)


def test_by_default_a_namespace_stays_served_until_its_custom_objects_are_deleted_and_says_how_to_go_on(cluster):
    api = cluster.api
    namespace = draining_with_widget(cluster)
    assert namespace in cluster.status().held["viewed"] and namespace in granted(cluster)
    assert cluster.client_for("default/operator").may("list", WIDGETS, namespace)

    ways = f"delete the operator's objects, opt the namespace in again, or run `nsgate release viewed {namespace}`"
    eventually(lambda: any(ways in event["message"] for event in api.items("events", namespace)))
    [row] = cli_json(cluster, "status")["draining"]
    assert row["waitingFor"] == [f"{WIDGETS}/w: deletion"] and ways in row["toGoOn"]
    assert ways in cli_json(cluster, "explain", namespace)[0]["why"][-1]


def test_an_operator_with_no_finalizer_keeps_its_rights_until_its_clean_up_is_over(cluster):
    api = cluster.api
    namespace = draining_with_widget(cluster)
    api.create("limitranges", namespace, "child", meta=SLOW_TO_GO, spec={"limits": []})
    api.delete("limitranges", namespace, "child")
    api.delete(WIDGETS, namespace, "w")
    becomes(lambda: cluster.waiting_for("viewed", namespace), ["limitranges/child: deletion"])
    assert namespace in cluster.status().held["viewed"]

    api.patch("limitranges", namespace, "child", metadata={"finalizers": None})
    becomes(lambda: cluster.waiting_for("viewed", namespace), ["the operator's clean-up"])
    becomes(lambda: api.items(BINDINGS, namespace), [])
    assert namespace not in granted(cluster)


def test_a_clean_up_that_never_ends_is_cut_short_at_its_limit_and_an_event_says_so(cluster):
    cluster.timings = {"nsgate.core.model.clean_up:LONGEST_SECONDS": 1}
    try:
        cluster.restart("keeper")  # a restart, which applies the timings
        api = cluster.api
        namespace = draining_with_widget(cluster)
        api.create("limitranges", namespace, "child", meta=SLOW_TO_GO, spec={"limits": []})
        api.delete("limitranges", namespace, "child")
        api.delete(WIDGETS, namespace, "w")
        becomes(lambda: api.items(BINDINGS, namespace), [])
        cause = "objects were still being deleted after the limit"
        eventually(lambda: any(cause in event["message"] for event in api.items("events", namespace)))
    finally:
        cluster.timings = {}
        cluster.restart("keeper")


def test_by_tag_objects_keep_and_get_the_tag_past_the_timeout_and_provided_ones_hold_nothing(cluster):
    api = cluster.api
    namespace = draining_by_tag(cluster)
    api.create("configmaps", namespace, "kube-root-ca.crt")
    api.create("serviceaccounts", namespace, "builder", meta=HELD)
    assert labels(api.patch("configmaps", namespace, "own", metadata={"labels": None})) == TAG

    # Another drain, which began later, ends at the timeout.
    later = api.new_namespace(tagged="yes")
    api.create("serviceaccounts", later, "builder", meta=HELD)
    eventually(lambda: later in cluster.status().held["tagged"])
    api.label(later, tagged=None)
    eventually(lambda: f"namespace {later} is out: its time is up" in cluster.logs("keeper"))

    api.create("configmaps", namespace, "new")
    becomes(lambda: api.labels("configmaps", namespace, "new"), TAG)
    api.delete("configmaps", namespace, "own")
    becomes(lambda: cluster.waiting_for("tagged", namespace), ["configmaps/new: deletion"])
    api.delete("configmaps", namespace, "new")
    becomes(lambda: api.labels("configmaps", namespace, "kube-root-ca.crt"), {})


def test_a_kind_that_cannot_be_read_is_not_taken_for_empty(cluster):
    api = cluster.api
    forbidden, unserved = member(cluster), member(cluster)

    def failure(namespace):
        return "".join(cluster.waiting_for("viewed", namespace) or ())

    def serve(served):
        versions = api.get(CRDS, None, WIDGETS)["spec"]["versions"]
        api.patch(CRDS, None, WIDGETS, spec={"versions": [{**versions[0], "served": served}]})
        becomes(lambda: api.get(WIDGETS) is not None, served)

    # The keeper's list is refused, as its RoleBinding is gone.
    add_widget(cluster, forbidden)
    api.label(forbidden, viewed=None)
    eventually(lambda: failure(forbidden))
    for name in (GRANT, READER):
        api.delete(BINDINGS, forbidden, name)
        api.patch(BINDINGS, forbidden, name, metadata={"finalizers": None})
    eventually(lambda: "which failed: 403" in failure(forbidden))
    assert forbidden in granted(cluster)

    # The CRD exists, but its version is not served.
    serve(False)
    api.label(unserved, viewed=None)
    eventually(lambda: "is not served, although its CRD exists" in failure(unserved))
    serve(True)
    api.label(forbidden, viewed="yes")
    becomes(lambda: len(api.items(BINDINGS, forbidden)), 2)


def test_a_namespace_is_recorded_once_it_has_all_grants_and_stays_so_across_a_loss_and_a_restart(cluster):
    api = cluster.api
    namespace = cluster.api.new_namespace()
    grant = "nsgate:ungranted:operator:default:other"

    def take_the_name():
        """Creates someone else's RoleBinding under the grant's name."""
        api.create(BINDINGS, namespace, grant, roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"})

    def is_reported():
        return any(namespace in problem and "someone else's" in problem for problem in cluster.keeper_problems())

    take_the_name()
    api.label(namespace, ungranted="yes")
    eventually(is_reported)
    assert len(api.items(BINDINGS, namespace)) == 2 and not cluster.status().was_granted("ungranted", namespace)
    api.delete(BINDINGS, namespace, grant)
    api.label(namespace, touched="yes")  # spares the wait for the keeper's next try
    eventually(lambda: cluster.status().was_granted("ungranted", namespace) and not is_reported())

    with cluster.stopped("keeper"):
        api.patch(BINDINGS, namespace, grant, metadata={"finalizers": None})
        api.delete(BINDINGS, namespace, grant)
        take_the_name()
    eventually(is_reported)
    assert namespace in granted(cluster, "ungranted")
    api.label(namespace, ungranted=None)
    becomes(lambda: granted(cluster, "ungranted"), frozenset())


def test_a_tenant_cannot_remove_or_change_a_grant(cluster):
    api = cluster.api
    namespace = member(cluster)
    other = api.new_namespace()
    tenant = cluster.new_account("tenant")
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": "tenant"}]
    for own in (namespace, other):
        api.create(BINDINGS, own, "owner", roleRef=role, subjects=subjects)
        eventually(lambda: tenant.may("delete", BINDINGS, own))  # noqa: B023

    # In a member, even the namespace's owner is refused.
    grant = path(BINDINGS, namespace, GRANT)
    stored = api.get(BINDINGS, namespace, GRANT)
    elsewhere = {"nsgate.dev/granted-in": "elsewhere"}
    for method, target, body in [
        ("DELETE", grant, None),
        ("DELETE", path(BINDINGS, namespace) + "?labelSelector=nsgate.dev/grant", None),
        ("PATCH", grant, {"subjects": []}),
        ("PATCH", grant, {"metadata": {"labels": None}}),
        ("PATCH", grant, {"metadata": {"labels": elsewhere}}),
        ("PATCH", grant, {"metadata": {"finalizers": None}}),
    ]:
        reply = tenant.send(method, target, body)
        assert reply.status == 403 and "opt the namespace out" in reply.json()["message"], (method, body)
    assert api.get(BINDINGS, namespace, GRANT) == stored

    # A copy of the grant in another namespace is not protected.
    tenant.create(BINDINGS, other, GRANT, labels(stored), roleRef=stored["roleRef"], subjects=stored["subjects"])
    tenant.patch(BINDINGS, other, GRANT, subjects=[])
    tenant.delete(BINDINGS, other, GRANT)

    # Someone who may delete RoleBindings in the whole cluster may delete a grant.
    rules = [{"apiGroups": [RBAC], "resources": ["rolebindings"], "verbs": ["delete"]}]
    manager = cluster.new_account("manager", rules)
    becomes(lambda: manager.send("DELETE", grant + "?dryRun=All").status, 200)

    # A finalizer keeps the tenant's own binding in effect while the namespace is being deleted.
    api.patch(BINDINGS, namespace, "owner", metadata=HELD)
    api.delete("namespaces", None, namespace)
    becomes(lambda: tenant.send("DELETE", grant).status, 200)
    assert tenant.send("PATCH", grant, {"metadata": {"finalizers": None}}).status == 403


def test_release_changes_nothing_unless_every_pod_can_be_replaced(cluster):
    api = cluster.api
    namespace = draining_with_widget(cluster)
    pods = operator_pods(cluster)
    rules = [{"apiGroups": [""], "resources": ["configmaps", "pods"], "verbs": ["get", "list", "patch"]}]
    clerk = cluster.new_account("clerk", rules)
    eventually(lambda: clerk.may("list", "pods"))
    refused = nsgate("release", "viewed", namespace, "--kubeconfig", cluster.kubeconfig_for("default/clerk"))
    assert "nothing was changed" in refused.stderr and "you cannot delete Pod default/operator-" in refused.stderr

    api.create("pods", "default", "bare", spec={**pod_spec(), "serviceAccountName": "operator"})
    assert "no controller would bring Pod default/bare back" in cluster.cli("release", "viewed", namespace).stderr
    api.delete("pods", "default", "bare")
    stored = cluster.status()
    assert (stored.replacing("viewed"), operator_pods(cluster)) == (None, pods)
    assert namespace in stored.held["viewed"]


def test_release_replaces_the_pods_once_the_tags_are_gone_and_can_be_run_again(cluster):
    api = cluster.api
    namespace = member(cluster)
    waiting = draining_with_widget(cluster)
    api.create("limitranges", namespace, "l", spec={"limits": []})
    add_widget(cluster, namespace)
    api.label(namespace, viewed=None)
    eventually(lambda: cluster.waiting_for("viewed", namespace))
    old = operator_pods(cluster)

    # First a tag that cannot be removed stops the release, and then a Pod that does not go.
    with cluster.other_webhook("validating", namespace, lambda _: {"allowed": False}, "limitranges"):
        assert "still have the tag" in cluster.cli("release", "viewed", namespace, "--timeout=2").stderr
        assert (cluster.status().replacing("viewed"), operator_pods(cluster)) == (Replacing(namespace), old)
    fixes = [problem["fix"] for problem in cli_json(cluster, "status")["problems"]]
    assert any(f"run `nsgate release viewed {namespace}` again" in fix for fix in fixes)
    assert f"the release of {namespace} is not finished" in cluster.cli("release", "viewed", waiting).stderr

    becomes(lambda: api.labels("limitranges", namespace, "l"), {})
    stuck = next(iter(old.values()))
    api.patch("pods", "default", stuck, metadata=HELD)
    assert f"still there: default/{stuck}" in cluster.cli("release", "viewed", namespace, "--timeout=1").stderr
    assert cluster.status().replacing("viewed") == Replacing(namespace, sorted(old))

    # Once that Pod has gone, another run finishes the release, and leaves the new Pods alone.
    api.patch("pods", "default", stuck, metadata={"finalizers": None})
    new = two_operator_pods(cluster, other_than=old)
    assert cluster.cli("release", "viewed", namespace).returncode == 0
    assert (cluster.status().replacing("viewed"), operator_pods(cluster)) == (None, new)
    assert api.get(WIDGETS, namespace, "w") and api.items(BINDINGS, namespace) == []

    done = cluster.cli("release", "viewed", waiting)
    assert done.stderr == ""
    assert done.stdout.count("Deleted Pod") == 2 and f"{WIDGETS}/w" in done.stdout
    assert operator_pods(cluster).keys().isdisjoint(new) and cluster.status().replacing("viewed") is None


def test_a_release_of_clean_ups_replaces_no_pod_and_gives_up_no_object(cluster):
    api = cluster.api
    namespace = member(cluster)
    late = draining_with_widget(cluster)
    # This is the request that `nsgate release` writes, here for a namespace that holds one of the operator's objects.
    since = cluster.status().draining("viewed")[late].since
    api.patch("configmaps", SYSTEM_NS, "nsgate-status", data={f"release.viewed.{late}": since})

    api.create("limitranges", namespace, "l", meta=HELD, spec={"limits": []})
    api.label(namespace, viewed=None)
    becomes(lambda: cluster.waiting_for("viewed", namespace), ["limitranges/l: example.com/x"])
    pods = two_operator_pods(cluster)
    assert "limitranges/l: example.com/x" in cluster.cli("release", "viewed", namespace).stdout
    assert operator_pods(cluster) == pods
    assert namespace not in cluster.status().held["viewed"]
    assert late in cluster.status().held["viewed"]


def test_an_operator_that_cannot_be_replaced_must_be_stopped_for_a_release(cluster):
    api = cluster.api
    by_tag = draining_by_tag(cluster)
    viewed = draining_with_widget(cluster)
    api.patch("deployments.apps", "default", "operator", spec={"replicas": 0})
    becomes(lambda: operator_pods(cluster), {})
    for scope, namespace, cause in (("tagged", by_tag, "has no viewer"), ("viewed", viewed, "runs in no Pod")):
        refusal = cluster.cli("release", scope, namespace).stderr
        assert cause in refusal and "--operator-stopped" in refusal
        assert namespace in cluster.status().held[scope]
        assert cluster.cli("release", scope, namespace, "--operator-stopped").stderr == ""
        assert namespace not in cluster.status().undrained(scope)
    assert api.labels("configmaps", by_tag, "own") == {}


def test_plan_names_what_a_drain_would_wait_for_and_what_would_not_be_served(cluster):
    inside, outside = member(cluster), cluster.api.new_namespace("a")
    for namespace in (inside, outside):
        add_widget(cluster, namespace)
    planned = cluster.cli("plan", "--label", f"{inside}:viewed-")
    rows = [" ".join(line.split()) for line in planned.stdout.splitlines()]
    assert f"viewed {inside} wait for deletion of {WIDGETS} 1" in rows
    assert f"viewed {inside} revoke after the drain {GRANT} 1" in rows
    assert f"viewed {outside} not serve {WIDGETS} 1" in rows
    assert not [row for row in rows if "strand" in row]  # the grants' own finalizer is no cause for alarm
    assert f"would not be members: {outside}" in planned.stderr


def test_a_scope_that_goes_missing_keeps_its_drains_and_its_record(cluster):
    namespace = draining_with_widget(cluster)
    with cluster.configured(CONFIG.replace("name: viewed", "name: renamed")):
        eventually(lambda: "renamed" in cluster.status().granted_in)
        assert namespace in granted(cluster) and len(cluster.api.items(BINDINGS, namespace)) == 2
        cluster.api.create("limitranges", namespace, "l", {"scope.nsgate.dev/viewed": "true"}, spec={"limits": []})
        assert "takes them for deleted" in cluster.cli("prune", "--dry-run").stdout
    cluster.api.delete(WIDGETS, namespace, "w")
    becomes(lambda: cluster.waiting_for("viewed", namespace), ["the operator's clean-up"])
