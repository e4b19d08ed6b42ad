"""How a `Supervisor` restarts and stops its tasks, and that the helpers for tasks lose no cancellation."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from nsgate.core.base.tasks import Supervisor, alongside, together, with_timeout


@asynccontextmanager
async def running(supervisor):
    """Runs `supervisor.run()` in the background for the length of the block."""
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        task = group.create_task(supervisor.run())
        yield supervisor
        task.cancel()


async def fail():
    raise RuntimeError


async def test_a_supervisor_restarts_what_fails_and_never_overlaps_a_key():
    events = asyncio.Queue()
    failed = []

    async def work(key):
        events.put_nowait(f"start {key}")
        if not failed:
            failed.append(key)
            await together(fail())
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            events.put_nowait(f"stop {key}")

    before = asyncio.all_tasks()
    async with running(Supervisor(work)) as supervisor:
        supervisor.want(["a"])
        assert [await events.get() for _ in range(2)] == ["start a", "start a"]
        supervisor.want([])
        supervisor.want(["a"])
        assert [await events.get() for _ in range(2)] == ["stop a", "start a"]
    assert (await events.get(), asyncio.all_tasks()) == ("stop a", before)


async def test_a_supervisor_stops_even_work_that_fails_as_it_is_cancelled():
    started = asyncio.Queue()

    async def work(key):
        started.put_nowait(key)
        try:
            await asyncio.Future()
        finally:
            raise RuntimeError

    async with running(Supervisor(work)) as supervisor:
        supervisor.want(["a"])
        assert await started.get() == "a"
    assert started.empty()


@pytest.mark.parametrize("steps", range(6))
async def test_a_cancellation_that_comes_just_as_the_main_task_ends_is_not_lost(steps):
    async def work():
        await alongside(asyncio.sleep(0), asyncio.Event().wait())
        await with_timeout(asyncio.sleep(0), 10)
        await asyncio.Event().wait()

    task = asyncio.create_task(work())
    for _ in range(steps + 1):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=5)
    assert task.cancelled()
