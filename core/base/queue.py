"""A work queue of keys."""

import asyncio
import contextvars
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterator
from itertools import chain
from typing import Generic, TypeVar

from nsgate.core.base.tasks import backoff, hold_if_overdue

K = TypeVar("K", bound=Hashable)
_TURN_SECONDS = 0.001


class WorkQueue(Generic[K]):
    """Duplicates collapse, and a key never runs twice at once: added while it runs, it runs once more after.

    `work` returns None, or the seconds after which it wants the key again. If it raises, `failed` is told
    and the key is retried, each time later up to `ceiling` seconds. Of two delays the earlier wins.
    """

    def __init__(
        self,
        work: Callable[[K], Awaitable[float | None]],
        failed: Callable[[K, BaseException], object],
        *,
        workers: int,
        ceiling: float,
    ) -> None:
        self._work, self._failed, self._workers, self._ceiling = work, failed, workers, ceiling
        self._ready: OrderedDict[K, float] = OrderedDict()  # and since when
        self._running: set[K] = set()
        self._again: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._hired = 0  # tasks, each of which has one key or is about to take one
        self._start: Callable[[], object] | None = None

    def __contains__(self, key: K) -> bool:
        return key in self._ready or key in self._running or key in self._timers

    def __iter__(self) -> Iterator[K]:
        return chain(self._ready, self._running, self._timers)

    @property
    def backlog(self) -> tuple[int, float]:
        """How many keys wait for a worker, and for how many seconds the first has."""
        now = time.monotonic()
        return len(self._ready), now - next(iter(self._ready.values()), now)

    def add(self, key: K, delay: float = 0) -> None:
        if key in self._ready or key in self._again:
            return
        if timer := self._timers.get(key):
            if delay > 0 and timer.when() <= asyncio.get_running_loop().time() + delay:
                return
            self._timers.pop(key).cancel()
        if delay > 0:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
        elif key in self._running:
            self._again.add(key)
        else:
            self._ready[key] = time.monotonic()
            self._hire()

    def resize(self, workers: int) -> None:
        self._workers = workers
        self._hire()

    async def run(self) -> None:
        """Works until cancelled, and then forgets every key."""
        context = contextvars.copy_context()  # work is done under our Lease, whoever adds its key
        try:
            async with asyncio.TaskGroup() as group:
                self._start = lambda: group.create_task(self._turn(), context=context.copy())
                try:
                    self._hire()
                    await asyncio.Future()
                finally:
                    self._start = None
        finally:
            self._hired = 0
            for timer in self._timers.values():
                timer.cancel()
            for keys in (self._ready, self._running, self._again, self._timers, self._failures):
                keys.clear()

    def _hire(self) -> None:
        while self._hired < self._workers and self._start and self._hired < len(self._running) + len(self._ready):
            self._hired += 1
            self._start()

    async def _turn(self) -> None:
        """A task takes its key only once it runs, so that until then duplicates still collapse.

        A new task costs as much as quick work does, so it goes on while the work has left no trace on it.
        """
        context, until = contextvars.copy_context(), time.monotonic() + _TURN_SECONDS
        while await self._run_one() and self._hired <= min(self._workers, len(self._running) + len(self._ready)):
            if time.monotonic() > until or not _is_same(context):
                break
        self._hired -= 1
        self._hire()

    async def _run_one(self) -> bool:
        self._running.add(key := self._ready.popitem(last=False)[0])
        try:
            await hold_if_overdue()
            delay = await self._work(key)
            self._failures.pop(key, None)
        except (Exception, asyncio.CancelledError) as error:
            # While the queue runs, a cancellation is the work's own failure. `Task.cancelling` cannot tell the
            # two apart: before Python 3.13, a TaskGroup whose child fails leaves it set.
            if not self._start:
                raise asyncio.CancelledError from None
            self._failures[key] = self._failures.get(key, 0) + 1
            delay = backoff(self._failures[key], self._ceiling)
            self._failed(key, error)
        succeeded = key not in self._failures
        self._running.remove(key)
        if key in self._again:
            self._again.remove(key)
            delay = 0
        if delay is not None:
            self.add(key, delay)
        return succeeded and self._start is not None


def _is_same(before: contextvars.Context) -> bool:
    try:
        return contextvars.copy_context() == before
    except Exception:  # a variable's new value cannot be compared
        return False
