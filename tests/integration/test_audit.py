"""`nsgate audit` on a real API server, with the accounts of tests/cli/accounts.yaml.

The tests run in order: before an adoption, after it, and after drift.
"""

import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from auditing import EXPECTED, by_account, exposure, manifests, may, reviewed
from support import RBAC, becomes, deployment_spec, eventually, nsgate, pod_spec

CONFIG = """
version: 1
scopes:
  - {name: other, namespaces: {selector: other=on}, watch: namespaced, resources: [configmaps]}
"""
WITHOUT = ("controller", "webhook")
CONTROLLERS = ("clusterrole-aggregation", "serviceaccount")
OPERATOR = "boxes/box-operator"
ENFORCE = "pod-security.kubernetes.io/enforce"
BINDINGS = "validatingadmissionpolicybindings.admissionregistration.k8s.io"
RIGHTS = {"apiGroups": [RBAC], "resources": ["*"], "verbs": ["list"]}
WORKLOADS = {"apiGroups": ["apps", "batch"], "resources": ["*"], "verbs": ["list"]}
CORE = {"apiGroups": [""], "resources": ["pods", "replicationcontrollers", "namespaces"], "verbs": ["list"]}


@pytest.fixture(scope="module", autouse=True)
def accounts(cluster):
    for name in ("boxes", "ops", "grouped", "team-a", "team-b", "team-c"):
        cluster.api.create("namespaces", None, name)
    cluster.kubectl("apply", "-f", "-", input=manifests())
    eventually(lambda: cluster.api.get("boxen.example.com"))
    for namespace in ("team-a", "team-b"):
        cluster.api.create("boxen.example.com", namespace, "box", apiVersion="example.com/v1", kind="Box")
    cluster.api.create("services", "team-c", "web", spec={"clusterIP": "None"})
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    cluster.api.create("ingresses.networking.k8s.io", "team-c", "web", spec={"defaultBackend": backend})
    for account in ("ops/aggregated", "ops/editor"):
        eventually(lambda account=account: may(cluster, account, "get", "secrets"))


def audit(cluster):
    return cluster.cli("audit", "-o", "json")


def audit_with(cluster, name, rules):
    """Runs the audit as a new account that has just these rules."""
    client = cluster.new_account(name, rules)
    eventually(lambda: client.may("list", f"{rules[0]['resources'][0]}.{rules[0]['apiGroups'][0]}"))
    return nsgate("audit", "-o", "json", "--kubeconfig", cluster.kubeconfig_for(f"default/{name}"))


def unread(done):
    """What the audit could not read, with the reasons."""
    return {entry["what"]: entry["reason"] for entry in json.loads(done.stdout)["unread"]}


def test_it_agrees_with_the_access_reviews_and_finds_the_work(cluster):
    done = audit(cluster)
    found = by_account(done)
    assert (done.returncode, done.stderr) == (1, "")
    assert exposure(found) == EXPECTED == reviewed(cluster, list(EXPECTED))
    worst, *_, best = found
    assert (worst, best) == ("ops/root", "ops/local")
    assert found[OPERATOR]["namespacesInUse"] == ["team-a", "team-b"]
    assert found["ops/ingress"]["namespacesInUse"] == ["team-c"]
    assert not found["ops/root"]["isUseKnown"] and not found["kube-system/mirror"]["isUseKnown"]
    assert found["ops/local"]["readsSecretsIn"] == ["ops"]
    assert [fix["command"] for fix in found[OPERATOR]["fixes"]] == [
        "nsgate adopt --deployment boxes/box-operator --scope box --on-demand --config-out scopes/box.yaml > box.yaml"
    ]
    [together] = found["ops/ingress"]["fixes"]
    assert together in found["ops/root"]["fixes"]
    assert all(
        part in together["command"] for part in ("--deployment ops/ingress ", "--deployment ops/root ", "--selector")
    )


def test_a_terminal_shows_progress_and_the_report_stays_clean(cluster):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nsgate.cli", "audit", "--kubeconfig", cluster.kubeconfig]
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env, text=True) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # a closed terminal raises EIO
            while data := terminal.read(4096):
                shown += data
        report = process.stdout.read()
    assert b"Reading " in shown and "\x1b" not in report
    total = len(cluster.api.items("namespaces"))
    assert f"EXPOSED  {OPERATOR}: reads Secrets in {total} namespaces, has work in 2\n" in report


def test_it_needs_no_write_and_no_secret(cluster):
    others = {"apiGroups": ["example.com", "networking.k8s.io"], "resources": ["*"], "verbs": ["list"]}
    config = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["nsgate"], "verbs": ["get"]}
    done = audit_with(cluster, "reader", [RIGHTS, WORKLOADS, CORE, others, config])
    assert exposure(by_account(done)) == EXPECTED and json.loads(done.stdout)["complete"]
    assert "secrets" not in unread(done)  # not even tried, although kube-system/mirror works only on Secrets
    assert by_account(done)[OPERATOR]["namespacesInUse"] == ["team-a", "team-b"]


def test_objects_that_cannot_be_listed_are_not_taken_for_none(cluster):
    done = audit_with(cluster, "no-objects", [RIGHTS, WORKLOADS, CORE])
    assert unread(done)["boxen.example.com"] == unread(done)["ConfigMap nsgate-system/nsgate"] == "forbidden"
    assert exposure(by_account(done)) == EXPECTED and not by_account(done)[OPERATOR]["isUseKnown"]


