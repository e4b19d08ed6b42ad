"""The client's end of a watch, over HTTP or a WebSocket."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from nsgate.core.base.tasks import alongside, wakings, within
from nsgate.core.kube.errors import ApiError
from nsgate.proxy.relay import status_of

MAX_BYTES = 4 << 20
STALL_SECONDS = 3.0
_BATCH_BYTES = 256 << 10


class Stream:
    """`put` never waits, so an event and the note of it cannot come apart. Whoever puts then waits for room."""

    def __init__(self, request: web.BaseRequest, content_type: str = "application/json") -> None:
        self.failed = False  # it ended in a way after which clients back off
        self._request, self._separator = request, b"" if "protobuf" in content_type else b"\n"
        self.response = (
            web.WebSocketResponse(compress=False, timeout=2)
            if is_websocket(request)
            else web.StreamResponse(headers={"Content-Type": content_type, "Cache-Control": "no-cache, private"})
        )
        self._waiting: deque[bytes] = deque()
        self._put = self._sent = 0
        self._wake, self._progress = asyncio.Event(), asyncio.Event()

    def put(self, event: bytes) -> None:
        self._waiting.append(event)
        self._put += len(event)
        self._wake.set()

    async def flushed(self, but: int = 0) -> None:
        wanted = self._put - but
        while self._sent < wanted:
            await self._progress.wait()

    async def room(self) -> None:
        """Cuts the client off if the buffer is full and it does not read."""
        while self._put - self._sent > MAX_BYTES:
            try:
                await within(self._progress.wait(), STALL_SECONDS)
            except TimeoutError:
                self.failed = True
                raise ConnectionAbortedError("the client does not read") from None

    async def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """Sends what `work` puts, and its error if it raises one. The reply is left to be ended."""

        async def work_and_flush() -> None:
            try:
                await work
            except ApiError as error:
                self.failed = True
                self.put(msgspec.json.encode({"type": "ERROR", "object": status_of(error)}))
            await within(self.flushed(), 10 * STALL_SECONDS)

        whole = False
        try:
            with suppress(OSError):
                await self.response.prepare(self._request)
                await alongside(work_and_flush(), self._write(), self._listen())
                whole = True
        finally:
            work.close()
            if not whole and self._request.transport:
                self._request.transport.abort()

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
            await self.response.write(self._separator.join([*batch, b""]))
        self._sent += size

    async def _listen(self) -> None:
        if isinstance(self.response, web.WebSocketResponse):
            async for _ in self.response:  # which answers pings
                pass
            raise ConnectionResetError


def is_websocket(request: web.BaseRequest) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"
