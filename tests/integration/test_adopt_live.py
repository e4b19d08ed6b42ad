"""Adopting an operator that runs in the cluster, with members on demand. The tests run in order."""

import json
from types import SimpleNamespace

import pytest
import yaml

from support import RBAC, eventually, path

CONFIG = """
version: 1
scopes:
  - {name: other, namespaces: {selector: other=on}, watch: namespaced, resources: [configmaps]}
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount", "clusterrole-aggregation")
WIDGETS = "widgets.example.com"
OPERATOR = """
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: op, namespace: ops}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: neighbour, namespace: elsewhere}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: op}
    rules:
      - {apiGroups: [""], resources: [secrets, nodes], verbs: [get, list, watch]}
      - {apiGroups: [example.com], resources: [widgets, widgets/status], verbs: [get, list, watch, update]}
      - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, patch]}
      - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [patch]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: op}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: op}
    subjects: [{kind: ServiceAccount, name: op, namespace: ops}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: op-view}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:heapster"}
    subjects: [{kind: ServiceAccount, name: op, namespace: ops}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: op-edit}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: ServiceAccount, name: op, namespace: ops}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: op
      namespace: ops
      annotations: {meta.helm.sh/release-name: widgets, meta.helm.sh/release-namespace: ops}
    spec: &spec
      selector: {matchLabels: {app: op}}
      template:
        metadata: {labels: {app: op}}
        spec: {serviceAccountName: op, containers: [{name: main, image: none}]}
  - {apiVersion: apps/v1, kind: Deployment, metadata: {name: op-webhook, namespace: ops}, spec: *spec}
  - apiVersion: v1
    kind: Service
    metadata: {name: op, namespace: ops}
    spec: {selector: {app: op}, ports: [{port: 443}]}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata: {name: op}
    webhooks:
      - name: op.example.com
        clientConfig: {service: {name: op, namespace: ops}}
        admissionReviewVersions: [v1]
        sideEffects: None
