"""One HTTP/2 connection to the API server, for reading.

An API server sends GOAWAY when it shuts down, and at random under `--goaway-chance`. The frame names the last stream
that the server will answer. Streams up to that one go on to their end, later ones are turned away, and the connection
takes no new stream. It closes when its last stream has been released.
"""

import asyncio
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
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
_GOAWAY_BODY = struct.Struct(">II")  # the last stream that will be answered, and an error code
_DATA, _GOAWAY = 0, 7
_END_STREAM, _PADDED = 1, 8
_HIGHEST_STREAM = 0x7FFFFFFF


class Stream:
    """One request, and as much of its reply as has come and has not been read."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.status = 0
        self.chunks: list[bytes] = []
        self.uncredited = 0
        self.ended = False
        self.failure = ""  # why the rest of the reply will not come
        self.unprocessed = False  # the server has said that it did nothing with the request
        self.waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)

    def break_off(self, cause: str) -> None:
        """Fails the stream, unless its reply is whole. The first cause is kept."""
        if not (self.ended or self.failure):
            self.failure = cause
        self.wake()

    def turn_away(self, cause: str) -> None:
        """Fails the stream in a way that allows its request to be sent again."""
        self.unprocessed = not self.status
        self.break_off(cause)

    def wait(self) -> asyncio.Future[None]:
        self.waiter = asyncio.get_running_loop().create_future()
        return self.waiter


class Connection(asyncio.Protocol):
    """The client's end of a connection. h2 handles all frames but two.

    On DATA and its flow control, h2 would spend more than the rest of an event. After GOAWAY, it would refuse the
    frames of the streams that go on.
    """

    transport: asyncio.Transport

    def __init__(self, socket: asyncio.Transport, gather: Callable[[], float]) -> None:
        self.h2 = H2Connection(_CONFIG)
        self.streams: dict[int, Stream] = {}
        self.greeted = asyncio.Event()
        self.opening = 0  # streams that wait for their headers
        self.is_going_away = False  # it takes no new stream
        self.loss = "connection lost"  # what streams are told when the connection ends
        self._socket, self._loop = socket, asyncio.get_running_loop()
        self._rest, self._uncredited, self._gather = b"", 0, gather
        self._silent, self._last_read = False, 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._pause: asyncio.TimerHandle | None = None

    @property
    def has_room(self) -> bool:
        if self.is_going_away or self.transport.is_closing():
            return False
        return len(self.streams) < min(self.h2.remote_settings.max_concurrent_streams, _MAX_STREAMS)

    def greet(self) -> None:
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES // 2})
        self.h2.increment_flow_control_window(_WINDOW_BYTES)
        self._ping()
        self.data_received(b"")

    def request(self, headers: list[Any]) -> Stream:
        """Sends a request with no body. The caller must `release` the stream."""
        stream = Stream(self.h2.get_next_available_stream_id())
        self.streams[stream.number] = stream
        if stream.number == _HIGHEST_STREAM:
            self.is_going_away = True
        try:
            self.h2.send_headers(stream.number, headers, end_stream=True)
        except ProtocolError as error:
            self._abort(f"HTTP/2 failed with {type(error).__name__}")
        self.flush()
        self.resume()
        return stream

    def _abort(self, cause: str) -> None:
        self.loss = cause
        self.transport.abort()
        for stream in self.streams.values():
            stream.break_off(cause)

    def _ping(self) -> None:
        if self._silent:
            self._abort(f"the connection has been silent for {_PING_SECONDS} s after a ping")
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
            frame_type = head & 0xFF
            if frame_type == _DATA:
                self._take(number & _HIGHEST_STREAM, flags, data[at + _HEAD.size : end])
            elif frame_type == _GOAWAY:
                self._go_away(data[at + _HEAD.size : end])
            else:
                self._pass_to_h2(data[at:end])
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
        stream = self.streams.get(number)
        if stream and stream.failure:
            stream = None
        if stream:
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

    def _go_away(self, body: bytes) -> None:
        if len(body) < _GOAWAY_BODY.size:
            self._abort("the server sent a malformed GOAWAY")
            return
        last_stream, code = _GOAWAY_BODY.unpack_from(body)
        cause = f"the server sent GOAWAY with {_name_of(code)}"
        self.is_going_away = True
        self.loss = f"connection lost after {cause}"
        for stream in self.streams.values():
            if stream.number > last_stream & _HIGHEST_STREAM:
                stream.turn_away(cause)
        self._close_if_spent()

    def _close_if_spent(self) -> None:
        if self.is_going_away and not self.streams:
            self.transport.abort()

    def _pass_to_h2(self, frame: bytes) -> None:
        try:
            received = self.h2.receive_data(frame)
        except ProtocolError as error:
            self._abort(f"HTTP/2 failed with {type(error).__name__}")
            return
        for event in received:
            if isinstance(event, events.RemoteSettingsChanged):
                self.greeted.set()
            elif stream := self.streams.get(getattr(event, "stream_id", 0)):
                _note(stream, event)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._timer, self._pause)):
            timer.cancel()
        self.greeted.set()
        for stream in self.streams.values():
            stream.break_off(self.loss)

    def credit(self, number: int, size: int) -> None:
        """So many bytes have been read, and the server may send as many more."""
        self._uncredited += size
        if self._uncredited > _WINDOW_BYTES // 8:
            self.flush(WindowUpdateFrame(0, self._uncredited).serialize())
            self._uncredited = 0
        if stream := self.streams.get(number):
            stream.uncredited += size
            if stream.uncredited > _WINDOW_BYTES // 8 and not (stream.ended or stream.failure):
                self.flush(WindowUpdateFrame(number, stream.uncredited).serialize())
                stream.uncredited = 0

    def cut_off(self, stream: Stream, cause: str) -> None:
        """Fails a stream whose reply is not whole, and frees what it holds, whether or not anybody reads it."""
        if not stream.ended:
            stream.break_off(cause)
            self._discard(stream)

    def release(self, stream: Stream) -> None:
        del self.streams[stream.number]
        self._discard(stream)
        self._close_if_spent()

    def _discard(self, stream: Stream) -> None:
        with suppress(ProtocolError):  # it has ended
            self.h2.reset_stream(stream.number)
        unread = sum(map(len, stream.chunks))
        stream.chunks.clear()
        self.credit(stream.number, unread)
        self.flush()


def _note(stream: Stream, event: events.Event) -> None:
    if isinstance(event, events.ResponseReceived):
        stream.status = int(dict(event.headers)[b":status"])
    elif isinstance(event, events.StreamEnded):
        stream.ended = True
    elif isinstance(event, events.StreamReset):
        cause = f"the server reset the stream with {_name_of(event.error_code)}"
        if event.error_code == ErrorCodes.REFUSED_STREAM:
            stream.turn_away(cause)
        else:
            stream.break_off(cause)
    stream.wake()


def _name_of(code: int) -> str:
    try:
        return ErrorCodes(code).name
    except ValueError:
        return f"error code {code}"
