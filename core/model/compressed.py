"""The encoding in which processes store records for each other in a ConfigMap: JSON, in zstd, in base64.

The proxies' reports and the records of the shards both use it. They list thousands of namespaces, and a ConfigMap
holds only 1 MiB.
"""

import base64
from typing import TypeVar

import msgspec
import zstandard

T = TypeVar("T")
_MAX_BYTES = 64 << 20


def compress(record: msgspec.Struct, *, sort_keys: bool = False) -> str:
    """Encodes a record. With `sort_keys`, equal records get equal text."""
    as_json = msgspec.json.encode(record, order="deterministic" if sort_keys else None)
    return base64.b64encode(zstandard.compress(as_json)).decode()


def unpacked(text: str) -> bytes:
    """Undoes base64 and zstd. Whatever size the text claims to have, at most `_MAX_BYTES` are read."""
    return zstandard.ZstdDecompressor().stream_reader(base64.b64decode(text)).read(_MAX_BYTES)


def decompress(text: str, shape: type[T]) -> T | None:
    """Decodes a record, or returns None if the text is corrupt."""
    try:
        return msgspec.json.decode(unpacked(text), type=shape)
    except (ValueError, zstandard.ZstdError, msgspec.DecodeError):
        return None
