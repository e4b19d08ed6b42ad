"""What RBAC, the admission policies and the webhook forbid to each identity, and `nsgate prune` and `uninstall`.

The tests run in order on one sandbox, and the last two remove the install.
"""

import json

import pytest

from support import RBAC, SYSTEM_NS, becomes, deployment_spec, eventually, labels, nsgate, path, pod_spec, unique

CONFIG = """
version: 1
scopes:
  - name: op
    namespaces: {selector: "op=yes,!blocked"}
    resources: [configmaps, deployments.apps, pods, widgets.example.com]
    optIn: restricted
    grants: [{clusterRole: view, serviceAccount: default/operator}]
"""
TAG = {"scope.nsgate.dev/op": "true"}
BINDINGS = f"rolebindings.{RBAC}"
GRANT = "nsgate:op:view:default:operator"
NAMESPACE_ADMIN = {
    "apiGroups": [""],
    "resources": ["namespaces", "namespaces/status", "namespaces/finalize"],
    "verbs": ["*"],
}
JOIN = {"apiGroups": ["nsgate.dev"], "resources": ["scopes"], "resourceNames": ["op"], "verbs": ["join"]}


@pytest.fixture(scope="module")
def keeper(cluster):
    return cluster.client_for(f"{SYSTEM_NS}/nsgate-keeper")


@pytest.fixture(scope="module")
def tenant(cluster):
    client = cluster.new_account("tenant", [NAMESPACE_ADMIN])
    eventually(lambda: client.may("create", "namespaces"))
    return client


def member(cluster):
    ns = cluster.api.new_namespace(op="yes")
    eventually(lambda: cluster.api.get(BINDINGS, ns, GRANT))
    return ns


def denied(reply, reason):
    return reply.status == 403 and reason in reply.json()["message"]


def test_the_rendered_pods_meet_the_restricted_level(cluster):
    assert cluster.api.labels("namespaces", None, SYSTEM_NS)["pod-security.kubernetes.io/enforce"] == "restricted"
    becomes(lambda: len(cluster.api.items("pods", SYSTEM_NS)), 4)


def test_the_controller_writes_only_its_lease_and_the_webhook_nothing(cluster):
    for process, expected in (("controller", {"leases"}), ("webhook", set())):
        review = {"spec": {"namespace": SYSTEM_NS}}
        client = cluster.client_for(f"{SYSTEM_NS}/nsgate-{process}")
        status = client.call("POST", path("selfsubjectrulesreviews.authorization.k8s.io"), review)["status"]
        write_rules = [rule for rule in status["resourceRules"] if set(rule["verbs"]) - {"get", "list", "watch"}]
        written = {name for rule in write_rules for name in rule["resources"]}
        assert {name for name in written if not name.startswith("selfsubject")} == expected
        assert not client.may("update", "leases.coordination.k8s.io", SYSTEM_NS, "nsgate-keeper")


@pytest.mark.parametrize("subresource", ["", "/status", "/finalize"])
@pytest.mark.parametrize(
    ("before", "after"), [({}, {"op": "yes"}), ({"op": "yes"}, {}), ({"op": "yes", "blocked": ""}, {"op": "yes"})]
)
def test_no_write_moves_a_namespace_across_a_restricted_scope_without_join(cluster, tenant, subresource, before, after):
    ns = cluster.api.new_namespace(**before)
    obj = cluster.api.get("namespaces", None, ns)
    obj["metadata"]["labels"] = after
    reply = tenant.send("PUT", path("namespaces", None, ns) + subresource, obj)
    assert denied(reply, '{apiGroups: [nsgate.dev], resources: [scopes], resourceNames: ["op"], verbs: [join]}')
    assert labels(tenant.label(ns, unrelated="1"))["unrelated"] == "1"


@pytest.mark.parametrize("name", [{"name": "born-in"}, {"generateName": "born-in-"}])
def test_a_namespace_cannot_be_created_inside_a_restricted_scope(tenant, name):
    reply = tenant.send("POST", path("namespaces"), {"metadata": {**name, "labels": {"op": "yes"}}})
    assert denied(reply, "verbs: [join]")


def test_in_an_outage_only_unauthorised_opt_ins_fail(cluster, tenant):
    admin = cluster.new_account("joiner", [NAMESPACE_ADMIN, JOIN])
    with cluster.stopped("webhook"):
        ns = tenant.new_namespace()
        assert tenant.send("PATCH", path("namespaces", None, ns), {"metadata": {"labels": {"op": "yes"}}}).status == 500
        assert labels(admin.label(ns, op="yes"))["op"] == "yes"


