"""One namespace of a merged watch, from when it joins until it has left.

    no cursor -> join:     list the namespace, and send its objects as ADDED
    a cursor  -> follow:   watch the namespace from the cursor, and pass the events on
    not covered -> leave:  list the namespace as it was at the cursor, and send its objects as DELETED

An error leads back to the same step, after a pause. Where the client's cache can no longer be made true by events,
the whole watch ends with 410.
"""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw
from prometheus_client import Gauge

from nsgate.core.base.tasks import backoff
from nsgate.core.kube.errors import ApiError, Expired, Forbidden, NoAnswer
from nsgate.core.kube.watch.pager import Page
from nsgate.core.kube.watch.request import fail_if_ended_at_once
from nsgate.core.kube.watch.store import version_number
from nsgate.core.model.drain import is_operators
from nsgate.proxy.fence.fence import Fence
from nsgate.proxy.fence.watch import WatchState
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.joining import holds_children, longest_wait
from nsgate.proxy.view.outbox import Outbox
from nsgate.proxy.view.resume import Cursor
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.upstream import Survey, stays_local
from nsgate.proxy.view.view import STILL_TAGGING, Access, View

log = logging.getLogger("nsgate")
WATCHES = Gauge("nsgate_proxy_merged_watches", "Open watches on single namespaces, for merged views.")

_UPSTREAM_SECONDS = (300, 600)
_OPTIONAL_SECONDS = 30  # between looks at a namespace in which the viewer needs no right
_STRANDED_SECONDS = 5
_TELL_AFTER_FAILURES = 7  # a new grant takes a moment


@dataclass
class Merge:
    """What the namespaces of one merged watch share."""

    view: View
    stream: Stream
    outbox: Outbox
    fence: Fence
    state: WatchState
    opening: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(8))
    listing: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))


