"""How the cache holds an object: as compressed JSON, so that it is small and every reader gets a copy of its own."""

import threading
from dataclasses import dataclass, field

import msgspec
import zstandard

from nsgate.core.decoding import decode
from nsgate.core.documents import Json

_SAMPLE_BYTES = 16 << 10


class _Codec:
    def __init__(self, sample: bytes) -> None:
        dictionary = zstandard.ZstdCompressionDict(sample[:_SAMPLE_BYTES], zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(level=1, dict_data=dictionary).compress
        self._decompressor, self._lock = zstandard.ZstdDecompressor(dict_data=dictionary), threading.Lock()

    def decompress(self, packed: bytes) -> bytes:
        with self._lock:  # handlers may read the cache from threads, and two at once would crash the process
            return self._decompressor.decompress(packed)


@dataclass(slots=True)
class Entry:
    uid: str
    version: str
    _packed: bytes = field(compare=False, repr=False)
    _codec: _Codec = field(compare=False, repr=False)

    def json(self) -> bytes:
        return self._codec.decompress(self._packed)

    def decode(self) -> Json:
        obj: Json = decode(self.json())
        return obj


class Packer:
    """For objects of one kind. They are much alike, so the first is the dictionary for all."""

    def __init__(self) -> None:
        self._codec: _Codec | None = None

    def pack(self, obj: Json) -> Entry:
        meta = obj["metadata"]
        meta.pop("managedFields", None)
        encoded = msgspec.json.encode(obj)
        self._codec = self._codec or _Codec(encoded)
        # The compressor's bytes keep the room of the uncompressed ones. A copy does not.
        packed = bytes(memoryview(self._codec.compress(encoded)))
        return Entry(meta.get("uid", ""), meta["resourceVersion"], packed, self._codec)
