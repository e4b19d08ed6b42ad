"""Reading and adding single fields of a Kubernetes object in protobuf, with no schema.

Go clients send built-in kinds as protobuf. The proxy needs only a few fields of their metadata: `view.encoding` reads
an object's name and version, and `sharding.leases` renames a Lease.

A body is MAGIC and then an *envelope*, which is a message that holds the object's type and the object. All the fields
that the proxy needs are *length-delimited*, as they hold text or another message. On the wire, such a field is a key
with its number and type, a length, and the bytes. This module knows only keys of one byte, so field numbers up to 15.
"""

MAGIC = b"k8s\0"  # before an object's envelope

# The numbers of fields, from Kubernetes' generated.proto files.
ENVELOPE_OBJECT = 2
OBJECT_METADATA = 1
METADATA_NAME = 1
METADATA_RESOURCE_VERSION = 6
METADATA_LABEL = 11
METADATA_OWNER = 13

_TYPE_BITS = 3  # the low bits of a key hold the field's type, and the others its number
_LENGTH_DELIMITED = 2  # the type of a field that holds text or a message
_LENGTH_BITS = 7  # a length is written this many bits to a byte, the lowest bits first
_MORE_BYTES = 0x80  # this bit is set on all but the last byte of a length


def object_in(body: bytes) -> bytes:
    """Returns the object inside the envelope of a body that begins with MAGIC."""
    return read_field(body[len(MAGIC) :], ENVELOPE_OBJECT)


def read_field(message: bytes, number: int) -> bytes:
    """Returns the content of a field, which is empty if the message lacks the field.

    Kubernetes writes fields in the order of their numbers. Those before the wanted field must be length-delimited too.
    A message that is cut off within a length raises IndexError. One that is cut off elsewhere gives what is there.
    """
    position = 0
    while position < len(message):
        found = message[position] >> _TYPE_BITS
        if found > number:
            break
        length, start = _read_length(message, position + 1)
        position = start + length
        if found == number:
            return message[start:position]
    return b""


def write_field(number: int, value: str | bytes) -> bytes:
    """Returns one length-delimited field, encoded.

    The result can be appended to a message that has the field already. A decoder then replaces the old text, merges the
    two messages, or adds an item to a repeated field.
    """
    content = value.encode() if isinstance(value, str) else value
    key = (number << _TYPE_BITS) | _LENGTH_DELIMITED
    header = bytearray([key])
    length = len(content)
    while length >= _MORE_BYTES:
        header.append((length % _MORE_BYTES) | _MORE_BYTES)
        length >>= _LENGTH_BITS
    header.append(length)
    return bytes(header) + content


def _read_length(message: bytes, position: int) -> tuple[int, int]:
    """Returns the length that is written at a position, and the position after it."""
    length = 0
    shift = 0
    while True:
        byte = message[position]
        position += 1
        length |= (byte % _MORE_BYTES) << shift
        if byte < _MORE_BYTES:
            return length, position
        shift += _LENGTH_BITS
