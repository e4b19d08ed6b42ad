"""Reading and adding single fields of a Kubernetes object in protobuf, with no schema.

Go clients send built-in kinds as protobuf. The proxy needs only a few fields of their metadata, all of which hold
text or another message. On the wire, such a field is a key with its number and type, a length, and the bytes.
"""

MAGIC = b"k8s\0"  # before an object's envelope

# The numbers of fields, from Kubernetes' generated.proto files.
ENVELOPE_OBJECT = 2
OBJECT_METADATA = 1
METADATA_NAME = 1
METADATA_RESOURCE_VERSION = 6
METADATA_LABEL = 11
METADATA_OWNER = 13

_LENGTH_DELIMITED = 2
_MORE_BYTES = 0x80  # a length is written seven bits at a time, and this bit is set on all but its last byte


def object_in(body: bytes) -> bytes:
    """The object inside the envelope of a body that begins with MAGIC."""
    return read_field(body[len(MAGIC) :], ENVELOPE_OBJECT)


def read_field(message: bytes, number: int) -> bytes:
    """The content of a field, which is empty if the message lacks it. Raises IndexError if the message is cut off.

    Kubernetes writes fields in the order of their numbers. Those before the wanted one must be length-delimited too.
    """
    position = 0
    while position < len(message):
        found = message[position] >> 3
        if found > number:
            break
        length, start = _read_length(message, position + 1)
        position = start + length
        if found == number:
            return message[start:position]
    return b""


def write_field(number: int, value: str | bytes) -> bytes:
    """One field. Appended to a message that has the field, text replaces the old value, and a message is merged."""
    content = value.encode() if isinstance(value, str) else value
    header = bytearray([number << 3 | _LENGTH_DELIMITED])
    length = len(content)
    while length >= _MORE_BYTES:
        header.append(length % _MORE_BYTES | _MORE_BYTES)
        length >>= 7
    header.append(length)
    return bytes(header) + content


def _read_length(message: bytes, position: int) -> tuple[int, int]:
    """Returns the length that is written at a position, and the position after it."""
    length = shift = 0
    while True:
        byte = message[position]
        position += 1
        length |= byte % _MORE_BYTES << shift
        if byte < _MORE_BYTES:
            return length, position
        shift += 7