def test_the_keeper_can_change_nothing_but_the_tag(cluster, keeper):
    ns = member(cluster)
    eventually(lambda: cluster.api.get("serviceaccounts", ns, "default"))
    cluster.api.create("configmaps", ns, "c", {"own": "1"}, data={"k": "v"})
    cluster.api.create("deployments.apps", ns, "d", spec=deployment_spec())
    cluster.api.create("pods", ns, "p", spec=pod_spec())
    widgets = cluster.install_crd("Widget")
    cluster.api.create(widgets, ns, "w", apiVersion="example.com/v1", kind="Widget", spec={"size": 1})
    for resource, name, change in [
        ("configmaps", "c", {"data": {"k": "other"}}),
        ("configmaps", "c", {"data": None}),
        ("configmaps", "c", {"immutable": True}),
        ("configmaps", "c", {"metadata": {"annotations": {"a": "b"}}}),
        ("configmaps", "c", {"metadata": {"finalizers": ["example.com/x"]}}),
        ("configmaps", "c", {"metadata": {"labels": {"own": None}}}),
        ("configmaps", "c", {"metadata": {"labels": {"new": "1"}}}),
        ("configmaps", "c", {"metadata": {"labels": {"scope.nsgate.dev/op": "other"}}}),
        ("deployments.apps", "d", {"spec": {"replicas": 3}}),
        ("pods", "p", {"spec": {"activeDeadlineSeconds": 1}}),
        (widgets, "w", {"spec": {"size": 2}}),
    ]:
        assert denied(keeper.send("PATCH", path(resource, ns, name), change), "nsgate-keeper-tags"), change
        untag = {"metadata": {"labels": dict.fromkeys(TAG)}}
        assert keeper.send("PATCH", path(resource, ns, name) + "?dryRun=All", untag).status == 200
    config_edit = keeper.send("PATCH", path("configmaps", SYSTEM_NS, "nsgate"), {"data": {"x": "y"}})
    assert denied(config_edit, "nsgate-keeper-tags")


def test_the_keeper_can_bind_and_delete_only_its_own(cluster, keeper):
    ns, outside = member(cluster), cluster.api.new_namespace()
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"}
    subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": "operator"}]
    other = [{"kind": "User", "name": "someone"}]
    cluster.api.create(BINDINGS, ns, "theirs", roleRef=role, subjects=other)

    def create(namespace, name=GRANT, **changes):
        body = {"metadata": {"name": name}, "roleRef": role, "subjects": subjects, **changes}
        return keeper.send("POST", path(BINDINGS, namespace), body)

    assert denied(create(ns, subjects=other), "only the roles and subjects")
    assert denied(create(ns, subjects=subjects + other), "only the roles and subjects")
    assert denied(create(ns, "nsgate:op:another"), "only the roles and subjects")
    assert denied(create(ns, roleRef={**role, "name": "cluster-admin"}), "not currently held")
    assert denied(create(outside), "only in a namespace") and denied(create("kube-system"), "only in a namespace")
    assert denied(keeper.send("PATCH", path(BINDINGS, ns, GRANT), {"subjects": other}), "only the roles and subjects")
    assert denied(keeper.send("PATCH", path(BINDINGS, ns, "theirs"), {"subjects": subjects}), "its own RoleBindings")
    assert denied(keeper.send("DELETE", path(BINDINGS, ns, "theirs")), "its own RoleBindings")
    assert keeper.send("DELETE", path(BINDINGS, ns)).status == 403


def test_a_namespaced_install_needs_nothing_cluster_scoped(cluster):
    system_ns, first, second = (cluster.api.new_namespace() for _ in range(3))
    config = f"""
    version: 1
    scopes:
      - name: fixed
        namespaces: {{names: [{first}, {second}]}}
        resources: [configmaps, {{name: secrets, watch: namespaced}}]
        grants: [{{clusterRole: view, serviceAccount: default/operator}}]
    """
    manifests = nsgate("manifests", "-f", "-", "--namespaced", "-n", system_ns, input=config).stdout
    applied = json.loads(cluster.kubectl("apply", "-f", "-", "-o", "json", input=manifests))["items"]
    assert all(obj["metadata"].get("namespace") in (system_ns, first, second) for obj in applied)

    # The controller runs with the Deployment's arguments and its ServiceAccount.
    deployment = next(obj for obj in applied if obj["kind"] == "Deployment")
    args = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    kubeconfig = cluster.kubeconfig_for(f"{system_ns}/nsgate-controller")
    with cluster.replica("controller", *args[2:], f"--kubeconfig={kubeconfig}", f"--namespace={system_ns}") as fixed:
        cluster.api.create("secrets", first, "s")
        cluster.api.create("configmaps", second, "c")
        becomes(lambda: [cluster.states(first, "s", fixed), cluster.states(second, "c", fixed)], [["present"]] * 2)
        cluster.api.delete("secrets", first, "s")
        becomes(lambda: cluster.states(first, "s", fixed), ["present", "deleted"])
        assert "warning" not in cluster.logs(fixed)
    cluster.kubectl("delete", "--ignore-not-found", "-f", "-", input=manifests)


def test_a_removed_grant_is_revoked_at_once(cluster):
    ns = member(cluster)
    without_grants = CONFIG.rpartition("    grants")[0]
    with cluster.configured(without_grants):
        becomes(lambda: cluster.api.items(BINDINGS, ns), [])
    eventually(lambda: cluster.api.get(BINDINGS, ns, GRANT))


