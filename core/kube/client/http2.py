"""One HTTP/2 connection to the API server, over which a `Multiplexer` sends GET requests and reads their replies.

The library h2 keeps the protocol's state. This module adds what long watches need:

- Pings. A watch may be quiet for minutes, so only a ping tells a quiet connection from a dead one.
- GOAWAY. An API server sends this frame when it shuts down, and at random under `--goaway-chance`. The frame names the
  last stream that the server will answer. Streams up to that one go on to their end, later ones are turned away, and
  the connection takes no new stream. It closes when its last stream has been released.

No complete HTTP/2 client that we know can take this module's place. pyqwest 0.16 sends no pings, and cannot override
the TLS server name. httpx (httpcore 1.0) sends no pings, and after a GOAWAY it fails the streams that should go on.
urllib3-future 2.25 pings from a task that polls idle connections, and installs itself over the environment's urllib3.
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
_WINDOW_BYTES = 1 << 20  # the flow-control window: how much the server may send ahead on one connection
_CREDIT_BYTES = _WINDOW_BYTES // 8  # how much is read before the server is told that it may send more
_PING_SECONDS = 15  # A connection that is silent for two such periods is dead.
_H2_CONFIG = H2Configuration(
    validate_outbound_headers=False, normalize_outbound_headers=False, validate_inbound_headers=False
)

# The wire format, from RFC 9113.
_FRAME_HEADER = struct.Struct(">IBI")  # 24 bits of length with 8 bits of type, the flags, and the stream's id
_GOAWAY_BODY = struct.Struct(">II")  # the last stream that will be answered, and an error code
_DATA_FRAME = 0
_GOAWAY_FRAME = 7
_END_STREAM_FLAG = 1
_PADDED_FLAG = 8
_MAX_STREAM_ID = 0x7FFFFFFF  # also the mask that clears a stream id's reserved bit


class Http2Stream:
    """One request, and the part of its reply that has come but has not been read."""

    def __init__(self, stream_id: int) -> None:
        self.id = stream_id
        self.status = 0  # until the reply's headers have come
        self.chunks: list[bytes] = []
        self.uncredited_bytes = 0  # read, but not yet reported to the server's flow control
        self.ended = False  # The reply is complete.
        self.failure = ""  # why the rest of the reply will not come
        self.unprocessed = False  # The server has said that it did nothing with the request.
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        """Returns a future that is done at the stream's next change."""
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def fail(self, cause: str) -> None:
        """Fails the stream, unless its reply is complete. The first cause is kept."""
        if not (self.ended or self.failure):
            self.failure = cause
        self.wake()

    def turn_away(self, cause: str) -> None:
        """Fails the stream in a way that allows its request to be sent again."""
        self.unprocessed = not self.status
        self.fail(cause)

    def apply(self, event: events.Event) -> None:
        """Updates the stream from an event that h2 has reported for it."""
        if isinstance(event, events.ResponseReceived):
            self.status = int(dict(event.headers)[b":status"])
        elif isinstance(event, events.StreamEnded):
            self.ended = True
        elif isinstance(event, events.StreamReset):
            cause = f"the server reset the stream with {_error_name(event.error_code)}"
            if event.error_code == ErrorCodes.REFUSED_STREAM:
                self.turn_away(cause)
            else:
                self.fail(cause)
        self.wake()


