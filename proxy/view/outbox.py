"""Where the namespaces of a merged watch put their events. It keeps them in order, and keeps the client's position."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Raw

from nsgate.core.base.tasks import within
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.store import number
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.order import OwnWrite, WriteOrder
from nsgate.proxy.view.resume import Cursor, Position
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.view import View

_GATHER_SECONDS = 0.05  # before a bookmark lifts the last version back to the highest
_QUIET_SECONDS = 1  # before a bookmark gives the client a version that it can resume from
_BOOKMARK_SECONDS = 60
_COUNTED = {"ADDED": 1, "DELETED": -1}


class Outbox:
    """An event is put in the same step as its change to `position`, so a cancellation leaves the two agreeing.

    The exception is a namespace that is sent or withdrawn as a whole. Meanwhile it is `partial`, its cursor does not
    say what the client has, and the watch cannot be resumed.
    """

    def __init__(self, view: View, stream: Stream, position: Position, own_writes: deque[OwnWrite]) -> None:
        self.position = position
        self.partial: set[str] = set()
        self._view, self._stream, self._codec = view, stream, view.upstream.codec
        has_selectors = view.read.has_selectors or view.way == "tagged"
        self._order = WriteOrder(own_writes, self._has_sent, has_selectors=has_selectors)
        self._last = number(position.version)
        self._bookmarked: deque[str] = deque([position.version], maxlen=16)  # versions that a live event may yet have
        self._disturbed, self._all_whole = asyncio.Event(), asyncio.Event()

    async def pass_on(self, namespace: str, lines: list[bytes]) -> None:
        """Sends live events of a namespace that has a cursor."""
        writes, cursors = await self._order.writes_before_now(namespace), self.position.cursors
        for line in lines:
            what, meta = self._codec.read_event(line)
            version = meta.resource_version
            if what != "BOOKMARK":
                if writes:
                    await self._order.wait_for_older(writes, number(version))
                self._put(line, version, can_resume=version not in self._bookmarked)
            cursor = cursors[namespace]
            objects = None if cursor.objects is None else cursor.objects + _COUNTED.get(what, 0)
            cursors[namespace] = Cursor(version or cursor.version, objects)
            self._order.note_progress()
        await self._stream.room()

    async def send_items(self, namespace: str, what: str, items: Iterable[Raw]) -> None:
        """Sends objects from a list as events."""
        writes = await self._order.writes_before_now(namespace)
        for item in items:
            meta = self._codec.read_item(item)
            await self._order.wait_for_older(writes, number(meta.resource_version))
            self._put(self._codec.event(what, item, meta), meta.resource_version, can_resume=False)
            await self._stream.nearly_flushed()

    def set_cursor(self, namespace: str, cursor: Cursor | None) -> None:
        """The client now has all of the namespace, or with None nothing of it."""
        if cursor:
            self.position.cursors[namespace] = cursor
        else:
            self.position.cursors.pop(namespace, None)
        self.partial.discard(namespace)
        self._order.note_progress()
        self._all_whole.set()

    async def wait_until_whole(self) -> None:
        while self.partial:
            self._all_whole.clear()
            await self._all_whole.wait()

    async def keep_sending_bookmarks(self) -> None:
        while True:
            try:
                await within(self._disturbed.wait(), _BOOKMARK_SECONDS if self.position.version else _QUIET_SECONDS)
            except TimeoutError:
                await self.send_present_version()
            else:
                await asyncio.sleep(_GATHER_SECONDS)
                self._disturbed.clear()
                self._send_highest_version()

    async def send_present_version(self) -> None:
        """Sends a bookmark that the client can resume from, if the API server has a version that was never sent."""
        version = ""
        with suppress(ApiError):
            version = (await self._view.probe()).version
        with suppress(ListAgain):
            await self._order.wait_for_older(await self._order.writes_before_now(""), number(version))
            if number(version) > self.position.highest and not self.partial:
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
        self._last = number(version)
        self.position.highest = max(self.position.highest, self._last)
        self._stream.put(event)
        if self._last < self.position.highest or not can_resume:
            self._disturbed.set()

    def _has_sent(self, namespace: str, version: int) -> bool:
        """A namespace that the client does not see holds nothing back."""
        cursor = self.position.cursors.get(namespace)
        return version <= number(cursor.version) if cursor else namespace not in self.partial
