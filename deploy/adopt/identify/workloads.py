"""Reading the Pod template of a workload, and checking the settings that decide whether its Pods reach the proxy."""

from typing import Any

import msgspec
from msgspec import Struct

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.manifest import Manifest

_TEMPLATED = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")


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
    """The `metadata` and `spec` of a workload's Pods. A bare Pod is its own template, and other kinds have none."""
    template: Json | None = None
    if manifest.kind == "Pod":
        template = manifest.obj
    elif manifest.kind == "CronJob":
        template = manifest.obj["spec"]["jobTemplate"]["spec"]["template"]
    elif manifest.kind in _TEMPLATED:
        template = manifest.obj["spec"]["template"]
    return template


def containers_of(pod: Json) -> list[Json]:
    return [*(pod.get("initContainers") or ()), *pod["containers"]]


def may_share_namespace(first: Manifest, second: Manifest) -> bool:
    """A manifest that names no namespace goes wherever it is applied, which may be the other's namespace."""
    return not first.namespace or not second.namespace or first.namespace == second.namespace


def check_settings(workload: Manifest) -> None:
    """Raises a Problem if a Pod's labels, DNS settings or sources of variables have the wrong type."""
    check_shape(template_of(workload), _Template, f"the Pod of {workload.kind} {workload.name}")


def check_shape(value: Any, shape: type[Struct], title: str) -> None:
    """Raises a Problem that names `title` and the field, unless `value` has the types of `shape`."""
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`").replace("`object`", "a mapping")
        raise Problem(f"{title}: {cause}") from None
