"""Parsing a request's path, query and headers into what it asks for: a cluster-wide read, or a write to some object.

Whatever is not plainly a cluster-wide list or watch goes to the API server as its caller sent it.
"""

import hashlib
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from nsgate.core.base.errors import quote
from nsgate.core.kube import resources
from nsgate.core.kube.watch.store import version_number
from nsgate.core.model.tags import Tag
from nsgate.proxy.replies import own_error

Form = Literal["", "PartialObjectMetadata", "Table"]  # how a client wants its objects; "" is the complete object

_GROUP = r"(?P<prefix>/api/v1|/apis/(?P<group>[a-z0-9][-a-z0-9.]*)/(?P<version>[a-z][-a-z0-9]*))"
_COLLECTION = re.compile(_GROUP + r"(?P<watch>/watch)?/(?P<plural>[-a-z0-9]+)/?")
_IN_NAMESPACE = re.compile(_GROUP + r"/namespaces/(?P<namespace>[^/]+)(/(?P<plural>[^/]*)(/(?P<name>[^/]*).*)?)?")
_PROXIED = re.compile(r"/api/v1/(namespaces/[^/]+/(pods|services)|nodes)/[^/]+/proxy(/.*)?")
_FORM = re.compile(r"as=(PartialObjectMetadata|Table)")
_REVIEW_OR_TOKEN = re.compile(
    r"/apis/(authentication|authorization)\.k8s\.io/.*|/api/v1/namespaces/[^/]+/serviceaccounts/[^/]+/token"
)
_MAX_COUNT = 10**9  # a larger limit or timeout makes no difference
_INTEGER = re.compile(r"([-+]?[0-9]{1,18})?")
_WATCH_SECONDS = (1800, 3600)  # the range of a watch's default timeout, as on the API server
EVENTS = ("events", "events.events.k8s.io")
LEASES = "leases.coordination.k8s.io"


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
        """Returns a numeric parameter, or 0 if it is missing, negative or no number."""
        text = self.query.get(name, "")
        if not text or not _INTEGER.fullmatch(text):
            return 0
        return min(max(int(text), 0), _MAX_COUNT)

    @property
    def verb(self) -> str:
        return "watch" if self.flag("watch") else "list"

    @property
    def version(self) -> str:
        """The resourceVersion from which a watch is to resume, or "" for a watch that starts now."""
        given = self.query.get("resourceVersion", "")
        return "" if given == "0" or self.flag("sendInitialEvents") else given

    @cached_property
    def seconds(self) -> int:
        """How long a watch lasts: the client's timeout, or else a random default."""
        return self.count("timeoutSeconds") or random.randint(*_WATCH_SECONDS)

    @property
    def wants_initial_events(self) -> bool:
        """Whether a watch that starts now begins with an ADDED event for each object."""
        return self.flag("sendInitialEvents") or "sendInitialEvents" not in self.query

    @property
    def has_selectors(self) -> bool:
        return bool(self.query.get("labelSelector") or self.query.get("fieldSelector"))

    @cached_property
    def key(self) -> str:
        """A name for the resource, form and selectors, which is the same for an informer's list and all its watches."""
        asked = self.path, self.form, self.query.get("labelSelector", ""), self.query.get("fieldSelector", "")
        return f"{self.resource} {hashlib.sha256(repr(asked).encode()).hexdigest()[:12]}"

    def narrowed(self, tag: Tag) -> dict[str, str]:
        """Returns the query with the tag in its selector. The tag is first, so the client's text cannot cut it off."""
        selector = self.query.get("labelSelector", "").strip()
        return {**self.query, "labelSelector": f"{tag},{selector}" if selector else str(tag)}

    def check_options(self) -> None:
        """Refuses what the API server would refuse, among the options that the proxy does not pass on."""
        for name in ("limit", "timeoutSeconds"):
            if not _INTEGER.fullmatch(self.query.get(name, "")):
                raise own_error(400, f"{name} must be a whole number, and is {quote(self.query[name])}")
        if conflict := self._conflict_of_options():
            raise own_error(422, conflict)
        if self.query.get("continue") and self.query.get("resourceVersion", "") not in ("", "0"):
            raise own_error(400, "resourceVersion cannot be given with continue")

    def check_version(self, current: str) -> None:
        """Refuses a list, or a watch that begins with one, at a version that the API server has not reached."""
        given = self.query.get("resourceVersion", "")
        if not given or not current.isdecimal():
            return
        if not given.isdecimal():
            raise own_error(400, f"{quote(given)} is not a resourceVersion")
        if version_number(given) > version_number(current):
            cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
            details = {"causes": [cause], "retryAfterSeconds": 1}
            raise own_error(504, f"Too large resource version: {given}, current: {current}", details=details)

    def _conflict_of_options(self) -> str | None:
        match = self.query.get("resourceVersionMatch", "")
        version = self.query.get("resourceVersion", "")
        if "sendInitialEvents" in self.query:
            is_allowed = self.verb == "watch" and match == "NotOlderThan"
            return None if is_allowed else "sendInitialEvents needs a watch with resourceVersionMatch=NotOlderThan"
        if not match:
            return None
        if self.verb == "watch":
            return "resourceVersionMatch on a watch needs sendInitialEvents"
        if match not in ("Exact", "NotOlderThan"):
            return f"resourceVersionMatch must be Exact or NotOlderThan, and is {quote(match)}"
        if not version or (match, version) == ("Exact", "0") or self.query.get("continue"):
            return "resourceVersionMatch needs a resourceVersion, other than 0 for Exact, and no continue"
        return None


