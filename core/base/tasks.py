"""Owning tasks: running several as one, retrying, waking on change, and the supervisor."""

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


# When the Lease that this task works under runs out.
LEASE_DEADLINE: ContextVar[asyncio.Timeout | None] = ContextVar("deadline", default=None)


async def hold_if_overdue() -> None:
    """A leader that wakes from a pause has work ready before the cancellation reaches it. That work waits here."""
    if (deadline := LEASE_DEADLINE.get()) and asyncio.get_running_loop().time() >= (deadline.when() or 0):
        await asyncio.Future()


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Raises its first error bare, so that a plain `except` further up catches it."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def together(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs all to their end. The first error cancels the others and is raised bare."""
    async with task_group() as group:
        for coroutine in coroutines:
            group.create_task(coroutine)


async def alongside(main: Coroutine[Any, Any, object], *helpers: Coroutine[Any, Any, object]) -> None:
    """As `together`, but the helpers are cancelled when `main` ends.

    Ending them by an exception would lose a cancellation of ours that came at the same moment.
    """

    def end_helpers(task: asyncio.Task[object]) -> None:
        if not (task.cancelled() or task.exception()):  # or the group has cancelled them already
            for each in others:
                each.cancel()

    async with task_group() as group:
        group.create_task(main).add_done_callback(end_helpers)
        others = [group.create_task(each) for each in helpers]


async def with_timeout(work: Awaitable[T], seconds: float) -> T:
    """As `asyncio.wait_for`, which in Python 3.11 loses a cancellation that comes just as the work ends."""
    async with asyncio.timeout(seconds):
        return await work


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await together(*(worker() for _ in range(at_once)))


def backoff(failures: int, ceiling: float) -> float:
    """Seconds to wait after so many failures in a row: 0.1, doubling up to `ceiling`, less some jitter."""
    return min(ceiling, 0.1 * 2.0 ** min(failures - 1, 20)) * random.uniform(0.7, 1)


class Signal(Generic[P]):
    """Calls its listeners at once and in order, so none of them sees a state that has since passed."""

    def __init__(self) -> None:
        self._listeners: tuple[Callable[P, object], ...] = ()

    def connect(self, listener: Callable[P, object]) -> None:
        self._listeners += (listener,)

    @contextmanager
    def connected(self, listener: Callable[P, object]) -> Iterator[None]:
        self.connect(listener)
        try:
            yield
        finally:
            at = self._listeners.index(listener)
            self._listeners = self._listeners[:at] + self._listeners[at + 1 :]

    def send(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self._listeners:
            listener(*args, **kwargs)


async def wakings(event: asyncio.Event) -> AsyncIterator[None]:
    """Yields now, and again whenever the event has been set since."""
    while True:
        event.clear()
        yield
        await event.wait()


class Supervisor(Generic[K]):
    """Keeps one task running for each wanted key.

    A task that fails starts again after a wait and disturbs no other. A key's next task starts only
    after its last one has ended; with `one_at_a_time`, after any other has.
    """

    def __init__(self, work: Callable[[K], Awaitable[object]], *, one_at_a_time: bool = False) -> None:
        self._work = work
        self._turn = asyncio.Lock() if one_at_a_time else nullcontext()
        self._wanted: set[K] = set()
        self._stale: set[K] = set()
        self._stopping: set[K] = set()  # cancelled once, so that their clean-up is not cut short
        self._running: dict[K, asyncio.Task[None]] = {}
        self._wake = asyncio.Event()

    def want(self, keys: Iterable[K]) -> None:
        for key in self._wanted.symmetric_difference(keys):
            self.set(key, key not in self._wanted)

    def set(self, key: K, wanted: bool) -> None:
        if wanted:
            self._wanted.add(key)
        else:
            self._wanted.discard(key)
            if key in self._running and key not in self._stopping:
                self._stopping.add(key)
                self._running[key].cancel()
        self._review(key)

    async def run(self) -> None:
        self._stale |= self._wanted
        async with asyncio.TaskGroup() as group:
            try:
                async for _ in wakings(self._wake):
                    for key in (self._stale & self._wanted).difference(self._running):
                        self._start(group, key)
                    self._stale.clear()
            finally:
                self._stopping.update(self._running)

    def _start(self, group: asyncio.TaskGroup, key: K) -> None:
        def ended(_: object) -> None:
            del self._running[key]
            self._stopping.discard(key)
            self._review(key)

        self._running[key] = group.create_task(self._keep(key))
        self._running[key].add_done_callback(ended)

    def _review(self, key: K) -> None:
        self._stale.add(key)
        self._wake.set()

    async def _keep(self, key: K) -> None:
        failures = 0
        while key not in self._stopping:  # work that fails just as it is cancelled swallows the cancellation
            try:
                async with self._turn:
                    await self._work(key)
            except Exception:
                log.exception("the task for %s failed and will start again", key)
            failures += 1
            await asyncio.sleep(backoff(failures, 30))
