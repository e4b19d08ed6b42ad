"""How a cache holds an object: as compressed JSON, so that it is small and every reader gets a copy of its own.

The watcher reads each object with `skim`, a `Packer` turns the result into an `Entry`, and readers call `Entry.decode`.
The object's managedFields are dropped on the way.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypedDict, cast

import msgspec
import zstandard

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.decoding import read_object

_DICTIONARY_BYTES = 16 << 10
_BATCH_BYTES = 128 << 10
_OPENING_BRACE = ord("{")  # JSON starts with it, and compressed data never does
_ZSTD_LEVEL = -3  # Negative levels skip Huffman coding. This takes under half the time of level 1, for 25% more bytes.
_MANAGED_FIELDS_KEY = b',"managedFields":'
_RAW_JSON: Any = object()  # The key under which `skim` passes on an object's JSON. No real object can have this key.


@dataclass(slots=True)
class Entry:
    """One cached object. Two entries are equal if they have the same uid and resourceVersion."""

    uid: str
    version: str
    _data: bytes = field(compare=False, repr=False)  # plain JSON, until the packer compresses this entry's batch
    _packer: "Packer" = field(compare=False, repr=False)

    def json(self) -> bytes:
        data = self._data
        return data if data[0] == _OPENING_BRACE else self._packer.unpack(data)

    def decode(self) -> Json:
        """Returns a new copy of the object, which the caller may change."""
        obj: Json = decode(self.json())
        return obj


class _SkimmedMetadata(TypedDict, total=False):
    name: str
    namespace: str
    uid: str
    resourceVersion: str
    managedFields: msgspec.Raw


class _Skimmed(TypedDict, total=False):
    kind: str
    metadata: _SkimmedMetadata


_decode_skimmed: Callable[[bytes], Json] = msgspec.json.Decoder(cast(Any, _Skimmed)).decode


def skim(data: bytes, kind: Kind) -> Json:
    """Decodes only an object's identity and version, and attaches the object's JSON for `Packer.pack`.

    That is faster than decoding the whole object and encoding it again, which is done only for unusual objects.
    """
    try:
        obj = _decode_skimmed(data)
    except RecursionError:
        return read_object(data, kind)
    managed_fields = obj["metadata"].pop("managedFields", None)
    if managed_fields is not None:
        key_start = data.find(_MANAGED_FIELDS_KEY)
        value_start = key_start + len(_MANAGED_FIELDS_KEY)
        value_end = value_start + len(managed_fields)
        is_found = key_start >= 0 and data.startswith(managed_fields, value_start)
        if not is_found or data.find(_MANAGED_FIELDS_KEY, value_end) > 0:
            # Something else in the object has such a key too, so the bytes cannot safely be cut out.
            return read_object(data, kind)
        data = data[:key_start] + data[value_end:]
    if "kind" not in obj:
        data = _opening_with_type(kind.api_version, kind.kind) + data[1:]
    obj[_RAW_JSON] = data
    return obj


@cache
def _opening_with_type(api_version: str, kind: str) -> bytes:
    """Returns the start of a JSON object that has these two fields, up to the comma after them."""
    return msgspec.json.encode({"apiVersion": api_version, "kind": kind})[:-1] + b","


class _Codec(NamedTuple):
    compressor: zstandard.ZstdCompressor
    decompressor: zstandard.ZstdDecompressor


class Packer:
    """Turns the objects of one kind into entries, and compresses those entries.

    Entries are compressed in batches, which is cheaper than one by one as events trickle in. Objects of one kind are
    much alike, so the first batch gives the compression dictionary for all.
    """

    def __init__(self) -> None:
        self._batch: list[Entry] = []
        self._batch_bytes = 0
        self._codec: _Codec | None = None
        self._lock = threading.Lock()

    def pack(self, obj: Json) -> Entry:
        """Returns the entry for a result of `skim`, or for a whole object, whose managedFields are removed in place."""
        meta = obj["metadata"]
        data = obj.get(_RAW_JSON)
        if data is None:
            meta.pop("managedFields", None)
            data = msgspec.json.encode(obj)
        entry = Entry(meta.get("uid", ""), meta["resourceVersion"], data, self)
        self._batch.append(entry)
        self._batch_bytes += len(data)
        if self._batch_bytes >= _BATCH_BYTES:
            self._compress_batch()
        return entry

    def unpack(self, data: bytes) -> bytes:
        """Returns the JSON of an entry that this packer has compressed."""
        assert self._codec
        with self._lock:  # Handlers may read the cache from threads, and two at once would crash the process.
            return self._codec.decompressor.decompress(data)

    def _compress_batch(self) -> None:
        if not self._codec:
            self._codec = _train_codec([entry._data for entry in self._batch])
        compress = self._codec.compressor.compress
        for entry in self._batch:
            # The compressor's result keeps as much memory as the uncompressed bytes took. A copy of it does not.
            entry._data = bytes(memoryview(compress(entry._data)))
        self._batch = []
        self._batch_bytes = 0


def _train_codec(samples: list[bytes]) -> _Codec:
    """Returns a codec whose dictionary holds what the samples have in common."""
    try:
        dictionary = zstandard.train_dictionary(_DICTIONARY_BYTES, [*samples], k=2000, d=8, f=14, level=1)
    except zstandard.ZstdError:  # The samples are large, and so too few to train on.
        dictionary = zstandard.ZstdCompressionDict(samples[0][:_DICTIONARY_BYTES], zstandard.DICT_TYPE_RAWCONTENT)
    compressor = zstandard.ZstdCompressor(level=_ZSTD_LEVEL, dict_data=dictionary, write_dict_id=False)
    return _Codec(compressor, zstandard.ZstdDecompressor(dictionary))
