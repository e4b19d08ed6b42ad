"""The smallest install, for one adopted operator: only a keeper and a proxy, with few rights.

The tests run in order on one sandbox, and the last removes the install.
"""

import base64
import json
from datetime import UTC, datetime

import pytest
import yaml

from nsgate.certs.issue import new_ca
from nsgate.certs.secrets import secret_data
from support import RBAC, SYSTEM_NS, becomes, eventually, labels, nsgate, path, scope_config

WIDGETS = "widgets.example.com"
SCOPE = {
    "watch": "namespaced",
    "resources": [WIDGETS, "secrets"],
    "grants": [{"clusterRole": "operator", "serviceAccount": "default/operator"}],
    "viewers": ["default/operator"],
    "drain": {"objects": [WIDGETS], "finalizers": ["example.com/*"]},
}
CONFIG = scope_config(**SCOPE)
CONTROLLERS = ("namespace", "serviceaccount")
BINDINGS = f"rolebindings.{RBAC}"
REGISTRATIONS = [f"{kind}webhookconfigurations.admissionregistration.k8s.io" for kind in ("mutating", "validating")]
HELD = {"finalizers": ["example.com/hold"]}


@pytest.fixture(scope="module")
def operator(cluster):
    cluster.install_crd("Widget")
    rule = {"apiGroups": ["", "example.com"], "resources": ["secrets", "widgets"], "verbs": ["*"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "operator", rules=[rule])
    return cluster.new_account("operator")


def member_with_held_secret(cluster):
    namespace = cluster.api.new_namespace(a="on")
    cluster.api.create("secrets", namespace, "held", meta=HELD)
    eventually(lambda: cluster.status().was_granted("a", namespace))
    return namespace


def problems(cluster):
    """The problems that `nsgate status` reports, except that the operator is not connected: none runs here."""
    found = json.loads(cluster.cli("status", "-o", "json").stdout)["problems"]
    return [f"{row['problem']}: {row['fix']}" for row in found if "is not connected" not in row["problem"]]


def published_cas(cluster):
    """The CA bundle in the operator's namespace, or b"" while there is none."""
    config_map = cluster.api.get("configmaps", "default", "nsgate-ca") or {}
    return config_map.get("data", {}).get("ca.crt", "").encode()


def issued_cas(cluster):
    return secret_data(cluster.api.get("secrets", SYSTEM_NS, "nsgate-tls"))["ca.crt"]


def deployed(cluster):
    return [obj["metadata"]["name"] for obj in cluster.api.items("deployments.apps", SYSTEM_NS)]


def apply_rendered(cluster, *flags):
    cluster.kubectl("apply", "-f", "-", input=nsgate("manifests", "-f", "-", *flags, input=CONFIG).stdout)


def test_the_operator_is_served_by_a_keeper_that_reads_no_members_secret_and_no_registration(cluster, operator):
    namespace = cluster.api.new_namespace(a="on")
    cluster.api.create("secrets", namespace, "s")
    viewer = cluster.behind_proxy(operator.token)
    becomes(lambda: [obj["metadata"]["namespace"] for obj in viewer.items("secrets")], [namespace])
    assert deployed(cluster) == ["nsgate-keeper", "nsgate-proxy"]
    keeper = cluster.client_for(f"{SYSTEM_NS}/nsgate-keeper")
    assert (keeper.may("list", WIDGETS, namespace), keeper.may("list", "secrets", namespace)) == (True, False)
    for resource in REGISTRATIONS:
        assert cluster.api.items(resource) == []
        assert not keeper.may("list", resource) and not keeper.may("patch", resource, name="nsgate")

    becomes(lambda: published_cas(cluster), issued_cas(cluster))
    kubeconfig = yaml.safe_load(cluster.cli("kubeconfig", "--scope=a").stdout)
    assert base64.b64decode(kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]) == issued_cas(cluster)
    becomes(lambda: problems(cluster), [])
    cluster.api.label(namespace, a=None)
    becomes(lambda: cluster.api.items(BINDINGS, namespace), [])
    assert "403" not in cluster.logs("keeper")


def test_a_deleted_member_keeps_its_grants_until_the_secrets_that_the_keeper_cannot_read_are_gone(cluster, operator):
    namespace = member_with_held_secret(cluster)
    cluster.api.delete("namespaces", None, namespace)
    eventually(lambda: "example.com/hold" in json.dumps(cluster.api.get("namespaces", None, namespace)["status"]))
    with cluster.stopped("keeper"):
        cluster.api.patch("configmaps", SYSTEM_NS, "nsgate-status", data={"draining.a": None})
    becomes(lambda: cluster.waiting_for("a", namespace), ["secrets: deletion"])
    operator.patch("secrets", namespace, "held", metadata={"finalizers": None})
    becomes(lambda: cluster.api.get("namespaces", None, namespace), None)


def test_a_finalizer_on_a_secret_is_reported_until_the_config_says_so_and_then_holds_the_drain(cluster, operator):
    namespace = member_with_held_secret(cluster)
    [problem] = problems(cluster)
    assert f"{namespace}/held" in problem and "`finalizers: true`" in problem
    assert "strand" in cluster.cli("plan", "--label", f"{namespace}:a-").stdout
    with_finalizers = scope_config(**{**SCOPE, "resources": [WIDGETS, {"name": "secrets", "finalizers": True}]})
    with cluster.configured(with_finalizers):
        eventually(lambda: "finalizers: true" in cluster.status().data["config.yaml"])
        cluster.api.label(namespace, a=None)
        becomes(lambda: cluster.waiting_for("a", namespace), ["secrets/held: example.com/hold"])
        operator.patch("secrets", namespace, "held", metadata={"finalizers": None})
        becomes(lambda: cluster.api.items(BINDINGS, namespace), [])


