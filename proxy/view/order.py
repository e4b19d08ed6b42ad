"""Keeping a merged watch's events from overtaking the client's own writes.

A controller compares the last version in its cache with the version of its last write, to know that the cache has that
write. A merged watch is made from one watch in each namespace, and their events arrive separately. So a newer event
from another namespace could *overtake* the write, that is reach the client before the write's own event. The proxy sees
the client's writes, and holds the newer event back until the write's own event has been sent.

`forward.writes` records each write in the client's `OwnWrites`. Each merged watch *follows* those records with a
`WriteOrder`, which its `Outbox` asks before it sends an event.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from nsgate.core.base.tasks import with_timeout
from nsgate.proxy.replies import ListAgain

_MAX_WRITES = 1024  # how many of one client's writes to one resource are remembered
_ANSWER_SECONDS = 1.0  # how long an event waits for a write's answer; a slower write is taken to be newer
_FILTERED_SECONDS = 1.0  # how long after a write's answer a watch with selectors expects the write's event
_PATIENCE_SECONDS = 5.0  # how long an event waits for the events of older writes, before the client must list again


@dataclass(eq=False)
class OwnWrite:
    """One write that the client has sent through this proxy."""

    namespace: str
    version: int = 0  # stays 0 if the write stored nothing
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    answered_at: float = 0  # by the event loop's clock


class OwnWrites:
    """One client's recent writes to the resources that it reads through a merged view."""

    def __init__(self) -> None:
        self._recent: dict[str, deque[OwnWrite]] = {}  # by resource
        self._followers: dict[object, tuple[str, deque[OwnWrite]]] = {}  # each open watch's resource and queue

    def track(self, resource: str) -> None:
        """Starts recording the client's writes to a resource, if they are not recorded yet."""
        self._recent.setdefault(resource, deque(maxlen=_MAX_WRITES))

    def is_tracked(self, resource: str) -> bool:
        return resource in self._recent

    @contextmanager
    def writing(self, resource: str, namespace: str) -> Iterator[OwnWrite]:
        """Records a write to a tracked resource, which counts as answered when the block ends.

        Inside the block, the caller sends the write and sets its `version` from the reply.
        """
        write = OwnWrite(namespace)
        self._recent[resource].append(write)
        for followed, pending in self._followers.values():
            if followed == resource:
                pending.append(write)
        try:
            yield write
        finally:
            write.answered_at = asyncio.get_running_loop().time()
            write.answered.set()

    def note_elsewhere(self, resource: str, namespace: str, version: int) -> None:
        """Notes a write that another proxy has answered."""
        self.track(resource)
        with self.writing(resource, namespace) as write:
            write.version = version

    def newest_versions(self, resource: str) -> dict[str, int] | None:
        """Returns the version of the last write in each namespace, or None while a write is unanswered."""
        versions: dict[str, int] = {}
        for write in self._recent.get(resource, ()):
            if not write.answered.is_set():
                return None
            versions[write.namespace] = max(write.version, versions.get(write.namespace, 0))
        return versions

    @contextmanager
    def following(self, resource: str) -> Iterator[deque[OwnWrite]]:
        """Yields a queue of the recent writes to a resource, to which later writes are added until the block ends."""
        self.track(resource)
        follower = object()
        pending = self._recent[resource].copy()
        self._followers[follower] = resource, pending
        try:
            yield pending
        finally:
            del self._followers[follower]


class WriteOrder:
    """Holds one watch's events back until the watch has sent the events of the client's older writes.

    `pending` is the queue from `OwnWrites.following`. `has_sent` says whether the watch has sent a namespace up to a
    version.
    """

    def __init__(self, pending: deque[OwnWrite], has_sent: Callable[[str, int], bool], *, has_selectors: bool) -> None:
        self._pending = pending
        self._has_sent = has_sent
        self._has_selectors = has_selectors
        self._progress = asyncio.Event()

    def note_progress(self) -> None:
        """Wakes the events that are held back. To be called whenever an answer of `has_sent` may have changed."""
        self._progress.set()
        self._progress.clear()

    async def writes_before_now(self, namespace: str) -> list[OwnWrite]:
        """Returns the writes outside `namespace` that an event could overtake, if the event has arrived just now.

        A write's version is known only from its answer, so this first waits a moment for the writes that are
        unanswered. It also drops from the queue the writes whose events are no longer awaited.
        """
        if not self._pending:
            return []
        awaited = [write for write in self._pending if not write.answered.is_set() or self._is_event_to_come(write)]
        self._pending.clear()
        self._pending.extend(awaited)
        writes = [write for write in awaited if write.namespace != namespace]
        if not all(write.answered.is_set() for write in writes):
            with suppress(TimeoutError):
                await with_timeout(_all_answered(writes), _ANSWER_SECONDS)
        return writes

    def would_overtake(self, writes: list[OwnWrite], version: int) -> bool:
        """Whether an event with this version must still wait for the event of one of the writes."""
        return any(write.version <= version and self._is_event_to_come(write) for write in writes)

    async def wait_for_older(self, writes: list[OwnWrite], version: int) -> None:
        """Waits until an event with this version overtakes none of the writes. Raises ListAgain after too long."""
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + _PATIENCE_SECONDS
        for write in writes:
            while write.version <= version and self._is_event_to_come(write):
                if loop.time() >= give_up_at:
                    raise ListAgain(f"the event for your write in namespace {write.namespace} has not come")
                until = write.answered_at + _FILTERED_SECONDS if self._has_selectors else give_up_at
                with suppress(TimeoutError):
                    await with_timeout(self._progress.wait(), until - loop.time())

    def _is_event_to_come(self, write: OwnWrite) -> bool:
        """Whether the watch still expects a write's own event. A watch with selectors expects it only briefly."""
        if not write.version or self._has_sent(write.namespace, write.version):
            return False
        if not self._has_selectors:
            return True
        return asyncio.get_running_loop().time() < write.answered_at + _FILTERED_SECONDS


async def _all_answered(writes: list[OwnWrite]) -> None:
    for write in writes:
        await write.answered.wait()
