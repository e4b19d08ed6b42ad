"""What a request asks for. Whatever is not plainly a cluster-wide list or watch goes upstream as its caller sent it."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from nsgate.core.kube import resources
from nsgate.core.model.config import Tag

Form = Literal["", "PartialObjectMetadata", "Table"]

_GROUP = r"/(?:api/v1|apis/(?P<group>[a-z0-9][-a-z0-9.]*)/(?P<version>[a-z][-a-z0-9]*))"
_COLLECTION = re.compile(_GROUP + r"/(?P<plural>[-a-z0-9]+)")
_WITHIN = re.compile(_GROUP + r"/namespaces/(?P<namespace>[^/]+)(/(?P<plural>[^/]*).*)?")
_FORM = re.compile(r"as=(PartialObjectMetadata|Table)")
_REVIEW = re.compile(
    r"/apis/(authentication|authorization)\.k8s\.io/.*|/api/v1/namespaces/[^/]+/serviceaccounts/[^/]+/token"
)
EVENTS = ("events", "events.events.k8s.io")


@dataclass(frozen=True)
class Read:
    """A cluster-wide list or watch."""

    path: str
    api_version: str
    resource: str
    query: Mapping[str, str]
    form: Form

    def flag(self, name: str) -> bool:
        return self.query.get(name, "0").lower() not in ("0", "false")

    def count(self, name: str) -> int:
        """0 for none."""
        return int(text) if (text := self.query.get(name, "")).isdecimal() and len(text) < 10 else 0

    @property
    def verb(self) -> str:
        return "watch" if self.flag("watch") else "list"

    @property
    def version(self) -> str:
        """Where a watch is to resume. Empty for one that starts now."""
        given = self.query.get("resourceVersion", "")
        return "" if given == "0" or self.flag("sendInitialEvents") else given

    @cached_property
    def key(self) -> str:
        """The same for an informer's list and for each of its watches."""
        asked = self.path, self.form, self.query.get("labelSelector", ""), self.query.get("fieldSelector", "")
        return f"{self.resource} {hashlib.sha256(repr(asked).encode()).hexdigest()[:12]}"

    def narrowed(self, tag: Tag) -> dict[str, str]:
        """Selectors know only AND. The tag comes first, so nothing that follows can cut it off."""
        theirs = self.query.get("labelSelector", "").strip()
        return {**self.query, "labelSelector": f"{tag},{theirs}" if theirs else str(tag)}


def parse_read(method: str, path: str, query: str, headers: Mapping[str, str]) -> Read | None:
    """`path` and `query` are as they were sent. The query goes on rebuilt, so upstream reads it as we do."""
    if method != "GET" or not (match := _COLLECTION.fullmatch(path)) or impersonates(headers):
        return None
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=32)
        query.encode()
    except ValueError:
        return None
    if len(parameters := dict(pairs)) != len(pairs):
        return None
    asked = _FORM.search(headers.get("Accept", "").partition(",")[0])
    form: Form = "" if not asked else "Table" if asked[1] == "Table" else "PartialObjectMetadata"
    version = f"{match['group']}/{match['version']}" if match["group"] else "v1"
    return Read(path, version, resources.join(match["plural"], match["group"] or ""), parameters, form)


def impersonates(headers: Mapping[str, str]) -> bool:
    return any(name.lower().startswith("impersonate-") for name in headers)


class Place(NamedTuple):
    """What a write changes. Its namespace is "" for a cluster-scoped object, and a Namespace's is itself."""

    namespace: str
    resource: str

    @property
    def is_fenced(self) -> bool:
        """A fenced operator must still lead, and say what it does."""
        return bool(self.namespace) and self.resource not in (*EVENTS, "leases.coordination.k8s.io")


def parse_write(path: str) -> Place | None:
    """None for a review or a token, which are not stored."""
    if _REVIEW.fullmatch(path := unquote(path)):
        return None
    match = _WITHIN.fullmatch(path)
    return (
        Place(match["namespace"], resources.join(match["plural"] or "", match["group"] or ""))
        if match
        else Place("", "")
    )
