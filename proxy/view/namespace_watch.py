"""One namespace's part of a cluster-wide (merged) watch, from when the namespace joins the scope until it has left.

`MergedWatch` runs one `NamespaceWatch` for each namespace. The namespace's *cursor* says up to which version the client
has its objects, and how many they are. The first line that applies is the next step:

    no cursor        join        list the namespace, and send its objects as ADDED
    not in the view  leave       list the namespace as it was at the cursor, and send its objects as DELETED
    cursor expired   renew       move the cursor to the present, if nothing has changed since
    fence lifted     send anew   send the objects again as MODIFIED, so that the operator repeats refused writes
    otherwise        follow      watch the namespace from the cursor, and pass the events on

After an error that may concern only this namespace, the step is tried again after a pause. If events can no longer
make the client's cache correct, the merged watch ends with 410.

A namespace is *synced* once the client has all its objects, and until then its writes there are refused (the *fence*).
It is *partial* while it is half sent. It is *stranded* if it has left with the operator's own objects in it, which must
not look deleted. A *survey* counts a namespace's objects, and finds their newest version and their owners.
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
from nsgate.proxy.fence.watch import STAGE_FIRST, WatchState
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.joining import holds_children, longest_wait
from nsgate.proxy.view.outbox import Outbox
from nsgate.proxy.view.resume import Cursor
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.upstream import Survey, may_be_one_namespace_only
from nsgate.proxy.view.view import STILL_TAGGING, Access, View

log = logging.getLogger("nsgate")
WATCHES = Gauge("nsgate_proxy_merged_watches", "Open watches on single namespaces, for merged views.")

_UPSTREAM_SECONDS = (300, 600)  # the range from which the duration of a watch on the API server is drawn
_OPTIONAL_SECONDS = 30  # between checks of a namespace in which the viewer needs no right
_STRANDED_SECONDS = 5  # between checks of a stranded namespace
_LOG_AFTER_FAILURES = 7  # earlier failures are not logged, because a new grant takes a moment
_OPENING_AT_ONCE = 8
_LISTING_AT_ONCE = 4

# The longest pause after an error grows with the number of namespaces. So a few namespaces are back within a second,
# and thousands do not flood an API server that has just started.
_RETRIES_PER_SECOND = 100
_MIN_CEILING_SECONDS = 1
_MAX_CEILING_SECONDS = 10


@dataclass
class Merge:
    """What the namespaces of one merged watch share. The semaphores bound how many open a watch or list at once."""

    view: View
    stream: Stream
    outbox: Outbox
    fence: Fence
    state: WatchState  # the fence's record of this watch
    opening: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_OPENING_AT_ONCE))
    listing: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LISTING_AT_ONCE))


class NamespaceWatch:
    """Keeps the client's cache of one kind correct in one namespace."""

    def __init__(self, merge: Merge, namespace: str) -> None:
        self._merge = merge
        self._namespace = namespace
        self._view = merge.view
        self._outbox = merge.outbox
        self._client = merge.view.client
        self._waiting: asyncio.Timeout | None = None  # by which `wake` cuts the present work short
        self._is_woken = False
        self._has_expired = False  # the API server no longer has the cursor's version
        self._must_show_anew = False
        self._failures = 0

    def wake(self) -> None:
        """Makes `run` choose its next step again. A namespace that is half sent is finished first."""
        self._is_woken = True
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    def show_anew(self) -> None:
        self._must_show_anew = True
        self.wake()

    async def run(self) -> None:
        """Takes one step after another, until the namespace has left and the client has none of its objects."""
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
                await self._poll()  # the right here is the viewer's own, and may allow a list but no watch

    async def _join(self) -> None:
        """Sends the namespace's objects as ADDED, once they have their tags and it is their kind's turn."""
        view = self._view
        namespace = self._namespace
        if not view.is_tagged_in(namespace):
            self._lose(STILL_TAGGING)
            await self._unless_woken(asyncio.Event().wait())  # only `wake` ends this wait
            return
        is_last = False  # whether this kind is shown only after the other kinds
        if view.stage != STAGE_FIRST and namespace in self._client.served:
            is_last = not holds_children(view.scope, await self._survey())
        if is_last:
            turn = self._client.wait_for_turn(self._merge.state, namespace, longest_wait(view.read.resource))
            await self._unless_woken(turn)
        if self._is_woken:
            return
        count = 0
        version = ""
        async with self._pages() as pages:
            async for page in pages:
                if page.items and not is_last:
                    self._lose()  # the namespace may have counted as synced while it could not be read
                self._outbox.partial.add(namespace)
                await self._outbox.send_items(namespace, "ADDED", page.items)
                count += len(page.items)
                version = page.version
        self._outbox.set_cursor(namespace, Cursor(version, count))
        self._must_show_anew = False
        await self._merge.stream.flushed()
        if not self._is_woken:  # after a `wake`, the namespace's tags may have changed during the list
            self._client.fence.synced(self._merge.state, namespace, sent_objects=count > 0)

    async def _follow(self, cursor: Cursor) -> None:
        """Watches the namespace from the cursor and passes its events on, until the API server ends that watch."""
        view = self._view
        namespace = self._namespace
        self._outbox.position.stranded.discard(namespace)
        version_to_reach = await self._version_to_reach()
        # An open watch outlives the right to it. Nothing else ends the watch of the viewer's own namespace, if that is
        # not served, so that watch is short.
        seconds = random.randint(*_UPSTREAM_SECONDS) if namespace in self._client.served else _OPTIONAL_SECONDS
        async with AsyncExitStack() as stack:
            async with self._merge.opening:
                read = await stack.enter_async_context(view.upstream.watch(namespace, cursor.version, seconds))
            stack.enter_context(WATCHES.track_inprogress())
            self._client.troubles.read_worked(view.read.resource, namespace)
            opened_at = asyncio.get_running_loop().time()
            version_to_reach = await self._sync_if_reached(version_to_reach)
            batches = await stack.enter_async_context(aclosing(self._outbox.follow(namespace, read)))
            async for _ in batches:
                if version_to_reach is not None:
                    version_to_reach = await self._sync_if_reached(version_to_reach)
        fail_if_ended_at_once(opened_at)
        self._failures = 0

    async def _version_to_reach(self) -> int | None:
        """Returns the version that the cursor must reach for the namespace to be synced.

        Returns None if the namespace is synced already, is not served, or still waits for its tags.
        """
        namespace = self._namespace
        if namespace in self._merge.state.synced or namespace not in self._client.served:
            return None
        if not self._view.is_tagged_in(namespace):
            self._lose(STILL_TAGGING)
            return None
        survey = await self._survey()
        return survey.newest

    async def _sync_if_reached(self, version: int | None) -> int | None:
        """Marks the namespace as synced if the cursor has reached `version`. Returns the version if it has not."""
        cursor = self._cursor
        if version is None or not cursor or version_number(cursor.version) < version:
            return version
        await self._merge.stream.flushed()
        self._client.fence.synced(self._merge.state, self._namespace, sent_objects=True)
        return None

    async def _renew(self, cursor: Cursor) -> None:
        """Moves the cursor to the present version with no events. Raises ListAgain if an object has changed since."""
        survey = await self._survey()
        has_same_count = survey.count == cursor.objects
        is_unchanged = has_same_count and (survey.count == 0 or cursor.includes(survey.newest))
        if not is_unchanged:
            raise ListAgain(f"changes in namespace {self._namespace} were missed")
        self._outbox.set_cursor(self._namespace, Cursor(survey.version, survey.count))
        self._has_expired = False

    async def _poll(self) -> None:
        """Lists the namespace in place of a watch that the viewer's own Role forbids. Any change raises ListAgain."""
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
                await self._outbox.send_items(self._namespace, "MODIFIED", self._unchanged_items(page, cursor))
        self._must_show_anew = False

    async def _leave(self, cursor: Cursor) -> None:
        """Fences a namespace that has left and sends its objects as DELETED, unless the namespace is stranded."""
        namespace = self._namespace
        if cursor.objects != 0:  # None means that the number is not known
            if await self._is_stranded():
                self._outbox.position.stranded.add(namespace)
                cause = "the namespace has left the scope, and its objects would look deleted"
                self._client.troubles.read_failed(self._view.read.resource, namespace, cause, "stranded")
                await self._unless_woken(asyncio.sleep(_STRANDED_SECONDS))
                return
            await self._merge.fence.close(self._client, self._merge.state, namespace)
            if self._view.covers(namespace):  # the namespace has joined again meanwhile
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
        """Whether the operator's own objects still live in the namespace that has left.

        The keeper's drain prevents that, except in a race and for a kind that the config does not list. If the
        namespace can no longer be read, it counts as stranded for such a kind, or if it was stranded before.
        """
        if not self._view.must_not_vanish(self._namespace):
            return False
        try:
            return await self._holds_operators_object()
        except Forbidden:
            is_unchecked = self._view.scope.is_unlisted_custom_kind(self._view.read.resource)
            return is_unchecked or self._namespace in self._outbox.position.stranded

    async def _holds_operators_object(self) -> bool:
        """Whether the namespace has an object that a drain would wait for."""
        view = self._view
        async with self._merge.listing, aclosing(view.upstream.metadata(self._namespace)) as objects:
            async for meta in objects:
                if is_operators(view.scope, view.read.resource, meta):
                    return True
        return False

    async def _withdraw(self, cursor: Cursor, version: str) -> None:
        """Sends DELETED for each object that the client has, from a list at `version`.

        With no `version` the list is of the present, and ListAgain is raised if any of the client's objects has changed
        or gone.
        """
        namespace = self._namespace
        count = 0
        async with self._pages(version) as pages:
            async for page in pages:
                items = page.items if version else self._unchanged_items(page, cursor)
                self._outbox.partial.add(namespace)
                await self._outbox.send_items(namespace, "DELETED", items)
                self._view.scopes.note_leaving(self._client.id.scope, namespace)
                count += len(items)
        if not version and count != cursor.objects:
            raise ListAgain(f"namespace {namespace} has left, and has changed since")

    async def _recover(self, error: ApiError) -> None:
        """Notes an error that may concern only this namespace, and waits before the next try. Raises any other."""
        if not (may_be_one_namespace_only(error) or isinstance(error, Expired | NoAnswer)):
            raise error
        view = self._view
        namespace = self._namespace
        self._failures += 1
        had_objects = self._outbox.position.has_objects_in(namespace)
        if isinstance(error, Forbidden) and view.access(namespace, had_objects=had_objects) is Access.OPTIONAL:
            await self._count_as_empty()
            return
        if isinstance(error, Expired) and self._cursor:
            self._has_expired = True
        self._report(error)
        seconds_for_all = len(self._client.served) / _RETRIES_PER_SECOND
        ceiling = min(max(seconds_for_all, _MIN_CEILING_SECONDS), _MAX_CEILING_SECONDS)
        seconds = backoff(self._failures, ceiling)
        if isinstance(error, Forbidden):
            # Once one of the Pod's watches finds the grant, all try again at once, which keeps the fence short.
            await self._unless_woken(self._client.wait_for_change(namespace, seconds))
        else:
            await self._unless_woken(asyncio.sleep(seconds))

    async def _count_as_empty(self) -> None:
        """Treats a namespace in which the viewer has no right, and needs none, as synced and empty for a while."""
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
        """Tells the fence, `nsgate status` and the log of an error.

        Only a 403 fences a namespace that is synced. Other errors leave the cache stale, as they would without the
        proxy.
        """
        resource = self._view.read.resource
        namespace = self._namespace
        is_forbidden = isinstance(error, Forbidden)
        if is_forbidden or self._merge.state.lacks(namespace):
            self._lose(str(error))
        self._client.troubles.read_failed(resource, namespace, str(error))
        if self._failures == _LOG_AFTER_FAILURES and not isinstance(error, NoAnswer):
            log.warning("cannot show %s in %s to %s: %s", resource, namespace, self._client.id.username, error)
        if self._failures >= _LOG_AFTER_FAILURES and is_forbidden:
            self._merge.fence.note_forbidden(self._client, f"watch {resource} in {namespace}")

    def _lose(self, cause: str = "") -> None:
        """Tells the fence that this watch lacks the namespace, so that writes there are refused."""
        self._client.fence.lost(self._merge.state, self._namespace, cause)

    def _unchanged_items(self, page: Page, cursor: Cursor) -> list[Raw]:
        """Returns the items of a page that have not changed since the cursor."""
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
        """Runs `work` until it ends or `wake` is called. The work must be safe to cancel at any of its waits."""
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
