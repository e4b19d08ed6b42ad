"""Where the namespaces of a merged watch put their events. It keeps them in order, and keeps the client's position."""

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

_GATHER_SECONDS = 0.05  # before a bookmark lifts the last version back to the highest
_QUIET_SECONDS = 1  # before a bookmark gives the client a version that it can resume from
_BOOKMARK_SECONDS = 60
_MAX_UNSENT_BYTES = 32 << 20
_COUNTED = {"ADDED": 1, "DELETED": -1}


class Outbox:
    """An event is put in the same step as its change to `position`, so a cancellation leaves the two agreeing.

    The exception is a namespace that is sent or withdrawn as a whole. Meanwhile it is `partial`, its cursor does not
    say what the client has, and the watch cannot be resumed.
    """

    _order: WriteOrder
    _sender: Sender

    def __init__(self, view: View, stream: Stream, position: Position) -> None:
        self.position = position
        self.partial: set[str] = set()
        self._view, self._stream, self._codec = view, stream, view.upstream.codec
        self._last = version_number(position.version)
        self._bookmarked: deque[str] = deque([position.version], maxlen=16)  # versions that a live event may yet have
        self._unsent: dict[str, int] = {}  # bytes that have been read of each namespace's next events
        self._unsent_bytes = 0
        self._disturbed, self._none_partial = asyncio.Event(), asyncio.Event()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Events may be sent within this. At its end the position is kept, for the client to resume from."""
        view, positions, key = self._view, self._view.client.positions, self._view.read.key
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
                if not self.partial and (not self._sender.twins or self.position.version in self._bookmarked):
                    positions.keep_watch(key, self.position)

    async def follow(self, namespace: str, upstream: Reader) -> AsyncGenerator[None]:
        """Sends the live events of a namespace that has a cursor, and yields after each batch.

        Nothing is read while the client is behind, so the API server holds the rest.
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
                self._count_unsent(namespace, -sum(map(len, lines)) - len(lines))
                yield
        finally:
            self._unsent_bytes -= self._unsent.pop(namespace, 0)

    def _count_unsent(self, namespace: str, size: int) -> None:
        self._unsent[namespace] = self._unsent.get(namespace, 0) + size
        self._unsent_bytes += size

    async def _pass_on(self, namespace: str, lines: list[bytes]) -> None:
        writes, cursors = await self._order.writes_before_now(namespace), self.position.cursors
        for line in lines:
            event_type, meta = self._codec.read_event(line)
            version = meta.resource_version
            if event_type != "BOOKMARK":
                if writes:
                    await self._order.wait_for_older(writes, version_number(version))
                self._put(line, version, can_resume=version not in self._bookmarked)
            cursor = cursors[namespace]
            objects = None if cursor.objects is None else cursor.objects + _COUNTED.get(event_type, 0)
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
        """The client now has all of the namespace, or with None nothing of it."""
        if cursor:
            self.position.cursors[namespace] = cursor
        else:
            self.position.cursors.pop(namespace, None)
        self.partial.discard(namespace)
        self._order.note_progress()
        self._none_partial.set()

    async def wait_until_none_partial(self) -> None:
        while self.partial:
            self._none_partial.clear()
            await self._none_partial.wait()

    async def keep_sending_bookmarks(self) -> None:
        while True:
            try:
                await with_timeout(
                    self._disturbed.wait(), _BOOKMARK_SECONDS if self.position.version else _QUIET_SECONDS
                )
            except TimeoutError:
                await self.send_present_version()
            else:
                await asyncio.sleep(_GATHER_SECONDS)
                self._disturbed.clear()
                self._send_highest_version()

    async def send_present_version(self, *, is_last: bool = False) -> None:
        """Sends a bookmark that the client can resume from, if the API server has a version that was never sent.

        With `is_last`, no more events can come. The bookmark is then left out if it would have to wait for one.
        """
        version = ""
        with suppress(ApiError):
            version = (await self._view.probe()).version
        writes, number = await self._order.writes_before_now(""), version_number(version)
        if not (is_last and self._order.would_overtake(writes, number)):
            with suppress(ListAgain):
                await self._order.wait_for_older(writes, number)
                if self._sender.is_first_to_send(number) and not self.partial:
                    self._bookmarked.append(version)
                    self._put(self._codec.bookmark(version), version, can_resume=True)
        self._send_highest_version()

    def _send_highest_version(self) -> None:
        """A client takes the last version that it was sent for how far its cache has come."""
        if self._last < self.position.highest:
            self._put(self._codec.bookmark(str(self.position.highest)), str(self.position.highest), can_resume=False)
            self._disturbed.clear()

    def _put(self, event: bytes, version: str, *, can_resume: bool) -> None:
        """Only a version that has never been sent before can be resumed from."""
        self._view.client.positions.forget(self._view.read.key, version)
        self.position.version = version if can_resume else ""
        self._last = version_number(version)
        self.position.highest = max(self.position.highest, self._last)
        self._sender.highest = max(self._sender.highest, self._last)
        self._stream.put(event)
        if self._last < self.position.highest or not can_resume:
            self._disturbed.set()

    def _has_sent(self, namespace: str, version: int) -> bool:
        """A namespace that the client does not see holds nothing back."""
        cursor = self.position.cursors.get(namespace)
        return version <= version_number(cursor.version) if cursor else namespace not in self.partial
