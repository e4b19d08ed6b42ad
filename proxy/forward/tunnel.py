"""Carrying an upgraded connection as its caller: exec, attach, port-forward, and a WebSocket that is not merged."""

import asyncio
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from nsgate.core.base.tasks import alongside
from nsgate.core.kube.client.api import TIMEOUT, Api
from nsgate.proxy.forward.headers import end_to_end
from nsgate.proxy.replies import failure

_CHUNK_BYTES = 64 << 10


async def tunnel(request: web.BaseRequest, api: Api, tls: ssl.SSLContext, target: str) -> web.StreamResponse:
    """`tls` must present no client certificate."""
    server = urlsplit(api.host)
    if request.body_exists or server.scheme != "https" or api.kubeconfig.proxy:
        return failure(400, "an upgrade must have no body, and needs a direct https:// way to the API server")
    # With "close", a refusal ends the connection, so it cannot be used for requests that we do not see.
    headers = [*end_to_end(request.headers).items(), ("Host", server.netloc), ("Connection", "Upgrade, close")]
    lines = [f"{request.method} {server.path}{target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers)]
    far_out = None
    try:
        try:
            async with asyncio.timeout(TIMEOUT):
                far_in, far_out = await asyncio.open_connection(
                    server.hostname, server.port or 443, ssl=tls, server_hostname=api.kubeconfig.server_name
                )
                far_out.write("\r\n".join([*lines, "", ""]).encode(errors="surrogateescape"))
                head = await far_in.readuntil(b"\r\n\r\n")
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            return failure(503, f"the API server did not answer ({type(error).__name__})")
        if request.transport:
            await _join(request.transport, head, far_in, far_out)
    finally:
        if far_out:
            far_out.close()
    return web.Response()  # to a connection that has ended


async def _join(
    transport: asyncio.Transport, head: bytes, far_in: asyncio.StreamReader, far_out: asyncio.StreamWriter
) -> None:
    http, near_in = transport.get_protocol(), asyncio.StreamReader()
    transport.set_protocol(raw := asyncio.StreamReaderProtocol(near_in))
    raw.connection_made(transport)
    near_out = asyncio.StreamWriter(transport, raw, near_in, asyncio.get_running_loop())

    async def send_up() -> None:
        await (_copy(near_in, far_out) if head.split()[1:2] == [b"101"] else near_in.read(1))
        raise ConnectionResetError

    try:
        near_out.write(head)
        with suppress(OSError):
            await alongside(_copy(far_in, near_out), send_up())
    finally:
        near_out.close()
        http.connection_lost(None)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()
