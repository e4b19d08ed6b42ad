"""Notes on the ways of reaching the API server that no change to the manifests can lead through the proxy."""

import re
from collections.abc import Iterator

from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import with_additions

_API_SERVER_URL = re.compile(r"https://kubernetes\.default\b")
_JAVA_PROXY = re.compile(r"-Dhttps\.proxy(Host)?=")


def notes(container: Json, manifests: list[Manifest]) -> Iterator[str]:
    """No note quotes a value, as one may hold a password."""
    name = container["name"]
    settings = _settings_of(container)
    if any(map(_API_SERVER_URL.search, settings)):
        yield (
            f"names kubernetes.default in container {name}. Calls to that address go around the proxy, "
            "so a list or a watch of all namespaces gets 403 there"
        )
    if any(map(_JAVA_PROXY.search, settings)):
        yield f"gives Java an HTTPS proxy in container {name}; exempt the host in KUBERNETES_SERVICE_HOST from it"
    if _has_rule_for(manifests, "sparkoperator.k8s.io", "sparkconnects"):
        yield (
            "may pass the proxy's address to the Pods of a SparkConnect as --master. Those Pods do not trust the "
            "proxy and are not its viewers, so they cannot start executors"
        )
    has_pod_uid = any(variable["name"] == "POD_UID" for variable in container["env"])
    if has_pod_uid and _has_rule_for(manifests, "cluster.x-k8s.io", "clusters"):
        yield (
            "may be part of Cluster API. For a Cluster that it runs on itself, it would send a client certificate to "
            f"the proxy and get 401. If the cluster manages itself, remove POD_UID from container {name}"
        )


def _settings_of(container: Json) -> list[str]:
    """The container's command line, and the values that its `env` spells out."""
    values = [variable.get("value") for variable in container["env"]]
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    return [str(setting) for setting in (*values, *words)]


def _has_rule_for(manifests: list[Manifest], group: str, resource: str) -> bool:
    """Whether a ClusterRole of the output names the resource. Rules tell more than CRDs, which Helm may leave out."""
    for manifest in with_additions(manifests):
        rules = manifest.obj.get("rules") if manifest.kind == "ClusterRole" else None
        for rule in rules or ():
            if group in (rule.get("apiGroups") or ()) and resource in (rule.get("resources") or ()):
                return True
    return False
