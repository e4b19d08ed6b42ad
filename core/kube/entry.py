"""How the cache holds an object: as compressed JSON, so that it is small and every reader gets a copy of its own."""

import threading
from dataclasses import dataclass, field

import msgspec
import zstandard

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json

_SAMPLE_BYTES = 16 << 10
_BATCH_BYTES = 128 << 10


@dataclass(slots=True)
class Entry:
    uid: str
    version: str
    _data: bytes = field(compare=False, repr=False)  # JSON, until its batch is compressed
    _packer: "Packer" = field(compare=False, repr=False)

    def json(self) -> bytes:
        data = self._data
        return data if data.startswith(b"{") else self._packer.unpack(data)

    def decode(self) -> Json:
        obj: Json = decode(self.json())
        return obj


class Packer:
    """For objects of one kind. They are much alike, so the first is the dictionary for all.

    They are compressed in batches, which is cheaper than one by one as events trickle in.
    """

    def __init__(self) -> None:
        self._batch: list[Entry] = []
        self._batch_bytes = 0
        self._codec: tuple[zstandard.ZstdCompressor, zstandard.ZstdDecompressor] | None = None
        self._lock = threading.Lock()

    def pack(self, obj: Json) -> Entry:
        meta = obj["metadata"]
        meta.pop("managedFields", None)
        entry = Entry(meta.get("uid", ""), meta["resourceVersion"], msgspec.json.encode(obj), self)
        self._batch.append(entry)
        self._batch_bytes += len(entry._data)
        if self._batch_bytes >= _BATCH_BYTES:
            self._compress()
        return entry

    def unpack(self, data: bytes) -> bytes:
        assert self._codec
        with self._lock:  # handlers may read the cache from threads, and two at once would crash the process
            return self._codec[1].decompress(data)

    def _compress(self) -> None:
        if not self._codec:
            sample = zstandard.ZstdCompressionDict(self._batch[0]._data[:_SAMPLE_BYTES], zstandard.DICT_TYPE_RAWCONTENT)
            self._codec = zstandard.ZstdCompressor(level=1, dict_data=sample), zstandard.ZstdDecompressor(sample)
        for entry in self._batch:
            # The compressor's bytes keep the room of the uncompressed ones. A copy does not.
            entry._data = bytes(memoryview(self._codec[0].compress(entry._data)))
        self._batch, self._batch_bytes = [], 0
