"""Metacontroller's hook protocol: the JSON that hooks are sent, and the JSON that they answer with.

There are two formats. A DecoratorController's hooks speak of an `object` and its `attachments`, and a
CompositeController's of a `parent` and its `children`. The rest of this package says parent and attachments for both.
"""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.metacontroller import Hook, ResourceRule

# The kinds that Kubeflow declares as attachments whether or not Istio is installed.
_KNOWN_KINDS = ("AuthorizationPolicy", "DestinationRule", "PeerAuthentication", "ServiceEntry", "VirtualService")


class _Message(msgspec.Struct, rename="camel"):
    """A part of a hook's reply, whose JSON has the fields' names in camelCase."""


class SyncReply(_Message):
    """The reply of a sync hook or a finalize hook."""

    attachments: list[Json] | None = None
    children: list[Json] | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None
    status: Json | None = None
    resync_after_seconds: float | None = None
    finalized: bool | None = None

    @property
    def wanted(self) -> list[Json]:
        """The attachments that should exist, in either format."""
        return self.attachments or self.children or []


class RelatedRule(_Message, forbid_unknown_fields=True):
    """One rule of a customize hook, which names objects that the sync hook wants to be shown."""

    api_version: str
    resource: str
    label_selector: Json | None = None
    namespace_selector: Json | None = None
    namespace: str | None = None
    names: list[str] | None = None

    @property
    def name(self) -> str:
        """The resource with its group, as in "deployments.apps"."""
        group, _, _ = self.api_version.rpartition("/")
        return resources.join(self.resource, group)


class CustomizeReply(_Message):
    """The reply of a customize hook."""

    related_resources: list[RelatedRule] | None = None


ReplyT = TypeVar("ReplyT", bound=_Message)


def decode_reply(data: bytes, reply_type: type[ReplyT], hook: Hook) -> ReplyT:
    """Parses a hook's reply, or raises a Problem. No error quotes a value, which could be a Secret's data."""

    def build_object(fields: list[tuple[str, Any]]) -> Json:
        obj = dict(fields)
        if len(obj) != len(fields) and hook.is_strict:
            raise Problem("its reply repeats a field")
        return obj

    try:
        parsed = json.loads(data, object_pairs_hook=build_object)
        reply = msgspec.convert(parsed, reply_type)
    except msgspec.ValidationError as error:
        raise Problem(f"its reply has the wrong shape: {error}") from None
    except (ValueError, RecursionError):
        raise Problem("its reply is not JSON") from None

    if hook.is_strict:
        unknown_fields = parsed.keys() - reply_type.__struct_encode_fields__
        if unknown_fields:
            raise Problem(f"its reply has the unknown field {quote(min(unknown_fields))}")
    return reply


def check_format(reply: SyncReply, decorator: Decorator) -> SyncReply:
    """Returns the reply without the fields that the decorator's format does not have.

    Raises a Problem if the only list is under the other format's key, because that would read as "delete everything".
    """
    manifest = decorator.controller
    if manifest.is_composite:
        if reply.attachments is not None and reply.children is None:
            raise Problem(f'its reply has "attachments", but a {manifest.kind} answers with "children"')
        return msgspec.structs.replace(reply, attachments=None, labels=None, annotations=None)
    if reply.children is not None and reply.attachments is None:
        raise Problem(f'its reply has "children", but a {manifest.kind} answers with "attachments"')
    return msgspec.structs.replace(reply, children=None)


def guess_kind(rule: ResourceRule, decorator: Decorator) -> str:
    """The kind of a resource whose CRD is not installed.

    Hooks index their request by kind, but manifests name resources, and only the CRD links the two. The config's
    `kinds` come first, then the well-known kinds, and then the resource's name without its final "s".
    """
    for kind in (*decorator.kinds, *_KNOWN_KINDS):
        if resources.plural_of(kind) == rule.resource:
            return kind
    return rule.resource.removesuffix("s").capitalize()


def type_name_of(obj: Json) -> str:
    """The name under which hooks find an object's type, as in "Deployment.apps/v1"."""
    return f"{obj.get('kind')}.{obj.get('apiVersion')}"


def group_by_type(type_names: Iterable[str], objects: Iterable[Json], parent: Json, hook: Hook) -> dict[str, Json]:
    """Arranges objects as hooks expect them: by type, and then by name. Each of `type_names` is there, even if empty.

    A name has the prefix "NAMESPACE/", except for a cluster-scoped object and, in v1, one in the parent's namespace.
    """
    parent_namespace, _ = key_of(parent)
    groups: dict[str, Json] = {type_name: {} for type_name in type_names}
    for obj in objects:
        namespace, name = key_of(obj)
        is_prefix_implied = hook.version == "v1" and namespace == parent_namespace
        if namespace and not is_prefix_implied:
            name = f"{namespace}/{name}"
        groups.setdefault(type_name_of(obj), {})[name] = obj
    return groups


def sync_request(decorator: Decorator, parent: Json, attachments: Json, related: Json, *, finalizing: bool) -> Json:
    """The request to a sync hook or a finalize hook, in the decorator's format."""
    manifest = decorator.controller
    if manifest.is_composite:
        objects = {"parent": parent, "children": attachments}
    else:
        objects = {"object": parent, "attachments": attachments}
    return {"controller": manifest.raw, **objects, "related": related, "finalizing": finalizing}
