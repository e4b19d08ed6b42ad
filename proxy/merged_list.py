"""One list out of many namespaces, all read at one version."""

import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

import msgspec
from aiohttp import web

from nsgate.core.kube.api import METADATA_LIST, Api
from nsgate.core.kube.errors import ApiError, Forbidden, refusal
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.proxy.forms import Meta, Page
from nsgate.proxy.positions import Cursor, Listed, Position
from nsgate.proxy.requests import Read
from nsgate.proxy.upstream import Upstream, stays_local
from nsgate.proxy.viewers import Viewer

_BUFFER_BYTES = 256 << 10


class Place(msgspec.Struct, array_like=True):
    """Where a list goes on. It is the continue token, so any replica can."""

    version: str
    namespace: str = ""
    token: str = ""  # upstream's
    skip: int = 0

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> "Place":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise refusal(400, {"message": "the continue token is not valid", "reason": "BadRequest"}) from None


@dataclass
class View:
    """One merged request. Unless `due`, a namespace that refuses it has nothing to show."""

    read: Read
    viewer: Viewer
    upstream: Upstream
    own_api: Api
    due: bool
    tagged: bool = False  # read as the proxy, and so not in the viewer's own namespace

    def namespaces(self) -> list[str]:
        """In the API server's order."""
        return sorted(filter(self.covers, {*self.viewer.served, self.viewer.namespace}), key=lambda name: name + "/")

    def covers(self, namespace: str) -> bool:
        return namespace in self.viewer.served or (
            namespace == self.viewer.namespace and self.upstream.kind != NAMESPACES and not self.tagged
        )

    def is_hole(self, namespace: str, error: ApiError) -> bool:
        return not isinstance(error, Forbidden) or (self.due and namespace in self.viewer.served)

    async def now(self) -> str:
        for namespace in self.namespaces()[:3]:
            try:
                return (await self.upstream.page(namespace, limit=1)).version
            except ApiError as error:
                if not stays_local(error):
                    raise
        page = await self.own_api.page(NAMESPACES.path(), {"limit": 1}, METADATA_LIST)
        return str(page.metadata["resourceVersion"])

    async def items(
        self, namespaces: list[str], start: Place, position: Position, holes: dict[str, ApiError]
    ) -> AsyncGenerator[tuple[Place, msgspec.Raw, Meta]]:
        """Each item counts as sent, in `position`, once the next is asked for. The place is good until then."""
        skip, cursors = start.skip, position.cursors
        token = start.token if namespaces[:1] == [start.namespace] else ""
        async with aclosing(self.upstream.walk(namespaces, start.version, token)) as pages:
            async for namespace, token, page in pages:
                if not isinstance(page, Page):
                    if self.is_hole(namespace, page):
                        holes[namespace] = page
                    continue
                skip = skip if namespace == start.namespace else 0
                for index, item in enumerate(page.items[skip:], skip):
                    meta = self.upstream.codec.read_item(item)
                    yield Place(start.version, namespace, token, index), item, meta
                    cursors.setdefault(namespace, Cursor()).put(meta)
                skip = max(skip - len(page.items), 0)
                if not page.token:
                    cursors.setdefault(namespace, Cursor()).version = start.version
        faults = [each for each in holes.values() if not isinstance(each, Forbidden)]
        if faults and not start.namespace and cursors.keys().isdisjoint(self.viewer.served):
            raise faults[0]  # it is the whole kind's, and an empty list would pass for the truth


async def merged_list(request: web.BaseRequest, view: View) -> web.StreamResponse:
    read, positions, codec = view.read, view.viewer.positions, view.upstream.codec
    if token := read.query.get("continue", ""):
        start = Place.decode(token)
        namespaces = [each for each in view.namespaces() if each + "/" >= start.namespace + "/"]
        listed = positions.get(read.key, start.version)
        if isinstance(listed, Listed) and listed.token == token:  # what has joined since comes by the watch
            namespaces = list(filter(set(listed.namespaces).__contains__, namespaces))
    else:
        exact = read.query.get("resourceVersionMatch") == "Exact" and read.query.get("resourceVersion")
        namespaces = view.namespaces()  # first, so that the version holds all that their last owners wrote
        start = Place(exact or await view.now())
        positions.supersede(read.key)
        listed = Listed(namespaces, Position(start.version))
    # Until this page is whole, and for good if another came in between, no watch can start from the list.
    positions.forget(read.key, start.version)
    if not (isinstance(listed, Listed) and listed.token == token):
        listed = Listed([], None)
    position, holes = listed.position or Position(""), dict[str, ApiError]()
    response, body = web.StreamResponse(headers={"Content-Type": "application/json"}), bytearray(codec.list_start())
    count, limit, following = 0, read.count("limit"), ""
    try:
        async with aclosing(view.items(namespaces, start, position, holes)) as items:
            async for place, item, _ in items:
                if count == limit > 0:
                    following = place.encode()
                    break
                body += b"," * bool(count) + item
                count += 1
                if len(body) > _BUFFER_BYTES:
                    await response.prepare(request)
                    await response.write(bytes(body))
                    body.clear()
    except ApiError:
        if response.prepared and request.transport:  # ending in good order would pass half a list off as a whole one
            request.transport.abort()
            return response
        raise
    view.viewer.listed(read.key, holes)
    if listed.position and (following or all(each.version for each in position.cursors.values())):
        listed.token, listed.namespaces = following, listed.namespaces if following else list(position.cursors)
        positions.keep(read.key, start.version, listed)
    elif listed.position:  # with a part of a namespace, which only this position knows
        positions.keep(read.key, start.version, position)
    if holes and not response.prepared:
        response.headers["Warning"] = f'299 - "nsgate: cannot read the namespaces {", ".join(list(holes)[:10])}"'
    await response.prepare(request)
    await response.write_eof(bytes(body) + codec.list_end(start.version, following) + b"\n")
    return response
