"""Lets an operator's Pods reach the proxy and the cluster's DNS, where the operator's NetworkPolicies block that.

A Pod that no NetworkPolicy selects for egress may connect anywhere. A selected Pod may connect only where one
of its policies allows. So the operator's policies stay as they are, and a new policy allows what they lack. The new
policy selects only Pods that one of the operator's policies selects already, and therefore never cuts a Pod off.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from msgspec import Struct

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.deploy.adopt.identify.workloads import may_share_namespace, template_of
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import NewObjects
from nsgate.deploy.adopt.read import schemas

_API_VERSION = "networking.k8s.io/v1"
_PREFIX = "nsgate-egress-"
_DNS_PORT = 53
_OPENSHIFT_DNS_PORT = 5353  # a policy is matched against the port of the Pod, not that of its Service
# The policies of network plugins and service meshes, by API group. Adoption only warns of these.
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


def allow_proxy(
    workload: Manifest, manifests: list[Manifest], system_ns: str, new_objects: NewObjects
) -> Iterator[str]:
    """Adds a NetworkPolicy for the workload if those in the input may block it, and names policies of other kinds."""
    nearby = [manifest for manifest in manifests if may_share_namespace(manifest, workload)]
    for manifest in filter(_is_foreign_egress_policy, nearby):
        yield (
            f"may be selected by {manifest.obj['kind']} {manifest.name}. If so, that policy must allow DNS, "
            f"and port {install.TLS_PORT} of the proxy in namespace {system_ns}"
        )
    policies = _egress_policies(workload, nearby)
    given_rules: list[Json] = []
    for policy in policies:
        given_rules += policy.spec.get("egress") or ()
    missing_rules = _missing_rules(given_rules, system_ns)
    if not policies or not missing_rules:
        return
    limiting = policies[0]
    added = _new_policy(workload, limiting, missing_rules, new_objects)
    _insert(added, limiting.manifest, nearby)
    yield (
        f"has its egress limited by NetworkPolicy {limiting.manifest.name}. The new NetworkPolicy {added.name} lets "
        "its Pods reach the proxy. If you delete the first policy, delete the new policy too"
    )


def _is_network_policy(manifest: Manifest) -> bool:
    return manifest.kind == "NetworkPolicy" and manifest.obj["apiVersion"] == _API_VERSION


def _is_foreign_egress_policy(manifest: Manifest) -> bool:
    group = manifest.obj["apiVersion"].partition("/")[0]
    if manifest.obj["kind"] not in _FOREIGN_POLICIES.get(group, ()):
        return False
    spec = manifest.obj.get("spec")
    if not isinstance(spec, dict):
        return True
    has_egress = "egress" in spec or "egressDeny" in spec
    return has_egress or "ingress" not in spec


def _egress_policies(workload: Manifest, manifests: list[Manifest]) -> list[_Policy]:
    """Returns the operator's own NetworkPolicies that limit the egress of the workload's Pods."""
    policies = []
    for manifest in filter(_is_network_policy, manifests):
        if manifest.name.startswith(_PREFIX):
            continue
        spec = manifest.load_fully().get("spec") or {}
        schemas.check(spec, _PolicySpec, f"the spec of NetworkPolicy {manifest.name}")
        if _limits_egress(spec) and _selects(spec.get("podSelector") or {}, _pod_labels(workload)):
            policies.append(_Policy(manifest, spec))
    return policies


def _limits_egress(spec: Json) -> bool:
    if spec.get("policyTypes"):
        return "Egress" in spec["policyTypes"]
    return bool(spec.get("egress"))  # without policyTypes, a policy limits egress if it has a rule for egress


def _pod_labels(workload: Manifest) -> Json:
    template = template_of(workload) or {}
    metadata = template.get("metadata") or {}
    return metadata.get("labels") or {}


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
    """Returns the rules for the proxy and for DNS, without those whose port is open to every destination already."""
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
    """Whether the rules open a port to every destination.

    A rule with `to` never counts, as network plugins differ on whether an `ipBlock` covers Pods.
    """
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
    if not isinstance(first, int):
        return False  # the port is given by a name
    last = port.get("endPort") or first
    return first <= number <= last


def _peer(namespace: str, pod_labels: Json) -> Json:
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    if pod_labels:
        peer["podSelector"] = {"matchLabels": pod_labels}
    return peer


def _dns_rule(peer: Json, number: int) -> Json:
    return {"to": [peer], "ports": [{"protocol": protocol, "port": number} for protocol in ("UDP", "TCP")]}


def _new_policy(workload: Manifest, given: _Policy, rules: list[Json], new_objects: NewObjects) -> Manifest:
    """Returns a policy with the namespace, labels and hooks of `given`, so that Helm or Argo CD treats both alike."""
    workload_name = workload.name or str(workload.obj["metadata"].get("generateName", "")).rstrip("-.")
    meta = {
        "name": f"{_PREFIX}{workload.kind.lower()}-{workload_name}",
        "namespace": given.manifest.namespace,
        "labels": given.manifest.labels,
        "annotations": given.manifest.hook_annotations,
    }
    selector = deepcopy(given.spec.get("podSelector") or {})
    given_labels = selector.get("matchLabels") or {}
    selector["matchLabels"] = {**given_labels, **_lasting_labels(workload)}
    spec = {"podSelector": selector, "policyTypes": ["Egress"], "egress": rules}
    return new_objects.make("NetworkPolicy", meta, {"apiVersion": _API_VERSION, "spec": spec})


def _lasting_labels(workload: Manifest) -> Json:
    """Returns the labels in the workload's selector, which its old and its new Pods share during a rollout."""
    match workload.obj["spec"]:
        case {"selector": {"matchLabels": dict(labels)}} if labels:
            return labels
    return _pod_labels(workload)


def _insert(added: Manifest, given: Manifest, manifests: list[Manifest]) -> None:
    """Writes `added` after `given`, or in place of the policy that an earlier adoption added for the workload."""
    for manifest in (*manifests, *given.additions):
        if _is_network_policy(manifest) and manifest.name == added.name:
            manifest.obj = added.obj
            return
    given.additions.append(added)