"""
APPLY = "apply", "--server-side", "--force-conflicts", "-f", "-"
ADDED_KINDS = "clusterrolebindings,clusterroles,rolebindings,roles"


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    """The operator runs cluster-wide. Another program is bound to its role, and another's CRD is installed."""
    cluster.install_crd("Widget")
    for namespace in ("ops", "elsewhere", "busy", "idle"):
        cluster.api.create("namespaces", None, namespace)
    cluster.kubectl("apply", "--field-manager=helm", "--server-side", "-f", "-", input=OPERATOR)
    cluster.kubectl(
        "create", "clusterrolebinding", "shared", "--clusterrole=op", "--serviceaccount=elsewhere:neighbour"
    )
    cluster.api.create(WIDGETS, "busy", "one", apiVersion="example.com/v1", kind="Widget")
    config = tmp_path_factory.mktemp("scopes") / "w.yaml"

    def adopt(*flags):
        done = cluster.cli("adopt", "--deployment=ops/op", "--scope=w", f"--config-out={config}", "-o", "json", *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout, json.loads(done.stderr)

    clients = {name: cluster.client_for(f"{home}/{name}") for home, name in (("ops", "op"), ("elsewhere", "neighbour"))}
    return SimpleNamespace(adopt=adopt, config=config, **clients)


def reach(client):
    return [
        namespace for namespace in ("ops", "busy", "idle", "kube-system") if client.may("list", "secrets", namespace)
    ]


def kinds_and_names(manifests):
    return {(obj["kind"], obj["metadata"]["name"]) for obj in yaml.safe_load_all(manifests)}


@pytest.mark.parametrize(
    ("given", "message"),
    [("op", "is not NAMESPACE/NAME"), ("ops/opp", 'did you mean "op"?'), ("nowhere/op", "it has none")],
)
def test_a_deployment_that_cannot_be_found_is_named(cluster, running, given, message):
    done = cluster.cli("adopt", f"--deployment={given}", "--scope=w", "--on-demand", f"--config-out={running.config}")
    assert done.returncode and message in done.stderr
    assert not running.config.exists()


def test_the_operator_is_held_to_the_namespaces_with_its_objects_and_no_other_program_loses_a_right(cluster, running):
    kubernetes_role = cluster.api.get(f"clusterroles.{RBAC}", None, "system:heapster")
    manifests, report = running.adopt("--on-demand")
    assert report["managedBy"] == ["Helm (release ops/widgets)"]
    assert "would undo the change at its next upgrade" in report["warnings"][0]
    assert (report["openRoutes"], report["unknownKinds"]) == (["own-webhook"], [])
    assert {("Deployment", "op"), ("Deployment", "op-webhook")} <= kinds_and_names(manifests)
    assert not {kind for kind, _ in kinds_and_names(manifests)} & {"Service", "CustomResourceDefinition"}
    assert "resourceVersion" not in manifests
    [scope] = yaml.safe_load(running.config.read_text())["scopes"]
    assert scope["namespaces"] == {"holding": [WIDGETS]}

    cluster.apply(running.config)
    cluster.kubectl(*APPLY, input=manifests)
    eventually(lambda: reach(running.op) == ["ops", "busy"])
    assert running.op.may("list", "nodes") and not running.op.may("list", "pods")
    assert running.op.may("patch", "customresourcedefinitions.apiextensions.k8s.io", name=WIDGETS)
    assert not running.op.may("patch", "customresourcedefinitions.apiextensions.k8s.io", name="others.example.org")
    assert running.op.may("create", "pods", "busy") and not running.op.may("impersonate", "serviceaccounts", "busy")
    assert running.neighbour.may("list", "secrets")
    assert running.neighbour.may("patch", "customresourcedefinitions.apiextensions.k8s.io")
    assert cluster.api.get(f"clusterroles.{RBAC}", None, "system:heapster") == kubernetes_role


def test_adopting_it_again_changes_nothing(cluster, running):
    before = running.config.read_text(), running.config.with_name("w.before.txt").read_text()
    generation = cluster.api.get("deployments.apps", "ops", "op")["metadata"]["generation"]
    manifests, _ = running.adopt()
    assert {kind for kind, _ in kinds_and_names(manifests)} == {"Deployment"}
    assert (running.config.read_text(), running.config.with_name("w.before.txt").read_text()) == before
    cluster.kubectl(*APPLY, input=manifests)
    assert cluster.api.get("deployments.apps", "ops", "op")["metadata"]["generation"] == generation


def test_the_same_command_confines_it_again_after_an_upgrade_gave_its_rights_back(cluster, running):
    upgraded = OPERATOR.replace("[secrets, nodes]", "[secrets, nodes, configmaps]")
    cluster.kubectl(*APPLY, "--field-manager=helm", input=upgraded)
    eventually(lambda: running.op.may("list", "secrets"))
    manifests, _ = running.adopt()
    cluster.apply(running.config)
    cluster.kubectl(*APPLY, input=manifests)
    eventually(lambda: reach(running.op) == ["ops", "busy"] and running.op.may("list", "configmaps", "busy"))
    assert not running.op.may("list", "pods")
    assert running.neighbour.may("list", "configmaps")


def test_the_saved_objects_undo_it(cluster, running):
    done = cluster.cli("adopt", "--undo", "--scope=w", f"--config-out={running.config}")
    assert "w.before.txt" in done.stderr
    cluster.kubectl(*APPLY, input=running.config.with_name("w.before.txt").read_text())
    eventually(lambda: running.op.may("list", "secrets") and running.op.may("list", "pods"))
    assert "nsgate" not in json.dumps(cluster.api.call("GET", path("deployments.apps", "ops", "op"))["spec"])


def test_an_operator_that_shares_a_role_with_an_undone_one_is_reported_and_confined_again(cluster, running, tmp_path):
    cluster.kubectl("delete", ADDED_KINDS, "-A", "-l", "nsgate.dev/adoption")
    cluster.kubectl("create", "deployment", "neighbour", "--image=none", "-n", "elsewhere")
    cluster.kubectl("set", "serviceaccount", "deployment/neighbour", "neighbour", "-n", "elsewhere")

    def adopt(deployment, scope, *flags):
        config = f"--config-out={tmp_path / scope}.yaml"
        done = cluster.cli("adopt", f"--deployment={deployment}", f"--scope={scope}", config, *flags)
        assert done.returncode == 0, done.stderr
        cluster.apply(tmp_path)
        cluster.kubectl(*APPLY, input=done.stdout)

    def undo(scope):
        steps = cluster.cli("adopt", "--undo", f"--scope={scope}", f"--config-out={tmp_path / scope}.yaml").stderr
        assert "4. Run `nsgate status`" in steps
        cluster.kubectl(*APPLY, input=(tmp_path / f"{scope}.before.txt").read_text())
        cluster.apply(tmp_path)
        assert cluster.cli("prune", "--yes").returncode == 0
        cluster.kubectl("delete", ADDED_KINDS, "-A", "-l", f"nsgate.dev/adoption={scope}")

    adopt("ops/op", "first", "--on-demand")
    adopt("elsewhere/neighbour", "second", "--on-demand")
    eventually(lambda: reach(running.neighbour) == ["busy"])

    undo("first")
    assert running.neighbour.may("list", "secrets", "busy")
    assert "elsewhere/neighbour has cluster-wide rights" in " ".join(cluster.cli("status").stdout.split())

    adopt("elsewhere/neighbour", "second")
    eventually(lambda: reach(running.neighbour) == ["busy"])
    assert running.op.may("list", "secrets") and running.op.may("list", "pods")

    undo("second")
    for account in (running.op, running.neighbour):
        assert account.may("list", "secrets")
        assert account.may("patch", "customresourcedefinitions.apiextensions.k8s.io")
