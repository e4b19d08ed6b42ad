"""Renders the Deployment and the Service of each process, and a PodDisruptionBudget for the webhook and the proxy."""

from collections.abc import Sequence

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.controllers import OwnController
from nsgate.deploy.render.objects import manifest
from nsgate.deploy.render.slots import If, Labels, Value, if_set

SERVERS = ("webhook", "proxy")  # the processes that others call, over TLS
_POD_VALUES = ("imagePullSecrets", "priorityClassName", "nodeSelector", "tolerations", "affinity")
_HTTP_PROXY_VALUES = {"HTTP_PROXY": "httpProxy", "HTTPS_PROXY": "httpsProxy", "NO_PROXY": "noProxy"}
_WEBHOOK_PORT_VALUES = {"https": "webhook.port", "health": "webhook.healthPort"}
# The proxy's probes. An operator's leader has 10 s to renew its Lease, and a renewal sent to a frozen proxy hangs until
# the proxy is killed. These probes fail within 5 s. The kubelet then takes 3 s to kill the proxy, and by then the
# Service must lead to another proxy.
_FAST_PROBE = {"periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 2}


def labels_of(process: str) -> dict[str, str]:
    return {**install.LABELS, "app.kubernetes.io/component": process}


def workload(process: str, system_ns: str, flags: Sequence[str] = (), own: OwnController | None = None) -> list[Json]:
    """Returns the objects that run one process. `own` is given if the process runs the user's own handlers."""
    name = install.process_name(process)
    # The user's own handlers are run by `nsgate controller`, with the replicas and resources of the controller.
    command = "controller" if own else process
    if own:
        flags = [f"--handlers={own.module}", f"--name={own.name}"]
    container = _container(process, command)
    if own and own.image:
        container["image"] = own.image
    pod = pod_spec(process, _arguments(process, command, flags), container)

    objects = [
        manifest("v1", "Service", name, system_ns, spec=_service(process)),
        manifest("apps/v1", "Deployment", name, system_ns, spec=_deployment(process, command, pod)),
    ]
    if process in SERVERS:
        budget = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": _selector(process)}
        objects.append(manifest("policy/v1", "PodDisruptionBudget", name, system_ns, spec=budget))
    return objects


def pod_spec(process: str, args: list[object], container_fields: Json) -> Json:
    """Returns a Pod that meets the restricted Pod Security level, and runs nsgate's image with these arguments.

    The Pod pins no user, as OpenShift chooses one. The image's own user is not root.
    """
    container = {
        "name": process,
        "image": Value("image"),
        "imagePullPolicy": if_set("imagePullPolicy"),
        "args": args,
        **container_fields,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    from_values = {key: if_set(key) for key in _POD_VALUES}
    return {
        "serviceAccountName": install.process_name(process),
        "enableServiceLinks": False,
        **from_values,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        # /tmp is in memory, because a private key passes through it on its way to OpenSSL.
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}],
    }


def _selector(process: str) -> Json:
    return {"matchLabels": labels_of(process)}


def _service_ports(process: str) -> dict[str, int]:
    if process in SERVERS:
        return {"https": install.TLS_PORT, "health": install.HEALTH_PORT}
    return {"health": install.HEALTH_PORT}


def _container_port(process: str, port_name: str, prefix: str = "") -> object:
    """Returns a port's number, or with a `prefix` a flag that ends in that number.

    The webhook may run on its node's network, so its ports are values that the user can choose.
    """
    if process == "webhook":
        return Value(_WEBHOOK_PORT_VALUES[port_name], prefix)
    number = _service_ports(process)[port_name]
    return f"{prefix}{number}" if prefix else number


def _arguments(process: str, command: str, flags: Sequence[str]) -> list[object]:
    args = [command, _container_port(process, "health", "--health-address=:"), *flags]
    if process in SERVERS:
        args.append(_container_port(process, "https", "--address=:"))
    return args


def _container(process: str, command: str) -> Json:
    """Returns the fields of a process's container that `pod_spec` does not give."""
    ports = [{"name": name, "containerPort": _container_port(process, name)} for name in _service_ports(process)]
    container: Json = {
        "ports": ports,
        "startupProbe": {**_probe("/healthz", 2), "failureThreshold": 30},
        "livenessProbe": {**_probe("/healthz", 10), "failureThreshold": 6},
        "readinessProbe": _probe("/readyz", 3),
        "resources": Value(f"{command}.resources"),
    }
    if process == "proxy":
        container["livenessProbe"] |= {**_FAST_PROBE, "terminationGracePeriodSeconds": 1}
        container["readinessProbe"] |= _FAST_PROBE
    if command in ("controller", "decorator"):
        # Only these two call anything outside the cluster.
        container["env"] = [{"name": name, "value": Value(path)} for name, path in _HTTP_PROXY_VALUES.items()]
    if process in SERVERS:
        # The server keeps answering while its Pod is taken out of the Service.
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": 5}}}
    return container


def _probe(path: str, period_seconds: int) -> Json:
    return {"httpGet": {"path": path, "port": "health"}, "periodSeconds": period_seconds, "timeoutSeconds": 3}


def _deployment(process: str, command: str, pod: Json) -> Json:
    selector = _selector(process)
    deployment: Json = {
        "replicas": Value(f"{command}.replicas"),
        "selector": selector,
        "template": {"metadata": {"labels": Labels(labels_of(process))}, "spec": pod},
    }
    if process == "webhook":
        pod["hostNetwork"] = if_set("hostNetwork")
        # With hostNetwork, old Pods may hold the ports on every node, so one must stop before a new Pod can start.
        deployment["strategy"] = If("hostNetwork", {"rollingUpdate": {"maxUnavailable": 1}})
    if process in SERVERS:
        pod["topologySpreadConstraints"] = [
            {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ]
    return deployment


def _service(process: str) -> Json:
    ports = [{"name": name, "port": number, "targetPort": name} for name, number in _service_ports(process).items()]
    service: Json = {"selector": labels_of(process), "ports": ports}
    if process == "proxy":
        service["sessionAffinity"] = "ClientIP"  # a merged watch resumes only on the proxy that began it
    return service
