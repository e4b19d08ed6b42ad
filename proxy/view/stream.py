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

_BUFFER_BYTES = 4 << 20
_BATCH_BYTES = 256 << 10  # events are gathered into one write until they reach this size
_STALL_SECONDS = 3.0  # a client that reads nothing for this long while the buffer is full is cut off
_LAST_FLUSH_SECONDS = 30  # for the client to read what is left when the watch ends
_CLOSE_SECONDS = 2  # for the client to confirm that a WebSocket is closed


class Stream:
    """The reply to one watch.

    `put` never waits, so a watch can queue an event and record it as sent with no cancellation in between. To keep the
    buffer small, the watch then awaits `room` or `nearly_flushed`.
    """

    def __init__(self, request: web.BaseRequest) -> None:
        self.response: web.StreamResponse
        if request.headers.get("Upgrade", "").lower() == "websocket":
            self.response = web.WebSocketResponse(compress=False, timeout=_CLOSE_SECONDS)
        else:
            headers = {"Content-Type": "application/json", "Cache-Control": "no-cache, private"}
            self.response = web.StreamResponse(headers=headers)
        self.ending = asyncio.Event()  # set when the watch is to end with no ERROR event
        self.failed = False  # the watch has ended badly, so the client may back off before it opens the next
        self.error: ApiError | None = None  # the error that was sent as an ERROR event
        self._request = request
        self._waiting: deque[bytes] = deque()  # the buffer: events that are not written yet
        self._queued_bytes = 0  # since the watch began
        self._sent_bytes = 0  # since the watch began
        self._wake_writer = asyncio.Event()
        self._progress = asyncio.Event()  # wakes those who wait for `_sent_bytes` to grow
        self._broken_off = asyncio.Event()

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
        """Waits while the buffer is full. Raises ConnectionAbortedError if the client stops reading."""
        while self._queued_bytes - self._sent_bytes > _BUFFER_BYTES:
            try:
                await with_timeout(self._progress.wait(), _STALL_SECONDS)
            except TimeoutError:
                self.failed = True
                raise ConnectionAbortedError("the client does not read") from None

    async def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """Begins the reply, runs `work`, and writes the events that `work` puts. An ApiError becomes an ERROR event.

        After any other error, or a cancellation, the connection is aborted. Otherwise aiohttp ends the reply later.
        """
        has_ended_in_order = False
        try:
            with suppress(OSError):
                await self.response.prepare(self._request)
                await alongside(self._work_and_flush(work), self._keep_writing(), self._read_websocket())
                has_ended_in_order = True
        finally:
            work.close()
            if not has_ended_in_order and self.response.prepared and self._request.transport:
                self._request.transport.abort()

    def _append(self, event: bytes) -> None:
        self._waiting.append(event)
        self._queued_bytes += len(event)
        self._wake_writer.set()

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

    async def _keep_writing(self) -> None:
        async for _ in wakings(self._wake_writer):
            while self._waiting:
                await self._write_batch()
                self._progress.set()
                self._progress.clear()

    async def _write_batch(self) -> None:
        batch = []
        size = 0
        while self._waiting and size < _BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += len(batch[-1])
        if isinstance(self.response, web.WebSocketResponse):
            for event in batch:
                await self.response.send_frame(event + b"\n", WSMsgType.TEXT)
        else:
            await self.response.write(b"\n".join([*batch, b""]))
        self._sent_bytes += size

    async def _read_websocket(self) -> None:
        """Reads a WebSocket, which makes aiohttp answer its pings, and raises once the client has closed it."""
        if isinstance(self.response, web.WebSocketResponse):
            async for _ in self.response:
                pass
            raise ConnectionResetError
