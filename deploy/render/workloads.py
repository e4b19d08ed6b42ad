"""Deployments and Services."""

from collections.abc import Sequence

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.controllers import OwnController
from nsgate.deploy.render.objects import manifest
from nsgate.deploy.render.slots import If, Labelled, Value, if_set

_SERVERS = ("webhook", "proxy")
_PROXY_VARIABLES = {"HTTP_PROXY": "httpProxy", "HTTPS_PROXY": "httpsProxy", "NO_PROXY": "noProxy"}
# A leader has 10 s to renew its Lease, and waits on a frozen proxy until that is killed. These probes fail within 5 s.
# The kubelet then takes 3 s to kill it, by when the Service must lead to another proxy.
_FROZEN_PROXY = {"periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 2}


def labels_of(process: str) -> dict[str, str]:
    return {**install.LABELS, "app.kubernetes.io/component": process}


def pod_of(name: str, args: list[object], **container: object) -> Json:
    """It pins no user, as OpenShift chooses one. The image's own is not root."""
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}
    common = {"name": name, "image": Value("image"), "imagePullPolicy": if_set("imagePullPolicy"), "args": args}
    mounts = [{"name": "tmp", "mountPath": "/tmp"}]
    return {
        "serviceAccountName": install.process_name(name),
        "enableServiceLinks": False,
        **{
            key: if_set(key)
            for key in ("imagePullSecrets", "priorityClassName", "nodeSelector", "tolerations", "affinity")
        },
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{**common, **container, "securityContext": confined, "volumeMounts": mounts}],
        # In memory, because a private key passes through it on its way to OpenSSL.
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}],
    }


def workload(
    process: str, system_ns: str, flags: Sequence[object] = (), own: OwnController | None = None
) -> list[Json]:
    name, server, labels = install.process_name(process), process in _SERVERS, labels_of(process)
    ports = {**({"https": install.TLS_PORT} if server else {}), "health": install.HEALTH_PORT}

    command = "controller" if own else process
    flags = [f"--handlers={own.module}", f"--name={own.name}"] if own else flags

    def port(which: str, prefix: str = "") -> object:
        """The webhook's may be on its node, and so can be chosen."""
        if process == "webhook":
            return Value("webhook.port" if which == "https" else "webhook.healthPort", prefix)
        return f"{prefix}{ports[which]}" if prefix else ports[which]

    args = [command, port("health", "--health-address=:"), *flags, *([port("https", "--address=:")] if server else [])]
    container: Json = {
        "ports": [{"name": each, "containerPort": port(each)} for each in ports],
        "startupProbe": {**_probe("/healthz", 2), "failureThreshold": 30},
        "livenessProbe": {**_probe("/healthz", 10), "failureThreshold": 6},
        "readinessProbe": _probe("/readyz", 3),
        "resources": Value(f"{command}.resources"),
        **({"image": own.image} if own and own.image else {}),
    }
    if process == "proxy":
        container["livenessProbe"] |= {**_FROZEN_PROXY, "terminationGracePeriodSeconds": 1}
        container["readinessProbe"] |= _FROZEN_PROXY
    if command in ("controller", "decorator"):  # which alone call anything outside the cluster
        container["env"] = [{"name": key, "value": Value(path)} for key, path in _PROXY_VARIABLES.items()]
    if server:  # keeps answering while the Pod is taken out of the Service
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": 5}}}
    pod, selector, extras = pod_of(process, args, **container), {"matchLabels": labels}, []
    if process == "webhook":
        pod["hostNetwork"] = if_set("hostNetwork")
    if server:
        pod["topologySpreadConstraints"] = [
            {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ]
        budget = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector}
        extras.append(manifest("policy/v1", "PodDisruptionBudget", name, system_ns, spec=budget))
    service: Json = {
        "selector": labels,
        "ports": [{"name": each, "port": number, "targetPort": each} for each, number in ports.items()],
    }
    if process == "proxy":  # a merged watch resumes only on the replica that began it
        service["sessionAffinity"] = "ClientIP"
    deployment: Json = {
        "replicas": Value(f"{command}.replicas"),
        "selector": selector,
        "template": {"metadata": {"labels": Labelled(labels)}, "spec": pod},
    }
    if process == "webhook":  # with a replica on every node, a new Pod gets its ports only once an old one has gone
        deployment["strategy"] = If("hostNetwork", {"rollingUpdate": {"maxUnavailable": 1}})
    return [
        manifest("v1", "Service", name, system_ns, spec=service),
        manifest("apps/v1", "Deployment", name, system_ns, spec=deployment),
        *extras,
    ]


def _probe(path: str, period: int) -> Json:
    return {"httpGet": {"path": path, "port": "health"}, "periodSeconds": period, "timeoutSeconds": 3}
