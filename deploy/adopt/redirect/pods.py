"""Points an operator's Pods at the proxy.

A client in a Pod finds the API server by two variables, and by the token and the CA in a fixed folder. `point_at_proxy`
replaces those. `clear_way_to_proxy` then deals with whatever else in the manifests would keep the Pod from connecting.
Both change the manifests in place, and change nothing on a second run.
"""

import re
from collections.abc import Collection, Iterator

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import POD_ACCOUNT
from nsgate.core.model import install
from nsgate.deploy.adopt.identify.operator import Operator
from nsgate.deploy.adopt.identify.workloads import check_settings, containers_of, pod_in
from nsgate.deploy.adopt.manifest import Manifest, of_kind
from nsgate.deploy.adopt.new_objects import NewObjects
from nsgate.deploy.adopt.redirect import bypasses, dns, egress, no_proxy

_VOLUME = "nsgate-api-access"
_TOKEN_SECONDS = 3607  # the one lifetime that the API server extends, for clients that never read a token again
_USUAL_FILES = {"token", "ca.crt", "namespace", "service-ca.crt"}
_NAMESPACE_OR_SERVER_SETTING = re.compile(
    r"WATCH_NAMESPACES?|--(watch-)?namespaces?=\W?\w.*|KUBECONFIG|--kubeconfig=.+"
)


def redirect_pods(operator: Operator, viewers: Collection[str], new_objects: NewObjects) -> list[str]:
    """Points the workloads of the proxy's accounts (viewers) at the proxy, and returns the warnings about them."""
    warnings = []
    for workload in operator.accounts.workloads:
        if workload.account not in viewers:
            continue
        automounted = _account_automounts(workload.account, operator.manifests)
        notes = list(point_at_proxy(workload.pod, operator.system_ns, automounted=automounted))
        notes += clear_way_to_proxy(workload.manifest, operator.manifests, operator.system_ns, new_objects)
        warnings += [f"{workload.manifest.kind} {workload.manifest.name} {note}" for note in notes]
    return warnings


def is_redirected(manifest: Manifest) -> bool:
    """Whether an object is a workload that an adoption has pointed at the proxy."""
    pod = pod_in(manifest)
    return pod is not None and any(map(_is_pointed_at_proxy, containers_of(pod)))


def _account_automounts(account: str, manifests: list[Manifest]) -> bool:
    """Whether an account's Pods get its token by default."""
    name = account.partition("/")[2]
    definitions = [definition for definition in of_kind("ServiceAccount", manifests) if definition.name == name]
    return all(definition.obj.get("automountServiceAccountToken") is not False for definition in definitions)


def point_at_proxy(pod: Json, system_ns: str, *, automounted: bool) -> Iterator[str]:
    """Gives the proxy's address and CA to each container that has a token. A container with no token gets none.

    `automounted` is the ServiceAccount's setting, which counts unless the Pod has one of its own.
    """
    containers = _containers_with_token(pod, automounted)
    if not containers:
        yield (
            "mounts no ServiceAccount token in the usual folder, so its Pods were not pointed at the proxy. "
            "If they call Kubernetes, give them the output of `nsgate kubeconfig`"
        )
        return
    for container in containers:
        yield from _setting_notes(container)
        yield from _lost_file_notes(container, pod)
        _set_address(container, system_ns)
        _mount_account(container)
    other_volumes = [volume for volume in pod.get("volumes") or () if volume["name"] != _VOLUME]
    pod["volumes"] = [*other_volumes, _account_volume()]


def clear_way_to_proxy(
    workload: Manifest, manifests: list[Manifest], system_ns: str, new_objects: NewObjects
) -> Iterator[str]:
    """Adjusts the DNS settings, HTTP proxies and egress policies of a workload that `point_at_proxy` has changed."""
    pod = pod_in(workload) or {"containers": []}
    containers = [container for container in containers_of(pod) if _is_pointed_at_proxy(container)]
    if not containers:
        return
    check_settings(workload)
    host = install.host("proxy", system_ns)
    yield from dns.resolve_proxy(pod, host)
    sources = no_proxy.variable_sources(workload, manifests)
    for container in containers:
        yield from no_proxy.exempt_proxy(container, sources, host)
    yield from egress.allow_proxy(workload, manifests, system_ns, new_objects)
    for container in containers:
        yield from bypasses.notes(container, manifests)


