"""Many watches over few connections, by HTTP/2. With a TLS connection each, 5,000 take 280 MiB and 27 s to open."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from hpack import NeverIndexedHeaderTuple

from nsgate.core.kube.api import TIMEOUT, Api, Query, refusal_in
from nsgate.core.kube.errors import NoAnswer

Reader = Callable[[], Awaitable[bytes]]

_MAX_STREAMS = 250
_WINDOW_BYTES = 1 << 20  # unread, on one connection
_PING_SECONDS = 15  # a connection that is silent for two of these is dead
_OF_STREAM = (events.ResponseReceived, events.DataReceived, events.StreamEnded, events.StreamReset)
_CONFIG = H2Configuration(
    validate_outbound_headers=False, normalize_outbound_headers=False, validate_inbound_headers=False
)


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.h2 = H2Connection(_CONFIG)
        self.streams: dict[int, asyncio.Queue[events.Event | None]] = {}
        self.greeted = asyncio.Event()
        self._silent = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_room(self) -> bool:
        return len(self.streams) < min(self.h2.remote_settings.max_concurrent_streams, _MAX_STREAMS)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def greet(self) -> None:
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_WINDOW_BYTES)
        self._ping()

    def _ping(self) -> None:
        if self._silent:
            self.transport.abort()
            return
        self._silent, self._timer = True, asyncio.get_running_loop().call_later(_PING_SECONDS, self._ping)
        self.h2.ping(bytes(8))
        self.flush()

    def flush(self) -> None:
        if (data := self.h2.data_to_send()) and not self.transport.is_closing():
            self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        self._silent = False
        try:
            received = self.h2.receive_data(data)
        except ProtocolError:
            received = [events.ConnectionTerminated()]
        for event in received:
            if isinstance(event, _OF_STREAM) and event.stream_id in self.streams:
                self.streams[event.stream_id].put_nowait(event)
            elif isinstance(event, events.RemoteSettingsChanged):
                self.greeted.set()
            elif isinstance(event, events.ConnectionTerminated):
                self.transport.abort()
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self.greeted.set()
        for queue in self.streams.values():
            queue.put_nowait(None)

    def consume(self, event: events.Event | None) -> bytes:
        if not isinstance(event, events.DataReceived):
            return b""
        self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        self.flush()
        return event.data

    def release(self, stream: int) -> None:
        queue = self.streams.pop(stream)
        with suppress(ProtocolError):  # it has ended
            self.h2.reset_stream(stream)
        while not queue.empty():
            self.consume(queue.get_nowait())
        self.flush()


class Multiplexer:
    """For one caller, whose token the connections remember. Without HTTP/2 on the way, each watch gets a connection."""

    def __init__(self, api: Api, tls: ssl.SSLContext) -> None:
        self._api, self._tls, self._server = api, tls, urlsplit(api.host)
        self._offered = self._server.scheme == "https" and not api.kubeconfig.proxy
        self._connections: list[_Connection] = []
        self._lock = asyncio.Lock()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().transport.abort()

    @asynccontextmanager
    async def watch(self, path: str, query: Query, accept: str) -> AsyncIterator[Reader]:
        """Gives a function that returns the next bytes, and none at the end. Fails as `Api` does."""
        authorization = await self._api.authorization()
        if not (connection := await self._find_room()):
            seconds = int(query["timeoutSeconds"]) + TIMEOUT
            async with self._api.open("GET", path, query=query, accept=accept, seconds=seconds) as reply:
                yield reply.content.readany
            return
        # Kept out of the header table, where it would push out the token.
        target = NeverIndexedHeaderTuple(b":path", f"{self._server.path}{path}?{urlencode(query)}".encode())
        headers: list[Any] = [(":method", "GET"), (":scheme", "https"), (":authority", self._server.netloc), target]
        headers += [("accept", accept), ("user-agent", self._api.agent)]
        headers += [("authorization", each) for each in authorization.values()]
        stream = connection.h2.get_next_available_stream_id()
        queue = connection.streams[stream] = asyncio.Queue()

        async def read() -> bytes:
            while not isinstance(event := await queue.get(), events.StreamEnded):
                if not isinstance(event, events.DataReceived):
                    raise NoAnswer(f"no answer from {self._api.host}: connection lost")
                if data := connection.consume(event):
                    return data
            return b""

        try:
            connection.h2.send_headers(stream, headers, end_stream=True)
            connection.flush()
            async with asyncio.timeout(TIMEOUT):
                if not isinstance(first := await queue.get(), events.ResponseReceived):
                    raise NoAnswer(f"no answer from {self._api.host}: connection lost")
                if (status := int(dict(first.headers)[b":status"])) != 200:
                    raise refusal_in(status, await read())
            yield read
        except (TimeoutError, ProtocolError) as error:
            raise NoAnswer(f"no answer from {self._api.host}: {type(error).__name__}") from None
        finally:
            connection.release(stream)

    async def _find_room(self) -> _Connection | None:
        async with self._lock:
            self._connections = [each for each in self._connections if not each.transport.is_closing()]
            found = next((each for each in self._connections if each.has_room), None)
            return found or (await self._connect() if self._offered else None)

    async def _connect(self) -> _Connection | None:
        host, name = str(self._server.hostname), self._api.kubeconfig.server_name
        try:
            async with asyncio.timeout(10):
                transport, connection = await asyncio.get_running_loop().create_connection(
                    _Connection, host, self._server.port or 443, ssl=self._tls, server_hostname=name or host
                )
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
