"""Keeping a merged watch's events from overtaking the client's own writes.

A controller compares the last version in its cache with the version of its last write, to know that the cache has that
write. On a merged watch each namespace arrives by itself, so a later event of another namespace could come first. The
proxy sees the client's writes, and holds such an event until the write's own event has been passed on.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from nsgate.core.base.tasks import with_timeout
from nsgate.proxy.replies import ListAgain

_MAX_WRITES = 1024
_ANSWER_SECONDS = 1.0  # a write that is still unanswered this long after an event was not stored before that event
_FILTERED_SECONDS = 1.0  # a write whose event has not come this long after its answer does not match the selectors
_PATIENCE_SECONDS = 5.0


@dataclass(eq=False)
class OwnWrite:
    """One write that the client has sent through this proxy."""

    namespace: str
    version: int = 0  # stays 0 if the write stored nothing
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    answered_at: float = 0


class OwnWrites:
    """One client's recent writes, to the resources that it reads merged."""

    def __init__(self) -> None:
        self._recent: dict[str, deque[OwnWrite]] = {}
        self._followers: dict[object, tuple[str, deque[OwnWrite]]] = {}

    def track(self, resource: str) -> None:
        self._recent.setdefault(resource, deque(maxlen=_MAX_WRITES))

    def is_tracked(self, resource: str) -> bool:
        return resource in self._recent

    @contextmanager
    def writing(self, resource: str, namespace: str) -> Iterator[OwnWrite]:
        """Within this, the write is sent and its version is set."""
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
        """The version of the last write in each namespace, or None while a write is unanswered."""
        versions: dict[str, int] = {}
        for write in self._recent.get(resource, ()):
            if not write.answered.is_set():
                return None
            versions[write.namespace] = max(write.version, versions.get(write.namespace, 0))
        return versions

    @contextmanager
    def following(self, resource: str) -> Iterator[deque[OwnWrite]]:
        """Gives a queue of the recent writes, to which later ones are added."""
        self.track(resource)
        follower, pending = object(), self._recent[resource].copy()
        self._followers[follower] = resource, pending
        try:
            yield pending
        finally:
            del self._followers[follower]


class WriteOrder:
    """The writes that one watch has yet to pass on. `has_sent` says whether it has sent a namespace up to a version."""

    def __init__(self, pending: deque[OwnWrite], has_sent: Callable[[str, int], bool], *, has_selectors: bool) -> None:
        self._pending, self._has_sent, self._has_selectors = pending, has_sent, has_selectors
        self._progress = asyncio.Event()

    def note_progress(self) -> None:
        """To be called when `has_sent` may have changed."""
        self._progress.set()
        self._progress.clear()

    async def writes_before_now(self, namespace: str) -> list[OwnWrite]:
        """Waits for the answers to the writes in other namespaces that may be older than an event which is here."""
        if not self._pending:
            return []
        writes = [write for write in self._pending if not write.answered.is_set() or self._is_event_to_come(write)]
        self._pending.clear()
        self._pending.extend(writes)
        writes = [write for write in writes if write.namespace != namespace]
        if not all(write.answered.is_set() for write in writes):
            with suppress(TimeoutError):
                await with_timeout(_all_answered(writes), _ANSWER_SECONDS)
        return writes

    def would_overtake(self, writes: list[OwnWrite], version: int) -> bool:
        """Whether an event with this version must still wait for the event of one of the writes."""
        return any(write.version <= version and self._is_event_to_come(write) for write in writes)

    async def wait_for_older(self, writes: list[OwnWrite], version: int) -> None:
        """Returns once an event with this version overtakes none of the writes."""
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
        if not write.version or self._has_sent(write.namespace, write.version):
            return False
        return not self._has_selectors or asyncio.get_running_loop().time() < write.answered_at + _FILTERED_SECONDS


async def _all_answered(writes: list[OwnWrite]) -> None:
    for write in writes:
        await write.answered.wait()
