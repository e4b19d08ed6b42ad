"""What applying an object would change, for handlers and decorators alike."""

import hashlib
from typing import Any, Literal

import msgspec

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.api import MERGE_PATCH, Api
from nsgate.core.kube.errors import Invalid
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.store import key_of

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


async def rehearse(api: Api, kind: Kind, wanted: Json) -> tuple[Literal["apply", "patch"], Json]:
    """How to write it, and the outcome. The API server says that, so defaults never look like drift.

    Applying adds a list entry whose key was edited, such as a port, beside the edited one. Where that is invalid,
    a merge patch replaces the list.
    """
    path = kind.path(*key_of(wanted))
    try:
        return "apply", await api.apply(path, wanted, dry_run=True)
    except Invalid:
        return "patch", await api.call("PATCH", path, query={"dryRun": "All"}, body=wanted, content_type=MERGE_PATCH)