def test_a_controller_that_is_run_for_the_scope_names_the_key_that_gives_it_rights(cluster):
    done = cluster.cli("controller", "--scope=a", f"--namespace={SYSTEM_NS}")
    assert done.returncode == 1 and "give the scope `controller: true`" in done.stderr


def test_the_webhook_and_the_controller_come_with_a_tagged_kind_and_are_pruned_without_it(cluster, operator):
    namespace = cluster.api.new_namespace(a="on")
    cas = published_cas(cluster)
    tagging = scope_config(**{**SCOPE, "resources": [WIDGETS, "secrets", {"name": "configmaps", "watch": "tagged"}]})
    assert "deploy nsgate-webhook" in " ".join(cluster.cli("plan", "-f", "-", input=tagging).stdout.split())
    with cluster.configured(tagging):
        probe = path("configmaps", namespace) + "?dryRun=All", {"metadata": {"name": "probe"}}
        becomes(lambda: labels(cluster.api.call("POST", *probe)), {"scope.nsgate.dev/a": "true"})
        cluster.api.create("secrets", namespace, "s")
        becomes(lambda: cluster.states(namespace, "s"), ["present"])

    [unused] = [problem for problem in problems(cluster) if "parts that no scope uses" in problem]
    assert "Deployment nsgate-controller" in unused and "ValidatingWebhookConfiguration nsgate" in unused
    for process in ("webhook", "controller"):
        assert cluster.stop(process) == 0
    assert cluster.cli("prune", "--yes").returncode == 0
    assert deployed(cluster) == ["nsgate-keeper", "nsgate-proxy"]
    assert [obj for resource in REGISTRATIONS for obj in cluster.api.items(resource)] == []
    becomes(lambda: "nsgate-controller" in json.dumps(cluster.api.items(BINDINGS, namespace)), False)
    becomes(lambda: problems(cluster), [])
    assert published_cas(cluster) == cas


def test_a_new_ca_reaches_the_operators_namespace_from_the_keeper_a_bundle_and_another_issuer(cluster, tmp_path):
    # The keeper makes a new CA when the old one's key is gone.
    before = published_cas(cluster)
    cluster.api.delete("secrets", SYSTEM_NS, "nsgate-ca-key")
    eventually(lambda: before != published_cas(cluster) == issued_cas(cluster))

    # With external certificates, the CA comes from --ca-bundle.
    bundled, issued = (new_ca(datetime.now(UTC)).certificate_pem for _ in range(2))
    (tmp_path / "cas.pem").write_bytes(bundled)
    with cluster.stopped("keeper"):
        apply_rendered(cluster, "--external-certificates", f"--ca-bundle={tmp_path / 'cas.pem'}")
    becomes(lambda: published_cas(cluster), bundled)
    assert not cluster.client_for(f"{SYSTEM_NS}/nsgate-keeper").may("get", "secrets", SYSTEM_NS, "nsgate-tls")

    # Without that flag, the CA comes from the Secret that the other issuer writes.
    cluster.api.patch("secrets", SYSTEM_NS, "nsgate-tls", data={"ca.crt": base64.b64encode(issued).decode()})
    apply_rendered(cluster, "--external-certificates")
    becomes(lambda: published_cas(cluster), issued)


def test_status_says_when_cert_manager_issues_nothing_and_uninstall_leaves_nothing(cluster):
    # cert-manager's CRDs are installed, but cert-manager does not run.
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("Certificate", "Issuer"):
        plural = f"{kind.lower()}s"
        spec = {"group": "cert-manager.io", "scope": "Namespaced", "names": {"plural": plural, "kind": kind}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        cluster.api.create(
            "customresourcedefinitions.apiextensions.k8s.io", None, f"{plural}.cert-manager.io", spec=spec
        )
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    apply_rendered(cluster, "--cert-manager")
    cluster.api.delete("secrets", SYSTEM_NS, "nsgate-tls")
    assert any("cert-manager has not issued nsgate-tls" in problem for problem in problems(cluster))

    for process in ("keeper", "proxy"):
        cluster.stop(process)
    issued = cluster.api.get("certificates.cert-manager.io", SYSTEM_NS, "nsgate-ca")["spec"]
    cluster.api.create("secrets", SYSTEM_NS, issued["secretName"], issued["secretTemplate"]["labels"])
    planned = cluster.cli("uninstall", "--leave-manifests", "--dry-run").stdout.splitlines()

    def step_that_deletes(kind):
        return next(step for step, line in enumerate(planned) if line.endswith(f"delete {kind} {SYSTEM_NS}/nsgate-ca"))

    assert step_that_deletes("Certificate") < step_that_deletes("Secret")  # or cert-manager would issue it again
    assert cluster.cli("uninstall", "--yes").returncode == 0
    kinds = "clusterroles,clusterrolebindings,rolebindings,deployments,certificates,validatingadmissionpolicies"
    assert "nsgate" not in cluster.kubectl("get", kinds, "-A", "-o", "name")
