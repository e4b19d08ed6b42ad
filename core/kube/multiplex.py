"""Many watches over few connections, by HTTP/2. With a TLS connection each, 5,000 take 280 MiB and 27 s to open."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from h2.exceptions import ProtocolError
from hpack import NeverIndexedHeaderTuple

from nsgate.core.kube.api import TIMEOUT, Api, Page, Query, page_in, pages_by, refusal_in
from nsgate.core.kube.errors import NoAnswer, Throttled, Unauthorized
from nsgate.core.kube.http2 import Connection, Stream

Reader = Callable[[], Awaitable[bytes]]

GATHER_SECONDS = 0.02  # how long a read waits, when it follows others closely


@asynccontextmanager
async def watch_alone(api: Api, path: str, query: Query, accept: str, seconds: float) -> AsyncIterator[Reader]:
    """Gives a function that returns the next bytes, and none at the end. Fails as `Api` does, after `seconds` too."""
    async with api.open("GET", path, query=query, accept=accept, seconds=seconds) as reply:
        yield reply.content.readany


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
        """As `watch_alone`."""
        authorization = await self._api.authorization()
        if not (connection := await self._find_room()):
            async with watch_alone(self._api, path, query, accept, seconds) as alone:
                yield alone
            return
        # Kept out of the header table, where it would push out the token.
        target = NeverIndexedHeaderTuple(b":path", f"{self._server.path}{path}?{urlencode(query)}".encode())
        headers: list[Any] = [(":method", "GET"), (":scheme", "https"), (":authority", self._server.netloc), target]
        headers += [("accept", accept), ("user-agent", self._api.agent)]
        headers += [("authorization", each) for each in authorization.values()]
        number = connection.h2.get_next_available_stream_id()
        stream = connection.streams[number] = Stream()

        async def read() -> bytes:
            while not (data := b"".join(stream.chunks)) and not stream.ended:
                if stream.broken:
                    raise NoAnswer(f"no answer from {self._api.host}: connection lost")
                await stream.wait()
            stream.chunks.clear()
            connection.credit(number, len(data))
            return data

        overdue = asyncio.get_running_loop().call_later(seconds, stream.break_off)
        try:
            connection.h2.send_headers(number, headers, end_stream=True)
            connection.flush()
            connection.resume()
            connection.opening += 1
            try:
                async with asyncio.timeout(TIMEOUT):
                    while not (stream.status or stream.broken):
                        await stream.wait()
                    if stream.status != 200:
                        raise refusal_in(stream.status, await read())
            finally:
                connection.opening -= 1
            yield read
        except Unauthorized:
            await self._api.renew(authorization)  # for the next try
            raise
        except (TimeoutError, ProtocolError) as error:
            raise NoAnswer(f"no answer from {self._api.host}: {type(error).__name__}") from None
        finally:
            overdue.cancel()
            connection.release(number)

    @asynccontextmanager
    async def get(self, path: str, query: Query, accept: str) -> AsyncIterator[Reader]:
        """For a reply that ends, such as a page."""
        self._pages += 1
        try:
            async with AsyncExitStack() as stack:
                try:
                    read = await stack.enter_async_context(self.watch(path, query, accept, TIMEOUT))
                except (Throttled, Unauthorized):  # `Api` knows how to try again
                    read = await stack.enter_async_context(watch_alone(self._api, path, query, accept, TIMEOUT))
                yield read
        finally:
            self._pages -= 1

    def pages(self, path: str, query: Query, accept: str) -> AsyncIterator[Page]:
        """As `Api.pages`. A list comes an object at a time, and this way wakes nobody for each."""
        return pages_by(self._page, path, query, accept)

    async def _page(self, path: str, query: Query, accept: str) -> Page:
        async with self.get(path, query, accept) as read:
            chunks = []
            while chunk := await read():
                chunks.append(chunk)
            return page_in(b"".join(chunks))

    async def _find_room(self) -> Connection | None:
        async with self._lock:
            self._connections = [each for each in self._connections if not each.transport.is_closing()]
            found = next((each for each in self._connections if each.has_room), None)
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
                    self.close()
                    return None
                connection.greet()
                await connection.greeted.wait()
                if transport.is_closing():
                    raise ConnectionResetError("connection lost")
        except OSError as error:
            raise NoAnswer(f"no answer from {self._api.host}: {str(error) or 'timed out'}") from None
        return connection