def _containers_with_token(pod: Json, account_automounts: bool) -> list[Json]:
    automounted = pod.get("automountServiceAccountToken")
    if automounted is None:
        automounted = account_automounts
    if automounted:
        return containers_of(pod)
    return [container for container in containers_of(pod) if _account_mounts(container)]


def _account_mounts(container: Json) -> list[Json]:
    """Returns the container's mounts at the folder in which clients look for a token. `/var/run` links to `/run`."""
    folders = (POD_ACCOUNT, POD_ACCOUNT.removeprefix("/var"))
    return [mount for mount in container.get("volumeMounts") or () if mount["mountPath"].rstrip("/") in folders]


def _is_pointed_at_proxy(container: Json) -> bool:
    return any(mount["name"] == _VOLUME for mount in _account_mounts(container))


def _set_address(container: Json, system_ns: str) -> None:
    """Sets the variables for the server's address. They come first in `env`, so that others can refer to them."""
    address = {
        "KUBERNETES_SERVICE_HOST": install.host("proxy", system_ns),
        "KUBERNETES_SERVICE_PORT": str(install.TLS_PORT),
        "KUBERNETES_SERVICE_PORT_HTTPS": str(install.TLS_PORT),  # scripts pair this variable with the host too
    }
    ours = [{"name": name, "value": value} for name, value in address.items()]
    others = [variable for variable in container.get("env") or () if variable["name"] not in address]
    container["env"] = [*ours, *others]


def _mount_account(container: Json) -> None:
    replaced = _account_mounts(container)
    others = [mount for mount in container.get("volumeMounts") or () if mount not in replaced]
    container["volumeMounts"] = [*others, {"name": _VOLUME, "mountPath": POD_ACCOUNT, "readOnly": True}]


def _account_volume() -> Json:
    """Returns the volume that Kubernetes or OpenShift would add, except that `ca.crt` also holds nsgate's CAs."""
    token = {"path": "token", "expirationSeconds": _TOKEN_SECONDS}
    cas = {"name": install.CA_MAP, "items": [{"key": install.POD_CA_KEY, "path": "ca.crt"}]}
    namespace = {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}
    service_ca = {
        "name": "openshift-service-ca.crt",
        "items": [{"key": "service-ca.crt", "path": "service-ca.crt"}],
        "optional": True,  # only OpenShift has this ConfigMap
    }
    sources = [
        {"serviceAccountToken": token},
        {"configMap": cas},
        {"downwardAPI": namespace},
        {"configMap": service_ca},
    ]
    return {"name": _VOLUME, "projected": {"sources": sources}}


def _setting_notes(container: Json) -> Iterator[str]:
    """Names the settings by which operators are commonly given other namespaces or another server."""
    variables = container.get("env") or ()
    names = [variable["name"] for variable in variables if variable.get("value") or variable.get("valueFrom")]
    arguments = [str(argument) for argument in container.get("args") or ()]
    for setting in (*names, *arguments):
        if _NAMESPACE_OR_SERVER_SETTING.fullmatch(setting):
            yield (
                f"has {setting} in container {container['name']}. If that setting limits the operator to some "
                "namespaces, or gives it another API server, remove the setting"
            )


def _lost_file_notes(container: Json, pod: Json) -> Iterator[str]:
    """Warns if nsgate's volume replaces a volume at the token's folder that may hold other files too."""
    volumes = {volume["name"]: volume for volume in pod.get("volumes") or ()}
    for mount in _account_mounts(container):
        if not _holds_only_usual_files(volumes.get(mount["name"], {})):
            yield (
                f"no longer has volume {mount['name']} in container {container['name']}, as the token and nsgate's "
                "CA are now mounted there. If the container needs other files from that volume, mount it elsewhere"
            )


def _holds_only_usual_files(volume: Json) -> bool:
    match volume:
        case {"projected": {"sources": [*sources]}}:
            return all(map(_projects_only_usual_files, sources))
    return False


def _projects_only_usual_files(source: Json) -> bool:
    match source:
        case {"serviceAccountToken": {"path": "token"}}:
            return True
        case {"configMap": {"items": [*items]}} | {"downwardAPI": {"items": [*items]}}:
            return all(isinstance(item, dict) and str(item.get("path")) in _USUAL_FILES for item in items)
    return False
