"""The JSON of lists and watch events, for whole objects, metadata and Tables. An object's bytes are never rebuilt."""

from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import NoAnswer, refusal
from nsgate.core.kube.kinds import Kind
from nsgate.proxy.requests import Form

INITIAL_EVENTS_END = {"k8s.io/initial-events-end": "true"}


class Meta(Struct, rename="camel", omit_defaults=True):
    """All that the proxy remembers of an object, and so all that a DELETED event at opt-out can say."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None


class _Object(Struct):
    kind: str = ""
    metadata: Meta = msgspec.field(default_factory=Meta)


class _Row(Struct):
    object: _Object | None = None


class _Table(_Object):
    rows: list[_Row] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _List(Struct, rename="camel"):
    metadata: Json
    items: list[Raw] | None = None
    rows: list[Raw] | None = None
    column_definitions: list[Json] | None = None


class Page(NamedTuple):
    items: list[Raw]
    version: str
    token: str  # of the next page


_OBJECT, _ROW, _TABLE, _EVENT, _LIST = Decoder(_Object), Decoder(_Row), Decoder(_Table), Decoder(_Event), Decoder(_List)


class Codec:
    def __init__(self, kind: Kind, form: Form) -> None:
        self._table = form == "Table"
        self._type = {"kind": form or kind.kind, "apiVersion": "meta.k8s.io/v1" if form else kind.api_version}
        self._columns: list[Json] = []
        self.watch_accept = f"application/json;as={form};g=meta.k8s.io;v=v1" if form else "application/json"
        self.list_accept = self.watch_accept.replace("Metadata", "MetadataList")

    def read_page(self, data: bytes) -> Page:
        try:
            found = decode(data, _LIST.decode)
        except msgspec.DecodeError:
            raise NoAnswer("the API server's reply is not a list") from None
        self._columns = found.column_definitions or self._columns
        meta = found.metadata
        return Page(found.items or found.rows or [], meta.get("resourceVersion", ""), meta.get("continue", ""))

    def read_item(self, item: Raw) -> Meta:
        found = decode(bytes(item), _ROW.decode).object if self._table else decode(bytes(item), _OBJECT.decode)
        return found.metadata if found else Meta()

    def read_event(self, line: bytes) -> tuple[str, Meta]:
        """Raises the error that an ERROR event holds."""
        try:
            event = decode(line, _EVENT.decode)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object)
                raise refusal(status.get("code") or 500, status)
            if not self._table:
                return event.type, decode(bytes(event.object), _OBJECT.decode).metadata
            table = decode(bytes(event.object), _TABLE.decode)
        except msgspec.DecodeError:
            raise NoAnswer("the watch sent something that is not an event") from None
        row = table.rows[0].object if table.rows else None
        return event.type, row.metadata if row else table.metadata

    def list_start(self) -> bytes:
        head = {**self._type, "kind": self._type["kind"] + ("" if self._table else "List")}
        return encode(head)[:-1] + (b',"rows":[' if self._table else b',"items":[')

    def list_end(self, version: str, token: str) -> bytes:
        meta = {"resourceVersion": version, **({"continue": token} if token else {})}
        return b"]," + encode({"metadata": meta, **({"columnDefinitions": self._columns} if self._table else {})})[1:]

    def event(self, what: str, item: Raw, meta: Meta) -> bytes:
        """For an item of a list. Those of built-in kinds lack the type that they have in a watch."""
        if self._table:
            return self._line(what, {"resourceVersion": meta.resource_version}, [item])
        typed = bytes(item)
        if not decode(typed, _OBJECT.decode).kind:
            typed = encode(self._type)[:-1] + b"," + typed[1:]
        return b'{"type":"%b","object":%b}' % (what.encode(), typed)

    def deleted(self, meta: Meta) -> bytes:
        if not self._table:
            return self._line("DELETED", meta, [])
        obj = {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": meta}
        cells = [meta.name if each.get("format") == "name" else "" for each in self._columns] or [meta.name]
        return self._line("DELETED", {"resourceVersion": meta.resource_version}, [{"cells": cells, "object": obj}])

    def bookmark(self, version: str, annotations: Json | None = None) -> bytes:
        meta = {"resourceVersion": version, **({"annotations": annotations} if annotations else {})}
        return self._line("BOOKMARK", meta, [])

    def _line(self, what: str, meta: object, rows: list[object]) -> bytes:
        table = {"columnDefinitions": self._columns, "rows": rows} if self._table else {}
        return encode({"type": what, "object": {**self._type, "metadata": meta, **table}})
