"""The events of a watch in protobuf, as far as the fence needs them: where each ends, and its version."""

from collections.abc import AsyncIterator, Awaitable, Callable

_MAGIC = b"k8s\0"


async def frames_of(read: Callable[[], Awaitable[bytes]]) -> AsyncIterator[list[bytes]]:
    """Each with the four bytes that give its length."""
    data = bytearray()
    while chunk := await read():
        data += chunk
        frames = []
        while len(data) >= (size := 4 + int.from_bytes(data[:4])):
            frames.append(bytes(data[:size]))
            del data[:size]
        if frames:
            yield frames


def version_in(frame: bytes) -> str:
    """Empty for an ERROR event."""
    if _field(frame[4:], 1) == b"ERROR":
        return ""
    envelope = _field(_field(frame[4:], 2), 1).removeprefix(_MAGIC)  # WatchEvent.object.raw
    return _field(_field(_field(envelope, 2), 1), 6).decode()  # Unknown.raw, then metadata.resourceVersion


def _field(message: bytes, number: int) -> bytes:
    """Fields come in order, and none on the way to the version is a number."""
    at = 0
    while at < len(message) and message[at] >> 3 <= number:
        found, size, shift = message[at] >> 3, 0, 0
        while True:
            at += 1
            size, shift = size | (message[at] & 0x7F) << shift, shift + 7
            if message[at] < 0x80:
                break
        if found == number:
            return message[at + 1 : at + 1 + size]
        at += 1 + size
    return b""
