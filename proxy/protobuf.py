"""As much of Kubernetes' protobuf as the proxy needs: fields that hold bytes."""

MAGIC = b"k8s\0"  # before an object's envelope


def field(message: bytes, number: int) -> bytes:
    """Fields come in order, and none on the way to those that we read is a number."""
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


def fields(*numbered: tuple[int, str | bytes]) -> bytes:
    """Appended to a message, text replaces what that has, and a message is merged into it."""
    data = bytearray()
    for number, value in numbered:
        content = value.encode() if isinstance(value, str) else value
        data.append(number << 3 | 2)
        size = len(content)
        while size > 0x7F:
            data.append(size & 0x7F | 0x80)
            size >>= 7
        data += bytes([size]) + content
    return bytes(data)
