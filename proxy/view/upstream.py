"""The lists and watches that the views send to the API server, for one kind.

Lists are read in pages of a limited number of bytes, so that large objects do not fill the proxy's memory. A *survey*
is a list of metadata, of which only a summary is kept. A *probe* is a list of one object.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import Decoder

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import TIMEOUT, Api, Query
from nsgate.core.kube.client.multiplex import Multiplexer, Reader, stream_over_http1
from nsgate.core.kube.errors import ApiError, Forbidden, Throttled
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.watch.pager import MAX_GROWN_PAGE_BYTES, PAGE_SIZE, Page, read_pages
from nsgate.core.kube.watch.request import WatchRequest
from nsgate.core.kube.watch.store import version_number
from nsgate.proxy.requests import Form
from nsgate.proxy.view.encoding import Codec, Meta

PAGE_BYTES = 512 << 10  # the limit of an ordinary page, unless that holds a single object
GRACE_SECONDS = 60  # a watch that is still open this long after its timeout is taken for dead
_FIRST_PAGE_SIZE = 64  # in objects


class _Owner(Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""


class _OwnedMeta(Meta):
    owner_references: list[_Owner] | None = None


class _Owned(Struct):
    metadata: _OwnedMeta


class _WithMetadata(Struct):
    metadata: Json


_OWNED = Decoder(_Owned)
_WITH_METADATA = Decoder(_WithMetadata)


@dataclass
class Survey:
    """What a namespace holds of one kind, at `version`."""

    version: str = ""
    count: int = 0
    newest: int = 0  # the highest version among its objects
    owners: set[str] = field(default_factory=set)  # the resources of its objects' owners, as guessed from their kinds


class Probe(NamedTuple):
    """The result of listing one object."""

    version: str  # the API server's present resourceVersion
    warnings: list[str]  # the reply's Warning headers


def may_be_one_namespace_only(error: ApiError) -> bool:
    """Whether an error is a 403, 429 or 5xx, so that the same request may still work in other namespaces."""
    return isinstance(error, Forbidden | Throttled) or error.status >= 500


class Upstream:
    """Lists and watches one kind with a client's selectors.

    The namespace "" means all of them. For the kind Namespace, each namespace holds one object, which is itself.

    With a `multiplexer`, pages and watches share a few HTTP/2 connections. That saves memory, because each connection
    that has carried a large page keeps half a MiB of buffers.
    """

    def __init__(
        self, api: Api, kind: Kind, form: Form, query: Mapping[str, str], multiplexer: Multiplexer | None = None
    ) -> None:
        self.kind = kind
        self.codec = Codec(kind, form)
        self._api = api
        self._multiplexer = multiplexer
        self._query = {key: query[key] for key in ("labelSelector", "fieldSelector") if query.get(key)}
        if form == "Table" and query.get("includeObject") == "Object":
            self._query["includeObject"] = "Object"
        self._page_size = _FIRST_PAGE_SIZE  # `page` adapts this to the size of the objects

    async def probe(self, namespace: str) -> Probe:
        """Lists one object. That makes the API server check the selectors, and send its version and warnings."""
        path, query = self._target(namespace)
        async with self._api.open("GET", path, query={**query, "limit": 1}, accept=self.codec.list_accept) as reply:
            page = self.codec.read_page(await reply.read())
            return Probe(page.version, reply.headers.getall("Warning", []))

    async def page(self, namespace: str, *, version: str = "", token: str = "", grown_size: int = 0) -> Page:
        """Reads one page of a list: the page that a continue `token` names, or else the first page at `version`.

        A page that has too many bytes is dropped, and asked for again with fewer objects. With `grown_size`, a page of
        so many objects is tried first, under a higher limit of bytes.
        """
        path, query = self._target(namespace)
        if token:
            query["continue"] = token
        elif version:
            query |= {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        if grown_size > self._page_size:
            data = await self._read(path, {**query, "limit": grown_size}, 2 * MAX_GROWN_PAGE_BYTES)
            if data is not None:
                return self.codec.read_page(data)
        while True:
            asked = self._page_size
            data = await self._read(path, {**query, "limit": asked}, PAGE_BYTES if asked > 1 else None)
            if data is not None:
                break
            self._page_size = min(self._page_size, max(asked // 4, 1))
        page = self.codec.read_page(data)
        if page.token and len(data) < PAGE_BYTES // 4:
            self._page_size = min(asked * 2, PAGE_SIZE)
        return page

    def pages(self, namespace: str, version: str = "") -> AsyncGenerator[Page]:
        """Yields all pages of a list. Pages may grow beyond PAGE_BYTES only once PAGE_SIZE objects have been read."""
        objects_read = 0

        async def read_page(asked: Query) -> Page:
            nonlocal objects_read
            token = str(asked.get("continue", ""))
            grown_size = int(asked["limit"]) if objects_read >= PAGE_SIZE else 0
            page = await self.page(namespace, version=version, token=token, grown_size=grown_size)
            objects_read += len(page.items)
            return page

        return read_pages(read_page, {"limit": 1})

    async def survey(self, namespace: str) -> Survey:
        return (await self.surveys(namespace))[namespace]

    async def surveys(self, namespace: str) -> defaultdict[str, Survey]:
        """Surveys one namespace, or with "" every namespace, from a list of metadata."""
        version = ""
        found: defaultdict[str, Survey] = defaultdict(lambda: Survey(version))
        async for page in self._metadata_pages(namespace):
            version = page.version
            for item in page.items:
                meta = decode(bytes(item), _OWNED.decode).metadata
                survey = found[namespace or meta.namespace]
                survey.count += 1
                survey.newest = max(survey.newest, version_number(meta.resource_version))
                for owner in meta.owner_references or ():
                    group = owner.api_version.rpartition("/")[0]
                    survey.owners.add(resources.join(resources.plural_of(owner.kind), group))
        return found

    async def metadata(self, namespace: str) -> AsyncGenerator[Json]:
        """Yields the complete metadata of each object in a namespace."""
        async for page in self._metadata_pages(namespace):
            for item in page.items:
                yield decode(bytes(item), _WITH_METADATA.decode).metadata

    def watch(self, namespace: str, version: str, seconds: int) -> AbstractAsyncContextManager[Reader]:
        path, selectors = self._target(namespace)
        request = WatchRequest(path, selectors, self.codec.watch_accept, version, seconds)
        return request.open(self._api, self._multiplexer, GRACE_SECONDS)

    def _metadata_pages(self, namespace: str) -> AsyncGenerator[Page]:
        return Upstream(self._api, self.kind, "PartialObjectMetadata", self._query, self._multiplexer).pages(namespace)

    def _target(self, namespace: str) -> tuple[str, dict[str, str]]:
        """Returns the path and the query for reading one namespace. A Namespace object is selected by its name."""
        if self.kind != NAMESPACES:
            return self.kind.path(namespace), dict(self._query)
        fields = filter(None, (f"metadata.name={namespace}", self._query.get("fieldSelector")))
        return self.kind.path(), {**self._query, "fieldSelector": ",".join(fields)}

    async def _read(self, path: str, query: Query, most_bytes: int | None) -> bytes | None:
        """Sends a list request. Returns the reply's body, or None as soon as that has more than `most_bytes`."""
        accept = self.codec.list_accept
        if self._multiplexer:
            opening = self._multiplexer.get(path, query, accept)
        else:
            opening = stream_over_http1(self._api, path, query, accept, TIMEOUT)
        data = bytearray()
        async with opening as read:
            while chunk := await read():
                data += chunk
                if most_bytes and len(data) > most_bytes:
                    return None
        return bytes(data)
