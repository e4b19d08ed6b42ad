"""The events of a watch in protobuf, as far as the fence needs them: where each ends, and its version."""

from collections.abc import AsyncIterator, Awaitable, Callable

from nsgate.proxy.protobuf import MAGIC, field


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
    if field(frame[4:], 1) == b"ERROR":
        return ""
    envelope = field(field(frame[4:], 2), 1).removeprefix(MAGIC)  # WatchEvent.object.raw
    return field(field(field(envelope, 2), 1), 6).decode()  # Unknown.raw, then metadata.resourceVersion
