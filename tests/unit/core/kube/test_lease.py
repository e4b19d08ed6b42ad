"""When a leader stops its work and gives up its Lease. The API client is a fake, and the Lease's times are short."""

import asyncio
import copy
import time

import pytest

from nsgate.core.base.tasks import hold_if_overdue
from nsgate.core.kube import lease
from nsgate.core.kube.errors import Conflict, NoAnswer
from nsgate.core.kube.lease import Lease


class Server:
    """A fake API client that stores one Lease."""

    def __init__(self):
        self.stored = None
        self.down = False
        self.during_put = None  # awaited once, after the next write is stored and before its reply

    async def get(self, *_, **__):
        if self.down:
            raise NoAnswer("down")
        return copy.deepcopy(self.stored)

    async def call(self, *_, body, **__):
        self.stored = body
        if self.during_put:
            waiting, self.during_put = self.during_put, None
            await waiting()
        return body


@pytest.fixture
async def leader(monkeypatch):
    """The `Server` of a process that has just begun to lead, with two more attributes.

    `task` runs the election. `next_event()` waits until the leader's work starts or stops, and returns "began" or
    "ended".
    """
    monkeypatch.setattr(lease, "RETRY", 0.01)
    monkeypatch.setattr(lease, "DEADLINE", 0.5)
    server = Server()
    events = asyncio.Queue()

    async def work():
        events.put_nowait("began")
        try:
            while True:
                await hold_if_overdue()
                await asyncio.sleep(0)
        finally:
            events.put_nowait("ended")

    task = asyncio.create_task(Lease(server, "ns", "name").lead(work))
    server.next_event = lambda: asyncio.wait_for(events.get(), 10)
    server.task = task
    assert await server.next_event() == "began"
    yield server
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize("turns", range(3))  # of the event loop, so that the reply comes before or after the timeout
async def test_a_renewal_that_ends_at_the_deadline_loses_the_term_and_wins_the_next(leader, turns):
    async def pause():
        time.sleep(0.6)  # blocks the event loop until the deadline has passed
        for _ in range(turns):
            await asyncio.sleep(0)

    leader.during_put = pause
    assert [await leader.next_event(), await leader.next_event()] == ["ended", "began"]


async def test_work_stops_while_the_lease_cannot_be_renewed(leader):
    leader.down = True
    assert await leader.next_event() == "ended"
    leader.down = False
    assert await leader.next_event() == "began"


async def test_a_lease_that_another_took_is_left_to_it(leader):
    leader.stored = {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}}
    assert await leader.next_event() == "ended"
    leader.task.cancel()
    await asyncio.wait([leader.task])
    assert leader.stored["spec"]["holderIdentity"] == "other"


async def test_the_lease_is_given_up_when_its_holder_stops(leader):
    leader.task.cancel()
    await asyncio.wait([leader.task])
    assert (await leader.next_event(), leader.stored["spec"]["holderIdentity"]) == ("ended", "")


async def test_the_lease_is_given_up_even_when_a_cancelled_renewal_lands_first(leader, monkeypatch):
    monkeypatch.setattr(lease, "RETRY", 10)

    async def conflict_once(*_, **__):
        del leader.call  # the next request gets the usual method again
        raise Conflict("the object has been modified")

    leader.task.cancel()
    leader.call = conflict_once
    await asyncio.wait([leader.task])
    assert leader.stored["spec"]["holderIdentity"] == ""
