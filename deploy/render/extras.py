"""Renders the optional objects that the Helm values turn on: monitoring, NetworkPolicies and a FlowSchema."""

from importlib.resources import files

from nsgate.core.base.yamlio import Json, load_yaml
from nsgate.core.kube.kinds import NETWORK_POLICIES, built_in
from nsgate.core.model import install
from nsgate.deploy.render.objects import manifest
from nsgate.deploy.render.slots import If
from nsgate.deploy.render.workloads import SERVERS, labels_of

_MONITORING = "monitoring.coreos.com/v1"
_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"
# The kinds of all these objects, which `nsgate uninstall` looks for.
KINDS = (
    built_in(_MONITORING, "ServiceMonitor"),
    built_in(_MONITORING, "PrometheusRule"),
    NETWORK_POLICIES,
    built_in(_FLOW_CONTROL, "FlowSchema"),
    built_in(_FLOW_CONTROL, "PriorityLevelConfiguration"),
)


def optional_objects(processes: list[str], system_ns: str) -> list[If]:
    objects = [If("serviceMonitor.enabled", _service_monitor(system_ns)), If("alerts.enabled", _alerts(system_ns))]
    for process in processes:
        objects.append(If("networkPolicy.enabled", _network_policy(process, system_ns)))
    objects.append(If("flowSchema.enabled", _priority_level()))
    objects.append(If("flowSchema.enabled", _flow_schema(system_ns)))
    return objects


def _service_monitor(system_ns: str) -> Json:
    spec = {"selector": {"matchLabels": dict(install.LABELS)}, "endpoints": [{"port": "health"}]}
    return manifest(_MONITORING, "ServiceMonitor", "nsgate", system_ns, spec=spec)


def _alerts(system_ns: str) -> Json:
    file = files("nsgate.deploy").joinpath("alerts.yaml")
    [document] = load_yaml(file.read_bytes(), file.name)
    return manifest(_MONITORING, "PrometheusRule", "nsgate", system_ns, spec=document.value)


def _network_policy(process: str, system_ns: str) -> Json:
    """Returns a policy that opens only a process's ports. It admits any caller, as it cannot select the API server."""
    ports = [{"port": "health"}]
    if process in SERVERS:
        ports.append({"port": "https"})
    spec = {
        "podSelector": {"matchLabels": labels_of(process)},
        "policyTypes": ["Ingress"],
        "ingress": [{"ports": ports}],
    }
    return manifest(NETWORK_POLICIES.api_version, "NetworkPolicy", install.process_name(process), system_ns, spec=spec)


def _priority_level() -> Json:
    """Returns the priority level that gives nsgate its own share of the API server's concurrent requests."""
    queued = {"type": "Queue", "queuing": {"queues": 64, "handSize": 6, "queueLengthLimit": 50}}
    spec = {
        "type": "Limited",
        "limited": {"nominalConcurrencyShares": 30, "lendablePercent": 50, "limitResponse": queued},
    }
    return manifest(_FLOW_CONTROL, "PriorityLevelConfiguration", "nsgate", spec=spec)


def _flow_schema(system_ns: str) -> Json:
    """Returns the schema that sends the requests of every account in nsgate's namespace to nsgate's priority level."""
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    accounts = [{"kind": "ServiceAccount", "serviceAccount": {"namespace": system_ns, "name": "*"}}]
    spec = {
        "priorityLevelConfiguration": {"name": "nsgate"},
        "matchingPrecedence": 1000,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [{"subjects": accounts, "resourceRules": [everything]}],
    }
    return manifest(_FLOW_CONTROL, "FlowSchema", "nsgate", spec=spec)
