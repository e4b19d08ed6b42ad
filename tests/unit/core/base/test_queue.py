"""`WorkQueue`: when a key is worked on, how a failure is retried, and how many workers run at once."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from nsgate.core.base.logs import CLUSTER
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import together


@asynccontextmanager
async def running(queue):
    """Runs `queue.run()` in the background for the length of the block."""
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        task = group.create_task(queue.run())
        yield queue
        task.cancel()


async def test_a_key_added_while_it_runs_runs_once_more_afterwards():
    events = asyncio.Queue()
    proceed = asyncio.Event()

    async def work(key):
        events.put_nowait(key)
        await proceed.wait()

    async with running(WorkQueue(work, print, workers=4, ceiling=1)) as queue:
        for key in "aaa":
            queue.add(key)
        assert await events.get() == "a"
        for key in "aab":
            queue.add(key)
        assert await events.get() == "b"
        proceed.set()
        assert await events.get() == "a"
        queue.add("last")
        assert await events.get() == "last"


async def test_the_earlier_of_two_delays_wins():
    events = asyncio.Queue()
    async with running(WorkQueue(events.put, print, workers=1, ceiling=1)) as queue:
        for delay in (3600, 0.01, 3600):
            queue.add("a", delay)
        assert await events.get() == "a"
        assert "a" not in queue


async def fail(error=RuntimeError):
    raise error


@pytest.mark.parametrize("failure", [fail, lambda: fail(asyncio.CancelledError), lambda: together(fail())])
async def test_a_failing_key_backs_off_alone(failure, monkeypatch):
    history = []  # the number of failures at each backoff, and "good" where that key was worked on
    done = asyncio.Event()

    def short_backoff(failures, _ceiling):
        history.append(failures)
        return 0.001

    monkeypatch.setattr("nsgate.core.base.queue.backoff", short_backoff)

    async def work(key):
        if key == "good":
            history.append(key)
        elif len(history) < 4:
            await failure()
        else:
            done.set()

    async with running(WorkQueue(work, lambda *_: None, workers=1, ceiling=1)) as queue:
        queue.add("bad")
        queue.add("good")
        await done.wait()
    assert history == [1, "good", 2, 3]


async def test_fewer_workers_take_effect_as_calls_end():
    started = asyncio.Queue()
    proceed = asyncio.Event()
    busy = set()
    busy_counts = []

    async def work(key):
        busy.add(key)
        busy_counts.append(len(busy))
        started.put_nowait(key)
        await proceed.wait()
        await asyncio.sleep(0)
        busy.remove(key)

    async with running(WorkQueue(work, print, workers=3, ceiling=1)) as queue:
        for key in range(6):
            queue.add(key)
        assert [await started.get() for _ in range(3)] == [0, 1, 2]
        queue.resize(1)
        proceed.set()
        assert [await started.get() for _ in range(3)] == [3, 4, 5]
    assert busy_counts == [1, 2, 3, 1, 1, 1]


async def test_work_that_never_waits_leaves_room_for_others_and_keeps_the_queues_context():
    clusters = []

    async def work(_):
        clusters.append(CLUSTER.get())
        CLUSTER.set("an earlier call")
        return 0

    async with running(WorkQueue(work, print, workers=1, ceiling=1)) as queue:
        await asyncio.sleep(0)
        CLUSTER.set("whoever adds the key")
        queue.add("for ever")
        while len(clusters) < 5:
            await asyncio.sleep(0)
    assert set(clusters) == {None}
