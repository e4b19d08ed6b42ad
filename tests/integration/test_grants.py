"""Grants, drains, live lists and per-namespace watches, on the real API server.

The tests play the operator, with its ServiceAccount. The controller has no handlers and only prints its calls, which
`cluster.calls` and `cluster.states` read.
"""

import json

import pytest

from support import RBAC, SYSTEM_NS, becomes, eventually, labels, unique

CONFIG = """
version: 1
scopes:
  - name: op
    namespaces: {selector: op=yes}
    resources: [configmaps, {name: secrets, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    drain: {finalizers: ["example.com/*"]}
  - name: brief
    namespaces: {selector: brief=yes}
    resources: [configmaps]
    drain: {finalizers: [example.com/x], timeout: 3s}
  - name: plain
    namespaces: {selector: plain=yes}
    resources: [configmaps]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
  - name: listed
    namespaces: {fromConfigMap: wanted}
    resources: [serviceaccounts]
"""
TAG = {"scope.nsgate.dev/op": "true"}
BINDINGS = f"rolebindings.{RBAC}"
GRANT = "nsgate:op:operator:default:operator"
READER = "nsgate:op:nsgate-read-op"  # the RoleBinding that lets nsgate itself read a member
HELD = {"finalizers": ["example.com/x"]}


@pytest.fixture(scope="module")
def operator(cluster):
    rules = [{"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["get", "patch"]}]
    cluster.api.create(f"clusterroles.{RBAC}", None, "operator", rules=rules)
    return cluster.new_account("operator")


def bindings(cluster, ns):
    return sorted(obj["metadata"]["name"] for obj in cluster.api.items(BINDINGS, ns))


def member_with_held_object(cluster, operator, scope="op", resource="configmaps"):
    """A member namespace with an object, "held", that holds the operator's finalizer."""
    ns = cluster.api.new_namespace(**{scope: "yes"})
    cluster.api.create(resource, ns, "held", meta=HELD)
    has_grants = scope != "brief"
    eventually(lambda: cluster.states(ns, "held") and (not has_grants or operator.may("patch", resource, ns)))
    return ns


def remove_finalizer(operator, ns, resource="configmaps"):
    operator.patch(resource, ns, "held", metadata={"finalizers": None})


def test_grants_and_watches_follow_membership(cluster, operator):
    ns = cluster.api.new_namespace()
    cluster.api.create("secrets", ns, "s")
    cluster.api.label(ns, op="yes")
    becomes(lambda: cluster.states(ns, "s"), ["present"])
    assert cluster.api.labels("secrets", ns, "s") == {}
    eventually(lambda: operator.may("patch", "configmaps", ns))
    cluster.api.create("secrets", ns, "later")  # after the list, so its watch is open
    becomes(lambda: cluster.states(ns, "later"), ["present"])
    watches = cluster.metric("controller", "nsgate_watches")
    cluster.api.label(ns, op=None)
    becomes(lambda: (bindings(cluster, ns), cluster.states(ns, "s")), ([], ["present", "left"]))
    eventually(lambda: cluster.metric("controller", "nsgate_watches") < watches)


@pytest.mark.parametrize("process", ["webhook", "keeper", "controller"])
def test_no_process_can_read_a_namespaced_kind_cluster_wide(cluster, process):
    client = cluster.client_for(f"{SYSTEM_NS}/nsgate-{process}")
    for verb in ("get", "list", "watch", "patch"):
        assert not client.may(verb, "secrets") and not client.may(verb, "secrets", "kube-system")


@pytest.mark.parametrize("damage", ["subjects", "label", "finalizer", "deletion"])
def test_a_damaged_grant_is_repaired(cluster, operator, damage):
    ns = member_with_held_object(cluster, operator)

    def fields_to_repair():
        obj = cluster.api.get(BINDINGS, ns, GRANT) or {"metadata": {}}
        return obj.get("subjects"), [obj["metadata"].get(key) for key in ("labels", "finalizers", "deletionTimestamp")]

    before = fields_to_repair()
    if damage == "deletion":
        cluster.api.delete(BINDINGS, ns, GRANT)
    else:
        changes = {
            "subjects": {"subjects": [{"kind": "User", "name": "someone"}]},
            "label": {"metadata": {"labels": None}},
            "finalizer": {"metadata": {"finalizers": None}},
        }
        cluster.api.patch(BINDINGS, ns, GRANT, **changes[damage])
    becomes(fields_to_repair, before)


def test_someone_elses_binding_of_the_same_name_is_reported_and_left(cluster, operator):
    ns = cluster.api.new_namespace()
    theirs = cluster.api.create(BINDINGS, ns, GRANT, roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"})
    cluster.api.label(ns, op="yes")
    eventually(lambda: any(ns in problem and "someone else's" in problem for problem in cluster.keeper_problems()))
    cluster.api.label(ns, op=None)
    becomes(lambda: cluster.api.items(BINDINGS, ns), [{key: theirs[key] for key in ("metadata", "roleRef")}])


@pytest.mark.parametrize(("scope", "resource"), [("op", "configmaps"), ("op", "secrets"), ("plain", "configmaps")])
def test_the_operator_keeps_its_access_in_a_namespace_that_is_being_deleted(cluster, operator, scope, resource):
    ns = member_with_held_object(cluster, operator, scope, resource)
    cluster.api.delete("namespaces", None, ns)
    eventually(lambda: all("deletionTimestamp" in obj["metadata"] for obj in cluster.api.items(BINDINGS, ns)))
    becomes(lambda: cluster.waiting_for(scope, ns), [f"{resource}/held: example.com/x"])
    remove_finalizer(operator, ns, resource)
    becomes(lambda: cluster.api.get("namespaces", None, ns), None)
    becomes(lambda: cluster.states(ns, "held"), ["present", "deleted"])


def test_a_draining_namespace_keeps_tags_grants_and_calls_across_restarts(cluster, operator):
    api = cluster.api
    ns = member_with_held_object(cluster, operator)
    api.create("configmaps", ns, "free")
    api.label(ns, op=None)
    becomes(lambda: cluster.waiting_for("op", ns), ["configmaps/held: example.com/x"])
    since = cluster.status().draining("op")[ns].since

    # After a restart the stored objects are still served, and a new object gets no tag.
    with cluster.stopped("keeper", "controller", "webhook"):
        calls = len(cluster.calls(ns))
    eventually(lambda: len(cluster.calls(ns)) >= calls + 2)
    assert labels(api.create("configmaps", ns, "new", TAG)) == {}
    assert labels(api.patch("configmaps", ns, "held", metadata={"labels": None})) == TAG
    assert (api.labels("configmaps", ns, "free"), bindings(cluster, ns)) == (TAG, [READER, GRANT])
    assert {call["state"] for call in cluster.calls(ns)} == {"present"}
    assert cluster.status().draining("op")[ns].since == since

    # The drain ends with the last finalizer.
    remove_finalizer(operator, ns)
    becomes(lambda: bindings(cluster, ns), [])
    assert [labels(obj) for obj in api.items("configmaps", ns)] == [{}] * 3  # the tags were removed before the grants
    states = {"held": ["present", "left"], "free": ["present", "left"], "new": []}
    becomes(lambda: {name: cluster.states(ns, name) for name in states}, states)


def test_opting_out_while_nsgate_is_down_still_lets_the_namespace_be_deleted(cluster, operator):
    ns = member_with_held_object(cluster, operator)
    outside = cluster.api.new_namespace()
    with cluster.stopped("keeper", "controller", "webhook"):
        cluster.api.label(ns, op=None)
        cluster.api.create("configmaps", outside, "forged", TAG, HELD)
    eventually(lambda: cluster.waiting_for("op", ns))
    becomes(lambda: cluster.api.labels("configmaps", outside, "forged"), {})
    cluster.api.delete("namespaces", None, ns)
    eventually(lambda: "deletionTimestamp" in cluster.api.get(BINDINGS, ns, GRANT)["metadata"])
    remove_finalizer(operator, ns)
    becomes(lambda: cluster.api.get("namespaces", None, ns), None)
    assert cluster.calls(outside) == []


def test_a_drain_survives_a_renamed_grant_and_a_scope_that_goes_missing(cluster, operator):
    ns, member = member_with_held_object(cluster, operator), member_with_held_object(cluster, operator)
    cluster.api.label(ns, op=None)
    eventually(lambda: cluster.waiting_for("op", ns))
    with cluster.configured(CONFIG.replace("name: op\n", "name: oops\n")):
        eventually(lambda: any(name.startswith("nsgate:oops:") for name in bindings(cluster, member)))
    with cluster.configured(CONFIG.replace("default/operator", "default/renamed")):
        eventually(lambda: GRANT not in bindings(cluster, member))
        assert (bindings(cluster, ns), cluster.api.labels("configmaps", ns, "held")) == ([READER, GRANT], TAG)
    remove_finalizer(operator, ns)
    becomes(lambda: bindings(cluster, ns), [])


def test_a_list_that_cannot_be_read_blocks_no_deletion(cluster, operator):
    ns = member_with_held_object(cluster, operator)
    with cluster.configured(CONFIG.replace("{selector: op=yes}", "{selector: op=yes, fromConfigMap: misspelt}")):
        with cluster.stopped("keeper"):
            cluster.api.delete("namespaces", None, ns)
        eventually(lambda: "deletionTimestamp" in cluster.api.get(BINDINGS, ns, GRANT)["metadata"])
        becomes(lambda: cluster.waiting_for("op", ns), ["configmaps/held: example.com/x"])
        remove_finalizer(operator, ns)
        becomes(lambda: cluster.api.get("namespaces", None, ns), None)


def test_rejoining_ends_a_drain_unnoticed(cluster, operator):
    ns = member_with_held_object(cluster, operator)
    cluster.api.label(ns, op=None)
    eventually(lambda: cluster.waiting_for("op", ns))
    cluster.api.label(ns, op="yes")
    becomes(lambda: cluster.waiting_for("op", ns), None)
    assert (cluster.states(ns, "held"), bindings(cluster, ns)) == (["present"], [READER, GRANT])


def test_a_drain_ends_at_its_timeout(cluster, operator):
    ns = member_with_held_object(cluster, operator, "brief")
    cluster.api.label(ns, brief=None)
    becomes(
        lambda: (cluster.states(ns, "held"), cluster.api.labels("configmaps", ns, "held")), (["present", "left"], {})
    )
    assert f"namespace {ns} is out: its time is up" in cluster.logs("keeper")


def test_release_ends_a_drain_and_says_what_is_left(cluster, operator):
    ns = member_with_held_object(cluster, operator)
    assert "is not draining" in cluster.cli("release", "op", ns).stderr
    cluster.api.label(ns, op=None)
    eventually(lambda: cluster.waiting_for("op", ns))
    assert "configmaps/held: example.com/x" in cluster.cli("release", "op", ns).stdout
    becomes(lambda: (bindings(cluster, ns), cluster.states(ns, "held")), ([], ["present", "left"]))
    assert not any(key.startswith("release.") for key in cluster.status().data)


def test_a_live_list_is_followed_and_only_a_good_one_counts(cluster):
    api = cluster.api
    one, two, late = (unique("listed") for _ in range(3))

    def tagged_namespaces():
        accounts = [obj for obj in api.items("serviceaccounts") if "scope.nsgate.dev/listed" in labels(obj)]
        return sorted({obj["metadata"]["namespace"] for obj in accounts})

    def await_problem(text):
        eventually(lambda: any(text in reported for reported in cluster.keeper_problems()))

    # Membership follows the list, which may have names or globs.
    for ns in (one, two):
        api.create("namespaces", None, ns)
    await_problem("wanted does not exist (nothing is done without it)")
    api.create("configmaps", SYSTEM_NS, "wanted", data={"namespaces": f"{one}, {late}"})
    becomes(tagged_namespaces, [one])
    for _ in range(2):  # a listed namespace may be created later, deleted, and created again
        api.create("namespaces", None, late)
        becomes(lambda: cluster.states(late, "default")[-1:], ["present"])
        api.delete("namespaces", None, late)
        becomes(lambda: api.get("namespaces", None, late), None)
    api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": json.dumps(["listed-*", f"!{one}"])})
    becomes(tagged_namespaces, [two])
    assert labels(api.create("serviceaccounts", one, "copy", {"scope.nsgate.dev/listed": "true"})) == {}

    # While the list is broken or missing, the last good one stays in force, also across a restart.
    api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": "[broken"})
    await_problem("not valid YAML")
    api.delete("configmaps", SYSTEM_NS, "wanted")
    await_problem("wanted does not exist (the last good one stays in force)")
    with cluster.stopped("keeper", "controller", "webhook"):
        api.create("serviceaccounts", two, "missed")
    becomes(lambda: cluster.states(two, "missed"), ["present"])
    assert (tagged_namespaces(), cluster.states(two, "default")) == ([two], ["present"])

    # A controller with --watch-namespace ignores the list.
    with cluster.replica("controller", "--scope=listed", f"--watch-namespace={one},{two}") as narrow:
        eventually(lambda: len(cluster.calls(two, narrow)) == 2)
        assert "--watch-namespace replaces the live lists" in cluster.logs(narrow)
        api.create("configmaps", SYSTEM_NS, "wanted", data={"namespaces": "listed-*"})
        eventually(lambda: cluster.calls(one, narrow))  # only now, as the flag cannot add tags
        api.create("namespaces", None, late)
        eventually(lambda: cluster.states(late, "default")[-1] == "present")
        assert cluster.calls(late, narrow) == []

    # A list that nearly fills a ConfigMap is reported, and an empty list selects nothing.
    api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": "#" * 1_040_000 + "\nlisted-*"})
    await_problem("too large to keep a last good copy")
    api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": ""})
    becomes(tagged_namespaces, [])
    becomes(lambda: cluster.states(two, "default"), ["present", "left"])


def test_a_finalizer_added_as_the_tags_go_reopens_the_drain(cluster, operator):
    api = cluster.api
    ns = member_with_held_object(cluster, operator)
    api.create("configmaps", ns, "late")

    def add_finalizer_first(request):
        """Adds a finalizer after the keeper has found none, just as the keeper removes the object's tag."""
        if request["name"] == "late" and "nsgate-keeper" in request["userInfo"]["username"] and not added:
            added.append(operator.patch("configmaps", ns, "late", metadata=HELD))
        return {}

    added = []
    with cluster.other_webhook("validating", ns, add_finalizer_first):
        remove_finalizer(operator, ns)
        api.label(ns, op=None)
        becomes(lambda: cluster.waiting_for("op", ns), ["configmaps/late: example.com/x"])
    becomes(lambda: [labels(obj) for obj in api.items("configmaps", ns)], [TAG, TAG])
    becomes(lambda: cluster.states(ns, "late")[-1], "present")
    operator.patch("configmaps", ns, "late", metadata={"finalizers": None})
    becomes(lambda: (bindings(cluster, ns), api.labels("configmaps", ns, "late")), ([], {}))
