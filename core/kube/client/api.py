"""The client through which nsgate sends requests to one API server. Objects go in and come out as plain JSON."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypedDict, Unpack
from weakref import WeakSet

import aiohttp
import msgspec
from yarl import URL

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import hold_if_overdue
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.credentials import Credentials
from nsgate.core.kube.client.kubeconfig import Kubeconfig
from nsgate.core.kube.client.replies import decode_object, decode_refusal, no_answer
from nsgate.core.kube.errors import ApiError, Conflict, NotFound, ObjectMissing, Throttled, Unauthorized
from nsgate.core.kube.watch.pager import PAGE_SIZE, Page, decode_page, read_pages
from nsgate.core.kube.watch.pager import Query as Query

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_APPLY_PATCH = "application/apply-patch+yaml"

TIMEOUT = 65.0  # seconds; just past the API server's own limit, so that its answer comes first
_CONNECT_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)  # `Api.open` limits the whole request
_THROTTLED_TRIES = 5
_MAX_RETRY_AFTER_SECONDS = 10


class RequestOptions(TypedDict, total=False):
    """What a request may have beside its method and path."""

    query: Query | None
    body: object  # Bytes are sent as they are, and anything else as JSON.
    accept: str  # JSON by default
    content_type: str  # JSON by default
    seconds: float | None  # the time limit, TIMEOUT by default


class Api:
    """A connection to one API server, as one user. Every failure is an ApiError, and every request has a time limit."""

    def __init__(
        self,
        kubeconfig: Kubeconfig,
        credentials: Credentials,
        session: aiohttp.ClientSession,
        agent: str,
        client: Callable[[], "ApiClient"],
    ) -> None:
        self.kubeconfig = kubeconfig
        self.credentials = credentials
        self.session = session
        self.host = kubeconfig.server
        self.agent = agent  # the User-Agent, the field manager and the source of Events
        self.client = client  # returns a kubernetes_asyncio client for the same server, made on the first call
        # The arguments that any aiohttp request needs to reach this server and no other.
        self.routing: Json = {
            "allow_redirects": False,
            "proxy": kubeconfig.proxy,
            "server_hostname": kubeconfig.server_name,
        }
        self._open_replies: WeakSet[aiohttp.ClientResponse] = WeakSet()

    def switch_to(self, other: "Api") -> None:
        """From now on, uses the connections and credentials of `other`. Replies that are still open fail."""
        for reply in self._open_replies:  # Closing only their session would leave their readers waiting.
            reply.close()
        vars(self).update(vars(other))

    def acting_as(self, header: str, agent: str, session: aiohttp.ClientSession) -> "Api":
        """Returns a client that sends another user's Authorization header. `session` must present no certificate."""
        return Api(self.kubeconfig, Credentials(header), session, agent, self.client)

    async def authorization(self) -> dict[str, str]:
        """Returns the headers that authenticate a request. With only a client certificate, there are none."""
        header = await self.credentials.header()
        return {"Authorization": header} if header else {}

    async def renew(self, refused_headers: Mapping[str, str]) -> bool:
        """Fetches new credentials after a 401, and tells whether they differ from the refused ones."""
        try:
            return await self.credentials.renew(refused_headers.get("Authorization", ""))
        except ApiError:
            raise
        except Problem as error:
            raise Unauthorized(str(error), 401) from None

    @asynccontextmanager
    async def open(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request, and yields the successful reply with its body unread.

        At the time limit the reply is cut off, even if nobody is reading it. A failure to read the body is raised
        as NoAnswer. An error that the caller's own code raises in the block passes unchanged.
        """
        headers = {
            "Accept": options.get("accept", JSON),
            "Content-Type": options.get("content_type", JSON),
            "User-Agent": self.agent,
        }
        body = options.get("body")
        data = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        url = URL(self.host + path, encoded=True)
        query = options.get("query")
        send = partial(self.session.request, method, url, params=query, data=data, timeout=_CONNECT_TIMEOUT)
        try:
            reply, deadline = await self._send_with_retries(send, headers, options.get("seconds") or TIMEOUT)
        except (aiohttp.ClientError, OSError) as failure:
            raise no_answer(self.host, failure) from None
        self._open_replies.add(reply)
        cut_off_timer = asyncio.get_running_loop().call_at(deadline, _cut_off, reply)
        async with reply:
            try:
                yield reply
            except Exception as failure:
                # Compare by identity: the proxy's writes to its own clients, inside the block, raise the same types.
                if failure is reply.content.exception():
                    raise no_answer(self.host, failure) from None
                raise
            finally:
                cut_off_timer.cancel()

    async def _send_with_retries(
        self, send: Callable[..., Awaitable[aiohttp.ClientResponse]], headers: dict[str, str], seconds: float
    ) -> tuple[aiohttp.ClientResponse, float]:
        """Returns a successful reply, and the event loop's time at which its time limit ends.

        The request is sent again after a 429 with Retry-After, and after a first 401 if there are new credentials.
        """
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
                    error = decode_refusal(reply.status, await reply.read())
            retry_after = reply.headers.get("Retry-After", "")
            if isinstance(error, Throttled) and retry_after.isdigit() and tries < _THROTTLED_TRIES:
                await asyncio.sleep(min(int(retry_after), _MAX_RETRY_AFTER_SECONDS))
                continue
            if isinstance(error, Unauthorized) and tries == 1 and await self.renew(headers):
                continue
            raise error

    async def call(self, method: str, path: str, **options: Unpack[RequestOptions]) -> Json:
        """Sends a request, and returns the object in the reply."""
        async with self.open(method, path, **options) as reply:
            return decode_object(await reply.read())

    async def get(self, path: str, **options: Unpack[RequestOptions]) -> Json | None:
        """Returns the object, or None when the server confirms that there is no such object."""
        try:
            return await self.call("GET", path, **options)
        except ObjectMissing:
            return None

    async def patch(self, path: str, changes: Json) -> Json:
        """Sends a JSON merge patch, and returns the stored object."""
        return await self.call("PATCH", path, body=changes, content_type=MERGE_PATCH)

    async def apply(self, path: str, manifest: Json, *, dry_run: bool = False) -> Json:
        """Sends a forced server-side apply. Unlike a POST it names what it creates, so RBAC can allow that one name."""
        query = {"fieldManager": self.agent, "force": "true"}
        if dry_run:
            query["dryRun"] = "All"
        return await self.call("PATCH", path, query=query, body=manifest, content_type=_APPLY_PATCH)

    async def delete(self, path: str, uid: str, propagation: str | None = None) -> None:
        """Deletes the object with that uid if it still exists, and never a later object of the same name."""
        with suppress(NotFound, Conflict):
            await self.call("DELETE", path, body={"preconditions": {"uid": uid}, "propagationPolicy": propagation})

    async def page(self, path: str, query: Query, accept: str = JSON) -> Page:
        """Returns one page of a list."""
        async with self.open("GET", path, query={"limit": PAGE_SIZE, **query}, accept=accept) as reply:
            return decode_page(await reply.read())

    def pages(self, path: str, query: Query | None = None, accept: str = JSON) -> AsyncIterator[Page]:
        """Yields all pages of a list."""
        return read_pages(partial(self.page, path, accept=accept), query or {})

    async def items(self, path: str, query: Query | None = None, accept: str = JSON) -> AsyncIterator[Json]:
        """Yields all objects of a list."""
        async for page in self.pages(path, query, accept):
            for item in page.objects():
                yield item


def _cut_off(reply: aiohttp.ClientResponse) -> None:
    """Fails a reply whose body is still incomplete, and closes its connection."""
    if not reply.content.is_eof() and reply.content.exception() is None:
        reply.content.set_exception(TimeoutError())
        reply.close()