def parse_read(method: str, path: str, query: str, headers: Mapping[str, str]) -> Read | None:
    """The cluster-wide read that a request asks for, or None if it is anything else.

    The proxy builds its own requests from the result, so the API server cannot parse the query differently.
    """
    match = _COLLECTION.fullmatch(path)
    if method != "GET" or not match or impersonates(headers):
        return None
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=32)
        query.encode()  # raises if the query held bytes that are not UTF-8
    except ValueError:
        return None
    parameters = dict(pairs)
    if len(parameters) != len(pairs):  # a parameter is given twice
        return None
    if match["watch"]:
        parameters["watch"] = "true"
    form = _form_of(headers.get("Accept", ""))
    api_version = f"{match['group']}/{match['version']}" if match["group"] else "v1"
    resource = resources.join(match["plural"], match["group"] or "")
    return Read(f"{match['prefix']}/{match['plural']}", api_version, resource, parameters, form)


def _form_of(accept: str) -> Form:
    """Returns the form that the first media type in an Accept header asks for."""
    asked = _FORM.search(accept.partition(",")[0])
    if not asked:
        return ""
    return "Table" if asked[1] == "Table" else "PartialObjectMetadata"


def impersonates(headers: Mapping[str, str]) -> bool:
    return any(name.lower().startswith("impersonate-") for name in headers)


def is_proxied(path: str) -> bool:
    """Whether the API server hands the request on to a Pod, Service or Node. Such a request has no size limit."""
    return bool(_PROXIED.fullmatch(unquote(path)))


class WriteTarget(NamedTuple):
    """What a write changes. `namespace` is "" for a cluster-scoped object, but for a Namespace it is the name."""

    namespace: str = ""
    resource: str = ""
    name: str = ""  # empty for a create, and for the deletion of a collection
    is_deletion: bool = False

    @property
    def is_fenced(self) -> bool:
        """Whether the fence judges the write. Leases and Events always pass, so that a fenced operator still leads."""
        return bool(self.namespace) and self.resource not in (*EVENTS, LEASES)


def parse_write(path: str) -> WriteTarget | None:
    """Returns what a write changes, or None for a review or a token request, which stores nothing."""
    path = unquote(path)
    if _REVIEW_OR_TOKEN.fullmatch(path):
        return None
    match = _IN_NAMESPACE.fullmatch(path)
    if not match:
        return WriteTarget()
    resource = resources.join(match["plural"] or "", match["group"] or "")
    return WriteTarget(match["namespace"], resource, match["name"] or "")
