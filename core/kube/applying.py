"""Preparing an object for server-side apply, and finding out what applying it would change.

The controller's handlers and the decorators both write their children with these functions.
"""

import base64
import hashlib
from typing import Any, Literal

import msgspec

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import MERGE_PATCH, Api
from nsgate.core.kube.errors import Invalid
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.store import key_of

_SET_BY_SERVER = ("resourceVersion", "generation", "managedFields")


def owner_reference(owner: Json) -> Json:
    """Returns the reference that makes `owner` the controller of a child."""
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


def controller_of(obj: Json) -> Json | None:
    """Returns the owner reference that names the object's controller, or None if it has no controller."""
    references: list[Json] = obj["metadata"].get("ownerReferences") or []
    for reference in references:
        if reference.get("controller"):
            return reference
    return None


def significant_fields(obj: Json) -> Json:
    """Returns the object without its status and the server's bookkeeping, for telling whether it really changed."""
    kept = {key: value for key, value in obj.items() if key != "status"}
    kept["metadata"] = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_SERVER}
    return kept


def digest(*objects: Json) -> bytes:
    """Returns a hash that changes whenever the `significant_fields` of one of the objects do."""
    encoded = msgspec.json.encode([significant_fields(obj) for obj in objects], order="sorted")
    return hashlib.sha256(encoded).digest()


def merged(stored: Any, patch: Any) -> Any:
    """Returns `stored` after a JSON merge patch (RFC 7386). Neither argument is changed."""
    if not isinstance(patch, dict):
        return patch
    fields = stored if isinstance(stored, dict) else {}
    untouched = {key: value for key, value in fields.items() if key not in patch}
    changed = {key: merged(fields.get(key), value) for key, value in patch.items() if value is not None}
    return untouched | changed


def without_string_data(obj: Json) -> Json:
    """Returns a Secret with its `stringData` moved into `data`, as it would be stored. Other objects are unchanged.

    Server-side apply records who owns a key of `stringData`, which is never stored. It would therefore never remove
    that key from `data`. A malformed Secret is left for the API server to refuse.
    """
    if (obj.get("apiVersion"), obj.get("kind")) != ("v1", "Secret"):
        return obj
    texts = obj.get("stringData")
    data = obj.get("data") or {}
    if not (isinstance(texts, dict) and isinstance(data, dict)):
        return obj
    if not all(isinstance(text, str | None) for text in texts.values()):
        return obj
    encoded = {key: base64.b64encode((text or "").encode()).decode() for key, text in texts.items()}
    rest = {key: value for key, value in obj.items() if key != "stringData"}
    return {**rest, "data": data | encoded} if encoded else rest


def only_if_unchanged(wanted: Json, stored: Json | None) -> Json:
    """Returns `wanted` with preconditions, so that writing it raises Conflict if the object differs from `stored`.

    With no `stored` object, the write can only create one.
    """
    if stored:
        preconditions = {key: stored["metadata"][key] for key in ("uid", "resourceVersion")}
    else:
        preconditions = {"resourceVersion": "1"}  # No stored object has that version, and a creation ignores it.
    return {**wanted, "metadata": {**wanted["metadata"], **preconditions}}


async def dry_run_apply(api: Api, kind: Kind, wanted: Json) -> tuple[Literal["apply", "patch"], Json]:
    """Returns the way in which `wanted` must be written, and the object that would then be stored.

    A dry run on the API server gives the outcome, so that defaults never look like drift. If somebody has edited the
    key of a list entry, such as a port, applying adds the wanted entry beside the edited one. Where the result is
    invalid, a merge patch replaces the whole list instead.
    """
    path = kind.path(*key_of(wanted))
    try:
        return "apply", await api.apply(path, wanted, dry_run=True)
    except Invalid:
        outcome = await api.call("PATCH", path, query={"dryRun": "All"}, body=wanted, content_type=MERGE_PATCH)
        return "patch", outcome
