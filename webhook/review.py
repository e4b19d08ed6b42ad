"""The AdmissionReview wire format. Only the fields that a decision needs are decoded."""

import base64
from functools import lru_cache
from typing import cast

import msgspec

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.selector import Labels

MAX_BYTES = 32 << 20
VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")
WRITES = ("CREATE", "UPDATE")
_OPERATIONS = (*WRITES, "DELETE", "CONNECT")
_NEEDED = ("uid", "operation", "resource", "object")


class _Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Metadata(_Wire, frozen=True):
    name: str | None = None
    generate_name: str | None = None
    labels: dict[str, str | None] | None = None
    finalizers: list[str] | None = None
    deletion_timestamp: str | None = None


_NO_METADATA = Metadata()


class _Selector(_Wire, frozen=True):
    match_labels: dict[str, str] = {}


class _Template(_Wire, frozen=True):
    metadata: Metadata = _NO_METADATA


class Workload(_Wire, frozen=True):
    selector: _Selector = _Selector()
    template: _Template = _Template()
    manual_selector: bool = False


class Object(_Wire, frozen=True):
    metadata: Metadata | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")
    spec: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def meta(self) -> Metadata:
        return self.metadata or _NO_METADATA

    @property
    def labels(self) -> Labels:
        given = (self.metadata and self.metadata.labels) or {}
        return {key: value or "" for key, value in given.items()} if None in given.values() else cast(Labels, given)

    @property
    def workload(self) -> Workload:
        try:
            return msgspec.json.decode(self.spec, type=Workload)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return Workload()

    def text(self, key: str) -> str | None:
        """One value of a ConfigMap."""
        try:
            return msgspec.json.decode(self.data, type=dict[str, str]).get(key)
        except (msgspec.DecodeError, UnicodeError):
            return None


_NO_OBJECT = Object()


class Resource(_Wire, frozen=True):
    group: str | None = None
    resource: str | None = None


class User(_Wire, frozen=True):
    username: str | None = None


class Request(_Wire, frozen=True):
    uid: str = ""
    operation: str = ""
    resource: Resource = Resource()
    sub_resource: str | None = None
    namespace: str | None = None
    name: str | None = None
    user_info: User | None = None
    object: Object | None = None
    old_object: Object | None = None

    @property
    def resource_name(self) -> str:
        return resources.join(self.resource.resource or "", self.resource.group or "")

    @property
    def username(self) -> str:
        return (self.user_info and self.user_info.username) or ""

    @property
    def new(self) -> Object:
        return self.object or _NO_OBJECT

    @property
    def old(self) -> Object:
        return (self.operation != "CREATE" and self.old_object) or _NO_OBJECT

    @property
    def object_name(self) -> str:
        meta = self.new.meta
        return self.name or meta.name or self.old.meta.name or f"{meta.generate_name or ''}*"


class Review(_Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    request: Request = Request()


_DECODER = msgspec.json.Decoder(Review)


def parse_review(body: bytes) -> Review:
    try:
        review = decode(body, _DECODER.decode)
    except msgspec.ValidationError as error:
        raise Problem(f"not an AdmissionReview: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Problem(f"not JSON: {error}") from None
    if review.kind != "AdmissionReview":
        raise Problem(f'kind is {quote(review.kind)}; it must be "AdmissionReview"')
    if review.api_version not in VERSIONS:
        raise Problem(f"apiVersion is {quote(review.api_version)}; it must be {' or '.join(VERSIONS)}")
    request = review.request
    given = request.uid, request.operation, request.resource.resource, request.object or request.operation not in WRITES
    if not all(given):
        missing = (f"request.{name}" for name, each in zip(_NEEDED, given, strict=True) if not each)
        raise Problem(f"the review lacks {', '.join(missing)}")
    if request.operation not in _OPERATIONS:
        raise Problem(f"request.operation is {quote(request.operation)}, not one of {', '.join(_OPERATIONS)}")
    return review


class Verdict(msgspec.Struct):
    """`labels` are the changes to make: None removes one. `unselected` are keys to remove from the selector."""

    labels: dict[str, str | None] = {}
    warnings: list[str] = []
    refusal: str | None = None
    unselected: list[str] = []


def respond(review: Review, verdict: Verdict) -> Json:
    response: Json = {"uid": review.request.uid, "allowed": verdict.refusal is None}
    if verdict.refusal:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": verdict.refusal}
    elif verdict.labels or verdict.unselected:
        meta = review.request.new.metadata
        patch = _patch(tuple(verdict.labels.items()), meta is not None, bool(meta and meta.labels), *verdict.unselected)
        response |= {"patchType": "JSONPatch", "patch": patch}
    if verdict.warnings:
        response["warnings"] = verdict.warnings
    return {"apiVersion": review.api_version, "kind": review.kind, "response": response}


@lru_cache(256)
def _patch(changes: tuple[tuple[str, str | None], ...], has_metadata: bool, has_labels: bool, *unselected: str) -> str:
    """A JSON Patch, in base64. One into a map that is absent would fail the write, whatever the failure policy."""
    patch: list[Json] = [{"op": "remove", "path": f"/spec/selector/matchLabels/{_escape(key)}"} for key in unselected]
    if changes and not has_metadata:
        patch.append({"op": "add", "path": "/metadata", "value": {"labels": dict(changes)}})
    elif changes and not has_labels:
        patch.append({"op": "add", "path": "/metadata/labels", "value": dict(changes)})
    for key, value in changes if has_labels else ():
        path = f"/metadata/labels/{_escape(key)}"
        patch.append({"op": "remove", "path": path} if value is None else {"op": "add", "path": path, "value": value})
    return base64.b64encode(msgspec.json.encode(patch)).decode()


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