def test_no_account_is_safe_while_the_bindings_cannot_be_read(cluster):
    done = audit_with(cluster, "no-rbac", [WORKLOADS, CORE])
    assert done.returncode == 3 and not json.loads(done.stdout)["complete"]
    assert unread(done)[f"clusterrolebindings.{RBAC}"] == "forbidden"
    verdicts = {account: finding["verdict"] for account, finding in by_account(done).items()}
    assert verdicts == dict.fromkeys(EXPECTED, "unknown")


def test_bindings_alone_still_show_an_admin(cluster):
    done = audit_with(cluster, "only-bindings", [{**RIGHTS, "resources": ["clusterrolebindings"]}])
    found = by_account(done)
    assert (done.returncode, found["ops/root"]["verdict"], found[OPERATOR]["verdict"]) == (1, "exposed", "unknown")
    assert json.loads(done.stdout)["namespaces"] is None and "deployments.apps" in unread(done)


def test_every_kind_of_workload_counts_and_an_old_revision_does_not(cluster):
    def template(account):
        spec = {**pod_spec(), "serviceAccountName": account, "restartPolicy": "Never"}
        return {"metadata": {"labels": {"app": "x"}}, "spec": spec}

    owner = {"apiVersion": "example.com/v1", "kind": "Box", "name": "box", "uid": "1", "controller": True}
    owned = {"ownerReferences": [owner]}
    cluster.api.create("serviceaccounts", "team-a", "operand")
    cluster.api.create("pods", "team-a", "operand", meta=owned, spec=template("operand")["spec"])
    job = {"spec": {"template": template("nightly")}}
    cluster.api.create("cronjobs.batch", "team-a", "nightly", spec={"schedule": "@daily", "jobTemplate": job})
    revision = yaml.safe_load(manifests().rpartition("---\n")[2])["spec"]  # that of the last Deployment
    cluster.api.create("replicasets.apps", "team-a", "old", meta=owned, spec=revision)
    found = {account: finding["workloads"] for account, finding in by_account(audit(cluster)).items()}
    assert {account: found[account] for account in found.keys() - EXPECTED.keys()} == {
        "team-a/operand": ["Pod/operand"],
        "team-a/nightly": ["CronJob/nightly"],
    }


def test_an_add_on_of_kubernetes_is_set_apart_until_it_is_given_more(cluster):
    def bind(name, role):
        cluster.kubectl("create", "clusterrolebinding", name, "--clusterrole", role, "--serviceaccount=kube-system:dns")

    cluster.api.create("deployments.apps", "kube-system", "dns", spec=deployment_spec(serviceAccountName="dns"))
    bind("system:coredns", "view")
    assert "kube-system/dns" in by_account(audit(cluster), "kubernetes")
    bind("more", "edit")
    assert by_account(audit(cluster))["kube-system/dns"]["verdict"] == "exposed"


def test_an_adopted_operator_is_confined_and_its_privileged_members_are_named(cluster, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(CONFIG)
    flags = "--scope=box", "--selector=box=on", f"--config-out={config}", f"--account={OPERATOR}"
    adopted = nsgate("adopt", *flags, input=manifests())
    assert adopted.returncode == 0, adopted.stderr
    cluster.apply(config)
    cluster.kubectl("apply", "-f", "-", input=adopted.stdout)
    for namespace, level in (("team-a", None), ("team-b", "baseline"), ("team-c", "privileged")):
        cluster.api.label(namespace, **{"box": "on", ENFORCE: level})
    becomes(lambda: by_account(audit(cluster))[OPERATOR]["readsSecretsIn"], ["boxes", "team-a", "team-b", "team-c"])

    done = audit(cluster)
    found = by_account(done)[OPERATOR]
    assert (found["verdict"], found["scope"], found["routes"], found["fixes"]) == ("confined", "box", [], [])
    assert found["namespacesInUse"] == ["team-a", "team-b"]
    assert json.loads(done.stdout)["privilegedMembers"] == [
        {"namespace": "team-a", "level": None, "scopes": ["box"]},
        {"namespace": "team-c", "level": "privileged", "scopes": ["box"]},
    ]

    # The report's own `kubectl label` command mends those members.
    [command] = [line for line in cluster.cli("audit").stdout.splitlines() if "kubectl label" in line]
    cluster.kubectl(*shlex.split(command)[1:])
    assert json.loads(audit(cluster).stdout)["privilegedMembers"] == []


def test_it_has_drifted_once_its_policy_is_not_enforced_or_its_role_is_back(cluster):
    cluster.api.patch(BINDINGS, None, "nsgate-adopted-labels", spec={"validationActions": ["Warn"]})
    found = by_account(audit(cluster))[OPERATOR]
    assert (found["verdict"], found["readsAllSecrets"], found["routes"]) == ("drifted", False, ["namespace-labels"])
    assert [fix["command"].split()[:2] for fix in found["fixes"]] == [["nsgate", "manifests"]]

    cluster.api.patch(BINDINGS, None, "nsgate-adopted-labels", spec={"validationActions": ["Deny"]})
    cluster.kubectl("apply", "-f", "-", input=manifests())
    account, found = next(iter(by_account(audit(cluster)).items()))
    assert (account, found["verdict"], found["readsAllSecrets"], found["routes"]) == (OPERATOR, "drifted", True, [])
    assert [fix["command"] for fix in found["fixes"]] == [
        "nsgate adopt --deployment boxes/box-operator --scope box --config-out scopes/box.yaml > box.yaml"
    ]
