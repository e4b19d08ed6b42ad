"""Carrying one request to the API server, and its reply back as a stream of bytes."""

import asyncio
import logging
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web
from prometheus_client import Counter
from yarl import URL

from nsgate.core.kube.client.api import TIMEOUT, Api
from nsgate.core.kube.client.transport import new_session, tls_context
from nsgate.core.kube.errors import NoAnswer
from nsgate.proxy.forward.headers import end_to_end
from nsgate.proxy.forward.tunnel import tunnel
from nsgate.proxy.replies import failure
from nsgate.proxy.requests import is_proxied

log = logging.getLogger("nsgate")
REQUESTS = Counter("nsgate_proxy_requests", "Requests to the API server, by whose token they carried.", ["identity"])

BUFFER_BYTES = 64 << 10  # the read buffer of one connection
CONNECT_SECONDS = 10.0
_UNACKNOWLEDGED_MS = 4000  # how long TCP keeps resending data that the API server does not acknowledge
_GRACE_SECONDS = 30  # a request that is still open this long after its `timeoutSeconds` is taken for dead
_MAX_TIMEOUT_DIGITS = 9
_AS_PROXY_HEADERS = ("Accept", "Accept-Encoding", "User-Agent")  # the caller's headers that `get_as_proxy` keeps
_NO_DEFAULT_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")  # aiohttp must not add these
# A watch's events arrive one by one. After a small chunk `relay` pauses, so that the next events make one write.
_SMALL_BYTES = 32 << 10
_GATHER_SECONDS = 0.002


class Outgoing(NamedTuple):
    """A request for the API server. `seconds` limits all of it, the reply included, and None sets no limit."""

    method: str
    target: str
    headers: Mapping[str, str]
    body: aiohttp.StreamReader | bytes | None = None
    seconds: float | None = TIMEOUT
    as_proxy: bool = False


class Forwarder:
    """Sends requests under the caller's token, or for a few reads under the proxy's own.

    `anonymous` and `tls` present no client certificate, so that only the caller's token counts.
    """

    def __init__(self, api: Api, anonymous: aiohttp.ClientSession, tls: ssl.SSLContext) -> None:
        self._api = api
        self._anonymous = anonymous
        self._tls = tls
        self._counters = {True: REQUESTS.labels("proxy"), False: REQUESTS.labels("caller")}  # by `Outgoing.as_proxy`

    def acting_as(self, request: web.BaseRequest) -> Api:
        """Returns an API client that sends the token and the User-Agent of this request."""
        agent = request.headers.get("User-Agent", "").encode("ascii", "replace").decode()
        return self._api.acting_as(request.headers["Authorization"], agent, self._anonymous)

    async def pass_on(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        """Sends a request as its caller sent it, and streams both the body and the reply."""
        if "Upgrade" in request.headers:
            self._counters[False].inc()
            return await tunnel(request, self._api, self._tls, target)
        body = request.content if request.body_exists else None
        seconds = _time_limit(request, target)
        outgoing = Outgoing(request.method, target, end_to_end(request.headers), body, seconds)
        return await self._exchange(request, outgoing)

    async def get_as_proxy(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        """Sends a GET under the proxy's own token, and streams the reply to the caller."""
        headers = {name: request.headers[name] for name in _AS_PROXY_HEADERS if name in request.headers}
        headers |= await self._api.authorization()
        seconds = _time_limit(request, target)
        return await self._exchange(request, Outgoing("GET", target, headers, None, seconds, as_proxy=True))

    async def send(self, outgoing: Outgoing, connect_seconds: float = CONNECT_SECONDS) -> aiohttp.ClientResponse:
        """Sends a request, and returns the reply, which is unread and must be closed. A write is never sent twice.

        The request is not sent at all unless there is a connection within `connect_seconds`.
        """
        self._counters[outgoing.as_proxy].inc()
        session = self._api.session if outgoing.as_proxy else self._anonymous
        limits = aiohttp.ClientTimeout(total=outgoing.seconds, connect=connect_seconds, ceil_threshold=CONNECT_SECONDS)
        try:
            return await session.request(
                outgoing.method,
                URL(self._api.host + outgoing.target, encoded=True),
                headers=outgoing.headers,
                data=outgoing.body,
                auto_decompress=False,
                skip_auto_headers=_NO_DEFAULT_HEADERS,
                timeout=limits,
                read_bufsize=BUFFER_BYTES,
                middlewares=() if outgoing.method == "GET" else (_only_once,),
                **self._api.routing,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise no_answer(error) from None

    async def _exchange(self, request: web.BaseRequest, outgoing: Outgoing) -> web.StreamResponse:
        try:
            reply = await self.send(outgoing)
        except NoAnswer as error:
            # A write may have been carried out, and a client that repeats it would create twice.
            return failure(503, str(error), retry=outgoing.method == "GET")
        async with reply:
            has_arrived = reply.content.is_eof() and not reply.content.exception()
            return await relay(request, reply, reply.content.read_nowait() if has_arrived else b"")


async def relay(request: web.BaseRequest, reply: aiohttp.ClientResponse, start: bytes = b"") -> web.StreamResponse:
    """Sends a reply to the client: first `start`, the part that has been read already, and then the rest.

    Each chunk is written before the next is read, so a slow client slows the API server down and fills no memory.
    """
    response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
    is_complete = False
    try:
        if start and reply.content.at_eof():  # one write to the socket, as most replies are small
            response = web.Response(status=reply.status, headers=response.headers, body=start)
        await response.prepare(request)
        if start and not isinstance(response, web.Response):
            await response.write(start)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
            if len(chunk) < _SMALL_BYTES and not reply.content.is_eof():
                await asyncio.sleep(_GATHER_SECONDS)
        await response.write_eof()
        is_complete = True
    except (aiohttp.ClientError, OSError) as error:
        log.debug("%s %s failed: %s", request.method, request.path, type(error).__name__)
    finally:
        if not is_complete and request.transport:  # or the client would take half a list for all of it
            request.transport.abort()
    return response


def no_answer(error: Exception) -> NoAnswer:
    """Returns a NoAnswer that names only the error's type, because the error's text may hold the request's headers."""
    return NoAnswer(f"the API server did not answer ({type(error).__name__})")


@asynccontextmanager
async def forwarding(api: Api) -> AsyncIterator[Forwarder]:
    tls = tls_context(api.kubeconfig, identified=False)
    async with new_session(tls, socket_factory=_impatient_socket) as anonymous:
        yield Forwarder(api, anonymous, tls)


def _time_limit(request: web.BaseRequest, target: str) -> float | None:
    """Returns the seconds that a request may take, or None for no limit.

    A read, or a request that goes on to a Pod, a Service or a Node, has a limit only if it sets `timeoutSeconds`.
    """
    if request.method not in ("GET", "HEAD") and not is_proxied(target.partition("?")[0]):
        return TIMEOUT
    asked = request.query.get("timeoutSeconds", "")[:_MAX_TIMEOUT_DIGITS]
    return int(asked) + _GRACE_SECONDS if asked.isdecimal() and int(asked) else None


async def _only_once(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Keeps aiohttp from repeating a PUT or a DELETE whose connection was lost."""
    try:
        return await handler(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise no_answer(error) from None


def _impatient_socket(address: tuple[Any, ...]) -> socket.socket:
    """Returns a socket that gives up on data which the other side does not acknowledge in time.

    Otherwise a write could arrive when a network partition heals, long after its namespace has moved to another shard.
    """
    family, socket_type, protocol, _, _ = address
    made = socket.socket(family, socket_type, protocol)
    if sys.platform == "linux":
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MS)
    return made
