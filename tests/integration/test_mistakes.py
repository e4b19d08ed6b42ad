"""A mistake in the config, or in the order of steps, is reported, harms nothing else and can be undone.

The sandbox starts with no scope. Each test applies a config of its own.
"""

import json
from contextlib import contextmanager

import pytest

from support import ADMISSION, RBAC, SYSTEM_NS, becomes, eventually, in_parallel, nsgate, path, unique

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("clusterrole-aggregation", "garbagecollector", "namespace", "serviceaccount")
GRANT = {"clusterRole": "view", "serviceAccount": "default/default"}
HOLD = {"finalizers": ["example.com/hold"]}


def scope(name, **keys):
    return {
        "name": name,
        "namespaces": {"selector": f"{name}=yes"},
        "resources": ["configmaps"],
        "grants": [GRANT],
        **keys,
    }


def config_text(*scopes):
    return json.dumps({"version": 1, "scopes": scopes})


def granted(cluster, name):
    """The namespaces that hold a grant of the scope."""
    found = cluster.api.call("GET", f"{path(f'rolebindings.{RBAC}')}?labelSelector=nsgate.dev/grant%3D{name}")["items"]
    return {binding["metadata"]["namespace"] for binding in found}


def new_members(cluster, name, count):
    return set(in_parallel(lambda _: cluster.api.new_namespace(**{name: "yes"}), range(count)))


def status_report(cluster):
    return json.loads(cluster.cli("status", "-o", "json").stdout)


def problems(cluster):
    return "\n".join(f"{problem['problem']}: {problem['fix']}" for problem in status_report(cluster)["problems"])


def events(cluster, reason):
    return [event["message"] for event in cluster.api.items("events", SYSTEM_NS) if event["reason"] == reason]


def set_list(cluster, name, names):
    """Creates or changes the ConfigMap of a live list."""
    listed = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"namespaces": " ".join(names)},
    }
    cluster.kubectl("apply", "-n", SYSTEM_NS, "-f", "-", input=json.dumps(listed))


