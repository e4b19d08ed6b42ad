"""What an install has only if its values ask for it."""

from importlib.resources import files

from nsgate.core.base.yamlio import load_yaml
from nsgate.core.kube.kinds import built_in
from nsgate.core.model import install
from nsgate.deploy.render.objects import manifest
from nsgate.deploy.render.slots import If
from nsgate.deploy.render.workloads import labels_of

_MONITORING, _FLOW = "monitoring.coreos.com/v1", "flowcontrol.apiserver.k8s.io/v1"
NETWORK_POLICIES = built_in("networking.k8s.io/v1", "NetworkPolicy")
KINDS = (
    built_in(_MONITORING, "ServiceMonitor"),
    built_in(_MONITORING, "PrometheusRule"),
    NETWORK_POLICIES,
    built_in(_FLOW, "FlowSchema"),
    built_in(_FLOW, "PriorityLevelConfiguration"),
)


def extras(processes: list[str], system_ns: str) -> list[If]:
    scraped = {"selector": {"matchLabels": dict(install.LABELS)}, "endpoints": [{"port": "health"}]}
    [rules] = load_yaml(files("nsgate.deploy").joinpath("alerts.yaml").read_bytes(), "alerts.yaml")
    objects = [
        If("serviceMonitor.enabled", manifest(_MONITORING, "ServiceMonitor", "nsgate", system_ns, spec=scraped)),
        If("alerts.enabled", manifest(_MONITORING, "PrometheusRule", "nsgate", system_ns, spec=rules.value)),
    ]
    for process in processes:
        # The API server has no address that a policy could name, so only ports are limited.
        ports = [{"port": each} for each in ("health", *(["https"] if process in ("webhook", "proxy") else []))]
        spec = {
            "podSelector": {"matchLabels": labels_of(process)},
            "policyTypes": ["Ingress"],
            "ingress": [{"ports": ports}],
        }
        policy = manifest(KINDS[2].api_version, "NetworkPolicy", install.process_name(process), system_ns, spec=spec)
        objects.append(If("networkPolicy.enabled", policy))
    queued = {"type": "Queue", "queuing": {"queues": 64, "handSize": 6, "queueLengthLimit": 50}}
    level = {
        "type": "Limited",
        "limited": {"nominalConcurrencyShares": 30, "lendablePercent": 50, "limitResponse": queued},
    }
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    accounts = [{"kind": "ServiceAccount", "serviceAccount": {"namespace": system_ns, "name": "*"}}]
    schema = {
        "priorityLevelConfiguration": {"name": "nsgate"},
        "matchingPrecedence": 1000,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [{"subjects": accounts, "resourceRules": [everything]}],
    }
    kinds = {"PriorityLevelConfiguration": level, "FlowSchema": schema}
    return objects + [
        If("flowSchema.enabled", manifest(_FLOW, kind, "nsgate", spec=each)) for kind, each in kinds.items()
    ]
