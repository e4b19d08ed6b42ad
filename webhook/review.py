"""The AdmissionReview that the API server sends, as types.

A review carries the whole object, often twice. Only the fields that a decision needs are decoded, and the rest is
skipped.
"""

from typing import cast

import msgspec

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.jsonio import decode
from nsgate.core.kube import resources
from nsgate.core.kube.selector import Labels

MAX_BYTES = 32 << 20
VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")
WRITES = ("CREATE", "UPDATE")
_OPERATIONS = (*WRITES, "DELETE", "CONNECT")


class _Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The base of the types below. Their fields have camelCase names in JSON."""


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
    """The part of a Job's or a Deployment's spec that concerns labels."""

    selector: _Selector = _Selector()
    template: _Template = _Template()
    manual_selector: bool = False


class Object(_Wire, frozen=True):
    """An object of any kind. Few decisions need `data` or `spec`, so those stay undecoded until asked for."""

    metadata: Metadata | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")
    spec: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def meta(self) -> Metadata:
        """The metadata, which is empty if the object has none."""
        return self.metadata or _NO_METADATA

    @property
    def labels(self) -> Labels:
        """The labels. A value of null counts as the empty string, as it does in Kubernetes."""
        labels = (self.metadata and self.metadata.labels) or {}
        if None in labels.values():
            return {key: value or "" for key, value in labels.items()}
        return cast(Labels, labels)

    @property
    def workload(self) -> Workload:
        """The spec, read as a workload's. A spec of another shape counts as empty."""
        try:
            return msgspec.json.decode(self.spec, type=Workload)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return Workload()

    def config_map_value(self, key: str) -> str | None:
        """The value of a key in a ConfigMap's data, or None if the key is absent or the data is malformed."""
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
    """The `request` of an AdmissionReview."""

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
        """The resource as the config spells it, such as "deployments.apps"."""
        return resources.join(self.resource.resource or "", self.resource.group or "")

    @property
    def username(self) -> str:
        return (self.user_info and self.user_info.username) or ""

    @property
    def new(self) -> Object:
        """The object as it is to be stored, which is empty for a DELETE."""
        return self.object or _NO_OBJECT

    @property
    def old(self) -> Object:
        """The object as it is stored now, which is empty for a CREATE."""
        if self.operation == "CREATE":
            return _NO_OBJECT
        return self.old_object or _NO_OBJECT

    @property
    def object_name(self) -> str:
        """The object's name. If the API server has yet to generate the name, its prefix and a star."""
        meta = self.new.meta
        return self.name or meta.name or self.old.meta.name or f"{meta.generate_name or ''}*"


class Review(_Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    request: Request = Request()


_DECODER = msgspec.json.Decoder(Review)


def parse_review(body: bytes) -> Review:
    """Decodes a review. Raises a Problem that names what is malformed or missing."""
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
    missing = []
    if not request.uid:
        missing.append("request.uid")
    if not request.operation:
        missing.append("request.operation")
    if not request.resource.resource:
        missing.append("request.resource")
    if not request.object and request.operation in WRITES:
        missing.append("request.object")
    if missing:
        raise Problem(f"the review lacks {', '.join(missing)}")
    if request.operation not in _OPERATIONS:
        raise Problem(f"request.operation is {quote(request.operation)}, not one of {', '.join(_OPERATIONS)}")
    return review
