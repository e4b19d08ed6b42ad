"""Answering a cluster-wide list from one list in each namespace that the client is shown (a served namespace).

`Reads` calls `merged_list` for each page that the client asks for. A `Snapshot` reads the namespaces at one version,
and this module writes the items out as they come.

The list also fills a *position*, which has a *cursor* for each namespace: the version, and how many objects the client
was sent. The watch that follows the list goes on from that position. A namespace is *synced* once the client has all of
it.
"""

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
_GZIP_LEVEL = 1  # the fastest
_GZIP_WBITS = zlib.MAX_WBITS | 16  # 16 asks zlib for gzip's header and trailer


class _ListReply:
    """Writes a list's items as they come.

    Nothing is sent until the buffer is full, so the error of a short list still gets an HTTP status of its own.
    """

    def __init__(self, request: web.BaseRequest, codec: Codec) -> None:
        self.response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self.count = 0  # of the items that have been added
        self._request = request
        self._codec = codec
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
        """Ends the list with its version, and with the continue token if there is one."""
        self._buffer += self._codec.list_end(version, token)
        rest = await self._take_buffer()
        if self._gzip:
            rest += self._gzip.flush()
        await self.response.write_eof(rest)

    async def _take_buffer(self) -> bytes:
        """Empties the buffer and returns the bytes to write. The first call also begins the reply."""
        data = bytes(self._buffer)
        self._buffer.clear()
        if not self.response.prepared:
            data = self._codec.list_start() + data
            if len(data) > _GZIP_BYTES and "gzip" in self._request.headers.get("Accept-Encoding", ""):
                self._gzip = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WBITS)
                self.response.headers["Content-Encoding"] = "gzip"
            await self.response.prepare(self._request)
        return self._gzip.compress(data) if self._gzip else data


async def merged_list(request: web.BaseRequest, view: View) -> web.StreamResponse:
    """Answers a list request with one page, and remembers what the client has, for the watch that will follow."""
    read = view.read
    client = view.client
    reply = _ListReply(request, view.upstream.codec)
    if token := read.query.get("continue"):
        start = ContinueToken.decode(token)
        kept = client.positions.get(read.key, start.version)
        knows_first_page = kept is not None  # false if another proxy sent the first page, or its position has expired
        position = kept or position_at(start.version, view.namespaces())
        if not knows_first_page and start.digest != _digest(view.namespaces()):
            raise ListAgain("the scope's namespaces have changed since this list began")
    else:
        await wait_for_turn_to_list(client, view.scope, read, view.upstream)
        # With shards, a version that is read after the namespaces includes all that their former replicas wrote.
        namespaces = view.namespaces()
        probe = await view.probe()
        read.check_version(probe.version)
        reply.response.headers.extend(("Warning", warning) for warning in probe.warnings)
        is_exact = read.query.get("resourceVersionMatch") == "Exact"
        version = read.query["resourceVersion"] if is_exact else probe.version
        start = ContinueToken(version, digest=_digest(namespaces))
        position = position_at(start.version, namespaces)
        knows_first_page = True
    try:
        next_token = await _fill(reply, Snapshot(view, position, start), read.count("limit"))
    except ApiError as error:
        if not (reply.response.prepared and request.transport):
            raise
        request.transport.abort()  # after a normal end, the client would take half a list for all of it
        client.fence.turned_away(read.key)
        client.troubles.read_failed(read.resource, "", str(error))
        return reply.response
    if not token:
        if next_token:  # another proxy may send the later pages, and may leave these namespaces out
            position.doubtful = {namespace for namespace in position.cursors if not view.is_required(namespace)}
        client.positions.keep_list(read.key, position)
    if knows_first_page and not next_token:
        _note_finished_list(view, position)
    await reply.end(start.version, next_token)
    return reply.response


def _digest(namespaces: list[str]) -> int:
    """Returns a checksum by which another proxy can tell whether it would list the same namespaces."""
    return zlib.crc32(" ".join(namespaces).encode())


async def _fill(reply: _ListReply, snapshot: Snapshot, limit: int) -> str:
    """Adds up to `limit` items to the reply, or with 0 all. Returns the token for the next page, or "" at the end."""
    async with aclosing(snapshot.items()) as items:
        async for token, item in items:
            if reply.count == limit and limit > 0:
                return token.encode()
            await reply.add(memoryview(item))
    return ""


def _note_finished_list(view: View, position: Position) -> None:
    """Records what the client has after the last page of a list, and tells the fence which namespaces it lacks."""
    read = view.read
    client = view.client
    client.positions.note_latest(read.key, position)
    client.troubles.read_worked(read.resource, "")
    synced = view.synced_with(position.cursors)
    cause = STILL_TAGGING if view.way == "tagged" else "it has just joined"
    causes = dict.fromkeys(client.served - synced, cause)
    client.fence.listed(read.key, view.stage, synced, causes)
