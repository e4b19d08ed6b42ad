"""The memory that one viewer's writes may hold in the proxy, which all viewers share."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

BUDGET_BYTES = 32 << 20
_LEAST_BYTES = 256 << 10  # what a write's connections and the start of its reply take
_LARGE_REPLIES = 4


class Budget:
    """Writes wait their turn, in the order of arrival. `large_replies` limits those that are read whole."""

    def __init__(self) -> None:
        self.large_replies = asyncio.Semaphore(_LARGE_REPLIES)
        self._free = BUDGET_BYTES
        self._waiting: deque[asyncio.Event] = deque()

    @asynccontextmanager
    async def taking(self, size: int) -> AsyncIterator[None]:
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
