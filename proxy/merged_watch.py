"""One watch out of one for each namespace. A join arrives on it as ADDED events, and a leave as DELETED ones."""

import asyncio
import logging
import random
import time
from contextlib import AsyncExitStack, aclosing, nullcontext, suppress

from prometheus_client import Gauge

from nsgate.core.base.jsonio import lines_of
from nsgate.core.base.tasks import alongside, backoff, task_group, within
from nsgate.core.kube.errors import ApiError, Expired, Forbidden, NoAnswer, Unauthorized, refusal
from nsgate.core.kube.multiplex import Multiplexer
from nsgate.proxy.fence import Fence
from nsgate.proxy.forms import INITIAL_EVENTS_END, Meta
from nsgate.proxy.merged_list import Place, View
from nsgate.proxy.positions import Cursor, Listed, Position
from nsgate.proxy.stream import Stream
from nsgate.proxy.upstream import stays_local

log = logging.getLogger("nsgate")
WATCHES = Gauge("nsgate_proxy_merged_watches", "Open watches on single namespaces, for merged views.")

_DEFAULT_SECONDS = (1800, 3600)  # as the API server's
_UPSTREAM_SECONDS = (300, 600)
_GRACE_SECONDS = 60  # for the first events to be read, past the watch's own time
_BOOKMARK_SECONDS = 60
_RETRY_CEILING = 10
_REFUSED_SECONDS = 30  # until a namespace in which the kind is not due is asked again
_SYNC_BYTES = 256 << 10


def expired(why: str) -> ApiError:
    return refusal(410, {"message": f"nsgate proxy: {why}; list again", "reason": "Expired"})


