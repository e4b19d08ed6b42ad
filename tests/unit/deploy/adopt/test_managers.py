"""How `nsgate adopt` tells which tool manages a running operator, and which CRDs are the operator's own."""

import pytest

from nsgate.deploy.adopt.identify.own_kinds import own_crds
from nsgate.deploy.adopt.read.managers import managers_of

HELM = {"meta.helm.sh/release-name": "op", "meta.helm.sh/release-namespace": "ops"}
INSTANCE = {"app.kubernetes.io/instance": "op"}


def flux(controller):
    return {f"{controller}.toolkit.fluxcd.io/name": "op", f"{controller}.toolkit.fluxcd.io/namespace": "flux"}


@pytest.mark.parametrize(
    ("meta", "title"),
    [
        ({"labels": INSTANCE, "managedFields": [{"manager": "kubectl"}]}, None),
        ({"labels": INSTANCE, "annotations": HELM}, "Helm (release ops/op)"),
        ({"labels": flux("helm"), "annotations": HELM}, "Flux (HelmRelease flux/op)"),
        ({"labels": flux("kustomize")}, "Flux (Kustomization flux/op)"),
        ({"labels": INSTANCE, "managedFields": [{"manager": "argocd-controller"}]}, "Argo CD (Application op)"),
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "app:apps/Deployment:ops/op"}},
            "Argo CD (Application app)",
        ),
        ({"labels": {"olm.owner": "op.v1"}}, "OLM (op.v1)"),
        ({"ownerReferences": [{"kind": "Addon", "name": "op", "controller": True}]}, "The controller of Addon op"),
    ],
)
def test_the_manager_is_named_once(meta, title):
    assert [manager.title for manager in managers_of([{"metadata": meta}] * 2)] == ([title] if title else [])


def test_an_operator_owns_its_releases_crds_and_those_it_is_the_controller_of_and_none_that_it_only_uses():
    def rule(group, resource, verb="update"):
        return {"apiGroups": [group], "resources": [resource], "verbs": [verb]}

    rules = [
        rule("served.example.com", "sites/status"),
        rule("wild.example.com", "*"),
        rule("used.example.com", "gadgets"),
        rule("read.example.com", "books/status", "get"),
        rule("monitoring.coreos.com", "*"),
        rule("monitoring.coreos.com", "podmonitors/finalizers"),
        rule("gateway.networking.k8s.io", "gateways/status"),
        rule("*", "*", "*"),
    ]
    own = ["pages.served.example.com", "sites.served.example.com", "things.wild.example.com"]
    others = ["gadgets.used.example.com", "books.read.example.com", "podmonitors.monitoring.coreos.com"]
    crds = [{"name": name} for name in (*own, *others, "gateways.gateway.networking.k8s.io")]
    crds.append({"name": "shipped.example.org", "annotations": HELM})
    found = own_crds(crds, [{"rules": rules}], [{"metadata": {"annotations": HELM}}])
    assert found == sorted([*own, "shipped.example.org"])
