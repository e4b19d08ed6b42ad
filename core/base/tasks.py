"""What nsgate adds to asyncio, so that every task has an owner that cancels it and hears of its failure.

`together`, `alongside` and `for_each` run a fixed set of coroutines, and a `Supervisor` runs a set that changes.
A `Signal` tells several listeners of a change. `hold_if_overdue` keeps a leader from working past its Lease.
"""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, TypeVar

log = logging.getLogger("nsgate")
K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
P = ParamSpec("P")

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_RESTART_SECONDS = 30  # the longest wait before a `Supervisor` starts a key's work again

# The timeout that cancels the current task when the Lease that it works under runs out.
LEASE_DEADLINE: ContextVar[asyncio.Timeout | None] = ContextVar("deadline", default=None)


async def hold_if_overdue() -> None:
    """Waits to be cancelled, if the Lease that the current task works under has run out.

    When a paused process resumes, its tasks may run before the overdue cancellation reaches them. So `Api` calls this
    function before each request, and `WorkQueue` calls it before each key.
    """
    deadline = LEASE_DEADLINE.get()
    if deadline and asyncio.get_running_loop().time() >= (deadline.when() or 0):
        await asyncio.Future()


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Yields a TaskGroup that raises its first error and no ExceptionGroup, so that a plain `except` catches it."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        first_error = errors.exceptions[0]
        raise first_error from first_error.__cause__


async def together(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs all coroutines to their end. The first error cancels the others, and is raised."""
    async with task_group() as group:
        for coroutine in coroutines:
            group.create_task(coroutine)


async def alongside(main: Coroutine[Any, Any, object], *helpers: Coroutine[Any, Any, object]) -> None:
    """Runs `main` with helpers, which are cancelled when `main` ends. The first error cancels all, and is raised.

    The helpers are not ended by raising an exception, which would lose a cancellation that came at the same moment.
    """

    def cancel_helpers(main_task: asyncio.Task[object]) -> None:
        if main_task.cancelled() or main_task.exception():
            return  # The group has cancelled the helpers already.
        for task in helper_tasks:
            task.cancel()

    async with task_group() as group:
        group.create_task(main).add_done_callback(cancel_helpers)
        helper_tasks = [group.create_task(helper) for helper in helpers]


async def with_timeout(work: Awaitable[T], seconds: float) -> T:
    """Awaits `work` with a time limit. `asyncio.wait_for` is not used, as in Python 3.11 it can lose a cancellation."""
    async with asyncio.timeout(seconds):
        return await work


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Calls `work` for every item, for up to `at_once` items at a time. The first error ends all calls."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    workers = [worker() for _ in range(at_once)]
    await together(*workers)


def backoff(failures: int, ceiling: float) -> float:
    """Returns the seconds to wait after so many failures in a row: 0.1, doubling up to `ceiling`, less some jitter."""
    doublings = min(failures - 1, 20)
    seconds = min(ceiling, _FIRST_BACKOFF_SECONDS * 2.0**doublings)
    return seconds * random.uniform(0.7, 1)


async def wakings(event: asyncio.Event) -> AsyncIterator[None]:
    """Yields at once, and then again whenever the event has been set since the last time. It clears the event."""
    while True:
        event.clear()
        yield
        await event.wait()


class Signal(Generic[P]):
    """A list of listeners. `send` calls them synchronously and in order, so that no other task runs in between."""

    def __init__(self) -> None:
        # A tuple, so that a listener can connect or disconnect another while `send` goes through them.
        self._listeners: tuple[Callable[P, object], ...] = ()

    def connect(self, listener: Callable[P, object]) -> None:
        """Adds a listener permanently."""
        self._listeners += (listener,)

    @contextmanager
    def connected(self, listener: Callable[P, object]) -> Iterator[None]:
        """Adds a listener until the block ends."""
        self.connect(listener)
        try:
            yield
        finally:
            remaining = list(self._listeners)
            remaining.remove(listener)
            self._listeners = tuple(remaining)

    def send(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self._listeners:
            listener(*args, **kwargs)


class Supervisor(Generic[K]):
    """Keeps one task running `work(key)` for each key that is wanted.

    Work that fails or ends starts again after a wait, and disturbs no other key. A key's next task starts only after
    its last task has ended. With `one_at_a_time`, only one key's work runs at any moment.
    """

    def __init__(self, work: Callable[[K], Awaitable[object]], *, one_at_a_time: bool = False) -> None:
        self._work = work
        self._turn = asyncio.Lock() if one_at_a_time else nullcontext()
        self._wanted: set[K] = set()
        self._to_review: set[K] = set()  # the keys that may need a new task
        self._stopping: set[K] = set()  # keys whose task is cancelled; cancelling again would cut its clean-up short
        self._running: dict[K, asyncio.Task[None]] = {}
        self._wake = asyncio.Event()

    def want(self, keys: Iterable[K]) -> None:
        """Makes these keys the wanted ones, and no others."""
        for key in self._wanted.symmetric_difference(keys):
            self.set(key, wanted=key not in self._wanted)

    def set(self, key: K, wanted: bool) -> None:
        """Starts or stops the task for one key."""
        if wanted:
            self._wanted.add(key)
        else:
            self._wanted.discard(key)
            if key in self._running and key not in self._stopping:
                self._stopping.add(key)
                self._running[key].cancel()
        self._review(key)

    async def run(self) -> None:
        """Starts and owns the tasks, until this call is cancelled. No task starts before this call."""
        self._to_review |= self._wanted
        async with asyncio.TaskGroup() as group:
            try:
                async for _ in wakings(self._wake):
                    candidates = self._to_review & self._wanted
                    for key in candidates.difference(self._running):
                        self._start(group, key)
                    self._to_review.clear()
            finally:
                self._stopping.update(self._running)

    def _start(self, group: asyncio.TaskGroup, key: K) -> None:
        def note_end(_: object) -> None:
            del self._running[key]
            self._stopping.discard(key)
            self._review(key)

        task = group.create_task(self._keep_working(key))
        task.add_done_callback(note_end)
        self._running[key] = task

    def _review(self, key: K) -> None:
        self._to_review.add(key)
        self._wake.set()

    async def _keep_working(self, key: K) -> None:
        failures = 0
        while key not in self._stopping:  # Work that fails just as it is cancelled swallows the cancellation.
            try:
                async with self._turn:
                    await self._work(key)
            except Exception:
                log.exception("the task for %s failed and will start again", key)
            failures += 1
            await asyncio.sleep(backoff(failures, _MAX_RESTART_SECONDS))
