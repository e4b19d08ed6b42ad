"""Writing a watch's events to the client, over HTTP or a WebSocket, through a buffer of limited size."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from nsgate.core.base.tasks import alongside, wakings, with_timeout
from nsgate.core.kube.errors import ApiError
from nsgate.proxy.replies import status_of

_MAX_BYTES = 4 << 20
_STALL_SECONDS = 3.0
_LAST_FLUSH_SECONDS = 30
_BATCH_BYTES = 256 << 10


class Stream:
    """The reply to one watch.

    `put` never waits, so a watch can queue an event and record it as sent with no cancellation in between. To keep the
    buffer small, the watch then awaits `room` or `nearly_flushed`.
    """

    def __init__(self, request: web.BaseRequest) -> None:
        self.response: web.StreamResponse
        if request.headers.get("Upgrade", "").lower() == "websocket":
            self.response = web.WebSocketResponse(compress=False, timeout=2)
        else:
            headers = {"Content-Type": "application/json", "Cache-Control": "no-cache, private"}
            self.response = web.StreamResponse(headers=headers)
        self.ending = asyncio.Event()  # the watch is to end in good order
        self.failed = False  # the watch has ended in a way after which clients back off
        self.error: ApiError | None = None  # what its ERROR event said
        self._request = request
        self._waiting: deque[bytes] = deque()
        self._queued_bytes = self._sent_bytes = 0
        self._wake, self._progress, self._broken_off = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def put(self, event: bytes) -> None:
        if not self.error:
            self._append(event)

    def end(self) -> None:
        self.ending.set()

    def break_off(self, error: ApiError) -> None:
        """Ends the watch at once, with an ERROR event after which nothing more is sent."""
        if not self.error:
            self.error, self.failed = error, True
            self._append(msgspec.json.encode({"type": "ERROR", "object": status_of(error)}))
            self._broken_off.set()

    async def flushed(self) -> None:
        """Waits until all that has been put so far is written."""
        await self._wait_until_sent(self._queued_bytes)

    async def nearly_flushed(self) -> None:
        """Waits until at most one batch is left to write."""
        await self._wait_until_sent(self._queued_bytes - _BATCH_BYTES)

    async def room(self) -> None:
        """Waits while the buffer is full. Cuts the client off if it reads nothing meanwhile."""
        while self._queued_bytes - self._sent_bytes > _MAX_BYTES:
            try:
                await with_timeout(self._progress.wait(), _STALL_SECONDS)
            except TimeoutError:
                self.failed = True
                raise ConnectionAbortedError("the client does not read") from None

    async def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """Sends what `work` puts, and its error if it raises one. The reply is left to be ended."""
        has_ended_in_order = False
        try:
            with suppress(OSError):
                await self.response.prepare(self._request)
                await alongside(self._work_and_flush(work), self._write(), self._listen())
                has_ended_in_order = True
        finally:
            work.close()
            if not has_ended_in_order and self.response.prepared and self._request.transport:
                self._request.transport.abort()

    def _append(self, event: bytes) -> None:
        self._waiting.append(event)
        self._queued_bytes += len(event)
        self._wake.set()

    async def _wait_until_sent(self, size: int) -> None:
        while self._sent_bytes < size:
            await self._progress.wait()

    async def _work_and_flush(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await alongside(work, self._raise_if_broken_off())
        except ApiError as error:
            self.break_off(error)
        await with_timeout(self.flushed(), _LAST_FLUSH_SECONDS)

    async def _raise_if_broken_off(self) -> None:
        await self._broken_off.wait()
        assert self.error
        raise self.error

    async def _write(self) -> None:
        async for _ in wakings(self._wake):
            while self._waiting:
                await self._write_some()
                self._progress.set()
                self._progress.clear()

    async def _write_some(self) -> None:
        batch, size = [], 0
        while self._waiting and size < _BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += len(batch[-1])
        if isinstance(self.response, web.WebSocketResponse):
            for event in batch:
                await self.response.send_frame(event + b"\n", WSMsgType.TEXT)
        else:
            await self.response.write(b"\n".join([*batch, b""]))
        self._sent_bytes += size

    async def _listen(self) -> None:
        if isinstance(self.response, web.WebSocketResponse):
            async for _ in self.response:  # which answers pings
                pass
            raise ConnectionResetError
