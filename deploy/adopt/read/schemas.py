"""The types of the fields that adoption relies on, for each kind of manifest. Other fields pass unread.

Each object is checked when it is read. So bad input gets an error that names the field, and the later steps can index
into an object without checking again.
"""

from typing import Any

import msgspec
from msgspec import Struct

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.manifest import LONG_RUNNING_KINDS, REGISTRATION_KINDS, built_in_kind


class _Schema(Struct, rename="camel", kw_only=True):
    """The base of all schemas. Their fields have Kubernetes' names in snake case."""


class _Meta(_Schema, kw_only=True):
    namespace: str | None = None
    labels: Json | None = None
    annotations: Json | None = None


class _NamedMeta(_Meta, kw_only=True):
    name: str


class _AnyObject(_Schema):
    api_version: str
    kind: str
    metadata: _Meta


class _Named(_Schema):
    name: str


class _NamedObject(_AnyObject):
    metadata: _NamedMeta


class _Rule(_Schema):
    verbs: list[str]
    api_groups: list[str | None] | None = None
    resources: list[str] | None = None
    resource_names: list[str] | None = None


class _Aggregation(_Schema):
    cluster_role_selectors: list[Json] | None = None


class _Role(_NamedObject):
    rules: list[_Rule] | None = None
    aggregation_rule: _Aggregation | None = None


class _Reference(_Named):
    """A binding's role, or one of its subjects."""

    kind: str
    namespace: str | None = None


class _Binding(_NamedObject):
    role_ref: _Reference
    subjects: list[_Reference] | None = None


class _Mount(_Named):
    mount_path: str


class _Container(_Named):
    env: list[_Named] | None = None
    volume_mounts: list[_Mount] | None = None
    args: list[Any] | None = None
    command: list[Any] | None = None


class _PodSpec(_Schema):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    service_account_name: str | None = None
    automount_service_account_token: bool | None = None


class _PodTemplate(_Schema):
    spec: _PodSpec


class _WorkloadSpec(_Schema):
    template: _PodTemplate


class _Workload(_Schema):
    metadata: _Meta
    spec: _WorkloadSpec


class _JobTemplate(_Schema):
    spec: _WorkloadSpec


class _CronJobSpec(_Schema):
    job_template: _JobTemplate


class _CronJob(_NamedObject):
    spec: _CronJobSpec


class _CrdNames(_Schema):
    plural: str


class _CrdSpec(_Schema):
    group: str
    scope: str
    names: _CrdNames


class _Crd(_NamedObject):
    spec: _CrdSpec


class _Selector(_Schema):
    match_expressions: list[Json] | None = None


class _Webhook(_Named):
    namespace_selector: _Selector | None = None


class _Registration(_NamedObject):
    webhooks: list[_Webhook] | None = None


class _BarePod(_PodTemplate):
    metadata: _Meta


# The kinds that adoption may change, and so reads in full.
CHANGED_KINDS: dict[str, type[Struct]] = {
    "ClusterRole": _Role,
    "Role": _Role,
    "ClusterRoleBinding": _Binding,
    "RoleBinding": _Binding,
    **dict.fromkeys((*LONG_RUNNING_KINDS, "Job"), _Workload),
    "Pod": _BarePod,
    "CronJob": _CronJob,
    **dict.fromkeys(REGISTRATION_KINDS, _Registration),
}


def schema_of(obj: Any) -> type[Struct]:
    if not isinstance(obj, dict) or "apiVersion" not in obj:
        return _AnyObject
    kind = built_in_kind(obj)
    if kind == "CustomResourceDefinition":
        return _Crd
    return CHANGED_KINDS.get(kind, _AnyObject)


def check(value: Any, schema: type[Struct], title: str) -> None:
    """Raises a Problem that names `title` and the field, unless `value` has the types of `schema`."""
    try:
        msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`").replace("`object`", "a mapping")
        raise Problem(f"{title}: {cause}") from None
