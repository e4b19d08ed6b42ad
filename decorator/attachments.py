"""From a hook's reply to the changes that it asks for, and making them."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
from pydantic import ValidationError

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.applying import (
    controller_of,
    dry_run_apply,
    essence,
    only_if_unchanged,
    owner_reference,
    without_string_data,
)
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import Conflict, Invalid
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.selector import Labels
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import LabelSelector
from nsgate.core.model.metacontroller import ChildRule
from nsgate.decorator.wire import type_of

# Metacontroller's marks, so that what it attached is ours without being made again.
MARK = "metacontroller.k8s.io/decorator-controller"
UID_LABEL = "controller-uid"
_NAME = re.compile(r"(?!\.\.?\Z)[^/%\s]{1,253}")


class Slot(NamedTuple):
    """A declared kind of attachment. `kind` is None while its CRD is absent."""

    rule: ChildRule
    kind: Kind | None


class Place(NamedTuple):
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.resource.partition('@')[0]} {'/'.join(filter(None, self[1:]))}"


def is_owned(obj: Json, parent: Json, decorator: Decorator) -> bool:
    meta, uid = obj["metadata"], parent["metadata"]["uid"]
    if (controller_of(obj) or {}).get("uid") != uid:
        return False
    mark = meta.get("annotations", {}).get(MARK)
    labelled = meta.get("labels", {}).get(UID_LABEL) == uid or not decorator.controller.spec.generate_selector
    return mark == decorator.name or (mark is None and decorator.controller.is_composite and labelled)


def is_orphan(obj: Json, parent: Json, decorator: Decorator) -> bool:
    """Whether it has no controller, and is this decorator's by its mark, or by the parent's own selector."""
    meta, manifest = obj["metadata"], decorator.controller
    if "deletionTimestamp" in meta or controller_of(obj):
        return False
    if mark := meta.get("annotations", {}).get(MARK):
        return bool(mark == decorator.name)
    selector = (parent.get("spec") or {}).get("selector") if manifest.is_composite else None
    return bool(selector and not manifest.spec.generate_selector and selects(selector, meta.get("labels") or {}))


def selects(selector: Json | None, labels: Labels) -> bool:
    try:
        terms = LabelSelector.model_validate({key: value for key, value in (selector or {}).items() if value}).terms
    except (ValidationError, AttributeError):
        raise Problem("a label selector, the parent's or the customize hook's, is not valid") from None
    return all(term.matches(labels) for term in terms)


def adopted(obj: Json, parent: Json, decorator: Decorator) -> Json:
    meta, uid = obj["metadata"], parent["metadata"]["uid"]
    owners = [owner_reference(parent), *(each for each in meta.get("ownerReferences", ()) if each["uid"] != uid)]
    labels = (
        {"labels": {**meta.get("labels", {}), UID_LABEL: uid}} if decorator.controller.spec.generate_selector else {}
    )
    return {**obj, "metadata": {**meta, **labels, "ownerReferences": owners}}


def prepare(
    given: Json, parent: Json, namespace: str, slots: Mapping[str, Slot], decorator: Decorator
) -> tuple[Slot, Json]:
    """The object as it is to be applied. A hook may echo one whole, so what the server sets is dropped.

    `namespace` is empty for a cluster-scoped parent.
    """
    meta = given.get("metadata")
    if not isinstance(meta, dict) or not isinstance(meta.get("name"), str) or not _NAME.fullmatch(meta["name"]):
        raise Problem(f"an attachment of type {quote(type_of(given))} has no valid metadata.name")
    title = f"{quote(type_of(given))} {quote(meta['name'])}"
    if not (slot := slots.get(type_of(given))):
        raise Problem(f"{title} is of a kind that the manifest does not declare")
    if not (namespace := namespace or meta.get("namespace") or "") or not isinstance(namespace, str):
        raise Problem(f"{title} needs a namespace, as its parent has none")
    if (meta.get("namespace") or namespace) != namespace:
        raise Problem(f"{title} is in namespace {quote(meta['namespace'])}, not in its parent's")
    if not all(isinstance(meta.get(key) or {}, dict) for key in ("labels", "annotations")):
        raise Problem(f"{title} has labels or annotations that are not a mapping")
    uid, labels = parent["metadata"]["uid"], dict(meta.get("labels") or {})
    annotations = {**(meta.get("annotations") or {}), MARK: decorator.name}
    if decorator.controller.spec.generate_selector:
        labels[UID_LABEL] = uid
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
        "ownerReferences": [owner_reference(parent), *others],
    }
    body = {key: value for key, value in without_string_data(given).items() if key != "status"}
    return slot, {**body, "metadata": {key: value for key, value in kept.items() if value}}


@dataclass(frozen=True)
class Change:
    verb: Literal["create", "update", "patch", "adopt", "recreate", "delete"]
    place: Place
    kind: Kind
    stored: Json | None = None
    wanted: Json | None = None
    outcome: Json | None = None  # what the API server would make of `wanted`

    async def make(self, api: Api) -> Json | None:
        """Returns the object as it is now stored."""
        path = self.kind.path(self.place.namespace, self.place.name)
        if self.stored and self.verb in ("recreate", "delete"):
            # The deletion's event brings the parent back, and that pass creates the new one.
            await api.delete(path, self.stored["metadata"]["uid"], propagation="Background")
            return await api.get(path)
        assert self.wanted
        wanted = {"metadata": self.wanted["metadata"]} if self.verb == "adopt" else self.wanted
        body = only_if_unchanged(wanted, self.stored)  # so a creation never takes over, and an update never creates
        return await (api.patch if self.verb in ("patch", "adopt") else api.apply)(path, body)

    def diff(self) -> str:
        return describe(f"{self.verb} {self.place}", self.stored, self.outcome or self.wanted)


async def compare(api: Api, slot: Slot, kind: Kind, place: Place, stored: Json, wanted: Json) -> Change | None:
    recreate = slot.rule.update_strategy.method.endswith("Recreate")
    try:
        how, outcome = await dry_run_apply(api, kind, wanted)
    except Invalid:
        if not recreate:
            raise
        # Either a field is immutable, or the new object is invalid and the old one must not go for it.
        with suppress(Conflict):
            await api.call("POST", kind.path(place.namespace), query={"dryRun": "All"}, body=wanted)
        return Change("recreate", place, kind, stored, wanted)
    if _essence(outcome) == _essence(stored):
        return None
    return Change("recreate" if recreate else "update" if how == "apply" else how, place, kind, stored, wanted, outcome)


def is_ready(obj: Json, rule: ChildRule) -> bool:
    """Whether a rolling update may go on past it."""
    meta, seen = obj["metadata"], (obj.get("status") or {}).get("observedGeneration")
    behind = "deletionTimestamp" in meta or (isinstance(seen, int) and 0 < seen < meta.get("generation", 0))
    return not behind and all(each.holds(obj) for each in rule.update_strategy.status_checks.conditions)


def _essence(obj: Json) -> Json:
    """Without the mark either, which what Metacontroller attached may lack."""
    meta = (found := essence(obj))["metadata"]
    if annotations := {key: value for key, value in meta.pop("annotations", {}).items() if key != MARK}:
        meta["annotations"] = annotations
    return found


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
