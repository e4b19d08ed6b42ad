"""From a hook's reply to the changes that it asks for, and making them."""

import difflib
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.api import Api
from nsgate.core.kube.errors import Conflict, Invalid
from nsgate.core.kube.kinds import Kind
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.metacontroller import ChildRule
from nsgate.decorator.wire import type_of

# Metacontroller's marks, so that what it attached is ours without being made again.
MARK = "metacontroller.k8s.io/decorator-controller"
UID_LABEL = "controller-uid"
_NAME = re.compile(r"(?!\.\.?\Z)[^/%\s]{1,253}")
_SET_BY_SERVER = ("resourceVersion", "generation", "managedFields")


class Slot(NamedTuple):
    """A declared kind of attachment. `kind` is None while its CRD is absent."""

    rule: ChildRule
    kind: Kind | None


class Place(NamedTuple):
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.resource.partition('@')[0]} {self.namespace}/{self.name}"


def is_owned(obj: Json, parent: Json, decorator: Decorator) -> bool:
    meta, uid = obj["metadata"], parent["metadata"]["uid"]
    if not any(each.get("controller") and each["uid"] == uid for each in meta.get("ownerReferences", ())):
        return False
    mark = meta.get("annotations", {}).get(MARK)
    unmarked_child = mark is None and decorator.controller.is_composite and meta.get("labels", {}).get(UID_LABEL) == uid
    return mark == decorator.name or unmarked_child


def prepare(
    given: Json, parent: Json, namespace: str, slots: Mapping[str, Slot], decorator: Decorator
) -> tuple[Slot, Json]:
    """The object as it is to be applied. A hook may echo one whole, so what the server sets is dropped."""
    meta = given.get("metadata")
    if not isinstance(meta, dict) or not isinstance(meta.get("name"), str) or not _NAME.fullmatch(meta["name"]):
        raise Problem(f"an attachment of type {quote(type_of(given))} has no valid metadata.name")
    title = f"{quote(type_of(given))} {quote(meta['name'])}"
    if not (slot := slots.get(type_of(given))):
        raise Problem(f"{title} is of a kind that the manifest does not declare")
    if (meta.get("namespace") or namespace) != namespace:
        raise Problem(f"{title} is in namespace {quote(meta['namespace'])}, not in its parent's")
    if not all(isinstance(meta.get(key) or {}, dict) for key in ("labels", "annotations")):
        raise Problem(f"{title} has labels or annotations that are not a mapping")
    uid, labels = parent["metadata"]["uid"], dict(meta.get("labels") or {})
    annotations = {**(meta.get("annotations") or {}), MARK: decorator.name}
    if decorator.controller.is_composite:
        labels[UID_LABEL] = uid
    owner = {key: parent[key] for key in ("apiVersion", "kind")} | {"name": parent["metadata"]["name"], "uid": uid}
    given_owners = meta.get("ownerReferences")
    others = (
        [each for each in given_owners if isinstance(each, dict) and each.get("uid") != uid]
        if isinstance(given_owners, list)
        else []
    )
    kept = {
        "name": meta["name"],
        "namespace": namespace,
        "labels": labels,
        "annotations": annotations,
        "finalizers": meta.get("finalizers"),
        "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}, *others],
    }
    body = {key: value for key, value in given.items() if key != "status"}
    return slot, {**body, "metadata": {key: value for key, value in kept.items() if value}}


@dataclass(frozen=True)
class Change:
    verb: Literal["create", "update", "recreate", "delete"]
    place: Place
    kind: Kind
    stored: Json | None = None
    wanted: Json | None = None
    outcome: Json | None = None  # what the API server would make of `wanted`

    async def make(self, api: Api) -> None:
        path = self.kind.path(self.place.namespace, self.place.name)
        if self.stored and self.verb in ("recreate", "delete"):
            # The deletion's event brings the parent back, and that pass creates the new one.
            await api.delete(path, self.stored["metadata"]["uid"], propagation="Background")
        elif self.wanted:
            # No stored object has version 1, so this creates or conflicts, and never takes over.
            version = self.stored["metadata"]["resourceVersion"] if self.stored else "1"
            await api.apply(path, {**self.wanted, "metadata": {**self.wanted["metadata"], "resourceVersion": version}})

    def diff(self) -> str:
        return describe(f"{self.verb} {self.place}", self.stored, self.outcome or self.wanted)


async def compare(api: Api, slot: Slot, kind: Kind, place: Place, stored: Json, wanted: Json) -> Change | None:
    """The API server says what applying would do, so defaults and normal forms never look like drift."""
    recreate = slot.rule.update_strategy.method.endswith("Recreate")
    outcome = None
    try:
        outcome = await api.apply(kind.path(place.namespace, place.name), wanted, dry_run=True)
        if _essence(outcome) == _essence(stored):
            return None
    except Invalid:
        if not recreate:
            raise
        # Either a field is immutable, or the new object is invalid and the old one must not go for it.
        with suppress(Conflict):
            await api.call("POST", kind.path(place.namespace), query={"dryRun": "All"}, body=wanted)
    return Change("recreate" if recreate else "update", place, kind, stored, wanted, outcome)


def digest(*objects: Json) -> bytes:
    """Is the same for objects that differ only in status and bookkeeping."""
    return hashlib.sha256(msgspec.json.encode(list(map(_essence, objects)), order="sorted")).digest()


def _essence(obj: Json) -> Json:
    meta = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_SERVER}
    if annotations := {key: value for key, value in meta.pop("annotations", {}).items() if key != MARK}:
        meta["annotations"] = annotations
    return {**{key: value for key, value in obj.items() if key != "status"}, "metadata": meta}


def describe(title: str, before: Json | None, after: Json | None) -> str:
    def lines(obj: Json | None, other: Json | None, mark: str) -> list[str]:
        if obj is None:
            return []
        shown = _essence(obj)
        if obj.get("kind") == "Secret":
            for holder, theirs, key in (
                (shown, other or {}, "data"),
                (shown, other or {}, "stringData"),
                (shown["metadata"], (other or {}).get("metadata", {}), "annotations"),
            ):
                if key in holder:
                    values = holder[key] if isinstance(holder[key], dict) else {}
                    same = (theirs.get(key) or {}).items() if isinstance(theirs.get(key), dict) else ()
                    holder[key] = {k: "(hidden)" if (k, v) in same else f"(hidden, {mark})" for k, v in values.items()}
        return dump_yaml(msgspec.json.decode(msgspec.json.encode(shown, order="sorted"))).splitlines()

    body = list(difflib.unified_diff(lines(before, after, "old"), lines(after, before, "new"), lineterm=""))[2:]
    return "\n".join([f"# {title}", *body])
