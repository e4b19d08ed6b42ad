"""Short requests to the API server over kept connections. aiohttp's client would cost a write as much again."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import httptools

from nsgate.core.kube.api import TIMEOUT, Api

Headers = list[tuple[bytes, bytes]]
_IDLE_SECONDS = 30  # well before the API server, or what stands in front of it, would close one
_MAX_IDLE = 64
_UNSENT_MS = 4000  # or a write would land when a partition heals, long after its namespace has moved


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class _Connection(asyncio.Protocol):
    """The methods that start with `on_` are the parser's callbacks."""

    transport: asyncio.Transport
    reply: asyncio.Future[Reply]

    def __init__(self) -> None:
        self.used = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._headers: Headers = []
        self._body: list[bytes] = []
        self.reply = asyncio.get_running_loop().create_future()
        self.reply.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.reply.done():
            self.reply.set_exception(ConnectionResetError())

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        reply = Reply(self._parser.get_status_code(), self._headers, b"".join(self._body))
        self._headers, self._body = [], []
        if reply.status < 200:
            return
        if self.reply.done() or not self._parser.should_keep_alive():
            self.transport.close()
        if not self.reply.done():
            self.reply.set_result(reply)


class Pool:
    """`tls` must present no client certificate."""

    def __init__(self, api: Api, tls: ssl.SSLContext) -> None:
        self._server, self._tls, self._name = urlsplit(api.host), tls, api.kubeconfig.server_name
        self.is_usable = self._server.scheme == "https" and not api.kubeconfig.proxy
        self._idle: list[_Connection] = []

    async def send(
        self, method: str, target: str, headers: Iterable[tuple[bytes, bytes]], body: bytes, in_time: Callable[[], bool]
    ) -> Reply:
        """Raises OSError when no answer comes, or unless it is still `in_time` once connected. Nothing is repeated."""
        loop, server = asyncio.get_running_loop(), self._server
        while self._idle:
            connection = self._idle.pop()
            if loop.time() < connection.used + _IDLE_SECONDS and not connection.transport.is_closing():
                break
            connection.transport.close()
        else:
            connection = await self._connect()
        if not in_time():
            connection.transport.close()
            raise TimeoutError
        start = f"{method} {server.path}{target} HTTP/1.1\r\nHost: {server.netloc}\r\nContent-Length: {len(body)}"
        lines = [start.encode(errors="surrogateescape"), *map(b": ".join, headers), b"", body]
        connection.reply = loop.create_future()
        connection.transport.write(b"\r\n".join(lines))
        timer = loop.call_later(TIMEOUT, connection.transport.abort)
        try:
            reply = await connection.reply
        except asyncio.CancelledError:
            connection.transport.abort()
            raise
        finally:
            timer.cancel()
        connection.used = loop.time()
        self._idle.append(connection)
        if len(self._idle) > _MAX_IDLE:
            self._idle.pop(0).transport.close()
        return reply

    async def _connect(self) -> _Connection:
        host = str(self._server.hostname)
        async with asyncio.timeout(10):
            _, connection = await asyncio.get_running_loop().create_connection(
                _Connection, host, self._server.port or 443, ssl=self._tls, server_hostname=self._name or host
            )
        if sys.platform == "linux":
            connection.transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNSENT_MS
            )
        return connection
