"""Reads the Pod template of a workload, and checks the types of its labels and of its DNS and env settings."""

from msgspec import Struct

from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read import schemas

_KINDS_WITH_TEMPLATE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")


class _Reference(Struct):
    name: str = ""
    optional: bool | None = None


class _ValueSource(Struct, rename="camel"):
    config_map_key_ref: _Reference | None = None
    secret_key_ref: _Reference | None = None


class _Variable(Struct, rename="camel"):
    value_from: _ValueSource | None = None


class _VariableSource(Struct, rename="camel"):
    prefix: str | None = None
    config_map_ref: _Reference | None = None
    secret_ref: _Reference | None = None


class _Container(Struct, rename="camel"):
    env: list[_Variable] | None = None
    env_from: list[_VariableSource] | None = None


class _DnsConfig(Struct):
    options: list[Json] | None = None


class _HostAlias(Struct):
    hostnames: list[str] | None = None


class _PodSpec(Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    dns_policy: str | None = None
    dns_config: _DnsConfig | None = None
    host_aliases: list[_HostAlias] | None = None


class _Metadata(Struct):
    labels: Json | None = None


class _Template(Struct):
    spec: _PodSpec
    metadata: _Metadata | None = None


def template_of(manifest: Manifest) -> Json | None:
    """Returns the template of a workload's Pods. A bare Pod is its own template, and other kinds have none."""
    template: Json | None = None
    if manifest.kind == "Pod":
        template = manifest.obj
    elif manifest.kind == "CronJob":
        template = manifest.obj["spec"]["jobTemplate"]["spec"]["template"]
    elif manifest.kind in _KINDS_WITH_TEMPLATE:
        template = manifest.obj["spec"]["template"]
    return template


def pod_in(manifest: Manifest) -> Json | None:
    """Returns the Pod spec of a workload or of a bare Pod. Other kinds have none."""
    template = template_of(manifest)
    if template is None:
        return None
    pod: Json = template["spec"]
    return pod


def containers_of(pod: Json) -> list[Json]:
    init_containers = pod.get("initContainers") or ()
    return [*init_containers, *pod["containers"]]


def may_share_namespace(first: Manifest, second: Manifest) -> bool:
    """Whether two objects can end up in one namespace. An object that names none goes wherever it is applied."""
    return not first.namespace or not second.namespace or first.namespace == second.namespace


def check_settings(workload: Manifest) -> None:
    """Raises a Problem if a Pod's labels, DNS settings or sources of variables have the wrong type."""
    schemas.check(template_of(workload), _Template, f"the Pod of {workload.kind} {workload.name}")
