"""What applying an object would change, for handlers and decorators alike."""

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
    identity = {key: owner[key] for key in ("apiVersion", "kind")} | {k: owner["metadata"][k] for k in ("name", "uid")}
    return {**identity, "controller": True, "blockOwnerDeletion": True}


def controller_of(obj: Json) -> Json | None:
    return next((each for each in obj["metadata"].get("ownerReferences") or () if each.get("controller")), None)


def essence(obj: Json) -> Json:
    """Without status and bookkeeping."""
    meta = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_SERVER}
    return {**{key: value for key, value in obj.items() if key != "status"}, "metadata": meta}


def digest(*objects: Json) -> bytes:
    return hashlib.sha256(msgspec.json.encode(list(map(essence, objects)), order="sorted")).digest()


def merged(stored: Any, patch: Any) -> Any:
    """By the rules of a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    found = stored if isinstance(stored, dict) else {}
    changed = {key: merged(found.get(key), value) for key, value in patch.items() if value is not None}
    return {**{key: value for key, value in found.items() if key not in patch}, **changed}


def without_string_data(obj: Json) -> Json:
    """A Secret with its `stringData` moved into `data`, as the API server would store it. Other objects are unchanged.

    Server-side apply records who owns a key of `stringData`, which is never stored. It would therefore never remove
    that key from `data`. A malformed Secret is left for the API server to refuse.
    """
    if (obj.get("apiVersion"), obj.get("kind")) != ("v1", "Secret"):
        return obj
    texts, data = obj.get("stringData"), obj.get("data") or {}
    if not (isinstance(texts, dict) and isinstance(data, dict)):
        return obj
    if not all(isinstance(text, str | None) for text in texts.values()):
        return obj
    encoded = {key: base64.b64encode((text or "").encode()).decode() for key, text in texts.items()}
    rest = {key: value for key, value in obj.items() if key != "stringData"}
    return {**rest, "data": data | encoded} if encoded else rest


def only_if_unchanged(wanted: Json, stored: Json | None) -> Json:
    """`wanted` with preconditions, so that writing it is a Conflict unless `stored` is still what is there.

    With no `stored` object, the write can only create one.
    """
    guard = {"resourceVersion": "1"}  # no stored object has that version, and a creation ignores it
    if stored:
        guard = {key: stored["metadata"][key] for key in ("uid", "resourceVersion")}
    return {**wanted, "metadata": {**wanted["metadata"], **guard}}


async def dry_run_apply(api: Api, kind: Kind, wanted: Json) -> tuple[Literal["apply", "patch"], Json]:
    """How to write it, and the outcome. The API server says that, so defaults never look like drift.

    Applying adds a list entry whose key was edited, such as a port, beside the edited one. Where that is invalid,
    a merge patch replaces the list.
    """
    path = kind.path(*key_of(wanted))
    try:
        return "apply", await api.apply(path, wanted, dry_run=True)
    except Invalid:
        return "patch", await api.call("PATCH", path, query={"dryRun": "All"}, body=wanted, content_type=MERGE_PATCH)