def test_prune_removes_what_a_removed_scope_kind_and_tag_left(cluster):
    api = cluster.api
    ns = api.new_namespace(op="yes", old="yes")
    doomed = api.new_namespace(old="yes")
    api.create("configmaps", ns, "c", {"own": "1"}, {"finalizers": ["example.com/x"]})
    api.create("limitranges", ns, "l", spec={"limits": []})

    # For a while the config has one more kind, another tag and a second scope. Their tags and grants stay behind.
    wider = CONFIG.replace("[configmaps,", "[limitranges, configmaps,") + (
        "    tag: example.com/previous=1\n"
        "  - {name: old, namespaces: {selector: old}, resources: [configmaps, {name: secrets, watch: namespaced}],\n"
        "     grants: [{clusterRole: view, serviceAccount: default/old}]}"
    )
    with cluster.configured(wider):
        eventually(lambda: len(api.labels("configmaps", ns, "c")) >= 3 and api.labels("limitranges", ns, "l"))
        eventually(lambda: len(api.items(BINDINGS, ns)) == 3 and len(api.items(BINDINGS, doomed)) == 2)
    eventually(
        lambda: len(api.labels("configmaps", ns, "c")) == 4 and "old" not in cluster.status().data["config.yaml"]
    )
    api.delete("namespaces", None, doomed)  # the leftovers hold up no deletion
    becomes(lambda: api.get("namespaces", None, doomed), None)

    assert "1 of them hold finalizers" in cluster.cli("prune", "--dry-run").stdout
    assert "pass --yes" in cluster.cli("prune").stderr
    assert len(api.labels("configmaps", ns, "c")) == 4
    with cluster.other_webhook("validating", ns, lambda _: {"allowed": False}):
        assert "run the command again" in cluster.cli("prune", "--yes").stderr
    done = cluster.cli("prune", "--yes")
    assert (done.returncode, done.stderr) == (0, "")
    assert (api.labels("configmaps", ns, "c"), api.labels("limitranges", ns, "l")) == (TAG | {"own": "1"}, {})
    assert [obj["metadata"]["name"] for obj in api.items(BINDINGS, ns)] == [GRANT]
    assert api.get(f"clusterroles.{RBAC}", None, "nsgate-read-old") is None
    assert cluster.cli("prune").stdout == "Nothing to do.\n"


def leftovers(cluster):
    """The names of nsgate's RBAC and admission objects, and of the objects that still have the tag."""
    kinds = "clusterroles,clusterrolebindings,rolebindings"
    kinds += ",mutatingwebhookconfigurations,validatingwebhookconfigurations"
    kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
    names = [line for line in cluster.kubectl("get", kinds, "-A", "-o", "name").split() if "nsgate" in line]
    return names + cluster.kubectl("get", "configmaps,pods", "-A", "-l", "scope.nsgate.dev/op", "-o", "name").split()


def test_uninstall_can_be_repeated_and_spares_what_is_not_ours(cluster):
    ns = member(cluster)
    cluster.api.create("configmaps", ns, "c")
    cluster.api.create("configmaps", SYSTEM_NS, "mine")
    assert f"pass --namespace {SYSTEM_NS}" in cluster.cli("uninstall", "--yes", "-n", "default").stderr
    assert "it holds configmaps/mine" in cluster.cli("uninstall", "--dry-run").stdout
    assert cluster.api.labels("configmaps", ns, "c") == TAG

    # The first run cannot remove a tag, and the second finishes the job.
    with cluster.other_webhook("validating", ns, lambda _: {"allowed": False}):
        assert "run the command again" in cluster.cli("uninstall", "--yes").stderr
    done = cluster.cli("uninstall", "--yes")
    assert (done.returncode, done.stderr, leftovers(cluster)) == (0, "", [])

    # nsgate's namespace is deleted only once it holds nothing of anyone else's.
    cluster.api.delete("configmaps", SYSTEM_NS, "mine")
    assert f"delete Namespace {SYSTEM_NS}" in cluster.cli("uninstall", "--yes").stdout
    becomes(lambda: cluster.api.get("namespaces", None, SYSTEM_NS), None)
    assert cluster.cli("uninstall").stdout == "Nothing to do.\n"


def test_after_deleting_the_manifests_by_hand_uninstall_frees_a_stuck_namespace(cluster, tmp_path):
    # The previous test has removed the install.
    for process in list(cluster._children):
        cluster.stop(process)
    cluster._install()
    ns, other = member(cluster), member(cluster)
    cluster.api.create("configmaps", other, unique("c"))

    # With the keeper gone, the grant's finalizer holds a deleted member.
    for process in list(cluster._children):
        cluster.stop(process)
    file = tmp_path / "config.yaml"
    file.write_text(CONFIG)
    cluster.kubectl("delete", "--ignore-not-found", "-f", "-", input=nsgate("manifests", "-f", file).stdout)
    cluster.api.delete("namespaces", None, ns)
    eventually(lambda: "nsgate.dev/grant" in json.dumps(cluster.api.get("namespaces", None, ns)["status"]))
    assert (cluster.cli("uninstall", "--yes", "-f", file).returncode, leftovers(cluster)) == (0, [])
    becomes(lambda: cluster.api.get("namespaces", None, ns), None)
