"""The work queue, which calls a function for each key that is added, as client-go's rate-limited workqueue does.

The keeper, the controller and the decorator add the key of whatever has changed, and reconcile it when its turn comes.
"""

import asyncio
import contextvars
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterator
from itertools import chain
from typing import Generic, TypeVar

from nsgate.core.base.tasks import backoff, hold_if_overdue

K = TypeVar("K", bound=Hashable)
_WORKER_SECONDS = 0.001  # how long one worker task goes on taking keys, so that other tasks get their turn


class WorkQueue(Generic[K]):
    """Runs `work` for each added key, for up to `workers` keys at once.

    A key that is added twice while it waits runs once. A key never runs twice at the same time: if it is added while
    it runs, it runs once more afterwards. Of two delays for one key, the earlier wins.

    `work` returns None, or the seconds after which the key should run again. If `work` raises, `failed` is called with
    the key and the error, and the key is retried after a wait that doubles up to `ceiling` seconds.
    """

    def __init__(
        self,
        work: Callable[[K], Awaitable[float | None]],
        failed: Callable[[K, BaseException], object],
        *,
        workers: int,
        ceiling: float,
    ) -> None:
        self._work = work
        self._failed = failed
        self._max_workers = workers
        self._max_backoff = ceiling
        self._ready: OrderedDict[K, float] = OrderedDict()  # the keys that wait for a worker, and since when
        self._running: set[K] = set()
        self._added_while_running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}  # the keys that wait for a delay to end
        self._failures: dict[K, int] = {}  # how often each key has failed in a row
        self._worker_count = 0  # Each worker is a task that has a key, or is about to take one.
        self._group: asyncio.TaskGroup | None = None  # owns the workers, while the queue runs
        self._context = contextvars.Context()

    def __contains__(self, key: K) -> bool:
        return key in self._ready or key in self._running or key in self._timers

    def __iter__(self) -> Iterator[K]:
        return chain(self._ready, self._running, self._timers)

    @property
    def backlog(self) -> tuple[int, float]:
        """How many keys wait for a worker, and how many seconds the first of them has waited."""
        now = time.monotonic()
        first_ready_at = next(iter(self._ready.values()), now)
        return len(self._ready), now - first_ready_at

    def add(self, key: K, delay: float = 0) -> None:
        """Schedules the key to run as soon as a worker is free, but not before `delay` seconds have passed."""
        if key in self._ready or key in self._added_while_running:
            return
        timer = self._timers.get(key)
        if timer:
            if delay > 0 and timer.when() <= asyncio.get_running_loop().time() + delay:
                return
            self._timers.pop(key).cancel()
        if delay > 0:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
        elif key in self._running:
            self._added_while_running.add(key)
        else:
            self._ready[key] = time.monotonic()
            self._start_workers()

    def resize(self, workers: int) -> None:
        """Changes how many keys may run at once. Work that has begun is never interrupted."""
        self._max_workers = workers
        self._start_workers()

    async def run(self) -> None:
        """Works until it is cancelled, and then forgets every key."""
        # Work gets this call's context variables, such as the Lease's deadline, and not those of whoever adds the key.
        self._context = contextvars.copy_context()
        try:
            async with asyncio.TaskGroup() as group:
                self._group = group
                try:
                    self._start_workers()
                    await asyncio.Future()
                finally:
                    self._group = None
        finally:
            self._forget_all()

    def _forget_all(self) -> None:
        self._worker_count = 0
        for timer in self._timers.values():
            timer.cancel()
        for keys in (self._ready, self._running, self._added_while_running, self._timers, self._failures):
            keys.clear()

    def _start_workers(self) -> None:
        """Starts workers until each running or ready key has one, or the limit is reached."""
        while self._worker_count < self._max_workers and self._group:
            if self._worker_count >= len(self._running) + len(self._ready):
                return
            self._worker_count += 1
            self._group.create_task(self._worker(), context=self._context.copy())

    async def _worker(self) -> None:
        """Runs one key or a few. A key stays queued until this task runs, so adding it again until then has no effect.

        Starting a task costs as much as a quick call of `work`. So a worker goes on to the next key, unless the call
        may have changed the task's state, by failing or by setting a context variable.
        """
        first_context = contextvars.copy_context()
        stop_at = time.monotonic() + _WORKER_SECONDS
        while True:
            succeeded = await self._run_next_key()
            workers_needed = min(self._max_workers, len(self._running) + len(self._ready))
            if not succeeded or not self._group or self._worker_count > workers_needed:
                break
            if time.monotonic() > stop_at or not _is_current_context(first_context):
                break
        self._worker_count -= 1
        self._start_workers()

    async def _run_next_key(self) -> bool:
        """Runs the key that has waited longest, and adds it again if that is needed. Returns whether it succeeded."""
        key, _ = self._ready.popitem(last=False)
        self._running.add(key)
        try:
            await hold_if_overdue()
            delay = await self._work(key)
            self._failures.pop(key, None)
        except (Exception, asyncio.CancelledError) as error:
            # A CancelledError counts as the work's failure, unless the queue is stopping. `Task.cancelling` cannot tell
            # these cases apart: before Python 3.13, a TaskGroup whose child fails leaves it set.
            if not self._group:
                raise asyncio.CancelledError from None
            self._failures[key] = self._failures.get(key, 0) + 1
            delay = backoff(self._failures[key], self._max_backoff)
            self._failed(key, error)
        self._running.remove(key)
        if key in self._added_while_running:
            self._added_while_running.remove(key)
            delay = 0
        if delay is not None:
            self.add(key, delay)
        return key not in self._failures


def _is_current_context(context: contextvars.Context) -> bool:
    """Tells whether every context variable still has the value that it has in `context`."""
    try:
        return contextvars.copy_context() == context
    except Exception:  # A variable's new value cannot be compared.
        return False