class MergedWatch:
    """All that changes `_position` puts its event in the same step, so a cancellation leaves the two agreeing."""

    def __init__(self, view: View, fence: Fence, stream: Stream, multiplexer: Multiplexer) -> None:
        self._view, self._viewer, self._read = view, view.viewer, view.read
        self._fence, self._stream, self._multiplexer = fence, stream, multiplexer
        self._codec = view.upstream.codec
        self._position = Position("")
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._ended: asyncio.Future[ApiError | None] = asyncio.Future()
        self._opening, self._listing = asyncio.Semaphore(8), asyncio.Semaphore(4)
        self._unnamed = asyncio.Event()  # the position has no version

    def end(self, error: ApiError | None = None) -> None:
        if not self._ended.done():
            self._ended.set_result(error)

    async def run(self) -> None:
        viewer, read = self._viewer, self._read
        if read.version:
            try:
                self._position = await self._resume()
            except ApiError:
                viewer.expect(read.key)
                raise
        self._watch = viewer.open(read.key)
        seconds = read.count("timeoutSeconds") or random.randint(*_DEFAULT_SECONDS)
        timer = asyncio.get_running_loop().call_later(seconds, self.end)
        try:
            if not read.version:
                await within(alongside(self._start_now(), self._raise_end()), seconds + _GRACE_SECONDS)
            await alongside(self._follow_all(), self._send_bookmarks())
            if error := self._ended.result():
                raise error
            self._send_bookmark()
        except ApiError:
            self._stream.failed = True
            raise
        finally:
            timer.cancel()
            viewer.close(self._watch, failed=self._stream.failed)
            if self._position.version:
                viewer.positions.keep(read.key, self._position.version, self._position)

    async def _raise_end(self) -> None:
        if error := await asyncio.shield(self._ended):
            raise error

    async def _resume(self) -> Position:
        positions, place = self._viewer.positions, (self._read.key, self._read.version)
        if not positions.get(*place):
            await asyncio.sleep(0.1)  # its last watch may still be closing
        point = positions.get(*place)
        if isinstance(point, Position):
            positions.forget(*place)
            return point
        if isinstance(point, Listed) and point.position and not point.token:
            position, point.position = point.position, None
            return position
        if isinstance(point, Listed):
            position, holes = Position(place[1]), dict[str, ApiError]()
            async for _ in self._view.items(point.namespaces, Place(place[1]), position, holes):
                pass
            if not holes and (point.token or len(position.cursors) == len(point.namespaces)):
                return position
        raise expired("this version is not known to be whole in every namespace")

    async def _start_now(self) -> None:
        read, view = self._read, self._view
        namespaces = view.namespaces()  # first, so that the version holds all that their last owners wrote
        position, holes = Position(await view.now()), dict[str, ApiError]()
        wanted = read.flag("sendInitialEvents") or "sendInitialEvents" not in read.query
        self._viewer.positions.supersede(read.key)
        async with aclosing(view.items(namespaces, Place(position.version), position, holes)) as items:
            async for _, item, meta in items:
                if wanted:
                    self._viewer.positions.forget(read.key, meta.resource_version)
                    self._stream.put(self._codec.event("ADDED", item, meta))
                    await self._stream.flushed(but=_SYNC_BYTES)
        for namespace in holes:
            self._viewer.hide(self._watch, namespace)
        self._position, version = position, position.version
        if wanted:
            position.note(version, live=False)
        if read.flag("sendInitialEvents") and read.flag("allowWatchBookmarks"):
            self._stream.put(self._codec.bookmark(position.bookmark(), INITIAL_EVENTS_END))
        await self._stream.flushed()

    async def _follow_all(self) -> None:
        cursors = self._position.cursors
        whole = {name for name, cursor in cursors.items() if cursor.version}
        self._viewer.start(self._watch, whole if self._view.due else whole | (self._viewer.served - cursors.keys()))
        async with task_group() as group:

            def review(scope: str, namespace: str) -> None:
                if scope == self._viewer.scope and not self._ended.done():
                    if namespace in self._tasks:
                        self._tasks[namespace].cancel()
                    following = self._follow(namespace)
                    try:
                        self._tasks[namespace] = group.create_task(following)
                    except RuntimeError:  # another has failed, and the watch is ending
                        following.close()

            def list_again(scope: str, namespace: str) -> None:
                if scope == self._viewer.scope and namespace in cursors:
                    cursors[namespace].version = ""
                review(scope, namespace)

            retagged = self._fence.retagged.connected(list_again) if self._view.tagged else nullcontext()
            with self._fence.moved.connected(review), self._viewer.moved.connected(review), retagged:
                for namespace in {*self._view.namespaces(), *cursors}:
                    review(self._viewer.scope, namespace)
                try:
                    await asyncio.shield(self._ended)
                finally:
                    for task in self._tasks.values():
                        task.cancel()

    async def _follow(self, namespace: str) -> None:
        viewer, failures = self._viewer, 0
        while self._view.covers(namespace):
            try:
                if not self._position.cursors.get(namespace, Cursor()).version:
                    async with self._listing:
                        await self._sync(namespace)
                began = time.monotonic()
                await self._pass_on(namespace)
                if time.monotonic() - began < 1:
                    raise NoAnswer("the server ended the watch at once")
                failures = 0
            except Unauthorized:
                return self.end()  # the client comes back with its new token
            except ApiError as error:
                if not (stays_local(error) or isinstance(error, Expired | NoAnswer)):
                    return self.end(error)
                seconds = await self._failed(namespace, error, failures := failures + 1)
                await (
                    self._await_grant(namespace, seconds) if isinstance(error, Forbidden) else asyncio.sleep(seconds)
                )
        await self._empty(namespace)
        self._watch.causes.pop(namespace, None)
        del self._tasks[namespace]
        return log.debug("%s no longer sees %s in %s", viewer.username, self._read.resource, namespace)

    async def _await_grant(self, namespace: str, seconds: float) -> None:
        """A viewer's watches then fill together, which keeps the fence short."""
        with suppress(TimeoutError):
            await within(self._viewer.granted(namespace).wait(), seconds)

    async def _failed(self, namespace: str, error: ApiError, failures: int) -> float:
        """Returns how long to wait."""
        if not self._view.is_hole(namespace, error):
            await self._empty(namespace)
            self._viewer.show(self._watch, namespace)
            return backoff(failures, _REFUSED_SECONDS)
        if isinstance(error, Expired) and (cursor := self._position.cursors.get(namespace)) and cursor.version:
            cursor.version, failures = "", 1  # the outage is over, and only a list is due
        self._viewer.hide(self._watch, namespace)
        self._watch.causes[namespace] = str(error)
        if failures == 7 and not isinstance(error, NoAnswer):  # a new grant takes a moment
            log.warning("cannot show %s in %s to %s: %s", self._read.resource, namespace, self._viewer.username, error)
        if failures >= 7 and isinstance(error, Forbidden):
            self._fence.note_refusal(self._viewer, f"watch {self._read.resource} in {namespace}")
        return backoff(failures, _RETRY_CEILING)

    async def _sync(self, namespace: str) -> None:
        """Lists, and sends the difference from what the client has."""
        cursor, seen = self._position.cursors.get(namespace), set()
        async for page in self._view.upstream.pages(namespace):
            self._viewer.hide(self._watch, namespace)
            self._viewer.note_granted(namespace)
            cursor = self._position.cursors.setdefault(namespace, cursor or Cursor())
            for item in page.items:
                seen.add((meta := self._codec.read_item(item)).name)
                if (known := cursor.get(meta.name)) and known.uid != meta.uid:
                    self._send(cursor, "DELETED", known, self._codec.deleted(known))
                if known != meta:
                    what = "MODIFIED" if meta.name in cursor.objects else "ADDED"
                    self._send(cursor, what, meta, self._codec.event(what, item, meta))
            await self._stream.flushed(but=_SYNC_BYTES)
        assert cursor
        await self._delete(cursor, cursor.objects.keys() - seen)
        cursor.version = page.version

    async def _pass_on(self, namespace: str) -> None:
        cursor, upstream = self._position.cursors[namespace], self._view.upstream
        path, query = upstream.target(namespace)
        # An open watch outlives the right to it, which nothing else takes back in the viewer's own namespace.
        seconds = random.randint(*_UPSTREAM_SECONDS) if namespace in self._viewer.served else _REFUSED_SECONDS
        query |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": cursor.version}
        query["timeoutSeconds"] = str(seconds)
        async with AsyncExitStack() as stack:
            async with self._opening:
                opening = self._multiplexer.watch(path, query, self._codec.watch_accept, seconds + _GRACE_SECONDS)
                read = await stack.enter_async_context(opening)
            stack.enter_context(WATCHES.track_inprogress())
            if namespace not in self._watch.whole:
                await self._stream.flushed()
                self._viewer.show(self._watch, namespace)
            async for lines in lines_of(read):
                self._send_live(cursor, lines)
                await self._stream.room()

    def _send_live(self, cursor: Cursor, lines: list[bytes]) -> None:
        for line in lines:
            what, meta = self._codec.read_event(line)
            cursor.version = meta.resource_version or cursor.version
            if what != "BOOKMARK":
                self._send(cursor, what, meta, line, live=True)

    async def _empty(self, namespace: str) -> None:
        if (cursor := self._position.cursors.get(namespace)) and cursor.objects:
            await self._fence.retract(self._viewer, self._watch, namespace)
            cursor.version = ""
            await self._delete(cursor, set(cursor.objects))
            await self._stream.flushed()
            self._fence.note_leaving(self._viewer.scope, namespace)
        self._position.cursors.pop(namespace, None)

    async def _delete(self, cursor: Cursor, names: set[str]) -> None:
        for meta in filter(None, map(cursor.get, sorted(names))):
            self._send(cursor, "DELETED", meta, self._codec.deleted(meta))
            await self._stream.flushed(but=_SYNC_BYTES)

    def _send(self, cursor: Cursor, what: str, meta: Meta, event: bytes, *, live: bool = False) -> None:
        if what == "DELETED":
            cursor.objects.pop(meta.name, None)
        else:
            cursor.put(meta)
        self._viewer.positions.forget(self._read.key, meta.resource_version)
        self._position.note(meta.resource_version, live=live)
        self._stream.put(event)
        if not self._position.version:
            self._unnamed.set()

    async def _send_bookmarks(self) -> None:
        while True:
            with suppress(TimeoutError):
                await within(self._unnamed.wait(), _BOOKMARK_SECONDS)
            await asyncio.sleep(1)
            self._unnamed.clear()
            self._send_bookmark()

    def _send_bookmark(self) -> None:
        if self._read.flag("allowWatchBookmarks"):
            self._viewer.positions.forget(self._read.key, version := self._position.bookmark())
            self._stream.put(self._codec.bookmark(version))
