"""What adoption relies on in each kind of manifest. Other fields pass unread."""

from typing import Any

from msgspec import Struct

from nsgate.core.base.yamlio import Json


class _Shape(Struct, rename="camel", kw_only=True):
    pass


class _Meta(_Shape, kw_only=True):
    namespace: str | None = None
    labels: Json | None = None
    annotations: Json | None = None


class _NamedMeta(_Meta, kw_only=True):
    name: str


class _Any(_Shape):
    api_version: str
    kind: str
    metadata: _Meta


class _Named(_Shape):
    name: str


class _Object(_Any):
    metadata: _NamedMeta


class _Rule(_Shape):
    verbs: list[str]
    api_groups: list[str | None] | None = None
    resources: list[str] | None = None
    resource_names: list[str] | None = None


class _Aggregation(_Shape):
    cluster_role_selectors: list[Json] | None = None


class _Role(_Object):
    rules: list[_Rule] | None = None
    aggregation_rule: _Aggregation | None = None


class _Subject(_Named):
    kind: str
    namespace: str | None = None


class _Binding(_Object):
    role_ref: _Subject
    subjects: list[_Subject] | None = None


class _Mount(_Named):
    mount_path: str


class _Container(_Named):
    env: list[_Named] | None = None
    volume_mounts: list[_Mount] | None = None
    args: list[Any] | None = None
    command: list[Any] | None = None


class _PodSpec(_Shape):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    service_account_name: str | None = None
    automount_service_account_token: bool | None = None


class _Pod(_Shape):
    spec: _PodSpec


class _Templated(_Shape):
    template: _Pod


class _Workload(_Shape):
    metadata: _Meta
    spec: _Templated


class _Job(_Shape):
    spec: _Templated


class _Cron(_Shape):
    job_template: _Job


class _CronJob(_Object):
    spec: _Cron


class _Names(_Shape):
    plural: str


class _Defined(_Shape):
    group: str
    scope: str
    names: _Names


class _Definition(_Object):
    spec: _Defined


class _Selector(_Shape):
    match_expressions: list[Json] | None = None


class _Entry(_Named):
    namespace_selector: _Selector | None = None


class _Registration(_Object):
    webhooks: list[_Entry] | None = None


class _BarePod(_Pod):
    metadata: _Meta


SERVERS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Pod")
REGISTRATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
CHANGED: dict[str, type[_Shape]] = {
    "ClusterRole": _Role,
    "Role": _Role,
    "ClusterRoleBinding": _Binding,
    "RoleBinding": _Binding,
    **dict.fromkeys((*SERVERS, "Job"), _Workload),
    "Pod": _BarePod,
    "CronJob": _CronJob,
    **dict.fromkeys(REGISTRATIONS, _Registration),
}


def kind_of(obj: Json) -> str:
    """Empty for a custom resource, which may share a built-in kind's name."""
    group = str(obj.get("apiVersion", "")).rpartition("/")[0]
    return str(obj.get("kind", "")) if "." not in group or group.endswith(".k8s.io") else ""


def shape_of(obj: Any) -> type[_Shape]:
    kind = kind_of(obj) if isinstance(obj, dict) and "apiVersion" in obj else ""
    return _Definition if kind == "CustomResourceDefinition" else CHANGED.get(kind, _Any)