class NamespaceWatch:
    """Keeps the client's cache of one namespace true. The cursor is the version up to which it has been sent."""

    def __init__(self, merge: Merge, namespace: str) -> None:
        self._merge, self._namespace = merge, namespace
        self._view, self._outbox, self._client = merge.view, merge.outbox, merge.view.client
        self._waiting: asyncio.Timeout | None = None
        self._is_woken = self._has_expired = self._must_show_anew = False
        self._failures = 0

    def wake(self) -> None:
        """Makes `run` choose its step anew. A namespace that is half sent is finished first."""
        self._is_woken = True
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    def show_anew(self) -> None:
        self._must_show_anew = True
        self.wake()

    async def run(self) -> None:
        """Returns once the namespace has left, and the client has nothing of it."""
        while self._view.covers(self._namespace) or self._cursor:
            self._is_woken = False
            try:
                await self._step()
            except ListAgain:
                raise
            except ApiError as error:
                if self._namespace in self._outbox.partial:
                    raise ListAgain(f"namespace {self._namespace} could be sent only in part ({error})") from None
                await self._recover(error)
        self._client.troubles.read_worked(self._view.read.resource, self._namespace)

    @property
    def _cursor(self) -> Cursor | None:
        return self._outbox.position.cursors.get(self._namespace)

    async def _step(self) -> None:
        cursor = self._cursor
        if not cursor:
            await self._join()
        elif not self._view.covers(self._namespace):
            await self._leave(cursor)
        elif self._has_expired:
            await self._renew(cursor)
        elif self._must_show_anew:
            await self._send_anew(cursor)
        else:
            try:
                await self._unless_woken(self._follow(cursor))
            except Forbidden:
                if self._view.is_granted_in(self._namespace):
                    raise
                await self._poll()

    async def _join(self) -> None:
        view, namespace = self._view, self._namespace
        if not view.is_tagged_in(namespace):
            self._lose(STILL_TAGGING)
            await self._unless_woken(asyncio.Event().wait())
            return
        is_last = False
        if view.stage and namespace in self._client.served:
            is_last = not holds_children(view.scope, await self._survey())
        if is_last:
            turn = self._client.wait_for_turn(self._merge.state, namespace, longest_wait(view.read.resource))
            await self._unless_woken(turn)
        if self._is_woken:
            return
        count, version = 0, ""
        async with self._pages() as pages:
            async for page in pages:
                if page.items and not is_last:
                    self._lose()
                self._outbox.partial.add(namespace)
                await self._outbox.send_items(namespace, "ADDED", page.items)
                count, version = count + len(page.items), page.version
        self._outbox.set_cursor(namespace, Cursor(version, count))
        self._must_show_anew = False
        await self._merge.stream.flushed()
        if not self._is_woken:  # or its tags may have changed meanwhile
            self._client.fence.synced(self._merge.state, namespace, sent_objects=count > 0)

    async def _follow(self, cursor: Cursor) -> None:
        view, namespace, loop = self._view, self._namespace, asyncio.get_running_loop()
        self._outbox.position.stranded.discard(namespace)
        synced_at = await self._version_to_reach()
        # An open watch outlives the right to it, which nothing else takes back in the viewer's own namespace.
        seconds = random.randint(*_UPSTREAM_SECONDS) if namespace in self._client.served else _OPTIONAL_SECONDS
        async with AsyncExitStack() as stack:
            async with self._merge.opening:
                read = await stack.enter_async_context(view.upstream.watch(namespace, cursor.version, seconds))
            stack.enter_context(WATCHES.track_inprogress())
            self._client.troubles.read_worked(view.read.resource, namespace)
            opened_at = loop.time()
            synced_at = await self._sync_if_reached(synced_at)
            async for _ in await stack.enter_async_context(aclosing(self._outbox.follow(namespace, read))):
                if synced_at is not None:
                    synced_at = await self._sync_if_reached(synced_at)
        fail_if_ended_at_once(opened_at)
        self._failures = 0

    async def _version_to_reach(self) -> int | None:
        """How far the cursor must come for a fenced namespace to be synced. None if it is not to be synced."""
        namespace = self._namespace
        if namespace in self._merge.state.synced or namespace not in self._client.served:
            return None
        if not self._view.is_tagged_in(namespace):
            self._lose(STILL_TAGGING)
            return None
        return (await self._survey()).newest

    async def _sync_if_reached(self, version: int | None) -> int | None:
        """Returns the version that is still to be reached."""
        cursor = self._cursor
        if version is None or not cursor or version_number(cursor.version) < version:
            return version
        await self._merge.stream.flushed()
        self._client.fence.synced(self._merge.state, self._namespace, sent_objects=True)
        return None

    async def _renew(self, cursor: Cursor) -> None:
        """The API server has forgotten the cursor's version. The watch can go on only if nothing has changed since."""
        survey = await self._survey()
        if survey.count != cursor.objects or (survey.count and not cursor.includes(survey.newest)):
            raise ListAgain(f"changes in namespace {self._namespace} were missed")
        self._outbox.set_cursor(self._namespace, Cursor(survey.version, survey.count))
        self._has_expired = False

    async def _poll(self) -> None:
        """Stands in for a watch where the viewer's own Role allows only a list."""
        if cursor := self._cursor:
            await self._renew(cursor)
        self._client.troubles.read_worked(self._view.read.resource, self._namespace)
        self._client.fence.synced(self._merge.state, self._namespace, sent_objects=False)
        await self._unless_woken(asyncio.sleep(_OPTIONAL_SECONDS))

    async def _send_anew(self, cursor: Cursor) -> None:
        """Sends each object as MODIFIED, for an operator that gave up while its writes were refused."""
        async with self._pages() as pages:
            async for page in pages:
                # What has changed since the cursor is still to come on the watch.
                await self._outbox.send_items(self._namespace, "MODIFIED", self._included(page, cursor))
        self._must_show_anew = False

    async def _leave(self, cursor: Cursor) -> None:
        namespace = self._namespace
        if cursor.objects != 0:
            if await self._is_stranded():
                self._outbox.position.stranded.add(namespace)
                cause = "the namespace has left the scope, and its objects would look deleted"
                self._client.troubles.read_failed(self._view.read.resource, namespace, cause, "stranded")
                await self._unless_woken(asyncio.sleep(_STRANDED_SECONDS))
                return
            await self._merge.fence.close(self._client, self._merge.state, namespace)
            if self._view.covers(namespace):
                return
            try:
                await self._withdraw(cursor, cursor.version)
            except Expired:
                if namespace in self._outbox.partial:
                    raise
                await self._withdraw(cursor, "")
        self._outbox.position.stranded.discard(namespace)
        self._outbox.set_cursor(namespace, None)

    async def _is_stranded(self) -> bool:
        """Whether the operator's own objects still live there.

        The keeper prevents that, but for a race and for a kind that the config has forgotten.
        """
        if not self._view.must_not_vanish(self._namespace):
            return False
        try:
            return await self._holds_operators_object()
        except Forbidden:
            is_unchecked = self._view.scope.is_unlisted_custom_kind(self._view.read.resource)
            return is_unchecked or self._namespace in self._outbox.position.stranded

    async def _holds_operators_object(self) -> bool:
        """Looks for the same objects as the keeper's drain, so not for those that every namespace is given."""
        view = self._view
        async with self._merge.listing, aclosing(view.upstream.metadata(self._namespace)) as objects:
            async for meta in objects:
                if is_operators(view.scope, view.read.resource, meta):
                    return True
        return False

    async def _withdraw(self, cursor: Cursor, version: str) -> None:
        """Sends DELETED for each object that the client has. With no `version`, none of them may have changed."""
        namespace, count = self._namespace, 0
        async with self._pages(version) as pages:
            async for page in pages:
                items = page.items if version else self._included(page, cursor)
                self._outbox.partial.add(namespace)
                await self._outbox.send_items(namespace, "DELETED", items)
                self._view.scopes.note_leaving(self._client.id.scope, namespace)
                count += len(items)
        if not version and count != cursor.objects:
            raise ListAgain(f"namespace {namespace} has left, and has changed since")

    async def _recover(self, error: ApiError) -> None:
        """Notes an error that is this namespace's alone, and waits before the next try. Raises any other."""
        if not (stays_local(error) or isinstance(error, Expired | NoAnswer)):
            raise error
        view, namespace = self._view, self._namespace
        self._failures += 1
        had_objects = self._outbox.position.has_objects_in(namespace)
        if isinstance(error, Forbidden) and view.access(namespace, had_objects=had_objects) is Access.OPTIONAL:
            await self._count_as_empty()
            return
        if isinstance(error, Expired) and self._cursor:
            self._has_expired = True
        self._report(error)
        # A few namespaces are back within a second, and thousands do not flood an API server that has just started.
        ceiling = min(max(len(self._client.served) / 100, 1), 10)
        seconds = backoff(self._failures, ceiling)
        if isinstance(error, Forbidden):  # the viewer's watches then fill together, which keeps the fence short
            await self._unless_woken(self._client.wait_for_change(namespace, seconds))
        else:
            await self._unless_woken(asyncio.sleep(seconds))

    async def _count_as_empty(self) -> None:
        namespace = self._namespace
        if self._outbox.position.has_objects_in(namespace):
            raise ListAgain(f"namespace {namespace} can no longer be read")
        self._outbox.set_cursor(namespace, None)
        self._has_expired = False
        self._client.troubles.read_worked(self._view.read.resource, namespace)
        self._client.fence.synced(self._merge.state, namespace, sent_objects=False)
        if self._view.covers(namespace):
            await self._unless_woken(asyncio.sleep(backoff(self._failures, _OPTIONAL_SECONDS)))

    def _report(self, error: ApiError) -> None:
        """Only a 403 fences a namespace that is synced. Other errors leave it stale, as without the proxy."""
        resource, namespace = self._view.read.resource, self._namespace
        is_forbidden = isinstance(error, Forbidden)
        if is_forbidden or self._merge.state.lacks(namespace):
            self._lose(str(error))
        self._client.troubles.read_failed(resource, namespace, str(error))
        if self._failures == _TELL_AFTER_FAILURES and not isinstance(error, NoAnswer):
            log.warning("cannot show %s in %s to %s: %s", resource, namespace, self._client.id.username, error)
        if self._failures >= _TELL_AFTER_FAILURES and is_forbidden:
            self._merge.fence.note_forbidden(self._client, f"watch {resource} in {namespace}")

    def _lose(self, cause: str = "") -> None:
        self._client.fence.lost(self._merge.state, self._namespace, cause)

    def _included(self, page: Page, cursor: Cursor) -> list[Raw]:
        codec = self._view.upstream.codec
        return [item for item in page.items if cursor.includes(version_number(codec.read_item(item).resource_version))]

    async def _survey(self) -> Survey:
        async with self._merge.listing:
            return await self._view.upstream.survey(self._namespace)

    @asynccontextmanager
    async def _pages(self, version: str = "") -> AsyncIterator[AsyncGenerator[Page]]:
        async with self._merge.listing, aclosing(self._view.upstream.pages(self._namespace, version)) as pages:
            yield pages

    async def _unless_woken(self, work: Coroutine[Any, Any, object]) -> None:
        """Runs work that may be cut short at any of its waits, and does cut it short on `wake`."""
        if self._is_woken:
            work.close()
            return
        try:
            async with asyncio.timeout(None) as self._waiting:
                await work
        except TimeoutError:
            if not self._is_woken:
                raise
        finally:
            self._waiting = None
