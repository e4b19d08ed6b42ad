"""Sending a request on as its caller: whole if it is a write, as a stream, or as a tunnel."""

from collections.abc import Callable

import aiohttp
from aiohttp import web

from nsgate.core.kube.api import Api
from nsgate.core.kube.transport import tls_context
from nsgate.proxy.pool import Pool
from nsgate.proxy.relay import HOP_BY_HOP, REQUESTS, end_to_end, failure, relay
from nsgate.proxy.tunnel import tunnel

_WRITES = ("POST", "PUT", "PATCH", "DELETE")
_MAX_WHOLE_BYTES = 4 << 20
_REBUILT = frozenset(each.encode() for each in (*HOP_BY_HOP, "content-length"))


class Forwarder:
    """`anonymous` has connections that carry no client certificate of ours."""

    def __init__(self, api: Api, anonymous: aiohttp.ClientSession) -> None:
        self._api, self._anonymous = api, anonymous
        self._tls = tls_context(api.kubeconfig, identified=False)
        self._pool = Pool(api, self._tls)
        self._count = REQUESTS.labels("caller").inc

    def acting_as(self, request: web.BaseRequest) -> Api:
        agent = request.headers.get("User-Agent", "").encode("ascii", "replace").decode()
        return self._api.acting_as(request.headers["Authorization"], agent, self._anonymous)

    async def read_whole(self, request: web.BaseRequest, path: str) -> bytes | None:
        """The body of an ordinary write. None for a request that is to be streamed."""
        size, content = request.content_length, request.content
        if request.method not in _WRITES or (size or 0) > _MAX_WHOLE_BYTES or (size is None and request.body_exists):
            return None
        if "Upgrade" in request.headers or "/proxy/" in f"{path}/":
            return None
        return content.read_nowait() if content.is_eof() else await content.read()

    async def send(
        self,
        request: web.BaseRequest,
        path: str,
        query: str,
        body: bytes | None,
        in_time: Callable[[], bool] = lambda: True,
    ) -> web.StreamResponse:
        self._count()
        target = f"{path}?{query}" if query else path
        if "Upgrade" in request.headers:
            return await tunnel(request, self._api, self._tls, target)
        if body is None or not self._pool.is_usable:
            data = body or (request.content if request.body_exists else None)
            return await relay(request, self._api, self._anonymous, target, end_to_end(request.headers), data)
        headers = (each for each in request.raw_headers if each[0].lower() not in _REBUILT)
        try:
            reply = await self._pool.send(request.method, target, headers, body, in_time)
        except OSError as error:  # with no Retry-After, as it may have been carried out
            return failure(503, f"the API server did not answer ({type(error).__name__})")
        kept = [(k.decode(), v.decode(errors="replace")) for k, v in reply.headers if k.lower() not in _REBUILT]
        return web.Response(status=reply.status, headers=kept, body=reply.body)
