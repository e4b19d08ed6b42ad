"""Running many watches over a few HTTP/2 connections, for the caches and for the proxy's per-namespace watches.

With a TLS connection each, as aiohttp would give them, 5,000 watches take 280 MiB and 27 s to open. Only reads go this
way. Where HTTP/2 is not available, the multiplexer falls back to one aiohttp connection for each watch.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from aiohttp import ClientError
from hpack import NeverIndexedHeaderTuple

from nsgate.core.kube.client.api import TIMEOUT, Api, Query
from nsgate.core.kube.client.gathering import Gathering
from nsgate.core.kube.client.http2 import Connection, Http2Stream
from nsgate.core.kube.client.replies import decode_refusal, no_answer
from nsgate.core.kube.errors import NoAnswer, Throttled, Unauthorized
from nsgate.core.kube.watch.pager import Page, decode_page, read_pages

# Returns the next bytes of a reply's body, and no bytes at its end.
Reader = Callable[[], Awaitable[bytes]]

GATHER_SECONDS = 0.02  # how long a busy connection lets events gather before it reads them; see gathering.py
_CONNECT_SECONDS = 10
_RETRY_STEP_SECONDS = 0.02  # A request that is turned away again waits this much longer each time.


@asynccontextmanager
async def stream_over_http1(api: Api, path: str, query: Query, accept: str, seconds: float) -> AsyncIterator[Reader]:
    """Sends a GET by aiohttp, and yields a reader of the body. It fails as `Api.open` does, at the time limit too."""
    async with api.open("GET", path, query=query, accept=accept, seconds=seconds) as reply:

        async def read() -> bytes:
            try:
                return await reply.content.readany()
            except (ClientError, OSError) as failure:
                raise no_answer(api.host, failure) from None

        yield read


class Multiplexer:
    """A pool of HTTP/2 connections to one API server.

    A multiplexer serves only one user, because each connection keeps that user's token in its header table.
    """

    def __init__(self, api: Api, tls: ssl.SSLContext, gather: float = GATHER_SECONDS) -> None:
        self._api = api
        self._tls = tls
        self._gather_seconds = gather
        self._gathering = Gathering(self._seconds_to_gather)
        self._server = urlsplit(api.host)
        self._uses_http2 = self._server.scheme == "https" and not api.kubeconfig.proxy  # until the server declines
        self._connections: list[Connection] = []
        self._pool_lock = asyncio.Lock()
        self._pages_in_flight = 0

    def close(self) -> None:
        """Closes every connection at once."""
        while self._connections:
            self._connections.pop().transport.abort()

    @property
    def is_pinging(self) -> bool:
        """Whether watches run over HTTP/2, where pings detect a dead connection."""
        return self._uses_http2

    @asynccontextmanager
    async def watch(self, path: str, query: Query, accept: str, seconds: float) -> AsyncIterator[Reader]:
        """Sends a GET over a shared connection, and yields a reader of the body. A GOAWAY does not end the watch."""
        authorization = await self._api.authorization()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        headers = self._headers(path, query, accept, authorization)
        opened = await self._open_stream(headers, min(seconds, TIMEOUT))
        if not opened:
            async with stream_over_http1(self._api, path, query, accept, seconds) as read_over_http1:
                yield read_over_http1
            return
        connection, stream = opened

        async def read() -> bytes:
            data = b"".join(stream.chunks)
            while not data and not stream.ended:
                if stream.failure:
                    raise self._no_answer(stream.failure)
                await stream.wait()
                data = b"".join(stream.chunks)
            stream.chunks.clear()
            connection.credit(stream.id, len(data))
            return data

        cut_off_timer = loop.call_at(deadline, connection.cut_off, stream, "timed out")
        try:
            if stream.status != 200:
                refusal = decode_refusal(stream.status, await _read_all(read))
                if isinstance(refusal, Unauthorized):
                    await self._api.renew(authorization)  # for the caller's next try
                raise refusal
            yield read
        finally:
            cut_off_timer.cancel()
            connection.release(stream)

    @asynccontextmanager
    async def get(self, path: str, query: Query, accept: str) -> AsyncIterator[Reader]:
        """Like `watch`, but for a reply that ends by itself, such as a page of a list."""
        self._pages_in_flight += 1
        try:
            async with AsyncExitStack() as stack:
                try:
                    read = await stack.enter_async_context(self.watch(path, query, accept, TIMEOUT))
                except (Throttled, Unauthorized):  # `Api` knows how to try again after these.
                    read = await stack.enter_async_context(stream_over_http1(self._api, path, query, accept, TIMEOUT))
                yield read
        finally:
            self._pages_in_flight -= 1

    def pages(self, path: str, query: Query, accept: str) -> AsyncIterator[Page]:
        """Yields all pages of a list. Unlike `Api.pages`, it reads the server's many small writes in batches."""
        return read_pages(partial(self._page, path, accept), query)

    async def _page(self, path: str, accept: str, query: Query) -> Page:
        async with self.get(path, query, accept) as read:
            return decode_page(await _read_all(read))

    def _headers(self, path: str, query: Query, accept: str, authorization: dict[str, str]) -> list[Any]:
        target = f"{self._server.path}{path}?{urlencode(query)}"
        headers: list[Any] = [
            (":method", "GET"),
            (":scheme", "https"),
            (":authority", self._server.netloc),
            # The path stays out of the header table, where it would push out the token.
            NeverIndexedHeaderTuple(b":path", target.encode()),
            ("accept", accept),
            ("user-agent", self._api.agent),
        ]
        if authorization:
            headers.append(("authorization", authorization["Authorization"]))
        return headers

    async def _open_stream(self, headers: list[Any], seconds: float) -> tuple[Connection, Http2Stream] | None:
        """Returns a stream whose status has come, with its connection. Returns None if there is no HTTP/2.

        A request that the server turns away unprocessed is sent again. In a large burst, each connection may take only
        a few requests before its GOAWAY, so the tries are limited by time and not by number.
        """
        turned_away = 0
        try:
            async with asyncio.timeout(seconds):
                while connection := await self._connection_with_room():
                    stream = await self._request(connection, headers)
                    if stream:
                        return connection, stream
                    await asyncio.sleep(turned_away * _RETRY_STEP_SECONDS)
                    turned_away += 1
        except TimeoutError:
            detail = f"; the server turned the request away {turned_away} times" if turned_away else ""
            raise self._no_answer(f"timed out{detail}") from None
        return None

    async def _request(self, connection: Connection, headers: list[Any]) -> Http2Stream | None:
        """Sends the request once, and waits for its status. Returns None if the server did not process the request."""
        if connection.is_going_away:  # The GOAWAY came with the server's first SETTINGS.
            return None
        stream = connection.request(headers)
        try:
            with self._gathering.awaiting_reply():
                while not (stream.status or stream.failure or stream.ended):
                    await stream.wait()
        except asyncio.CancelledError:
            connection.release(stream)
            raise
        if stream.status:
            return stream
        connection.release(stream)
        if stream.unprocessed:
            return None
        raise self._no_answer(stream.failure or "the reply has no status")

    async def _connection_with_room(self) -> Connection | None:
        """Returns a connection that can take another stream, opening one if need be. Returns None without HTTP/2."""
        async with self._pool_lock:
            # The last connection is the one that is being filled. Looking at all of them each time would be quadratic.
            if self._connections and not self._connections[-1].has_room:
                still_open = [known for known in self._connections if not known.transport.is_closing()]
                self._connections = sorted(still_open, key=lambda known: known.has_room)
            if self._connections and self._connections[-1].has_room:
                return self._connections[-1]
            if not self._uses_http2:
                return None
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await self._connect()
            except OSError as error:
                raise no_answer(self._api.host, error) from None

    async def _connect(self) -> Connection | None:
        """Adds a connection to the pool. Returns None if the server does not speak HTTP/2."""
        host = str(self._server.hostname)
        server_name = self._api.kubeconfig.server_name or host
        loop = asyncio.get_running_loop()
        # TLS starts in a second step, because `Gathering` needs the socket's own transport.
        socket, _ = await loop.create_connection(asyncio.Protocol, host, self._server.port or 443)
        if socket.is_closing():  # uvloop's `start_tls` would not say so.
            raise ConnectionResetError("connection lost")
        connection = Connection(self._gathering.note_read)
        transport = await loop.start_tls(socket, connection, self._tls, server_hostname=server_name)
        connection.transport = cast(asyncio.Transport, transport)
        self._connections.append(connection)
        if connection.transport.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            self._uses_http2 = False
            connection.transport.abort()
            return None
        connection.start()
        await connection.settings_received.wait()
        if connection.transport.is_closing() and not connection.is_going_away:
            raise ConnectionResetError(connection.loss_cause)
        self._gathering.add(socket)
        return connection

    def _seconds_to_gather(self) -> float:
        """Returns how long a busy connection may pause its reading. That is less while somebody waits for a page."""
        return GATHER_SECONDS / 2 if self._pages_in_flight else self._gather_seconds

    def _no_answer(self, cause: str) -> NoAnswer:
        return NoAnswer(f"no answer from {self._api.host}: {cause}")


async def _read_all(read: Reader) -> bytes:
    chunks = []
    while chunk := await read():
        chunks.append(chunk)
    return b"".join(chunks)
