"""Warns of the calls to the API server that no change to the manifests can lead through the proxy."""

import re
from collections.abc import Iterator

from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.manifest import Manifest, of_kind, with_additions

_API_SERVER_URL = re.compile(r"https://kubernetes\.default\b")
_JAVA_PROXY = re.compile(r"-Dhttps\.proxy(Host)?=")


def notes(container: Json, manifests: list[Manifest]) -> Iterator[str]:
    """Yields the warnings about one container. None of them quotes a value, as a value may hold a password."""
    name = container["name"]
    settings = _settings_of(container)
    if any(map(_API_SERVER_URL.search, settings)):
        yield (
            f"names kubernetes.default in container {name}. Calls to that address go around the proxy, "
            "so a list or a watch of all namespaces is refused with 403"
        )
    if any(map(_JAVA_PROXY.search, settings)):
        yield (
            f"gives Java an HTTPS proxy in container {name}. Exempt the host in KUBERNETES_SERVICE_HOST from that proxy"
        )
    if _has_rule_for(manifests, "sparkoperator.k8s.io", "sparkconnects"):
        yield (
            "may pass the proxy's address to the Pods of a SparkConnect as --master. Those Pods do not trust the "
            "proxy and are not its viewers, so they cannot start executors"
        )
    has_pod_uid = any(variable["name"] == "POD_UID" for variable in container["env"])
    if has_pod_uid and _has_rule_for(manifests, "cluster.x-k8s.io", "clusters"):
        yield (
            "may be part of Cluster API. In a cluster that manages itself, Cluster API sends a client certificate to "
            f"the proxy, and is refused with 401. If yours manages itself, remove POD_UID from container {name}"
        )


def _settings_of(container: Json) -> list[str]:
    """Returns the container's command line, and the values that its `env` spells out."""
    values = [variable.get("value") for variable in container["env"]]
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    return [str(setting) for setting in (*values, *words)]


def _has_rule_for(manifests: list[Manifest], group: str, resource: str) -> bool:
    """Whether a ClusterRole of the output names the resource. Rules tell more than CRDs, which Helm may leave out."""
    for role in of_kind("ClusterRole", with_additions(manifests)):
        for rule in role.obj.get("rules") or ():
            if group in (rule.get("apiGroups") or ()) and resource in (rule.get("resources") or ()):
                return True
    return False
