"""One HTTP/2 connection to the API server, for reading."""

import asyncio
import struct
from collections.abc import Callable
from contextlib import suppress

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes
from hyperframe.frame import WindowUpdateFrame

_MAX_STREAMS = 250
_WINDOW_BYTES = 1 << 20  # unread, on one connection
_PING_SECONDS = 15  # a connection that is silent for two of these is dead
# Waking up costs more than an event does. So while small reads follow each other closely, the next one waits.
_CLOSE_SECONDS, _SMALL_BYTES = 0.005, 64 << 10
_CONFIG = H2Configuration(
    validate_outbound_headers=False, normalize_outbound_headers=False, validate_inbound_headers=False
)
_HEAD = struct.Struct(">IBI")  # a frame's length and type, its flags, and its stream
_DATA, _END_STREAM, _PADDED = 0, 1, 8


class Stream:
    def __init__(self) -> None:
        self.status = 0
        self.chunks: list[bytes] = []
        self.uncredited = 0
        self.ended = self.broken = False
        self.waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)

    def break_off(self) -> None:
        self.broken = True
        self.wake()

    def wait(self) -> asyncio.Future[None]:
        self.waiter = asyncio.get_running_loop().create_future()
        return self.waiter


class Connection(asyncio.Protocol):
    """h2 does all but DATA frames and their flow control, on which it would spend more than the rest of an event."""

    transport: asyncio.Transport

    def __init__(self, socket: asyncio.Transport, gather: Callable[[], float]) -> None:
        self.h2 = H2Connection(_CONFIG)
        self.streams: dict[int, Stream] = {}
        self.greeted = asyncio.Event()
        self.opening = 0  # streams that wait for their headers
        self._socket, self._loop = socket, asyncio.get_running_loop()
        self._rest, self._uncredited, self._gather = b"", 0, gather
        self._silent, self._last_read = False, 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._pause: asyncio.TimerHandle | None = None

    @property
    def has_room(self) -> bool:
        return len(self.streams) < min(self.h2.remote_settings.max_concurrent_streams, _MAX_STREAMS)

    def greet(self) -> None:
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES // 2})
        self.h2.increment_flow_control_window(_WINDOW_BYTES)
        self._ping()
        self.data_received(b"")

    def _ping(self) -> None:
        if self._silent:
            self.transport.abort()
            return
        self._silent, self._timer = True, self._loop.call_later(_PING_SECONDS, self._ping)
        self.h2.ping(bytes(8))
        self.flush()

    def flush(self, more: bytes = b"") -> None:
        if (data := self.h2.data_to_send() + more) and not self.transport.is_closing():
            self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        if not self._timer:  # the server may greet first
            self._rest += data
            return
        self._silent, now = False, self._loop.time()
        if now < self._last_read + _CLOSE_SECONDS and len(data) < _SMALL_BYTES and not (self.opening or self._pause):
            self._socket.pause_reading()
            self._pause = self._loop.call_later(self._gather(), self.resume)
        self._last_read, data, at = now, self._rest + data, 0
        while len(data) - at >= _HEAD.size:
            head, flags, number = _HEAD.unpack_from(data, at)
            if (end := at + _HEAD.size + (head >> 8)) > len(data):
                break
            if head & 0xFF != _DATA:
                self._pass_to_h2(data[at:end])
            else:
                self._take(number & 0x7FFFFFFF, flags, data[at + _HEAD.size : end])
            at = end
        self._rest = data[at:]

    def resume(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause, self._last_read = None, self._loop.time()
            if not self._socket.is_closing():
                self._socket.resume_reading()

    def _take(self, number: int, flags: int, data: bytes) -> None:
        kept = data[1 : len(data) - data[0]] if flags & _PADDED and data else data
        if stream := self.streams.get(number):
            stream.chunks.append(kept)
            stream.wake()
        if not stream or kept is not data:
            self.credit(number, len(data) - (len(kept) if stream else 0))
        if stream and flags & _END_STREAM:
            stream.ended = True
            # h2 has seen none of the body, and would dispute its length. So it forgets the stream, in silence.
            self.flush()
            with suppress(ProtocolError):
                self.h2.reset_stream(number)
            self.h2.clear_outbound_data_buffer()

    def _pass_to_h2(self, frame: bytes) -> None:
        try:
            received = self.h2.receive_data(frame)
        except ProtocolError:
            received = [events.ConnectionTerminated()]
        for event in received:
            if isinstance(event, events.RemoteSettingsChanged):
                self.greeted.set()
            elif isinstance(event, events.ConnectionTerminated):
                self.transport.abort()
            elif stream := self.streams.get(getattr(event, "stream_id", 0)):
                if isinstance(event, events.ResponseReceived):
                    stream.status = int(dict(event.headers)[b":status"])
                stream.ended |= isinstance(event, events.StreamEnded)
                stream.broken |= isinstance(event, events.StreamReset)
                stream.wake()
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._timer, self._pause)):
            timer.cancel()
        self.greeted.set()
        for stream in self.streams.values():
            stream.break_off()

    def credit(self, number: int, size: int) -> None:
        """So many bytes have been read, and the server may send as many more."""
        self._uncredited += size
        if self._uncredited > _WINDOW_BYTES // 8:
            self.flush(WindowUpdateFrame(0, self._uncredited).serialize())
            self._uncredited = 0
        if stream := self.streams.get(number):
            stream.uncredited += size
            if stream.uncredited > _WINDOW_BYTES // 8 and not stream.ended:
                self.flush(WindowUpdateFrame(number, stream.uncredited).serialize())
                stream.uncredited = 0

    def release(self, number: int) -> None:
        stream = self.streams.pop(number)
        with suppress(ProtocolError):  # it has ended
            self.h2.reset_stream(number)
        self.credit(number, sum(map(len, stream.chunks)))
        self.flush()
