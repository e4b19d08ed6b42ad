"""Carrying an upgraded connection to the API server, under its caller's token.

Such a connection is an exec, an attach, a port-forward, or a watch over a WebSocket that the proxy does not answer.
"""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from nsgate.core.base.tasks import alongside
from nsgate.core.kube.client.api import TIMEOUT, Api
from nsgate.proxy.forward.headers import end_to_end
from nsgate.proxy.replies import failure

_CHUNK_BYTES = 64 << 10


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


async def tunnel(request: web.BaseRequest, api: Api, tls: ssl.SSLContext, target: str) -> web.StreamResponse:
    """Sends the request over a connection of its own, and then copies bytes both ways until one side closes.

    `tls` must present no client certificate, so that only the caller's token counts.
    """
    server = urlsplit(api.host)
    if request.body_exists or server.scheme != "https" or api.kubeconfig.proxy:
        return failure(400, "an upgrade must have no body, and needs a direct https:// way to the API server")
    with ExitStack() as stack:
        try:
            async with asyncio.timeout(TIMEOUT):
                reader, writer = await asyncio.open_connection(
                    server.hostname, server.port or 443, ssl=tls, server_hostname=api.kubeconfig.server_name
                )
                stack.callback(writer.close)
                writer.write(_request_head(request, server.netloc, server.path + target))
                reply_head = await reader.readuntil(b"\r\n\r\n")
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            return failure(503, f"the API server did not answer ({type(error).__name__})")
        if request.transport:
            with _taken_from_aiohttp(request.transport) as caller:
                await _relay(caller, _Connection(reader, writer), reply_head)
    return web.Response()  # aiohttp needs a response, though the connection has ended


def _request_head(request: web.BaseRequest, host: str, target: str) -> bytes:
    # With "close", a refusal ends the connection, so it cannot be used for requests that the proxy does not see.
    headers = [*end_to_end(request.headers).items(), ("Host", host), ("Connection", "Upgrade, close")]
    head = f"{request.method} {target} HTTP/1.1\r\n"
    for name, value in headers:
        head += f"{name}: {value}\r\n"
    return f"{head}\r\n".encode(errors="surrogateescape")


@contextmanager
def _taken_from_aiohttp(transport: asyncio.Transport) -> Iterator[_Connection]:
    """Yields the caller's connection as plain bytes, because aiohttp can carry a WebSocket but not SPDY."""
    http_protocol = transport.get_protocol()
    reader = asyncio.StreamReader()
    raw_protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(raw_protocol)
    raw_protocol.connection_made(transport)
    writer = asyncio.StreamWriter(transport, raw_protocol, reader, asyncio.get_running_loop())
    try:
        yield _Connection(reader, writer)
    finally:
        writer.close()
        http_protocol.connection_lost(None)


async def _relay(caller: _Connection, server: _Connection, reply_head: bytes) -> None:
    """Sends the reply's head to the caller, and then copies bytes: both ways only if the status is 101."""
    is_upgraded = reply_head.split()[1:2] == [b"101"]

    async def send_to_server() -> None:
        if is_upgraded:
            await _copy(caller.reader, server.writer)
        else:  # nothing more may pass, so the caller's next byte ends the connection
            await caller.reader.read(1)
        raise ConnectionResetError

    caller.writer.write(reply_head)
    with suppress(OSError):
        await alongside(_copy(server.reader, caller.writer), send_to_server())


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()
