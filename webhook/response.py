"""The verdict on one review, and the AdmissionReview response that carries the verdict to the API server."""

import base64
from functools import lru_cache

import msgspec

from nsgate.core.base.yamlio import Json
from nsgate.webhook.review import Review


class Verdict(msgspec.Struct):
    """What the webhook has decided about one write. The default allows the write unchanged."""

    labels: dict[str, str | None] = {}  # the labels to set; a value of None removes the label
    warnings: list[str] = []  # kubectl shows these to the user
    refusal: str | None = None  # why the write is refused
    unselected: list[str] = []  # the keys to remove from a workload's selector


def respond(review: Review, verdict: Verdict) -> Json:
    """The AdmissionReview to send back, in the API version that the review came in."""
    response: Json = {"uid": review.request.uid, "allowed": verdict.refusal is None}
    if verdict.refusal:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": verdict.refusal}
    elif verdict.labels or verdict.unselected:
        meta = review.request.new.metadata
        has_metadata = meta is not None
        has_labels = bool(meta and meta.labels)
        response["patchType"] = "JSONPatch"
        response["patch"] = _patch(tuple(verdict.labels.items()), tuple(verdict.unselected), has_metadata, has_labels)
    if verdict.warnings:
        response["warnings"] = verdict.warnings
    return {"apiVersion": review.api_version, "kind": review.kind, "response": response}


@lru_cache(256)
def _patch(
    labels: tuple[tuple[str, str | None], ...], unselected: tuple[str, ...], has_metadata: bool, has_labels: bool
) -> str:
    """The JSON Patch for a verdict, in base64. Most reviews get the same few patches, so those are cached.

    A patch into a map that the object lacks would fail the write, whatever the failure policy. So if the object has no
    labels or no metadata, the patch adds the map itself.
    """
    patch: list[Json] = [{"op": "remove", "path": f"/spec/selector/matchLabels/{_escape(key)}"} for key in unselected]
    if has_labels:
        patch += [_label_operation(key, value) for key, value in labels]
    elif labels and has_metadata:
        patch.append({"op": "add", "path": "/metadata/labels", "value": dict(labels)})
    elif labels:
        patch.append({"op": "add", "path": "/metadata", "value": {"labels": dict(labels)}})
    return base64.b64encode(msgspec.json.encode(patch)).decode()


def _label_operation(key: str, value: str | None) -> Json:
    path = f"/metadata/labels/{_escape(key)}"
    if value is None:
        return {"op": "remove", "path": path}
    return {"op": "add", "path": path, "value": value}


def _escape(key: str) -> str:
    """The key as one segment of a JSON Pointer."""
    return key.replace("~", "~0").replace("/", "~1")
