"""How the cache holds an object: as compressed JSON, so that it is small and every reader gets a copy of its own."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypedDict, cast

import msgspec
import zstandard

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.watcher import read_object

_SAMPLE_BYTES = 16 << 10
_BATCH_BYTES = 128 << 10
_BRACE = ord("{")
_LEVEL = -3  # below zero there is no Huffman coding: under half the time of level 1, for a quarter more bytes


@dataclass(slots=True)
class Entry:
    uid: str
    version: str
    _data: bytes = field(compare=False, repr=False)  # JSON, until its batch is compressed
    _packer: "Packer" = field(compare=False, repr=False)

    def json(self) -> bytes:
        data = self._data
        return data if data[0] == _BRACE else self._packer.unpack(data)

    def decode(self) -> Json:
        obj: Json = decode(self._data if self._data[0] == _BRACE else self._packer.unpack(self._data))
        return obj


class _Meta(TypedDict, total=False):
    name: str
    namespace: str
    uid: str
    resourceVersion: str
    managedFields: msgspec.Raw


class _Head(TypedDict, total=False):
    kind: str
    metadata: _Meta


_HEAD: Callable[[bytes], Json] = msgspec.json.Decoder(cast(Any, _Head)).decode
_JSON: Any = object()  # a key that no object has
_MANAGED = b',"managedFields":'


def skim(data: bytes, kind: Kind) -> Json:
    """An object's name and version, and its JSON for `Packer.pack`. Building all of it would take longer."""
    try:
        obj = _HEAD(data)
    except RecursionError:
        return read_object(data, kind)
    if (managed := obj["metadata"].pop("managedFields", None)) is not None:
        start = data.find(_MANAGED)
        end = start + len(_MANAGED) + len(managed)
        if start < 0 or not data.startswith(managed, end - len(managed)) or data.find(_MANAGED, end) > 0:
            # Something else in it has such a key too.
            return read_object(data, kind)
        data = data[:start] + data[end:]
    obj[_JSON] = data if "kind" in obj else _type_of(kind.api_version, kind.kind) + data[1:]
    return obj


@cache
def _type_of(api_version: str, kind: str) -> bytes:
    return msgspec.json.encode({"apiVersion": api_version, "kind": kind})[:-1] + b","


class Packer:
    """For objects of one kind. They are much alike, so the first give the dictionary for all.

    They are compressed in batches, which is cheaper than one by one as events trickle in.
    """

    def __init__(self) -> None:
        self._batch: list[Entry] = []
        self._batch_bytes = 0
        self._codec: tuple[zstandard.ZstdCompressor, zstandard.ZstdDecompressor] | None = None
        self._lock = threading.Lock()

    def pack(self, obj: Json) -> Entry:
        """Takes a whole object, or what `skim` has made of one."""
        meta = obj["metadata"]
        if (data := obj.get(_JSON)) is None:
            meta.pop("managedFields", None)
            data = msgspec.json.encode(obj)
        entry = Entry(meta.get("uid", ""), meta["resourceVersion"], data, self)
        self._batch.append(entry)
        self._batch_bytes += len(data)
        if self._batch_bytes >= _BATCH_BYTES:
            self._compress()
        return entry

    def unpack(self, data: bytes) -> bytes:
        assert self._codec
        with self._lock:  # handlers may read the cache from threads, and two at once would crash the process
            return self._codec[1].decompress(data)

    def _compress(self) -> None:
        if not self._codec:
            sample = _dictionary([entry._data for entry in self._batch])
            compressor = zstandard.ZstdCompressor(level=_LEVEL, dict_data=sample, write_dict_id=False)
            self._codec = compressor, zstandard.ZstdDecompressor(sample)
        for entry in self._batch:
            # The compressor's bytes keep the room of the uncompressed ones. A copy does not.
            entry._data = bytes(memoryview(self._codec[0].compress(entry._data)))
        self._batch, self._batch_bytes = [], 0


def _dictionary(samples: list[bytes]) -> zstandard.ZstdCompressionDict:
    """What the samples have in common, and the tables to encode references to it."""
    try:
        return zstandard.train_dictionary(_SAMPLE_BYTES, [*samples], k=2000, d=8, f=14, level=1)
    except zstandard.ZstdError:  # they are large, and so too few
        return zstandard.ZstdCompressionDict(samples[0][:_SAMPLE_BYTES], zstandard.DICT_TYPE_RAWCONTENT)
