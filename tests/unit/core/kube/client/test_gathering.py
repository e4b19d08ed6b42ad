"""When `Gathering` pauses the reading of sockets, so that small events are read in batches. Time is virtual."""

import asyncio
from unittest.mock import Mock

import pytest

from nsgate.core.kube.client.gathering import Gathering
from support import in_virtual_time


class Pool:
    """Two mock sockets, under a `Gathering` whose pauses last 20 ms."""

    def __init__(self):
        self.gathering = Gathering(lambda: 0.02)
        self._sockets = [Mock(is_closing=lambda: False) for _ in range(2)]
        for socket in self._sockets:
            self.gathering.add(socket)

    async def read(self, *sizes, after):
        """Waits `after` seconds, and then reports one read for each size in bytes."""
        await asyncio.sleep(after)
        for size in sizes:
            self.gathering.note_read(size)
        await asyncio.sleep(0)

    def paused(self):
        return [socket.pause_reading.call_count > socket.resume_reading.call_count for socket in self._sockets]


@pytest.mark.parametrize(
    ("sizes", "after", "pauses"), [([100], 0.001, True), ([100], 0.01, False), ([100, 1 << 20], 0.001, False)]
)
@in_virtual_time
async def test_all_sockets_pause_for_a_moment_after_small_reads_in_quick_succession(sizes, after, pauses):
    pool = Pool()
    await pool.read(100, 100, after=1)
    assert pool.paused() == [False, False]
    await pool.read(*sizes, after=after)
    assert pool.paused() == [pauses, pauses]
    await asyncio.sleep(0.021)
    assert pool.paused() == [False, False]


@in_virtual_time
async def test_a_request_ends_the_pause_and_none_begins_until_its_reply():
    pool = Pool()
    for after in (1, 0.001):
        await pool.read(100, after=after)
    assert pool.paused() == [True, True]
    with pool.gathering.awaiting_reply():
        await pool.read(100, after=0.001)
        assert pool.paused() == [False, False]