@contextmanager
def refusing(cluster, resource, expression):
    """A policy that refuses the updates for which the expression holds."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": ["UPDATE"]}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": f"!({expression})", "message": "frozen"}],
        },
        "validatingadmissionpolicybindings": {"policyName": "freeze", "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        cluster.api.call("POST", f"{ADMISSION}/{kind}", {"metadata": {"name": "freeze"}, "spec": spec})
    try:
        yield
    finally:
        for kind in specs:
            cluster.api.call("DELETE", f"{ADMISSION}/{kind}/freeze")


def test_a_typo_that_empties_a_scope_is_loud(cluster):
    name = unique("loud")
    members = new_members(cluster, name, 4)
    cluster.apply(config_text(scope(name)))
    becomes(lambda: granted(cluster, name), members)
    cluster.apply(config_text(scope(name, namespaces={"selector": f"{name}=yse"})))
    said = "4 of its 4 members leave and 0 namespaces join"
    eventually(lambda: any(said in message for message in events(cluster, "LargeChange")))
    assert f"warning scope {name}: by one edit, {said}" in cluster.logs("keeper")
    assert cluster.metric("keeper", "nsgate_large_change_seconds", scope=name) > 0
    eventually(lambda: said in cluster.cli("status").stdout)
    becomes(lambda: granted(cluster, name), set())


def test_the_brake_holds_a_selector_across_restarts_until_it_is_confirmed_and_never_an_opt_out(cluster):
    name = unique("braked")
    members = new_members(cluster, name, 4)
    cluster.apply(config_text(scope(name, brake="25%")))
    eventually(lambda: granted(cluster, name) == members and f"rule.{name}" in cluster.status().data)

    # The brake holds an edit that would empty the scope.
    wrong = config_text(scope(name, brake="25%", namespaces={"selector": f"{name}=yse"}))
    assert "nsgate confirm" in cluster.cli("plan", "-f", "-", input=wrong).stdout
    cluster.apply(wrong)
    eventually(lambda: events(cluster, "ChangeHeld"))

    # After a restart the edit is still held. A namespace that opts out leaves all the same.
    leaver = members.pop()
    staying = min(members)
    with cluster.stopped("keeper", "controller"):
        cluster.api.label(leaver, **{name: None})
    cluster.api.create("configmaps", staying, "new")
    becomes(lambda: granted(cluster, name), members)
    becomes(lambda: cluster.states(staying, "new"), ["present"])
    reported = problems(cluster)
    assert "3 of its 3 members leave" in reported and leaver not in reported
    assert "waits for `nsgate confirm" in cluster.cli("explain", staying).stdout
    assert cluster.metric("keeper", "nsgate_held_changes") == 1

    assert cluster.cli("confirm", name).stdout.startswith("Confirmed.")
    becomes(lambda: (granted(cluster, name), cluster.states(staying, "new")), (set(), ["present", "left"]))
    assert "no edit that a brake holds" in cluster.cli("confirm", name).stderr


def test_the_brake_holds_an_edit_of_a_list_until_it_is_undone(cluster, tmp_path):
    name = unique("listed")
    members = sorted(new_members(cluster, name, 5))
    set_list(cluster, name, members)
    cluster.apply(config_text(scope(name, brake=2, namespaces={"fromConfigMap": name})))
    eventually(lambda: granted(cluster, name) == {*members} and f"rule.{name}" in cluster.status().data)

    # An edit that moves two namespaces is within the limit.
    members = members[2:]
    set_list(cluster, name, members)
    becomes(lambda: granted(cluster, name), {*members})

    # An edit that moves four is held. `nsgate disable` still works meanwhile.
    (tmp_path / "list").write_text("default")
    *_, totals = cluster.cli("plan", "--list", f"{name}={tmp_path / 'list'}").stdout.split("\n\n")
    rows = {" ".join(line.split()[:3]) for line in totals.splitlines()}
    assert {"grant 1 1", "revoke 3 3", "join 1 1", "leave 3 3"} <= rows
    set_list(cluster, name, ["default"])
    eventually(lambda: (change := cluster.status().change(name)) and change.held)
    assert cluster.cli("disable", name, members[0], "--wait").returncode == 0
    assert granted(cluster, name) == {*members[1:]}

    # Undoing the edit ends the hold.
    set_list(cluster, name, members[1:])
    becomes(lambda: cluster.metric("keeper", "nsgate_held_changes"), 0)
    assert granted(cluster, name) == {*members[1:]}


def test_a_status_that_cannot_be_written_is_reported_and_holds_up_no_grant(cluster):
    name = unique("frozen")
    cluster.apply(config_text(scope(name, drain=HOLD)))
    eventually(lambda: name in cluster.status().data["config.yaml"])
    with refusing(cluster, "configmaps", "object.metadata.name == 'nsgate-status'"):
        target = path("configmaps", SYSTEM_NS, "nsgate-status") + "?dryRun=All"
        eventually(lambda: cluster.api.send("PATCH", target, {"data": {"a": "b"}}).status >= 400)
        members = new_members(cluster, name, 10)
        becomes(lambda: granted(cluster, name), members)
        eventually(lambda: "cannot keep ConfigMap nsgate-status" in problems(cluster))
        assert cluster.metric("keeper", "nsgate_status_write_failing") == 1
    becomes(lambda: cluster.status().held.get(name), members)
    eventually(lambda: "cannot keep" not in problems(cluster))


def test_a_restricted_scope_admits_nobody_new_until_its_guard_is_registered(cluster):
    name = unique("restricted")
    before = new_members(cluster, name, 1)
    cluster.apply(config_text(scope(name)))
    becomes(lambda: granted(cluster, name), before)

    # The scope becomes restricted, but the webhook that guards it is left out of what is applied.
    wanted = config_text(scope(name, optIn="restricted"))
    documents = nsgate("manifests", "-f", "-", input=wanted).stdout.split("\n---\n")
    unguarded = [document for document in documents if "\nkind: ValidatingWebhook" not in document]
    cluster.kubectl("apply", "-f", "-", input="\n---\n".join(unguarded))
    becomes(lambda: cluster.status().admitted, {name: before})
    with cluster.stopped("keeper"):
        [late] = new_members(cluster, name, 1)
    assert "admits no new member" in problems(cluster)
    assert "admits no new member until that check is registered" in cluster.cli("explain", late).stdout
    assert "labels" not in cluster.api.create("configmaps", late, "c")["metadata"]
    assert (granted(cluster, name), cluster.states(late, "c")) == (before, [])

    cluster.apply(wanted)
    becomes(lambda: (granted(cluster, name), cluster.states(late, "c")), ({*before, late}, ["present"]))


def test_a_namespace_that_is_deleted_while_its_scope_is_missing_keeps_its_grant_and_ends(cluster):
    name = unique("restored")
    [ns] = new_members(cluster, name, 1)
    with_scope = config_text(scope(name, drain=HOLD, viewers=["default/default"]))
    cluster.apply(with_scope)
    cluster.api.create("configmaps", ns, "held", meta=HOLD)
    becomes(lambda: granted(cluster, name), {ns})

    # The scope is removed, and then its member is deleted.
    planned = cluster.cli("plan", "-f", "-", input=CONFIG).stdout
    for phrase in ("cut off viewer", "revoke at prune", "untag at prune", "leave", "TOTAL"):
        assert phrase in planned
    cluster.apply(CONFIG)
    cluster.api.delete("namespaces", None, ns)
    eventually(lambda: any(ns in entry["terminating"] for entry in status_report(cluster)["terminating"]))
    said = f"scope {name} was removed: its grants stay in {ns}, whatever their labels; its viewers are cut off"
    assert f"{said}: default/default: restore it, or run `nsgate prune`" in problems(cluster)
    assert f"keep the grants in {ns}" in cluster.cli("prune", "--yes").stdout

    # Once the scope is restored, the namespace drains as usual.
    cluster.apply(with_scope)
    eventually(lambda: ns in cluster.status().draining(name))
    cluster.client_for("default/default").call("GET", path("configmaps", ns, "held"))
    cluster.api.patch("configmaps", ns, "held", metadata={"finalizers": None})
    becomes(lambda: cluster.api.get("namespaces", None, ns), None)


def test_when_gitops_prunes_the_last_scope_with_grants_its_namespaces_still_end(cluster):
    name = unique("pruned")
    [ns] = new_members(cluster, name, 1)
    cluster.apply(config_text(scope(name, watch="namespaced")))
    becomes(lambda: len(cluster.api.items(f"rolebindings.{RBAC}", ns)), 2)
    kinds = [f"{RBAC}/v1/ClusterRole", f"{RBAC}/v1/ClusterRoleBinding"]
    kinds += [f"admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy{suffix}" for suffix in ("", "Binding")]
    flags = "--prune", "-l", "app.kubernetes.io/name=nsgate", *(f"--prune-allowlist={kind}" for kind in kinds)
    without_scopes = nsgate("manifests", "-f", "-", input=CONFIG).stdout
    assert "pruned" in cluster.kubectl("apply", *flags, "-f", "-", input=without_scopes)
    cluster.api.delete("namespaces", None, ns)
    becomes(lambda: cluster.api.get("namespaces", None, ns), None)


def test_a_member_that_is_stuck_on_a_kind_that_the_scope_does_not_list_is_named(cluster):
    name = unique("stuck")
    [ns] = new_members(cluster, name, 1)
    cluster.apply(config_text(scope(name)))
    cluster.api.create("secrets", ns, "held", meta=HOLD)
    becomes(lambda: granted(cluster, name), {ns})
    cluster.api.delete("namespaces", None, ns)
    becomes(lambda: granted(cluster, name), set())
    wanted = [(ns, ["secrets/held: example.com/hold"])]
    becomes(
        lambda: [(entry["terminating"], entry["heldBy"]) for entry in status_report(cluster)["terminating"]], wanted
    )
    why = cluster.cli("explain", ns).stdout
    assert "held by secrets/held: example.com/hold" in why and "nsgate status" not in why


def test_an_optional_resource_may_be_absent(cluster):
    resources = [{"name": "absents.example.com", "optional": True}, "neededs.example.com"]
    cluster.apply(config_text(scope(unique("optional"), resources=resources)))
    eventually(lambda: "neededs" in "".join(cluster.keeper_problems()))
    reported = problems(cluster)
    assert "neededs.example.com is not served" in reported
    assert "absents" not in reported + "".join(cluster.keeper_problems())


@pytest.mark.timeout(600)
def test_plain_kubectl_applies_200_scopes_and_the_last_one_works(cluster):
    scopes = [scope(f"s{number}", optIn="restricted", resources=["endpoints"]) for number in range(200)]
    cluster.apply(config_text(*scopes))
    ns = cluster.api.new_namespace(s199="yes")
    becomes(lambda: granted(cluster, "s199"), {ns})
    probe = path("endpoints", ns) + "?dryRun=All", {"metadata": {"name": "probe"}}
    becomes(lambda: cluster.api.call("POST", *probe)["metadata"].get("labels"), {"scope.nsgate.dev/s199": "true"})
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["patch"]}
    tenant = cluster.new_account("tenant", [rule])
    change = {"metadata": {"labels": {"s199": "yes"}}}
    eventually(lambda: b"may not move" in tenant.send("PATCH", path("namespaces", None, "default"), change).data)
    assert granted(cluster, "s199") == {ns} and "WebhookConfiguration" not in problems(cluster)

    # With one scope left, the extra webhook configurations are for `nsgate prune` to delete.
    cluster.apply(config_text(scopes[0]))
    assert "then run `nsgate prune`" in problems(cluster)
    assert "delete MutatingWebhookConfiguration nsgate-02" in cluster.cli("prune", "--dry-run").stdout
