"""What hooks are sent, and what they answer."""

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

# Hooks index their request by kind, but manifests name resources, and only a CRD links the two. These are
# the kinds that Kubeflow declares whether or not Istio is installed.
_KNOWN_KINDS = ("AuthorizationPolicy", "DestinationRule", "PeerAuthentication", "ServiceEntry", "VirtualService")


class _Answer(msgspec.Struct, rename="camel"):
    pass


class Reply(_Answer):
    attachments: list[Json] | None = None
    children: list[Json] | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None
    status: Json | None = None
    resync_after_seconds: float | None = None
    finalized: bool | None = None

    @property
    def wanted(self) -> list[Json]:
        return self.attachments or self.children or []


class RelatedRule(_Answer, forbid_unknown_fields=True):
    api_version: str
    resource: str
    label_selector: Json | None = None
    namespace_selector: Json | None = None
    namespace: str | None = None
    names: list[str] | None = None

    @property
    def name(self) -> str:
        return resources.join(self.resource, self.api_version.rpartition("/")[0])


class Customized(_Answer):
    related_resources: list[RelatedRule] | None = None


A = TypeVar("A", bound=_Answer)


def decode(data: bytes, shape: type[A], hook: Hook) -> A:
    """No message quotes a value, which may be a Secret's."""

    def pairs(items: list[tuple[str, Any]]) -> Json:
        if len(found := dict(items)) != len(items) and hook.is_strict:
            raise Problem("its reply repeats a field")
        return found

    try:
        value = json.loads(data, object_pairs_hook=pairs)
        answer = msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise Problem(f"its reply has the wrong shape: {error}") from None
    except (ValueError, RecursionError):
        raise Problem("its reply is not JSON") from None
    if hook.is_strict and (unknown := value.keys() - shape.__struct_encode_fields__):
        raise Problem(f"its reply has the unknown field {quote(min(unknown))}")
    return answer


def check_format(reply: Reply, decorator: Decorator) -> Reply:
    """A list under the other format's key would read as "delete everything"."""
    composite = decorator.controller.is_composite
    ours, theirs = ("children", "attachments") if composite else ("attachments", "children")
    if getattr(reply, theirs) is not None:
        if getattr(reply, ours) is None:
            raise Problem(f'its reply has "{theirs}", but a {decorator.controller.kind} answers with "{ours}"')
        setattr(reply, theirs, None)
    if composite:
        reply.labels = reply.annotations = None
    return reply


def absent_kind(rule: ResourceRule, decorator: Decorator) -> str:
    """The kind of a resource whose CRD is not installed: as the config says, else a guess."""
    known = (kind for kind in (*decorator.kinds, *_KNOWN_KINDS) if resources.plural_of(kind) == rule.resource)
    return next(known, rule.resource.removesuffix("s").capitalize())


def by_type(types: Iterable[str], objects: Iterable[Json], parent: Json, hook: Hook) -> dict[str, Json]:
    """Objects under "Kind.apiVersion" and then by name. Each of `types` is present, if only empty."""
    groups: dict[str, Json] = {each: {} for each in types}
    for obj in objects:
        namespace, name = key_of(obj)
        bare = not namespace or (hook.version == "v1" and namespace == key_of(parent)[0])
        groups.setdefault(type_of(obj), {})[name if bare else f"{namespace}/{name}"] = obj
    return groups


def type_of(obj: Json) -> str:
    return f"{obj.get('kind')}.{obj.get('apiVersion')}"


def sync_request(decorator: Decorator, parent: Json, children: Json, related: Json, finalizing: bool) -> Json:
    parent_key, children_key = (
        ("parent", "children") if decorator.controller.is_composite else ("object", "attachments")
    )
    return {
        "controller": decorator.controller.raw,
        parent_key: parent,
        children_key: children,
        "related": related,
        "finalizing": finalizing,
    }
