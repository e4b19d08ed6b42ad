"""Carrying one request upstream and its reply back, as bytes."""

import asyncio
import logging
from collections.abc import Mapping
from http.client import responses

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from prometheus_client import Counter
from yarl import URL

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.api import Api
from nsgate.core.kube.errors import ApiError

log = logging.getLogger("nsgate")
REQUESTS = Counter("nsgate_proxy_requests", "Requests sent upstream, by whose identity.", ["identity"])

HOP_BY_HOP = frozenset(
    {"connection", "expect", "host", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding"}
)
# Here client-go shows an error in plain text, but a Status only as "unknown".
_READ_RAW = frozenset({"/api", "/apis", "/version", "/openapi/v2"})
_GRACE_SECONDS = 30
# A watch sends each event by itself. Those that follow one closely are gathered into one write.
_SMALL_BYTES, _GATHER_SECONDS = 32 << 10, 0.002


def _status(code: int, message: str) -> Json:
    reason = {500: "InternalError"}.get(code) or responses.get(code, "").replace(" ", "")
    head = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return {**head, "code": code, "reason": reason, "message": f"nsgate proxy: {message}"}


def status_of(error: ApiError) -> Json:
    return _status(error.status or 503, str(error)) | error.body


def failure(code: int, message: str, *, retry: bool = False) -> web.Response:
    """A Status, which every Kubernetes client knows how to show. With `retry` it repeats the request by itself."""
    return web.json_response(_status(code, message), status=code, headers={"Retry-After": "1"} if retry else None)


def turn_away(path: str, message: str) -> web.Response:
    """A 403 for the caller as such, which it meets on its first request."""
    if path in _READ_RAW:
        return web.Response(status=403, text=_status(403, message)["message"])
    return failure(403, message)


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in HOP_BY_HOP)


async def relay(
    request: web.BaseRequest,
    api: Api,
    session: aiohttp.ClientSession,
    target: str,
    headers: Mapping[str, str],
    body: aiohttp.StreamReader | bytes | None = None,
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
            # A write may have been carried out, and a client that repeats it would create twice.
            return failure(
                503, f"the API server did not answer ({type(error).__name__})", retry=request.method == "GET"
            )
    return response
