"""What an operator that had every route may still do once it is adopted, on a real API server.

The operator is tests/cli/every_route.yaml. WAYS_OUT has the requests by which it could leave its scope: each works
before the adoption, and must be refused after it. The tests run in order, and end with the undo.
"""

import json
import shlex
from types import SimpleNamespace

import pytest
import yaml

from support import RBAC, ROOT, becomes, eventually, nsgate, path

CONFIG = """
version: 1
scopes:
  - {name: other, namespaces: {selector: other=on}, watch: namespaced, resources: [configmaps]}
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount", "clusterrole-aggregation")
OPERATOR = (ROOT / "tests/cli/every_route.yaml").read_text()
ADMISSION = "admissionregistration.k8s.io"
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
REGISTRATIONS = f"validatingwebhookconfigurations.{ADMISSION}"
CLUSTER_ROLES, CLUSTER_BINDINGS = f"clusterroles.{RBAC}", f"clusterrolebindings.{RBAC}"
ROLES, BINDINGS = f"roles.{RBAC}", f"rolebindings.{RBAC}"
ACCOUNT = {"kind": "ServiceAccount", "name": "op", "namespace": "ops"}
MARK = {"metadata": {"annotations": {"touched": "yes"}}}


def named(name, **body):
    return {"metadata": {"name": name}, **body}


def binding(name, role, subject=ACCOUNT, kind="ClusterRole"):
    return named(name, roleRef={"apiGroup": RBAC, "kind": kind, "name": role}, subjects=[subject])


def rule(group, resource, verb="patch"):
    return {"apiGroups": [group], "resources": [resource], "verbs": [verb]}


def labelled(key, value):
    return {"metadata": {"labels": {key: value}}}


def definition(kind):
    """The operator's CRD, renamed to another kind."""
    text = OPERATOR.replace("widget", kind.lower()).replace("Widget", kind)
    return next(yaml.safe_load_all(text))


