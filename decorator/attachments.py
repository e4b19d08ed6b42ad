"""Pure decisions about attachments: which objects are a parent's, and what a hook's attachment is stored as.

An attachment, in Metacontroller's words, is an object that a hook asks for and that the hook's parent object owns.
nsgate marks attachments as Metacontroller does, so it takes over what Metacontroller made without creating it again.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import ValidationError

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import controller_of, owner_reference, without_string_data
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.owners import is_deleting
from nsgate.core.kube.selector import Labels
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import LabelSelector
from nsgate.core.model.metacontroller import ChildRule
from nsgate.decorator.keys import ObjectKey
from nsgate.decorator.protocol import type_name_of

DECORATOR_ANNOTATION = "metacontroller.k8s.io/decorator-controller"  # holds the decorator's name
PARENT_UID_LABEL = "controller-uid"  # set if the manifest has `generateSelector`
_SAFE_NAME = re.compile(r"(?!\.\.?\Z)[^/%\s]{1,253}")  # cannot lead out of its segment of a URL's path


class AttachmentType(NamedTuple):
    """A type of attachment that the manifest declares. `kind` is None while the type's CRD is not installed."""

    rule: ChildRule
    kind: Kind | None


class WantedAttachment(NamedTuple):
    """One attachment of a hook's reply, with `obj` in the form in which it is applied."""

    key: ObjectKey
    type: AttachmentType
    obj: Json


def is_attachment_of(obj: Json, parent: Json, decorator: Decorator) -> bool:
    """Whether the parent controls the object, and this decorator made the object rather than another controller."""
    metadata = obj["metadata"]
    parent_uid = parent["metadata"]["uid"]
    controller = controller_of(obj)
    if not controller or controller.get("uid") != parent_uid:
        return False
    decorator_name = metadata.get("annotations", {}).get(DECORATOR_ANNOTATION)
    if decorator_name is not None:
        return bool(decorator_name == decorator.name)

    # Metacontroller does not annotate the children of a CompositeController.
    manifest = decorator.controller
    if not manifest.is_composite:
        return False
    if manifest.spec.generate_selector:
        return bool(metadata.get("labels", {}).get(PARENT_UID_LABEL) == parent_uid)
    return True


def is_adoptable(obj: Json, parent: Json, decorator: Decorator) -> bool:
    """Whether the object has no controller, and has this decorator's annotation or fits the parent's selector."""
    metadata = obj["metadata"]
    if is_deleting(obj) or controller_of(obj):
        return False
    decorator_name = metadata.get("annotations", {}).get(DECORATOR_ANNOTATION)
    if decorator_name:
        return bool(decorator_name == decorator.name)

    manifest = decorator.controller
    if not manifest.is_composite or manifest.spec.generate_selector:
        return False
    selector = (parent.get("spec") or {}).get("selector")
    return bool(selector) and selector_matches(selector, metadata.get("labels") or {})


def selector_matches(selector: Json | None, labels: Labels) -> bool:
    """Whether labels match a LabelSelector from a parent or a customize hook. True if `selector` is None."""
    try:
        given_fields = {key: value for key, value in (selector or {}).items() if value}
        terms = LabelSelector.model_validate(given_fields).terms
    except (ValidationError, AttributeError):
        raise Problem("a label selector, the parent's or the customize hook's, is not valid") from None
    return all(term.matches(labels) for term in terms)


def with_parent_as_owner(obj: Json, parent: Json, decorator: Decorator) -> Json:
    """A copy of an orphan, in the form that it has once the parent has adopted it."""
    metadata = dict(obj["metadata"])
    if decorator.controller.spec.generate_selector:
        metadata["labels"] = {**metadata.get("labels", {}), PARENT_UID_LABEL: parent["metadata"]["uid"]}
    metadata["ownerReferences"] = _owner_references(metadata.get("ownerReferences"), parent)
    return {**obj, "metadata": metadata}


def parse_attachment(
    from_hook: Json, parent: Json, parent_namespace: str, types: Mapping[str, AttachmentType], decorator: Decorator
) -> WantedAttachment:
    """Checks one attachment of a hook's reply, and completes its metadata. Raises a Problem if it is not valid.

    `parent_namespace` is "" for a cluster-scoped parent.
    """
    type_name = type_name_of(from_hook)
    metadata = from_hook.get("metadata")
    if not isinstance(metadata, dict) or not _is_safe_name(metadata.get("name")):
        raise Problem(f"an attachment of type {quote(type_name)} has no valid metadata.name")
    title = f"{quote(type_name)} {quote(metadata['name'])}"
    if type_name not in types:
        raise Problem(f"{title} is of a kind that the manifest does not declare")

    given_namespace = metadata.get("namespace")
    namespace = parent_namespace or given_namespace
    if not namespace or not isinstance(namespace, str):
        raise Problem(f"{title} needs a namespace, as its parent has none")
    if given_namespace and given_namespace != namespace:
        raise Problem(f"{title} is in namespace {quote(given_namespace)}, not in its parent's")
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field) or {}, dict):
            raise Problem(f"{title} has labels or annotations that are not a mapping")

    obj = {key: value for key, value in without_string_data(from_hook).items() if key != "status"}
    obj["metadata"] = _metadata_to_apply(metadata, namespace, parent, decorator)
    attachment_type = types[type_name]
    key = ObjectKey(attachment_type.rule.pinned, namespace, metadata["name"])
    return WantedAttachment(key, attachment_type, obj)


def is_ready(obj: Json, rule: ChildRule) -> bool:
    """Whether the attachment's status is current and passes the rule's `statusChecks`, as a rolling update requires."""
    if is_deleting(obj):
        return False
    observed_generation = (obj.get("status") or {}).get("observedGeneration")
    if isinstance(observed_generation, int) and 0 < observed_generation < obj["metadata"].get("generation", 0):
        return False
    return all(condition.holds(obj) for condition in rule.update_strategy.status_checks.conditions)


def _is_safe_name(name: object) -> bool:
    return isinstance(name, str) and _SAFE_NAME.fullmatch(name) is not None


def _metadata_to_apply(given: Json, namespace: str, parent: Json, decorator: Decorator) -> Json:
    """The hook's metadata with the decorator's marks and the owner added. Fields that the server sets are dropped."""
    labels = dict(given.get("labels") or {})
    if decorator.controller.spec.generate_selector:
        labels[PARENT_UID_LABEL] = parent["metadata"]["uid"]
    annotations = dict(given.get("annotations") or {})
    annotations[DECORATOR_ANNOTATION] = decorator.name
    metadata = {
        "name": given["name"],
        "namespace": namespace,
        "labels": labels,
        "annotations": annotations,
        "finalizers": given.get("finalizers"),
        "ownerReferences": _owner_references(given.get("ownerReferences"), parent),
    }
    return {key: value for key, value in metadata.items() if value}


def _owner_references(given: object, parent: Json) -> list[Json]:
    """The parent as the controller, and then the other owners in `given`, which may be anything that a hook sent."""
    references = [owner_reference(parent)]
    if isinstance(given, list):
        for reference in given:
            if isinstance(reference, dict) and reference.get("uid") != parent["metadata"]["uid"]:
                references.append(reference)
    return references
