"""Carrying one request upstream and its reply back, as bytes."""

import asyncio
import logging
from collections.abc import Mapping
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from nsgate.core.kube.api import Api

log = logging.getLogger("nsgate")

_HOP_BY_HOP = frozenset(
    {"connection", "expect", "host", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding"}
)
_GRACE_SECONDS = 30
# A watch sends each event by itself. Those that follow one closely are gathered into one write.
_SMALL_BYTES, _GATHER_SECONDS = 32 << 10, 0.002


def failure(code: int, message: str) -> web.Response:
    """A Status, which every Kubernetes client knows how to show."""
    reason = HTTPStatus(code).phrase.replace(" ", "")
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
    headers = {"Retry-After": "1"} if code == 503 else None
    return web.json_response({**body, "message": f"nsgate proxy: {message}"}, status=code, headers=headers)


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP)


async def relay(
    request: web.BaseRequest,
    api: Api,
    session: aiohttp.ClientSession,
    target: str,
    headers: Mapping[str, str],
    body: aiohttp.StreamReader | None = None,
) -> web.StreamResponse:
    """Each chunk is written before the next is read, so a slow client slows upstream and fills no memory."""
    # A watch that outlives the time it asked for has gone silent.
    seconds = request.query.get("timeoutSeconds", "")[:9]
    limit = int(seconds) + _GRACE_SECONDS if seconds.isdecimal() and int(seconds) else None
    response = web.StreamResponse()
    try:
        async with session.request(
            request.method,
            URL(api.host + target, encoded=True),
            headers=headers,
            data=body,
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(total=limit, sock_connect=10),
            **api.routing,
        ) as reply:
            response.set_status(reply.status)
            response.headers.extend(end_to_end(reply.headers))
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
                if len(chunk) < _SMALL_BYTES and not reply.content.is_eof():
                    await asyncio.sleep(_GATHER_SECONDS)
    except (aiohttp.ClientError, OSError, ValueError, asyncio.CancelledError) as error:
        # Ending the reply in good order would pass half a list off as a whole one.
        if response.prepared and request.transport:
            request.transport.abort()
        if isinstance(error, asyncio.CancelledError):
            raise
        log.debug("%s %s failed: %s", request.method, request.path, type(error).__name__)
        if not response.prepared:
            return failure(503, f"the API server did not answer ({type(error).__name__})")
    return response
