"""Requests to one API server, as plain JSON."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

import aiohttp
import msgspec
from yarl import URL

from nsgate.core.base.errors import Problem
from nsgate.core.base.jsonio import decode
from nsgate.core.base.tasks import hold_if_overdue
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.credentials import Credentials
from nsgate.core.kube.client.kubeconfig import Kubeconfig
from nsgate.core.kube.errors import (
    ApiError,
    Conflict,
    NoAnswer,
    NotFound,
    ObjectMissing,
    Throttled,
    Unauthorized,
    refusal,
)

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

T = TypeVar("T")
Query = Mapping[str, str | int]

JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
PAGE_SIZE = 500
TIMEOUT = 65.0  # just past the API server's own limit, so that its answer comes first
_LONG_PAGE_SIZE, _LONG_PAGE_BYTES = 5000, 6 << 20
_THROTTLED_TRIES = 5
_CONNECTING = aiohttp.ClientTimeout(total=None, sock_connect=10)  # `Api.open` limits the whole request
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class Page(msgspec.Struct):
    """Part of a list. Its objects are decoded one at a time, as a whole page of them would take megabytes."""

    metadata: Json
    items: list[msgspec.Raw] | None = None

    @property
    def token(self) -> str:
        """Of the next page, if there is one."""
        return self.metadata.get("continue") or ""

    def objects(self) -> Iterator[Json]:
        return (_decode(bytes(item), _OBJECT) for item in self.items or ())


_PAGE = msgspec.json.Decoder(Page)


class Api:
    """Every failure is an ApiError, and every request has a time limit."""

    def __init__(
        self,
        kubeconfig: Kubeconfig,
        credentials: Credentials,
        session: aiohttp.ClientSession,
        agent: str,
        client: Callable[[], "ApiClient"],
    ) -> None:
        self.kubeconfig, self.credentials, self.session = kubeconfig, credentials, session
        self.host, self.agent = kubeconfig.server, agent
        self.client = client  # kubernetes_asyncio's, for handlers; it is made on the first call
        self.routing: Json = {
            "allow_redirects": False,
            "proxy": kubeconfig.proxy,
            "server_hostname": kubeconfig.server_name,
        }
        self._replies: WeakSet[aiohttp.ClientResponse] = WeakSet()

    def switch_to(self, other: "Api") -> None:
        """From now on, uses the other's connections and credentials."""
        for reply in self._replies:  # closing their session would leave their readers waiting
            reply.close()
        vars(self).update(vars(other))

    def acting_as(self, header: str, agent: str, session: aiohttp.ClientSession) -> "Api":
        """The same server with another's credentials. `session` must present no client certificate."""
        return Api(self.kubeconfig, Credentials(header), session, agent, self.client)

    async def authorization(self) -> dict[str, str]:
        header = await self.credentials.header()
        return {"Authorization": header} if header else {}

    async def renew(self, refused: Mapping[str, str]) -> bool:
        try:
            return await self.credentials.renew(refused.get("Authorization", ""))
        except ApiError:
            raise
        except Problem as error:
            raise Unauthorized(str(error), 401) from None

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        accept: str = JSON,
        content_type: str = JSON,
        seconds: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful reply, its body unread.

        After `seconds` the reply is cut off, also if nobody reads it. A failure to read the body leaves the block as
        NoAnswer. What the caller's own code raises there passes unchanged.
        """
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": self.agent}
        data = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        url = URL(self.host + path, encoded=True)
        send = partial(self.session.request, method, url, params=query, data=data, timeout=_CONNECTING)
        try:
            reply, deadline = await self._succeed(send, headers, seconds or TIMEOUT)
        except (aiohttp.ClientError, OSError) as failure:
            raise no_answer(self.host, failure) from None
        self._replies.add(reply)
        overdue = asyncio.get_running_loop().call_at(deadline, _cut_off, reply)
        async with reply:
            try:
                yield reply
            except Exception as failure:
                # The type does not tell whose failure it is: writing to a client raises the same ones.
                if failure is reply.content.exception():
                    raise no_answer(self.host, failure) from None
                raise
            finally:
                overdue.cancel()

    async def _succeed(
        self, send: Callable[..., Awaitable[aiohttp.ClientResponse]], headers: dict[str, str], seconds: float
    ) -> tuple[aiohttp.ClientResponse, float]:
        """Sends a request, and again after a refusal that may pass. Returns the reply, and when its time is up."""
        tries = 0
        while True:
            tries += 1
            await hold_if_overdue()
            headers |= await self.authorization()
            deadline = asyncio.get_running_loop().time() + seconds
            async with asyncio.timeout_at(deadline):
                reply = await send(headers=headers, **self.routing)
                if reply.status < 300:
                    return reply, deadline
                async with reply:
                    error = refusal_in(reply.status, await reply.read())
            wait = reply.headers.get("Retry-After", "")
            if isinstance(error, Throttled) and wait.isdigit() and tries < _THROTTLED_TRIES:
                await asyncio.sleep(min(int(wait), 10))
            elif not (isinstance(error, Unauthorized) and tries == 1 and await self.renew(headers)):
                raise error

    async def call(self, method: str, path: str, **options: Any) -> Json:
        async with self.open(method, path, **options) as reply:
            return _decode(await reply.read(), _OBJECT)

    async def get(self, path: str, **options: Any) -> Json | None:
        """The object, or None when the server confirms that there is none."""
        try:
            return await self.call("GET", path, **options)
        except ObjectMissing:
            return None

    async def patch(self, path: str, changes: Json) -> Json:
        return await self.call("PATCH", path, body=changes, content_type=MERGE_PATCH)

    async def apply(self, path: str, manifest: Json, *, dry_run: bool = False) -> Json:
        """Server-side apply. Unlike POST it names what it creates, so RBAC can allow that one name."""
        return await self.call(
            "PATCH",
            path,
            query={"fieldManager": self.agent, "force": "true", **({"dryRun": "All"} if dry_run else {})},
            body=manifest,
            content_type="application/apply-patch+yaml",
        )

    async def delete(self, path: str, uid: str, propagation: str | None = None) -> None:
        """Deletes that object, if it is still there, and never a later one of the same name."""
        with suppress(NotFound, Conflict):
            await self.call("DELETE", path, body={"preconditions": {"uid": uid}, "propagationPolicy": propagation})

    async def page(self, path: str, query: Query, accept: str = JSON) -> Page:
        async with self.open("GET", path, query={"limit": PAGE_SIZE, **query}, accept=accept) as reply:
            return page_in(await reply.read())

    def pages(self, path: str, query: Query | None = None, accept: str = JSON) -> AsyncIterator[Page]:
        return pages_by(self.page, path, query or {}, accept)

    async def items(self, path: str, query: Query | None = None, accept: str = JSON) -> AsyncIterator[Json]:
        async for page in self.pages(path, query, accept):
            for item in page.objects():
                yield item


async def pages_by(
    read: Callable[[str, Query, str], Awaitable[Page]], path: str, query: Query, accept: str
) -> AsyncIterator[Page]:
    """One consistent list, a page at a time.

    For each page the server goes through all that follows it, so with pages of one size the time would be quadratic.
    They grow to a quarter of what has been read, up to a size that the last page's objects suggest is safe.
    """
    count, least = 0, int(query.get("limit", PAGE_SIZE))
    while True:
        yield (page := await read(path, query, accept))
        if not page.token:
            return
        items = page.items or ()
        count += len(items)
        fitting = _LONG_PAGE_BYTES * len(items) // max(sum(map(len, items)), 1)
        query = {**query, "continue": page.token, "limit": max(least, min(count // 4, fitting, _LONG_PAGE_SIZE))}


def _cut_off(reply: aiohttp.ClientResponse) -> None:
    """Fails a reply whose body has not come whole, and closes its connection."""
    if not reply.content.is_eof() and reply.content.exception() is None:
        reply.content.set_exception(TimeoutError())
        reply.close()


def no_answer(host: str, failure: Exception) -> NoAnswer:
    """The error for a connection's failure. It names a cause, and holds no token and no password."""
    # A response error's repr holds the request's headers, and so the token: only its str is safe.
    cause = str(failure) or ("timed out" if isinstance(failure, TimeoutError) else "connection lost")
    if isinstance(failure, aiohttp.ClientHttpProxyError | aiohttp.InvalidURL):  # whose URL may hold a password
        cause = f"the HTTP proxy cannot be used ({getattr(failure, 'status', 'bad URL')})"
    return NoAnswer(f"no answer from {host}: {cause}")


def page_in(data: bytes) -> Page:
    return _decode(data, _PAGE)


def refusal_in(status: int, data: bytes) -> ApiError:
    try:
        return refusal(status, _decode(data, _OBJECT))
    except NoAnswer:
        return refusal(status, {"message": data[:200].decode(errors="replace").strip()})


def _decode(data: bytes, decoder: "msgspec.json.Decoder[T]") -> T:
    try:
        return decode(data, decoder.decode)
    except (msgspec.DecodeError, UnicodeError):
        raise NoAnswer("the API server's reply is not a JSON object") from None
