"""Limiting the memory for the writes of one ServiceAccount (a viewer), so that it cannot fill the shared proxy."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

BUDGET_BYTES = 32 << 20
_LEAST_BYTES = 256 << 10  # the least that a write reserves, for its connections and the start of its reply
_LARGE_REPLIES = 4  # how many large replies to one viewer's writes may be in memory at once


class Budget:
    """The bytes that are free for one viewer's writes. Writes that do not fit wait, in the order of their arrival."""

    def __init__(self) -> None:
        self.large_replies = asyncio.Semaphore(_LARGE_REPLIES)
        self._free = BUDGET_BYTES
        self._waiting: deque[asyncio.Event] = deque()

    @asynccontextmanager
    async def taking(self, size: int) -> AsyncIterator[None]:
        """Waits until `size` bytes are free, and reserves them until the block ends."""
        size = max(size, _LEAST_BYTES)
        if self._waiting or size > self._free:
            await self._wait_for(size)
        self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._wake_first()

    async def _wait_for(self, size: int) -> None:
        turn = asyncio.Event()
        self._waiting.append(turn)
        try:
            while self._waiting[0] is not turn or size > self._free:
                turn.clear()
                await turn.wait()
        finally:
            self._waiting.remove(turn)
            self._wake_first()

    def _wake_first(self) -> None:
        if self._waiting:
            self._waiting[0].set()
