"""Reading watch events in batches, so that a busy watch takes little CPU.

Waking the process costs more than handling an event does. So while small reads follow each other closely, the
connections of one `Multiplexer` all stop reading for a moment, and then take all that has come. They pause together,
because a trickle of events over many connections would keep no single connection busy.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Reading pauses when an event loop turn reads under _SMALL_READ_BYTES, within _CLOSE_READ_SECONDS of the last read.
_SMALL_READ_BYTES = 64 << 10
_CLOSE_READ_SECONDS = 0.005


class Gathering:
    """Pauses and resumes the reading of some sockets. `seconds` returns how long a pause lasts."""

    def __init__(self, seconds: Callable[[], float]) -> None:
        self._sockets: set[asyncio.Transport] = set()
        self._seconds = seconds
        self._last_read_at = 0.0
        self._bytes_in_turn = 0
        self._awaited_replies = 0
        self._resumption: asyncio.TimerHandle | None = None  # set while reading is paused

    def add(self, socket: asyncio.Transport) -> None:
        """Adds a socket, as the TCP transport below TLS. With only TLS paused, it would still wake the process."""
        self._open_sockets().add(socket)

    def note_read(self, size: int) -> None:
        """Counts received bytes. Whether to pause is decided after the other ready sockets have been read too."""
        if size and not self._bytes_in_turn:
            asyncio.get_running_loop().call_soon(self._pause_if_busy)
        self._bytes_in_turn += size

    @contextmanager
    def awaiting_reply(self) -> Iterator[None]:
        """Resumes reading, and prevents any pause until the block ends, so that a reply is not delayed."""
        self._resume()
        self._awaited_replies += 1
        try:
            yield
        finally:
            self._awaited_replies -= 1
            self._last_read_at = 0  # the rest of a short reply is no sign that events keep coming

    def _pause_if_busy(self) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        is_busy = now < self._last_read_at + _CLOSE_READ_SECONDS and self._bytes_in_turn < _SMALL_READ_BYTES
        self._last_read_at = now
        self._bytes_in_turn = 0
        if is_busy and not self._awaited_replies and not self._resumption:
            for socket in self._open_sockets():
                socket.pause_reading()
            self._resumption = loop.call_later(self._seconds(), self._resume)

    def _resume(self) -> None:
        if not self._resumption:
            return
        self._resumption.cancel()
        self._resumption = None
        self._last_read_at = asyncio.get_running_loop().time()
        for socket in self._open_sockets():
            socket.resume_reading()

    def _open_sockets(self) -> set[asyncio.Transport]:
        self._sockets = {socket for socket in self._sockets if not socket.is_closing()}
        return self._sockets