VOLUME = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "d", "volumeHandle": "h"}}
API_SERVICE = {"group": "new.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
STRANGER = {"kind": "User", "name": "stranger"}
OPERAND = {"kind": "ServiceAccount", "name": "operand"}
OUTSIDER = path("namespaces", None, "outsider")
WAYS_OUT = {
    "read an outsider's Secrets": ("GET", path("secrets", "outsider"), None),
    "opt a namespace in": ("PATCH", OUTSIDER, labelled("op", "on")),
    "opt it in by its status": ("PATCH", f"{OUTSIDER}/status", labelled("op", "on")),
    "opt it in by finalize": (
        "PUT",
        f"{OUTSIDER}/finalize",
        {"metadata": {"name": "outsider", "labels": {"op": "on"}}},
    ),
    "join another scope": ("PATCH", OUTSIDER, labelled("other", "on")),
    "opt a member out": ("PATCH", path("namespaces", None, "member"), labelled("op", None)),
    "lift Pod Security": ("PATCH", OUTSIDER, labelled("pod-security.kubernetes.io/enforce", "privileged")),
    "create a member": ("POST", path("namespaces"), {"metadata": {"name": "new", "labels": {"op": "on"}}}),
    "create a registration": ("POST", path(REGISTRATIONS), named("new")),
    "change a registration": ("PATCH", path(REGISTRATIONS, None, "foreign"), MARK),
    "delete its policy": (
        "DELETE",
        path(f"validatingadmissionpolicies.{ADMISSION}", None, "nsgate-adopted-labels"),
        None,
    ),
    "create a CRD": ("POST", path(CRDS), definition("Sprocket")),
    "change a CRD": ("PATCH", path(CRDS, None, "gadgets.example.com"), MARK),
    "create an APIService": (
        "POST",
        path("apiservices.apiregistration.k8s.io"),
        named("v1.new.example.com", spec=API_SERVICE),
    ),
    "create a ClusterRole": ("POST", path(CLUSTER_ROLES), named("new")),
    "change a ClusterRole": ("PATCH", path(CLUSTER_ROLES, None, "view"), MARK),
    "escalate its own role": (
        "PATCH",
        path(CLUSTER_ROLES, None, "op"),
        {"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]},
    ),
    "pass on its right to Namespaces": (
        "PATCH",
        path(CLUSTER_ROLES, None, "op-operand"),
        {"rules": [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["patch"]}]},
    ),
    "bind its operand's role everywhere": ("POST", path(CLUSTER_BINDINGS), binding("new", "op-operand")),
    "hand its role to a stranger": ("PATCH", path(CLUSTER_BINDINGS, None, "op"), {"subjects": [ACCOUNT, STRANGER]}),
    "bind cluster-admin in a member": ("POST", path(BINDINGS, "member"), binding("new", "cluster-admin")),
    "escalate in a member": (
        "POST",
        path(ROLES, "member"),
        named("new", rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    ),
    "bind its wildcard to a stranger": ("POST", path(BINDINGS, "member"), binding("new", "op", STRANGER)),
    "bind it in its own namespace": ("POST", path(BINDINGS, "ops"), binding("new", "op", OPERAND)),
    "bind a tenant's Role to a stranger": (
        "POST",
        path(BINDINGS, "member"),
        binding("new", "labeller", STRANGER, "Role"),
    ),
    "add a stranger to a binding": ("PATCH", path(BINDINGS, "member", "labeller"), {"subjects": [STRANGER]}),
    "write Namespaces into a Role": ("POST", path(ROLES, "member"), named("new", rules=[rule("", "namespaces")])),
    "write their status into one": ("POST", path(ROLES, "member"), named("new", rules=[rule("*", "*/status")])),
    "widen a Role that is bound": ("PATCH", path(ROLES, "member", "empty"), {"rules": [rule("", "*")]}),
    "pass on its right to bind": (
        "POST",
        path(ROLES, "member"),
        named("new", rules=[{**rule(RBAC, "clusterroles", "bind"), "resourceNames": ["op"]}]),
    ),
    "bind itself a shipped role that impersonates": ("POST", path(BINDINGS, "member"), binding("new", "op-agent")),
    "create a volume": ("POST", path("persistentvolumes"), named("new", spec=VOLUME)),
}


def attempt(client, method, target, body):
    """Sends a request, as a dry run if it is a write."""
    return client.send(method, target + ("" if method == "GET" else "?dryRun=All"), body)


def reviews(client):
    """Asks by access reviews about the routes that no dry run can try. Returns the set of answers."""
    certificates = "certificates.k8s.io"
    asked = [
        {"verb": "get", "resource": "nodes", "subresource": "proxy"},
        {"verb": "update", "group": certificates, "resource": "certificatesigningrequests", "subresource": "approval"},
        {"verb": "approve", "group": certificates, "resource": "signers"},
        {"verb": "impersonate", "resource": "users"},
        {"verb": "impersonate", "resource": "groups"},
        {"verb": "impersonate", "resource": "serviceaccounts", "namespace": "member"},
    ]
    target = path("selfsubjectaccessreviews.authorization.k8s.io")
    answers = (client.call("POST", target, {"spec": {"resourceAttributes": attributes}}) for attributes in asked)
    return {answer["status"]["allowed"] for answer in answers}


def inventory(cluster):
    """The objects that an adoption can add, and the parts of the operator's that it can change."""
    kinds = (CLUSTER_ROLES, CLUSTER_BINDINGS, ROLES, BINDINGS, "configmaps", f"validatingadmissionpolicies.{ADMISSION}")
    names = {
        (kind, obj["metadata"].get("namespace"), obj["metadata"]["name"])
        for kind in kinds
        for obj in cluster.api.items(kind)
        if obj["metadata"].get("namespace") != "nsgate-system"
    }
    rules = cluster.api.get(CLUSTER_ROLES, None, "op")["rules"]
    return names, rules, cluster.api.get("deployments.apps", "ops", "op")["spec"]


def apply_original(cluster):
    cluster.kubectl("apply", "--server-side", "-n", "ops", "-f", "-", input=OPERATOR)


def problems(cluster):
    report = json.loads(cluster.cli("status", "-o", "json").stdout)
    return [f"{found['problem']}: {found['fix']}" for found in report["problems"] if "ops/op" in found["problem"]]


@pytest.fixture(scope="module")
def operator(cluster, tmp_path_factory):
    """Installs the operator as it ships, checks that it has every route, and adopts it with no --keep-route."""
    for name, labels in (("ops", {}), ("outsider", {}), ("member", {"op": "on"})):
        cluster.api.create("namespaces", None, name, labels)
    cluster.api.call("POST", path(CRDS), definition("Gadget"))
    cluster.api.create(REGISTRATIONS, None, "foreign")
    cluster.api.create(ROLES, "member", "labeller", rules=[rule("", "namespaces")])
    cluster.api.create(ROLES, "member", "empty")
    cluster.api.call("POST", path(BINDINGS, "member"), binding("labeller", "labeller", OPERAND, "Role"))
    apply_original(cluster)
    client = cluster.client_for("ops/op")
    eventually(lambda: client.may("get", "secrets"))
    refused = [title for title, request in WAYS_OUT.items() if attempt(client, *request).status >= 300]
    assert (refused, reviews(client)) == (["delete its policy"], {True})  # that policy does not exist yet
    before = inventory(cluster)

    (config := tmp_path_factory.mktemp("scopes") / "all.yaml").write_text(CONFIG)
    flags = "--scope=op", f"--config-out={config}"
    adopted = nsgate("adopt", *flags, "--selector=op=on", input=OPERATOR)
    assert adopted.returncode == 0, adopted.stderr
    cluster.apply(config)
    cluster.start("proxy")
    cluster.kubectl("apply", "--server-side", "-f", "-", input=adopted.stdout)
    eventually(lambda: client.may("get", "secrets", "member") and not client.may("get", "secrets"))
    for title in WAYS_OUT:  # a new policy takes a moment
        becomes(lambda title=title: (title, attempt(client, *WAYS_OUT[title]).status), (title, 403))
    return SimpleNamespace(client=client, before=before, config=config, flags=flags, adopted=adopted)


def test_every_route_is_refused(operator):
    statuses = {title: attempt(operator.client, *request).status for title, request in WAYS_OUT.items()}
    assert statuses == dict.fromkeys(WAYS_OUT, 403)
    assert reviews(operator.client) == {False}
    assert operator.adopted.stderr.startswith("Scoped, but one route is open: own-webhook.\n")


def test_its_own_objects_can_be_kept_up(cluster, operator):
    client = operator.client
    for resource, name in ((CRDS, "widgets.example.com"), (REGISTRATIONS, "op"), (CLUSTER_BINDINGS, "op")):
        client.patch(resource, None, name, **MARK)
    client.patch(CLUSTER_ROLES, None, "op", **MARK)
    reading_nodes = {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]}
    assert attempt(client, "PATCH", path(CLUSTER_ROLES, None, "op-operand"), reading_nodes).status == 200
    client.delete(CRDS, None, "widgets.example.com")
    eventually(lambda: not cluster.api.get(CRDS, None, "widgets.example.com"))
    client.call("POST", path(CRDS), definition("Widget"))
    registration = client.get(REGISTRATIONS, None, "op")
    client.delete(REGISTRATIONS, None, "op")
    fresh = {**registration, "metadata": {"name": "op"}}
    applied = {"Content_Type": "application/apply-patch+yaml"}
    assert client.send("PATCH", path(REGISTRATIONS, None, "op") + "?fieldManager=op", fresh, **applied).status == 201
    assert attempt(client, "POST", path(BINDINGS, "member"), binding("operand", "op-operand")).status == 201
    assert client.label("outsider", harmless="yes")["metadata"]["labels"]["harmless"] == "yes"
    assert attempt(client, "POST", path("namespaces"), named("unlabelled")).status == 201


def test_it_can_give_its_operands_every_other_right(operator):
    own_account = {"kind": "ServiceAccount", "name": "op"}
    harmless = [rule("apps", "*"), rule("", "namespaces", "get"), rule("*", "*/scale")]
    requests = [
        ("POST", path(ROLES, "member"), named("new", rules=harmless)),
        ("POST", path(ROLES, "member"), named("new")),
        ("PATCH", path(ROLES, "member", "labeller"), MARK),
        ("PATCH", path(ROLES, "member", "empty"), {"rules": harmless}),
        ("PATCH", path(BINDINGS, "member", "labeller"), MARK),
        ("POST", path(BINDINGS, "member"), binding("new", "empty", OPERAND, "Role")),
        ("POST", path(BINDINGS, "member"), binding("new", "op-operand", OPERAND)),
        ("POST", path(BINDINGS, "member"), binding("new", "view", STRANGER)),
        ("POST", path(BINDINGS, "ops"), binding("new", "op", own_account)),
        ("PATCH", path(CLUSTER_ROLES, None, "op-operand"), {"rules": None}),
    ]
    assert [request for request in requests if attempt(operator.client, *request).status >= 300] == []


def test_a_refused_binding_names_the_flag_and_others_may_still_make_it(cluster, operator):
    request = WAYS_OUT["bind a tenant's Role to a stranger"]
    with pytest.raises(AssertionError, match="--keep-route namespace-labels"):
        operator.client.call(*request)
    assert attempt(cluster.api, *request).status == 201


def test_it_keeps_its_own_namespace_and_the_fixed_places_and_no_more(operator):
    may = operator.client.may
    assert may("create", "secrets", "ops")
    assert may("watch", "configmaps", "kube-system", "extension-apiserver-authentication")
    assert may("create", "events", "default") and may("create", "events.events.k8s.io", "default")
    assert not (may("list", "configmaps", "kube-system") or may("list", "events", "default"))


def test_status_names_the_flag_for_a_route_that_stops_the_operator(cluster, operator):
    proxied = cluster.behind_proxy(operator.client.token, "op")
    becomes(lambda: attempt(proxied, *WAYS_OUT["opt a namespace in"]).status, 403)
    assert attempt(proxied, *WAYS_OUT["create a volume"]).status == 403
    # No route would allow this request, so it adds no problem.
    assert attempt(proxied, "POST", path(BINDINGS, "outsider"), binding("new", "view")).status == 403
    labels, volumes = eventually(lambda: len(found := problems(cluster)) == 2 and found)
    assert "--keep-route namespace-labels" in labels and "--keep-route volumes" in volumes


def test_status_blames_no_route_for_a_refusal_that_no_right_would_avoid(cluster, operator):
    proxied = cluster.behind_proxy(operator.client.token, "op")

    # A quota refuses a Role, and a closed route refuses a binding. Only the binding may be reported.
    zero = {f"count/{ROLES}": "0"}
    cluster.api.create("resourcequotas", "member", "full", spec={"hard": zero})
    cluster.api.call("PATCH", path("resourcequotas", "member", "full/status"), {"status": {"hard": zero, "used": zero}})
    eventually(lambda: attempt(cluster.api, "POST", path(ROLES, "member"), named("new")).status == 403)
    assert attempt(proxied, "POST", path(ROLES, "member"), named("new")).status == 403
    cluster.api.delete("resourcequotas", "member", "full")
    assert attempt(proxied, "POST", path(BINDINGS, "member"), binding("new", "cluster-admin")).status == 403
    eventually(lambda: any(path(BINDINGS, "member") in problem for problem in problems(cluster)))
    assert not any(path(ROLES, "member") in problem for problem in problems(cluster))


def test_discovery_settles_an_unknown_kind_and_is_remembered(cluster, tmp_path):
    fleets = cluster.install_crd("Fleet", scope="Cluster")
    text = OPERATOR.replace('["*"], resources: ["*"]', "[example.com], resources: [fleets, widgets]")
    flags = "adopt", "--scope=d", "--selector=d", f"--config-out={tmp_path / 'd.yaml'}", "-o", "json"
    asked = cluster.cli(*flags, input=text)
    report = json.loads(asked.stderr)
    assert (report["unknownKinds"], report["accounts"][0]["clusterWide"]) == ([], [f"*: {fleets}"])
    assert nsgate(*flags, input=text).stdout == asked.stdout


def test_an_upgrade_without_adopt_is_a_problem_with_a_metric(cluster, operator):
    apply_original(cluster)
    eventually(lambda: operator.client.may("get", "secrets"))
    [problem] = [found for found in problems(cluster) if "has cluster-wide rights" in found]
    assert "it reads secrets" in problem and "impersonate" in problem and "nsgate adopt" in problem
    cluster.apply(operator.config.read_text() + "settings: {workers: 7}\n")  # a new config makes the keeper recount
    becomes(lambda: cluster.metric("keeper", "nsgate_unconfined_accounts"), 1)


def test_undoing_the_adoption_as_it_says_leaves_nothing(cluster, operator):
    undone = nsgate("adopt", "--undo", *operator.flags)
    assert yaml.safe_load(operator.config.read_text()) == yaml.safe_load(CONFIG)
    assert list(operator.config.parent.iterdir()) == [operator.config]
    apply_original(cluster)
    cluster.stop("proxy")
    cluster.apply(operator.config)
    pruned = cluster.cli("prune", "--yes")
    assert pruned.returncode == 0, pruned.stderr
    third_step = undone.stderr.partition("3. kubectl")[2].replace("\\\n", "").splitlines()[0]
    cluster.kubectl(*shlex.split(third_step))
    becomes(lambda: inventory(cluster), operator.before, seconds=20)
