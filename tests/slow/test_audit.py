"""Runs `nsgate audit` on real operators' manifests, in the folder that NSGATE_CORPUS names.

Its findings are compared with a real API server's access reviews, and with the report of `nsgate adopt`.
"""

import json
from collections import Counter

import pytest
import yaml
from typer.testing import CliRunner

from auditing import by_account, exposure, reviewed
from nsgate.cli import app
from nsgate.core.base.errors import Problem
from nsgate.core.model import routes
from slow.corpus import parse, rights, run
from slow.test_corpus import CORPUS
from support import RBAC, pod_spec, scope_config

CONFIG = scope_config()
WITHOUT = ("controller", "keeper", "webhook")
CONTROLLERS = ("clusterrole-aggregation",)
OPERATORS = 20
RBAC_KINDS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")

pytestmark = [
    pytest.mark.skipif(not CORPUS.is_dir(), reason="NSGATE_CORPUS names no folder of manifests"),
    pytest.mark.timeout(1800),
]


def in_namespace(file, namespace):
    """The operator's CRDs, RBAC and Deployments, moved from the namespace that they all share into one of its own."""
    kinds = (*RBAC_KINDS, "CustomResourceDefinition", "Deployment")
    objects = [obj for obj in parse(file.read_text()) if obj["kind"] in kinds]
    for obj in objects:
        for holder in (obj["metadata"], *(obj.get("subjects") or ())):
            if holder.get("namespace"):
                holder["namespace"] = namespace
        if obj["kind"] == "CustomResourceDefinition":  # a group under k8s.io needs this annotation
            obj["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
        if obj["kind"] == "Deployment":  # the folder's Deployments lack fields that the API server requires
            selected = {"app": obj["metadata"]["name"][:60].strip("-")}
            pod = {**obj["spec"]["template"]["spec"], **pod_spec()}
            obj["spec"] = {
                "selector": {"matchLabels": selected},
                "template": {"metadata": {"labels": selected}, "spec": pod},
            }
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, *objects]


def names_in_rules(objects):
    """Returns, for each account, the `resourceNames` in its cluster-wide rules on the resources of any route."""
    resources = [resource for route in routes.ROUTES for resource in route.resources]
    found = {}
    for (account, place), rules in rights(objects).items():
        on_routes = [rule for rule in rules if any(routes.verbs_given(rule, name, rule["verbs"]) for name in resources)]
        if not place:
            found[account] = {name for rule in on_routes for name in rule.get("resourceNames") or ()}
    return found


def test_it_agrees_with_the_access_reviews_on_every_account(cluster):
    files = sorted(CORPUS.glob("*.yaml"))
    chosen = files[:: max(len(files) // OPERATORS, 1)][:OPERATORS]  # spread evenly over the folder
    objects = [obj for file in chosen for obj in in_namespace(file, file.stem)]
    cluster.kubectl("apply", "--server-side", "-f", "-", input=yaml.safe_dump_all(objects))
    deployments = [obj for obj in objects if obj["kind"] == "Deployment"]
    used = {
        f"{obj['metadata']['namespace']}/{obj['spec']['template']['spec'].get('serviceAccountName') or 'default'}"
        for obj in deployments
    }

    done = cluster.cli("audit", "-o", "json")
    assert by_account(done).keys() == used and json.loads(done.stdout)["unread"] == []
    found = exposure(by_account(done) | by_account(done, "unused") | by_account(done, "kubernetes"))

    # Every account is reviewed that the audit names or that has a ClusterRoleBinding, except nsgate's own.
    stored = [{"kind": "ClusterRole", **obj} for obj in cluster.api.items(f"clusterroles.{RBAC}")]
    stored += [{"kind": "ClusterRoleBinding", **obj} for obj in cluster.api.items(f"clusterrolebindings.{RBAC}")]
    names = {
        account: named
        for account, named in names_in_rules(stored).items()
        if not account.startswith(("None/", "nsgate-"))  # a User or a Group has the namespace None
    }
    accounts = sorted(found.keys() | names.keys())
    assert {account: found.get(account, (False, [])) for account in accounts} == reviewed(cluster, accounts, names)

    ours = exposure(by_account(done))
    print(f"{len(chosen)} operators: {', '.join(file.stem for file in chosen)}")
    readers = sum(reads for reads, _ in ours.values())
    print(f"{len(accounts)} accounts reviewed. {len(ours)} are in use, and {readers} of those read all Secrets")
    print(f"Their routes: {dict(Counter(route for _, opened in ours.values() for route in opened))}")


def test_it_agrees_with_the_report_of_adopt_on_every_operator(tmp_path):
    compared = Counter()
    for file in sorted(CORPUS.glob("*.yaml")):
        config = tmp_path / file.name
        try:
            text, report = run(
                "adopt", "-f", file, "--scope=op", "--selector=op=on", f"--config-out={config}", "-ojson"
            )
        except Problem:
            continue  # it has nothing to scope
        install = run("manifests", "-f", config)[0]
        found = by_account(CliRunner().invoke(app, ["audit", "-f", "-", "-o", "json"], input=f"{text}---\n{install}"))
        for account in json.loads(report)["accounts"]:
            if finding := found.get(account["account"]):
                assert finding["readsAllSecrets"] == account["readsAllSecrets"], file
                assert finding["routes"] == account["routes"], file
                assert finding["verdict"] != "drifted", file
                compared[finding["verdict"]] += 1
    print(dict(compared))
    assert compared["confined"]
