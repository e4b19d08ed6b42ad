"""Many watches over few connections, by HTTP/2. With a TLS connection each, 5,000 take 280 MiB and 27 s to open."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from aiohttp import ClientError
from hpack import NeverIndexedHeaderTuple

from nsgate.core.kube.client.api import TIMEOUT, Api, Page, Query, no_answer, page_in, pages_by, refusal_in
from nsgate.core.kube.client.http2 import Connection, Stream
from nsgate.core.kube.errors import NoAnswer, Throttled, Unauthorized

Reader = Callable[[], Awaitable[bytes]]

GATHER_SECONDS = 0.02  # how long a read waits, when it follows others closely
_RETRY_STEP_SECONDS = 0.02  # a request that is turned away again waits this much longer each time


@asynccontextmanager
async def stream_over_http1(api: Api, path: str, query: Query, accept: str, seconds: float) -> AsyncIterator[Reader]:
    """Gives a function that returns the next bytes, and none at the end. Fails as `Api` does, after `seconds` too."""
    async with api.open("GET", path, query=query, accept=accept, seconds=seconds) as reply:

        async def read() -> bytes:
            try:
                return await reply.content.readany()
            except (ClientError, OSError) as failure:
                raise no_answer(api.host, failure) from None

        yield read


class Multiplexer:
    """For one caller, whose token the connections remember. Without HTTP/2 on the way, each watch gets a connection."""

    def __init__(self, api: Api, tls: ssl.SSLContext, gather: float = GATHER_SECONDS) -> None:
        self._gather, self._pages = gather, 0  # a page that is being read waits less
        self._api, self._tls, self._server = api, tls, urlsplit(api.host)
        self._offered = self._server.scheme == "https" and not api.kubeconfig.proxy
        self._connections: list[Connection] = []
        self._lock = asyncio.Lock()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().transport.abort()

    @property
    def is_pinging(self) -> bool:
        return self._offered

    @asynccontextmanager
    async def watch(self, path: str, query: Query, accept: str, seconds: float) -> AsyncIterator[Reader]:
        """As `stream_over_http1`. A GOAWAY neither ends the watch nor fails its opening."""
        authorization = await self._api.authorization()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        opened = await self._open(self._headers(path, query, accept, authorization), min(seconds, TIMEOUT))
        if not opened:
            async with stream_over_http1(self._api, path, query, accept, seconds) as alone:
                yield alone
            return
        connection, stream = opened

        async def read() -> bytes:
            while not (data := b"".join(stream.chunks)) and not stream.ended:
                if stream.failure:
                    raise self._no_answer(stream.failure)
                await stream.wait()
            stream.chunks.clear()
            connection.credit(stream.number, len(data))
            return data

        overdue = loop.call_at(deadline, connection.cut_off, stream, "timed out")
        try:
            if stream.status != 200:
                refusal = refusal_in(stream.status, await _read_all(read))
                if isinstance(refusal, Unauthorized):
                    await self._api.renew(authorization)  # for the next try
                raise refusal
            yield read
        finally:
            overdue.cancel()
            connection.release(stream)

    def _headers(self, path: str, query: Query, accept: str, authorization: dict[str, str]) -> list[Any]:
        # Kept out of the header table, where it would push out the token.
        target = NeverIndexedHeaderTuple(b":path", f"{self._server.path}{path}?{urlencode(query)}".encode())
        headers: list[Any] = [(":method", "GET"), (":scheme", "https"), (":authority", self._server.netloc), target]
        headers += [("accept", accept), ("user-agent", self._api.agent)]
        headers += [("authorization", value) for value in authorization.values()]
        return headers

    async def _open(self, headers: list[Any], seconds: float) -> tuple[Connection, Stream] | None:
        """Returns a stream whose status has come, or None without HTTP/2.

        A request that the server turns away unprocessed is sent again. Of a large burst, each connection may take only
        a few requests before its GOAWAY, so the tries are limited by time and not by number.
        """
        turned_away = 0
        try:
            async with asyncio.timeout(seconds):
                while connection := await self._find_room():
                    if stream := await self._ask(connection, headers):
                        return connection, stream
                    await asyncio.sleep(turned_away * _RETRY_STEP_SECONDS)
                    turned_away += 1
        except TimeoutError:
            detail = f"; the server turned the request away {turned_away} times" if turned_away else ""
            raise self._no_answer(f"timed out{detail}") from None
        return None

    async def _ask(self, connection: Connection, headers: list[Any]) -> Stream | None:
        """Sends the request once, and waits for its status. Returns None if the server did not process it."""
        if connection.is_going_away:  # GOAWAY came with the greeting
            return None
        stream = connection.request(headers)
        connection.opening += 1
        try:
            while not (stream.status or stream.failure or stream.ended):
                await stream.wait()
        except asyncio.CancelledError:
            connection.release(stream)
            raise
        finally:
            connection.opening -= 1
        if stream.status:
            return stream
        connection.release(stream)
        if stream.unprocessed:
            return None
        raise self._no_answer(stream.failure or "the reply has no status")

    def _no_answer(self, cause: str) -> NoAnswer:
        return NoAnswer(f"no answer from {self._api.host}: {cause}")

    @asynccontextmanager
    async def get(self, path: str, query: Query, accept: str) -> AsyncIterator[Reader]:
        """For a reply that ends, such as a page."""
        self._pages += 1
        try:
            async with AsyncExitStack() as stack:
                try:
                    read = await stack.enter_async_context(self.watch(path, query, accept, TIMEOUT))
                except (Throttled, Unauthorized):  # `Api` knows how to try again
                    read = await stack.enter_async_context(stream_over_http1(self._api, path, query, accept, TIMEOUT))
                yield read
        finally:
            self._pages -= 1

    def pages(self, path: str, query: Query, accept: str) -> AsyncIterator[Page]:
        """As `Api.pages`. A list comes an object at a time, and this way wakes nobody for each."""
        return pages_by(self._page, path, query, accept)

    async def _page(self, path: str, query: Query, accept: str) -> Page:
        async with self.get(path, query, accept) as read:
            return page_in(await _read_all(read))

    async def _find_room(self) -> Connection | None:
        async with self._lock:
            self._connections = [known for known in self._connections if not known.transport.is_closing()]
            found = next((connection for connection in self._connections if connection.has_room), None)
            return found or (await self._connect() if self._offered else None)

    async def _connect(self) -> Connection | None:
        host, name = str(self._server.hostname), self._api.kubeconfig.server_name
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(10):
                # In two steps, as only the socket's own transport can keep the process from waking.
                socket, _ = await loop.create_connection(asyncio.Protocol, host, self._server.port or 443)
                if socket.is_closing():  # uvloop's `start_tls` would not say so
                    raise ConnectionResetError("connection lost")
                connection = Connection(socket, lambda: GATHER_SECONDS / 2 if self._pages else self._gather)
                transport = await loop.start_tls(socket, connection, self._tls, server_hostname=name or host)
                connection.transport = transport = cast(asyncio.Transport, transport)
                self._connections.append(connection)
                if transport.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
                    self._offered = False
                    transport.abort()
                    return None
                connection.greet()
                await connection.greeted.wait()
                if transport.is_closing() and not connection.is_going_away:
                    raise ConnectionResetError(connection.loss)
        except OSError as error:
            raise no_answer(self._api.host, error) from None
        return connection


async def _read_all(read: Reader) -> bytes:
    chunks = []
    while chunk := await read():
        chunks.append(chunk)
    return b"".join(chunks)
