"""The reply to a merged list: one page of a snapshot, written as it is read."""

import zlib
from contextlib import aclosing

from aiohttp import web

from nsgate.core.kube.errors import ApiError
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.encoding import Codec
from nsgate.proxy.view.joining import wait_for_turn_to_list
from nsgate.proxy.view.resume import Position
from nsgate.proxy.view.snapshot import ContinueToken, Snapshot, position_at
from nsgate.proxy.view.view import STILL_TAGGING, View

_BUFFER_BYTES = 256 << 10
_GZIP_BYTES = 128 << 10  # as on the API server, a smaller reply is not compressed


class _ListReply:
    """Writes a list's items as they come.

    Nothing is sent until the buffer is full, so the error of a short list still gets an HTTP status of its own.
    """

    def __init__(self, request: web.BaseRequest, codec: Codec) -> None:
        self.response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self.count = 0
        self._request, self._codec = request, codec
        self._buffer = bytearray()
        self._gzip: zlib._Compress | None = None

    async def add(self, item: memoryview) -> None:
        if self.count:
            self._buffer += b","
        self._buffer += item
        self.count += 1
        if len(self._buffer) > _BUFFER_BYTES:
            await self.response.write(await self._take_buffer())

    async def end(self, version: str, token: str) -> None:
        self._buffer += self._codec.list_end(version, token)
        rest = await self._take_buffer()
        await self.response.write_eof(rest + self._gzip.flush() if self._gzip else rest)

    async def _take_buffer(self) -> bytes:
        data = bytes(self._buffer)
        self._buffer.clear()
        if not self.response.prepared:
            data = self._codec.list_start() + data
            if len(data) > _GZIP_BYTES and "gzip" in self._request.headers.get("Accept-Encoding", ""):
                self._gzip = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)
                self.response.headers["Content-Encoding"] = "gzip"
            await self.response.prepare(self._request)
        return self._gzip.compress(data) if self._gzip else data


async def merged_list(request: web.BaseRequest, view: View) -> web.StreamResponse:
    """Answers a list request with one page, and remembers what the client has, for the watch that will follow."""
    read, client = view.read, view.client
    reply = _ListReply(request, view.upstream.codec)
    if token := read.query.get("continue"):
        start = ContinueToken.decode(token)
        known = client.positions.get(read.key, start.version)  # None if another proxy sent the first page
        position = known or position_at(start.version, view.namespaces())
        if not known and start.digest != _digest(view.namespaces()):
            raise ListAgain("the scope's namespaces have changed since this list began")
    else:
        await wait_for_turn_to_list(client, view.scope, read, view.upstream)
        namespaces = view.namespaces()  # first, so that the version holds all that their last owners wrote
        probe = await view.probe()
        read.check_version(probe.version)
        reply.response.headers.extend(("Warning", warning) for warning in probe.warnings)
        is_exact = read.query.get("resourceVersionMatch") == "Exact"
        version = read.query["resourceVersion"] if is_exact else probe.version
        start = ContinueToken(version, digest=_digest(namespaces))
        position = known = position_at(start.version, namespaces)
    try:
        next_token = await _fill(reply, Snapshot(view, position, start), read.count("limit"))
    except ApiError as error:
        if not (reply.response.prepared and request.transport):
            raise
        request.transport.abort()  # ending in good order would pass half a list off as a whole one
        client.fence.turned_away(read.key)
        client.troubles.read_failed(read.resource, "", str(error))
        return reply.response
    if known and not token:
        if next_token:
            position.doubtful = {namespace for namespace in position.cursors if not view.is_required(namespace)}
        client.positions.keep_list(read.key, position)
    if known and not next_token:
        _note_finished_list(view, position)
    await reply.end(start.version, next_token)
    return reply.response


def _digest(namespaces: list[str]) -> int:
    return zlib.crc32(" ".join(namespaces).encode())


async def _fill(reply: _ListReply, snapshot: Snapshot, limit: int) -> str:
    """Returns the token for the next page, if there is one."""
    async with aclosing(snapshot.items()) as items:
        async for token, item in items:
            if reply.count == limit > 0:
                return token.encode()
            await reply.add(memoryview(item))
    return ""


def _note_finished_list(view: View, position: Position) -> None:
    read, client = view.read, view.client
    client.positions.note_latest(read.key, position)
    client.troubles.read_worked(read.resource, "")
    synced = view.synced_with(position.cursors)
    cause = STILL_TAGGING if view.way == "tagged" else "it has just joined"
    client.fence.listed(read.key, view.stage, synced, dict.fromkeys(client.served - synced, cause))
