"""Sending the events of many namespaces to the client as one (merged) watch, and recording what the client then has.

The record is a *position*, which has a *cursor* for each namespace: the version up to which the client has it. A client
can resume only from a version that it was sent just once, as `resume` explains. Where the last event has no such
version, a client that allows bookmarks is sent one. The outbox also holds back an event that would overtake one of the
client's own writes, as `order` explains.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Raw

from nsgate.core.base.jsonio import lines_of
from nsgate.core.base.tasks import with_timeout
from nsgate.core.kube.client.multiplex import Reader
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.watch.store import version_number
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.order import WriteOrder
from nsgate.proxy.view.resume import Cursor, Position, Sender
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.view import View

_GATHER_SECONDS = 0.05  # the wait after an event that is out of order, so that one bookmark follows a burst of them
_QUIET_SECONDS = 1  # the wait for a bookmark, while the client has no version to resume from
_BOOKMARK_SECONDS = 60  # the wait for a bookmark otherwise
_MAX_BOOKMARKED = 16  # how many bookmarks' versions are remembered
_MAX_UNSENT_BYTES = 32 << 20  # read from the API server and not yet passed on, in all namespaces together
_COUNT_CHANGE = {"ADDED": 1, "DELETED": -1}  # how an event changes a namespace's number of objects


class Outbox:
    """Puts one merged watch's events on its stream, and keeps `position` up to date.

    No await comes between sending an event and recording it, so the position is right even after a cancellation. The
    exception is a namespace whose objects are all being sent as ADDED or DELETED. Meanwhile that namespace is in
    `partial`, its cursor does not say what the client has, and the watch cannot be resumed.
    """

    _order: WriteOrder
    _sender: Sender

    def __init__(self, view: View, stream: Stream, position: Position) -> None:
        self.position = position
        self.partial: set[str] = set()
        self._view = view
        self._stream = stream
        self._codec = view.upstream.codec
        self._last_version = version_number(position.version)  # of the last event that was sent
        # The first version, and those of recent bookmarks. A live event that has one of these sends it a second time.
        self._bookmarked: deque[str] = deque([position.version], maxlen=_MAX_BOOKMARKED)
        self._unsent: dict[str, int] = {}  # by namespace: the bytes that have been read and not yet passed on
        self._unsent_bytes = 0  # the sum of those
        self._needs_bookmark = asyncio.Event()  # set by an event that is out of order, or cannot be resumed from
        self._cursor_set = asyncio.Event()  # wakes `wait_until_none_partial`

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lets events be sent until the block ends, and then keeps the position if the client can resume from it."""
        view = self._view
        positions = view.client.positions
        key = view.read.key
        has_selectors = view.read.has_selectors or view.way == "tagged"
        with (
            view.client.own_writes.following(view.read.resource) as own_writes,
            positions.watching(key) as self._sender,
        ):
            self._order = WriteOrder(own_writes, self._has_sent, has_selectors=has_selectors)
            self._sender.highest = self.position.highest
            positions.note_latest(key, self.position)
            try:
                yield
            finally:
                positions.note_latest(key, self.position)
                # Twins, which are identical watches of one client, send the same events but never the same bookmark.
                is_own_version = not self._sender.twins or self.position.version in self._bookmarked
                if is_own_version and not self.partial:
                    positions.keep_watch(key, self.position)

    async def follow(self, namespace: str, upstream: Reader) -> AsyncGenerator[None]:
        """Sends the live events of a namespace that has a cursor, and yields after each batch.

        Nothing is read while the stream's buffer is full, so a slow client's events wait on the API server.
        """

        async def read() -> bytes:
            await self._stream.room()
            chunk = await upstream()
            self._count_unsent(namespace, len(chunk))
            if self._unsent_bytes > _MAX_UNSENT_BYTES:
                raise ListAgain("too many large objects have changed at once")
            return chunk

        try:
            async for lines in lines_of(read):
                await self._pass_on(namespace, lines)
                self._count_unsent(namespace, -sum(map(len, lines)) - len(lines))  # with a newline for each line
                yield
        finally:
            self._unsent_bytes -= self._unsent.pop(namespace, 0)

    def _count_unsent(self, namespace: str, size: int) -> None:
        self._unsent[namespace] = self._unsent.get(namespace, 0) + size
        self._unsent_bytes += size

    async def _pass_on(self, namespace: str, lines: list[bytes]) -> None:
        """Sends a batch of events and advances the cursor. The API server's own bookmarks only advance the cursor."""
        writes = await self._order.writes_before_now(namespace)
        cursors = self.position.cursors
        for line in lines:
            event_type, meta = self._codec.read_event(line)
            version = meta.resource_version
            if event_type != "BOOKMARK":
                if writes:
                    await self._order.wait_for_older(writes, version_number(version))
                self._put(line, version, can_resume=version not in self._bookmarked)
            cursor = cursors[namespace]
            objects = None if cursor.objects is None else cursor.objects + _COUNT_CHANGE.get(event_type, 0)
            cursors[namespace] = Cursor(version or cursor.version, objects)
            self._order.note_progress()

    async def send_items(self, namespace: str, event_type: str, items: Iterable[Raw]) -> None:
        """Sends objects from a list as events."""
        writes = await self._order.writes_before_now(namespace)
        for item in items:
            meta = self._codec.read_item(item)
            await self._order.wait_for_older(writes, version_number(meta.resource_version))
            self._put(self._codec.event(event_type, item, meta), meta.resource_version, can_resume=False)
            await self._stream.nearly_flushed()

    def set_cursor(self, namespace: str, cursor: Cursor | None) -> None:
        """Records that the client has all of a namespace up to the cursor, or with None that it has no object there."""
        if cursor:
            self.position.cursors[namespace] = cursor
        else:
            self.position.cursors.pop(namespace, None)
        self.partial.discard(namespace)
        self._order.note_progress()
        self._cursor_set.set()

    async def wait_until_none_partial(self) -> None:
        while self.partial:
            self._cursor_set.clear()
            await self._cursor_set.wait()

    async def keep_sending_bookmarks(self) -> None:
        """Sends the highest version after events that were out of order, and the present version at intervals."""
        while True:
            seconds = _BOOKMARK_SECONDS if self.position.version else _QUIET_SECONDS
            try:
                await with_timeout(self._needs_bookmark.wait(), seconds)
            except TimeoutError:
                await self.send_present_version()
            else:
                await asyncio.sleep(_GATHER_SECONDS)
                self._needs_bookmark.clear()
                self._send_highest_version()

    async def send_present_version(self, *, is_last: bool = False) -> None:
        """Sends a bookmark that the client can resume from, if the API server has a higher version than any sent.

        With `is_last`, no more events can come. The bookmark is then left out if it would have to wait for an event.
        """
        version = ""
        with suppress(ApiError):
            version = (await self._view.probe()).version
        number = version_number(version)
        writes = await self._order.writes_before_now("")
        if not (is_last and self._order.would_overtake(writes, number)):
            with suppress(ListAgain):
                await self._order.wait_for_older(writes, number)
                if self._sender.is_first_to_send(number) and not self.partial:
                    self._bookmarked.append(version)
                    self._put(self._codec.bookmark(version), version, can_resume=True)
        self._send_highest_version()

    def _send_highest_version(self) -> None:
        """Sends a bookmark with the highest version so far, if the last event had a lower one.

        A client judges how fresh its cache is by the last version that it was sent.
        """
        if self._last_version < self.position.highest:
            version = str(self.position.highest)
            self._put(self._codec.bookmark(version), version, can_resume=False)
            self._needs_bookmark.clear()

    def _put(self, event: bytes, version: str, *, can_resume: bool) -> None:
        """Queues an event and records its version. `can_resume` is false if the version may have been sent before."""
        self._view.client.positions.forget(self._view.read.key, version)
        self.position.version = version if can_resume else ""
        self._last_version = version_number(version)
        self.position.highest = max(self.position.highest, self._last_version)
        self._sender.highest = max(self._sender.highest, self._last_version)
        self._stream.put(event)
        if self._last_version < self.position.highest or not can_resume:
            self._needs_bookmark.set()

    def _has_sent(self, namespace: str, version: int) -> bool:
        """Whether a namespace has been sent up to a version. One that the client does not see at all counts as sent."""
        cursor = self.position.cursors.get(namespace)
        return version <= version_number(cursor.version) if cursor else namespace not in self.partial
