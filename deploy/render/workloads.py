"""Deployments and Services."""

from collections.abc import Sequence

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.deploy.render.objects import manifest

_USER = 65532
_SERVERS = ("webhook", "proxy")
# CPU and memory requested, and the memory limit. docs/performance.md has the measurements behind them.
_SIZES = {
    "webhook": ("100m", "96Mi", "512Mi"),
    "proxy": ("50m", "96Mi", "512Mi"),
    "decorator": ("50m", "96Mi", "1Gi"),
    "keeper": ("50m", "96Mi", "512Mi"),
    "controller": ("50m", "128Mi", "1Gi"),
}


def workload(process: str, system_ns: str, image: str, flags: Sequence[str] = ()) -> list[Json]:
    name, server = install.process_name(process), process in _SERVERS
    labels = {**install.LABELS, "app.kubernetes.io/component": process}
    ports = {**({"https": install.TLS_PORT} if server else {}), "health": install.HEALTH_PORT}
    cpu, memory, limit = _SIZES[process]
    container: Json = {
        "name": process,
        "image": image,
        "args": [process, f"--health-address=:{install.HEALTH_PORT}", *flags],
        "ports": [{"name": each, "containerPort": port} for each, port in ports.items()],
        "startupProbe": {**_probe("/healthz", 2), "failureThreshold": 30},
        "livenessProbe": {**_probe("/healthz", 10), "failureThreshold": 6},
        "readinessProbe": _probe("/readyz", 3),
        "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": limit}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    pod: Json = {
        "serviceAccountName": name,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        # In memory, because a private key passes through it on its way to OpenSSL.
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}],
    }
    selector = {"matchLabels": labels}
    extras = []
    if server:
        container["args"].append(f"--address=:{install.TLS_PORT}")
        # Keeps answering while the Pod is taken out of the Service.
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": 5}}}
        pod["topologySpreadConstraints"] = [
            {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ]
        budget = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector}
        extras.append(manifest("policy/v1", "PodDisruptionBudget", name, system_ns, spec=budget))
    service: Json = {
        "selector": labels,
        "ports": [{"name": each, "port": port, "targetPort": each} for each, port in ports.items()],
    }
    if process == "proxy":  # a merged watch resumes only on the replica that began it
        service["sessionAffinity"] = "ClientIP"
    deployment = {
        "replicas": 2 if server else 1,
        "selector": selector,
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return [
        manifest("v1", "Service", name, system_ns, spec=service),
        manifest("apps/v1", "Deployment", name, system_ns, spec=deployment),
        *extras,
    ]


def _probe(path: str, period: int) -> Json:
    return {"httpGet": {"path": path, "port": "health"}, "periodSeconds": period, "timeoutSeconds": 3}
