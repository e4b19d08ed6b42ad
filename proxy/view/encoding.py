"""The JSON of lists and watch events, for whole objects, metadata and Tables. An object's bytes are never rebuilt."""

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.replies import decode_reply
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.decoding import decode_event
from nsgate.core.kube.watch.pager import Page, decode_list
from nsgate.proxy import protobuf
from nsgate.proxy.requests import Form, Read

_INITIAL_EVENTS_END = {"k8s.io/initial-events-end": "true"}


class Meta(Struct, rename="camel"):
    """As much of an object's metadata as the proxy reads of each event."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Object(Struct):
    kind: str = ""
    metadata: Meta = msgspec.field(default_factory=Meta)


class _Row(Struct):
    object: _Object | None = None


class _Table(_Object):
    rows: list[_Row] | None = None


_OBJECT = Decoder(_Object)
_ROW = Decoder(_Row)
_TABLE = Decoder(_Table)


class Codec:
    """Reads and writes one kind in one form. It takes the list's kind and a Table's columns from the pages it reads."""

    def __init__(self, kind: Kind, form: Form) -> None:
        self._table = form == "Table"
        self._type = {"kind": form or kind.kind, "apiVersion": "meta.k8s.io/v1" if form else kind.api_version}
        self._list_kind = "Table" if self._table else f"{self._type['kind']}List"
        self._columns: list[Json] = []
        self.watch_accept = f"application/json;as={form};g=meta.k8s.io;v=v1" if form else "application/json"
        self.list_accept = self.watch_accept.replace("Metadata", "MetadataList")

    def read_page(self, data: bytes) -> Page:
        reply = decode_list(data)
        self._list_kind = reply.kind or self._list_kind
        self._columns = reply.column_definitions or self._columns
        return reply.page()

    def read_item(self, item: Raw) -> Meta:
        if not self._table:
            return decode(bytes(item), _OBJECT.decode).metadata
        row = decode(bytes(item), _ROW.decode)
        return row.object.metadata if row.object else Meta()

    def read_event(self, line: bytes) -> tuple[str, Meta]:
        """Returns an event's type and its object's metadata. Raises the error that an ERROR event holds."""
        event = decode_event(line)
        if not self._table:
            return event.type, decode_reply(bytes(event.object), _OBJECT).metadata
        table = decode_reply(bytes(event.object), _TABLE)
        row = table.rows[0].object if table.rows else None
        return event.type, row.metadata if row else table.metadata

    def list_start(self) -> bytes:
        """The beginning of a list, up to the bracket that opens its items."""
        head = encode({**self._type, "kind": self._list_kind})
        return head[:-1] + (b',"rows":[' if self._table else b',"items":[')

    def list_end(self, version: str, token: str) -> bytes:
        """The rest of a list after its items, from the bracket that closes them."""
        meta = {"resourceVersion": version}
        if token:
            meta["continue"] = token
        columns = {"columnDefinitions": self._columns} if self._table else {}
        return b"]," + encode({"metadata": meta, **columns})[1:] + b"\n"

    def event(self, event_type: str, item: Raw, meta: Meta) -> bytes:
        """Makes an event of a list's item. Items of built-in kinds lack the type that they have in a watch."""
        if self._table:
            return self._line(event_type, {"resourceVersion": meta.resource_version}, [item])
        typed = bytes(item)
        if not decode(typed, _OBJECT.decode).kind:
            typed = encode(self._type)[:-1] + b"," + typed[1:]
        return b'{"type":"%b","object":%b}' % (event_type.encode(), typed)

    def retyped(self, event_type: str, line: bytes) -> bytes:
        """The same event with another type, such as MODIFIED."""
        return encode({"type": event_type, "object": decode_event(line).object})

    def bookmark(self, version: str) -> bytes:
        return self._line("BOOKMARK", {"resourceVersion": version}, [])

    def first_bookmark(self, version: str, read: Read) -> bytes:
        """Follows the initial events. A client that asked for them by name is told that they have ended."""
        if not read.flag("sendInitialEvents"):
            return self.bookmark(version)
        return self._line("BOOKMARK", {"resourceVersion": version, "annotations": _INITIAL_EVENTS_END}, [])

    def _line(self, event_type: str, meta: Json, rows: list[Raw]) -> bytes:
        table = {"columnDefinitions": self._columns, "rows": rows} if self._table else {}
        return encode({"type": event_type, "object": {**self._type, "metadata": meta, **table}})


def metadata_of(body: bytes) -> Meta:
    """The name and version of the object in a write or its reply, in JSON or protobuf. Both are empty if unreadable."""
    try:
        if body.startswith(protobuf.MAGIC):
            metadata = protobuf.read_field(protobuf.object_in(body), protobuf.OBJECT_METADATA)
            name = protobuf.read_field(metadata, protobuf.METADATA_NAME)
            version = protobuf.read_field(metadata, protobuf.METADATA_RESOURCE_VERSION)
            return Meta(name=name.decode(), resource_version=version.decode())
        return decode(body, _OBJECT.decode).metadata
    except (msgspec.DecodeError, LookupError, ValueError):
        return Meta()
