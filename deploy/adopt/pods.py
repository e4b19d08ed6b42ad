"""Pointing a Pod's in-cluster settings, which every client library reads, at the proxy."""

import re
from collections.abc import Iterator

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kubeconfig import POD_ACCOUNT
from nsgate.core.model import install
from nsgate.deploy.adopt.documents import Manifest

_VOLUME = "nsgate-api-access"
_NARROWING = re.compile(r"WATCH_NAMESPACES?|--(watch-)?namespaces?=\W?\w.*|KUBECONFIG|--kubeconfig=.+")


def pod_in(manifest: Manifest) -> Json | None:
    spec = manifest.obj.get("spec") or {}
    if manifest.kind == "CronJob":
        spec = spec["jobTemplate"]["spec"]
    elif manifest.kind not in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"):
        return spec if manifest.kind == "Pod" else None
    pod: Json = spec["template"]["spec"]
    return pod


def point_at_proxy(pod: Json, system_ns: str, *, automounted: bool) -> Iterator[str]:
    """Yields what the user should know. A container that has no token gets none."""
    containers = [*(pod.get("initContainers") or ()), *pod["containers"]]
    if pod.get("automountServiceAccountToken") is False or not (automounted or pod.get("automountServiceAccountToken")):
        containers = [each for each in containers if any(map(_is_token, each.get("volumeMounts") or ()))]
    if not containers:
        yield "mounts no token in the usual place, so it is left as it is; give it `nsgate kubeconfig` if it needs one"
        return
    variables = {
        "KUBERNETES_SERVICE_HOST": install.host("proxy", system_ns),
        "KUBERNETES_SERVICE_PORT": str(install.TLS_PORT),
    }
    for container in containers:
        env = [each for each in container.get("env") or () if each["name"] not in variables]
        container["env"] = [*({"name": key, "value": value} for key, value in variables.items()), *env]
        mounts = [each for each in container.get("volumeMounts") or () if not _is_token(each)]
        container["volumeMounts"] = [*mounts, {"name": _VOLUME, "mountPath": POD_ACCOUNT, "readOnly": True}]
        settings = [each["name"] for each in env if each.get("value") or each.get("valueFrom")]
        for setting in filter(_NARROWING.fullmatch, map(str, (*settings, *(container.get("args") or ())))):
            yield f"has {setting} in container {container['name']}; if that limits or redirects its watches, remove it"
    sources = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},  # the value that Kubernetes extends
        {"configMap": {"name": install.CA_MAP, "items": [{"key": install.CA_KEY, "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    others = [each for each in pod.get("volumes") or () if each["name"] != _VOLUME]
    pod["volumes"] = [*others, {"name": _VOLUME, "projected": {"sources": sources}}]
    if pod.get("hostNetwork") and pod.get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
        pod["dnsPolicy"] = "ClusterFirstWithHostNet"  # or the proxy's name would not resolve


def _is_token(mount: Json) -> bool:
    return str(mount["mountPath"]).rstrip("/").removeprefix("/var") == POD_ACCOUNT.removeprefix("/var")