class Connection(asyncio.Protocol):
    """The client's end of a connection. It handles DATA and GOAWAY frames itself, and leaves all others to h2.

    h2 would take longer over a DATA frame and its flow control than nsgate takes over the watch event in it. After a
    GOAWAY, h2 would refuse the frames of the streams that go on.

    `note_read` is told the size of each read.
    """

    transport: asyncio.Transport  # The TLS transport, which the multiplexer sets after the handshake.

    def __init__(self, note_read: Callable[[int], None]) -> None:
        self.settings_received = asyncio.Event()  # set by the server's first SETTINGS, or if the connection is lost
        self.is_going_away = False  # The connection takes no new stream.
        self.loss_cause = "connection lost"  # what streams are told when the connection ends
        self._note_read = note_read
        self._loop = asyncio.get_running_loop()
        self._h2 = H2Connection(_H2_CONFIG)
        self._streams: dict[int, Http2Stream] = {}
        self._unparsed = b""  # the start of a frame that has not come in full
        self._uncredited_bytes = 0
        self._is_silent_since_ping = False
        self._ping_timer: asyncio.TimerHandle | None = None  # None until `start`

    @property
    def has_room(self) -> bool:
        """Whether the connection can take another request."""
        if self.is_going_away or self.transport.is_closing():
            return False
        return len(self._streams) < min(self._h2.remote_settings.max_concurrent_streams, _MAX_STREAMS)

    def start(self) -> None:
        """Starts HTTP/2 and the pings, and handles whatever the server has sent already."""
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES // 2})
        self._h2.increment_flow_control_window(_WINDOW_BYTES)
        self._ping()
        self.data_received(b"")

    def request(self, headers: list[Any]) -> Http2Stream:
        """Sends a request with no body. The caller must `release` the stream."""
        stream = Http2Stream(self._h2.get_next_available_stream_id())
        self._streams[stream.id] = stream
        if stream.id == _MAX_STREAM_ID:
            self.is_going_away = True
        try:
            self._h2.send_headers(stream.id, headers, end_stream=True)
        except ProtocolError as error:
            self._abort(f"HTTP/2 failed with {type(error).__name__}")
        self._flush()
        return stream

    def credit(self, stream_id: int, size: int) -> None:
        """Notes that `size` bytes of a stream have been read, so that the server may send as many more."""
        self._uncredited_bytes += size
        if self._uncredited_bytes > _CREDIT_BYTES:
            self._flush(WindowUpdateFrame(0, self._uncredited_bytes).serialize())
            self._uncredited_bytes = 0
        stream = self._streams.get(stream_id)
        if stream:
            stream.uncredited_bytes += size
            if stream.uncredited_bytes > _CREDIT_BYTES and not (stream.ended or stream.failure):
                self._flush(WindowUpdateFrame(stream_id, stream.uncredited_bytes).serialize())
                stream.uncredited_bytes = 0

    def cut_off(self, stream: Http2Stream, cause: str) -> None:
        """Fails a stream whose reply is incomplete, and frees what it holds, whether or not anybody reads it."""
        if not stream.ended:
            stream.fail(cause)
            self._discard(stream)

    def release(self, stream: Http2Stream) -> None:
        """Forgets a stream that its caller has finished with."""
        del self._streams[stream.id]
        self._discard(stream)
        self._close_if_finished()

    def data_received(self, data: bytes) -> None:
        """Splits what has come into frames, and handles each complete frame. asyncio calls this method."""
        if not self._ping_timer:  # The server's first frames have come before `start` was called.
            self._unparsed += data
            return
        self._is_silent_since_ping = False
        self._note_read(len(data))
        data = self._unparsed + data
        frame_start = 0
        while len(data) - frame_start >= _FRAME_HEADER.size:
            length_and_type, flags, stream_id = _FRAME_HEADER.unpack_from(data, frame_start)
            body_start = frame_start + _FRAME_HEADER.size
            frame_end = body_start + (length_and_type >> 8)
            if frame_end > len(data):
                break
            frame_type = length_and_type & 0xFF
            if frame_type == _DATA_FRAME:
                self._handle_data(stream_id & _MAX_STREAM_ID, flags, data[body_start:frame_end])
            elif frame_type == _GOAWAY_FRAME:
                self._handle_goaway(data[body_start:frame_end])
            else:
                self._pass_to_h2(data[frame_start:frame_end])
            frame_start = frame_end
        self._unparsed = data[frame_start:]

    def connection_lost(self, exc: Exception | None) -> None:
        """Fails every stream that is incomplete. asyncio calls this method."""
        if self._ping_timer:
            self._ping_timer.cancel()
        self.settings_received.set()
        for stream in self._streams.values():
            stream.fail(self.loss_cause)

    def _handle_data(self, stream_id: int, flags: int, body: bytes) -> None:
        stream = self._streams.get(stream_id)
        if not stream or stream.failure:  # Nobody will read these bytes.
            self.credit(stream_id, len(body))
            return
        content = body
        if flags & _PADDED_FLAG and body:
            padding = body[0]
            content = body[1 : len(body) - padding]
            self.credit(stream_id, len(body) - len(content))
        stream.chunks.append(content)
        stream.wake()
        if flags & _END_STREAM_FLAG:
            stream.ended = True
            # h2 has seen none of the body, and would reject its length. So the stream is reset to make h2 forget it,
            # and the RST_STREAM frame is discarded instead of being sent.
            self._flush()
            with suppress(ProtocolError):
                self._h2.reset_stream(stream_id)
            self._h2.clear_outbound_data_buffer()

    def _handle_goaway(self, body: bytes) -> None:
        if len(body) < _GOAWAY_BODY.size:
            self._abort("the server sent a malformed GOAWAY")
            return
        last_stream_id, error_code = _GOAWAY_BODY.unpack_from(body)
        cause = f"the server sent GOAWAY with {_error_name(error_code)}"
        self.is_going_away = True
        self.loss_cause = f"connection lost after {cause}"
        for stream in self._streams.values():
            if stream.id > last_stream_id & _MAX_STREAM_ID:
                stream.turn_away(cause)
        self._close_if_finished()

    def _pass_to_h2(self, frame: bytes) -> None:
        try:
            received = self._h2.receive_data(frame)
        except ProtocolError as error:
            self._abort(f"HTTP/2 failed with {type(error).__name__}")
            return
        for event in received:
            if isinstance(event, events.RemoteSettingsChanged):
                self.settings_received.set()
                continue
            stream = self._streams.get(getattr(event, "stream_id", 0))
            if stream:
                stream.apply(event)
        self._flush()

    def _ping(self) -> None:
        """Sends the next ping. Closes the connection instead if it is unused, or silent since the last ping."""
        if self._ping_timer and not self._streams:
            self.transport.abort()
            return
        if self._is_silent_since_ping:
            self._abort(f"the connection has been silent for {_PING_SECONDS} s after a ping")
            return
        self._is_silent_since_ping = True
        self._ping_timer = self._loop.call_later(_PING_SECONDS, self._ping)
        self._h2.ping(bytes(8))
        self._flush()

    def _flush(self, own_frame: bytes = b"") -> None:
        """Sends what h2 has queued, and then a frame that h2 does not know of."""
        data = self._h2.data_to_send() + own_frame
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def _discard(self, stream: Http2Stream) -> None:
        """Tells the server to stop sending on a stream, and gives back the window that its unread bytes took."""
        with suppress(ProtocolError):  # The stream has ended already.
            self._h2.reset_stream(stream.id)
        unread_bytes = sum(map(len, stream.chunks))
        stream.chunks.clear()
        self.credit(stream.id, unread_bytes)
        self._flush()

    def _close_if_finished(self) -> None:
        if self.is_going_away and not self._streams:
            self.transport.abort()

    def _abort(self, cause: str) -> None:
        self.loss_cause = cause
        self.transport.abort()
        for stream in self._streams.values():
            stream.fail(cause)


def _error_name(code: int) -> str:
    try:
        return ErrorCodes(code).name
    except ValueError:
        return f"error code {code}"
