"""Operators that are bound to Kubernetes' own roles or to an aggregated one, and one with nothing to grant.

All are adopted into one scope on a real API server, whose controller aggregates the roles.
"""

import json
from itertools import product

import pytest
from cli.adopting import SECRETS, binding, crd, local_role, obj, operator, role, workload

from slow.corpus import run
from support import RBAC, becomes, eventually, path

CONFIG = """
version: 1
scopes:
  - {name: other, namespaces: {selector: other=on}, watch: namespaced, resources: [configmaps]}
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount", "clusterrole-aggregation")
CLUSTER_ROLES, CLUSTER_BINDINGS = f"clusterroles.{RBAC}", f"clusterrolebindings.{RBAC}"
ROUTE_VERBS = {"bind", "escalate", "impersonate"}
SITES = "a.io sites get,update"


def bound_to(name, *roles):
    """The manifests of the operator ops/NAME, which is bound cluster-wide to the ClusterRole NAME."""
    return [*roles, {**binding(name, f"ops/{name}"), "metadata": {"name": f"op-{name}"}}, workload(f"ops/{name}")]


def bound_locally_to(name):
    """The manifests of the operator NAME/op, which has the ClusterRole NAME in its own namespace, and `view` in all."""
    local = {**binding(name, f"{name}/op", meta={"namespace": name}), "kind": "RoleBinding"}
    meta = {"metadata": {"name": f"reader-{name}"}}
    return [local, {**binding("view", f"{name}/op"), **meta}, workload(f"{name}/op"), crd("sites.a.io")]


OPERATORS = {
    "ops/cluster-admin": bound_to("cluster-admin"),
    "ops/admin": bound_to("admin"),
    "ops/edit": bound_to("edit"),
    "ops/whole": bound_to(
        "whole",
        obj("ClusterRole", "whole", aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]}),
        role("reads", " configmaps get", meta={"labels": {"part": "yes"}}),
        role(
            "leads-out",
            SECRETS,
            " serviceaccounts impersonate",
            f"{RBAC} roles,clusterroles get,bind,escalate",
            meta={"labels": {"part": "yes"}},
        ),
    ),
    "admin/op": bound_locally_to("admin"),
    "ops/idle": [
        *operator(" users impersonate", f"{RBAC} clusterrolebindings create", " nodes get", account="ops/idle"),
        *local_role("ops", SECRETS, subject="ops/idle"),
    ],
}


def as_text(manifests):
    return "".join(f"---\n{json.dumps(manifest)}\n" for manifest in manifests)


def apply_rights(cluster, text):
    """Applies only the RBAC objects, as the workloads and CRDs here are too incomplete for the API server."""
    documents = [document for document in text.split("---\n") if RBAC in document]
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input="---\n".join(documents))


def requests_in(client, namespace):
    """Every group, resource and verb that the rules of an account name in a namespace."""
    review = client.call(
        "POST", path("selfsubjectrulesreviews.authorization.k8s.io"), {"spec": {"namespace": namespace}}
    )
    unnamed = [rule for rule in review["status"]["resourceRules"] if not rule.get("resourceNames")]
    return {request for rule in unnamed for request in product(rule["apiGroups"], rule["resources"], rule["verbs"])}


@pytest.fixture(scope="module")
def adopted(cluster, tmp_path_factory):
    """Adopts the operators. Returns two maps by account: its client, and its rights before the adoption."""
    for name, labels in (("ops", {}), ("admin", {}), ("outsider", {}), ("member", {"op": "on"})):
        cluster.api.create("namespaces", None, name, labels)
    added = {f"{RBAC}/aggregate-to-edit": "true"}
    apply_rights(cluster, as_text([role("sites", SITES, meta={"labels": added})]))

    # Install each operator's rights as they ship, and run `adopt` on its manifests.
    folder = tmp_path_factory.mktemp("scopes")
    (config := folder / "all.yaml").write_text(CONFIG)
    clients = {}
    outputs = []
    for account, manifests in OPERATORS.items():
        cluster.api.create("serviceaccounts", *account.split("/"))
        apply_rights(cluster, as_text(manifests))
        clients[account] = cluster.client_for(account)
        (source := folder / "input").write_text(as_text(manifests))
        outputs.append(run("adopt", "--scope=op", "--selector=op=on", f"--config-out={config}", "-f", source)[0])

    # Note the rights once the roles have been aggregated, and only then apply the adoption.
    for account, namespace in (("ops/admin", "member"), ("ops/edit", "member"), ("admin/op", "admin")):
        for request in (("update", "sites.a.io"), ("list", "pods"), ("impersonate", "serviceaccounts")):
            eventually(lambda account=account, asked=(*request, namespace): clients[account].may(*asked))
    eventually(lambda: clients["ops/whole"].may("bind", CLUSTER_ROLES, "member"))
    before = {account: requests_in(client, namespace_to_check(account)) for account, client in clients.items()}
    cluster.apply(config)
    for output in outputs:
        apply_rights(cluster, output)
    return clients, before


def namespace_to_check(account):
    return "admin" if account == "admin/op" else "member"


@pytest.mark.parametrize("account", ["ops/admin", "ops/edit", "ops/whole", "admin/op"])
def test_it_keeps_exactly_its_rights_less_the_routes(adopted, account):
    clients, before = adopted
    wanted = {(group, resource, verb) for group, resource, verb in before[account] if verb not in ROUTE_VERBS}
    assert wanted < before[account]
    becomes(lambda: requests_in(clients[account], namespace_to_check(account)) ^ wanted, set())
    assert not clients[account].may("get", "secrets", "outsider")


def test_cluster_admin_keeps_all_in_the_members_but_the_routes(adopted):
    client = adopted[0]["ops/cluster-admin"]
    eventually(lambda: client.may("delete", "sites.a.io", "member") and not client.may("get", "secrets", "outsider"))
    assert client.may("list", "nodes")
    for verb, resource in (("bind", CLUSTER_ROLES), ("escalate", f"roles.{RBAC}"), ("impersonate", "serviceaccounts")):
        assert not client.may(verb, resource, "member") and not client.may(verb, resource, "ops")


def test_an_operator_with_nothing_to_grant_keeps_its_namespace_and_loses_its_routes(adopted):
    client = adopted[0]["ops/idle"]
    new = {**binding("idle", "far/other"), "metadata": {"name": "new"}}
    becomes(lambda: client.send("POST", path(CLUSTER_BINDINGS) + "?dryRun=All", new).status, 403)
    becomes(lambda: client.may("impersonate", "users"), False)
    assert client.may("get", "nodes") and client.may("list", "secrets", "ops")
    assert not client.may("list", "secrets", "member")


def test_a_part_that_comes_later_is_granted_and_status_names_its_route(cluster, adopted):
    def problems():
        report = json.loads(cluster.cli("status", "-o", "json").stdout)
        return [found["problem"] for found in report["problems"] if "route" in found["problem"]]

    assert problems() == []
    later = role("later", " pods get", " serviceaccounts impersonate", meta={"labels": {"part": "yes"}})
    apply_rights(cluster, as_text([later]))
    eventually(lambda: adopted[0]["ops/whole"].may("get", "pods", "member"))
    assert problems() == ["scope op: granted ClusterRole whole-granted opens the route impersonate in the members"]
