"""Letting a Pod through its own egress policies, to the proxy and to the cluster's DNS.

A Pod that no NetworkPolicy selects for egress may connect anywhere. Once one does, the Pod may connect only where one
of its policies allows. So the operator's policies stay as they are, and a further one allows what they lack. That one
selects only Pods that a given policy selects already, and therefore never cuts a Pod off.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from msgspec import Struct

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.deploy.adopt.identify.workloads import check_shape, may_share_namespace, template_of
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import Additions, hook_annotations

_API_VERSION = "networking.k8s.io/v1"
_PREFIX = "nsgate-egress-"
_DNS_PORT = 53
_OPENSHIFT_DNS_PORT = 5353  # a policy is matched against the port of the Pod, not that of its Service
_FOREIGN_POLICIES = {
    "cilium.io": ("CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy"),
    "projectcalico.org": ("NetworkPolicy", "GlobalNetworkPolicy"),
    "crd.projectcalico.org": ("NetworkPolicy", "GlobalNetworkPolicy"),
    "policy.networking.k8s.io": ("AdminNetworkPolicy", "BaselineAdminNetworkPolicy", "ClusterNetworkPolicy"),
    "networking.istio.io": ("Sidecar",),
}


class _Requirement(Struct):
    key: str
    operator: str
    values: list[str] | None = None


class _Selector(Struct, rename="camel"):
    match_labels: Json | None = None
    match_expressions: list[_Requirement] | None = None


class _Port(Struct, rename="camel"):
    port: int | str | None = None
    end_port: int | None = None


class _Rule(Struct):
    ports: list[_Port] | None = None


class _PolicySpec(Struct, rename="camel"):
    pod_selector: _Selector | None = None
    policy_types: list[str] | None = None
    egress: list[_Rule] | None = None


class _Policy(NamedTuple):
    """A NetworkPolicy of the input, with its whole `spec`."""

    manifest: Manifest
    spec: Json


def allow_proxy(workload: Manifest, manifests: list[Manifest], system_ns: str, additions: Additions) -> Iterator[str]:
    """Adds a NetworkPolicy for the workload if those in the input may block it, and names policies of other kinds."""
    nearby = [manifest for manifest in manifests if may_share_namespace(manifest, workload)]
    for manifest in filter(_is_foreign_egress_policy, nearby):
        yield (
            f"may be selected by {manifest.obj['kind']} {manifest.name}, which must then allow DNS, "
            f"and port {install.TLS_PORT} of the proxy in {system_ns}"
        )
    policies = _egress_policies(workload, nearby)
    given_rules = [rule for policy in policies for rule in policy.spec.get("egress") or ()]
    missing_rules = _missing_rules(given_rules, system_ns)
    if not policies or not missing_rules:
        return
    added = _new_policy(workload, policies[0], missing_rules, additions)
    _put(added, policies[0].manifest, nearby)
    yield (
        f"has its egress limited by NetworkPolicy {policies[0].manifest.name}. "
        f"The added NetworkPolicy {added.name} lets it reach the proxy; delete the two together"
    )


def _is_network_policy(manifest: Manifest) -> bool:
    return manifest.kind == "NetworkPolicy" and manifest.obj["apiVersion"] == _API_VERSION


def _is_foreign_egress_policy(manifest: Manifest) -> bool:
    group = manifest.obj["apiVersion"].partition("/")[0]
    if manifest.obj["kind"] not in _FOREIGN_POLICIES.get(group, ()):
        return False
    spec = manifest.obj.get("spec")
    has_only_ingress = isinstance(spec, dict) and "ingress" in spec and not {"egress", "egressDeny"} & spec.keys()
    return not has_only_ingress


def _egress_policies(workload: Manifest, manifests: list[Manifest]) -> list[_Policy]:
    """The operator's own NetworkPolicies that limit the egress of the workload's Pods."""
    policies = []
    for manifest in filter(_is_network_policy, manifests):
        if manifest.name.startswith(_PREFIX):
            continue
        spec = manifest.whole().get("spec") or {}
        check_shape(spec, _PolicySpec, f"the spec of NetworkPolicy {manifest.name}")
        # Without policyTypes, a policy limits egress if it has a rule for egress.
        limits_egress = "Egress" in spec["policyTypes"] if spec.get("policyTypes") else bool(spec.get("egress"))
        if limits_egress and _selects(spec.get("podSelector") or {}, _pod_labels(workload)):
            policies.append(_Policy(manifest, spec))
    return policies


def _pod_labels(workload: Manifest) -> Json:
    template = template_of(workload) or {}
    return (template.get("metadata") or {}).get("labels") or {}


def _selects(selector: Json, labels: Json) -> bool:
    wanted_labels = selector.get("matchLabels") or {}
    if not wanted_labels.items() <= labels.items():
        return False
    return all(_meets(requirement, labels) for requirement in selector.get("matchExpressions") or ())


def _meets(requirement: Json, labels: Json) -> bool:
    has_key = requirement["key"] in labels
    has_value = has_key and labels[requirement["key"]] in (requirement.get("values") or ())
    outcomes = {"In": has_value, "NotIn": not has_value, "Exists": has_key, "DoesNotExist": not has_key}
    return outcomes.get(requirement["operator"], False)


def _missing_rules(given_rules: list[Json], system_ns: str) -> list[Json]:
    """The rules for the proxy and for DNS, less those whose port the given rules open to every destination."""
    rules = []
    if not _open_everywhere(given_rules, "TCP", install.TLS_PORT):
        proxy = _peer(system_ns, {**install.LABELS, "app.kubernetes.io/component": "proxy"})
        rules.append({"to": [proxy], "ports": [{"protocol": "TCP", "port": install.TLS_PORT}]})
    if not _open_everywhere(given_rules, "UDP", _DNS_PORT):
        rules.append(_dns_rule(_peer("kube-system", {"k8s-app": "kube-dns"}), _DNS_PORT))
    if rules and not _open_everywhere(given_rules, "UDP", _OPENSHIFT_DNS_PORT):
        rules.append(_dns_rule(_peer("openshift-dns", {}), _OPENSHIFT_DNS_PORT))
    return rules


def _open_everywhere(rules: list[Json], protocol: str, number: int) -> bool:
    """A rule with `to` never counts, as network plugins differ on whether an `ipBlock` covers Pods."""
    for rule in rules:
        if rule.get("to"):
            continue
        if not rule.get("ports") or any(_covers(port, protocol, number) for port in rule["ports"]):
            return True
    return False


def _covers(port: Json, protocol: str, number: int) -> bool:
    if (port.get("protocol") or "TCP") != protocol:
        return False
    first = port.get("port")
    if first is None:
        return True
    return isinstance(first, int) and first <= number <= (port.get("endPort") or first)


def _peer(namespace: str, pod_labels: Json) -> Json:
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    if pod_labels:
        peer["podSelector"] = {"matchLabels": pod_labels}
    return peer


def _dns_rule(peer: Json, number: int) -> Json:
    return {"to": [peer], "ports": [{"protocol": protocol, "port": number} for protocol in ("UDP", "TCP")]}


def _new_policy(workload: Manifest, given: _Policy, rules: list[Json], additions: Additions) -> Manifest:
    """The policy has the namespace, labels and hooks of `given`, so that Helm or Argo CD treats both alike."""
    workload_name = workload.name or str(workload.obj["metadata"].get("generateName", "")).rstrip("-.")
    meta = {
        "name": f"{_PREFIX}{workload.kind.lower()}-{workload_name}",
        "namespace": given.manifest.namespace,
        "labels": given.manifest.labels,
        "annotations": hook_annotations(given.manifest),
    }
    selector = deepcopy(given.spec.get("podSelector") or {})
    selector["matchLabels"] = {**(selector.get("matchLabels") or {}), **_lasting_labels(workload)}
    spec = {"podSelector": selector, "policyTypes": ["Egress"], "egress": rules}
    return additions.new("NetworkPolicy", meta, {"apiVersion": _API_VERSION, "spec": spec})


def _lasting_labels(workload: Manifest) -> Json:
    """The labels in the workload's selector, which its old and its new Pods share during a rollout."""
    match workload.obj["spec"]:
        case {"selector": {"matchLabels": dict(labels)}} if labels:
            return labels
    return _pod_labels(workload)


def _put(added: Manifest, given: Manifest, manifests: list[Manifest]) -> None:
    """Writes `added` after `given`, or in place of the policy that an earlier adoption added for the workload."""
    for manifest in (*manifests, *given.followers):
        if _is_network_policy(manifest) and manifest.name == added.name:
            manifest.obj = added.obj
            return
    given.followers.append(added)
