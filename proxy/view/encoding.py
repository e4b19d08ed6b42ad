"""Reading and writing the JSON of lists and watch events.

The views use a `Codec` to read an object's metadata, and to build the lists, events and bookmarks that the proxy sends.
An object is passed on in the bytes that the API server sent, and is never encoded again.

The *form* of a read is how the client wants its objects: whole (""), as PartialObjectMetadata, or as the rows of
kubectl's Table.
"""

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
    """Reads and writes the objects of one kind in one form.

    A codec learns the list's kind and a Table's columns from the pages that it reads.
    """

    def __init__(self, kind: Kind, form: Form) -> None:
        self._is_table = form == "Table"
        self._type = {"kind": form or kind.kind, "apiVersion": "meta.k8s.io/v1" if form else kind.api_version}
        self._list_kind = "Table" if self._is_table else f"{self._type['kind']}List"
        self._columns: list[Json] = []
        self.watch_accept = f"application/json;as={form};g=meta.k8s.io;v=v1" if form else "application/json"
        self.list_accept = self.watch_accept.replace("Metadata", "MetadataList")  # the other forms are left unchanged

    def read_page(self, data: bytes) -> Page:
        reply = decode_list(data)
        self._list_kind = reply.kind or self._list_kind
        self._columns = reply.column_definitions or self._columns
        return reply.page()

    def read_item(self, item: Raw) -> Meta:
        """Returns the metadata of one item of a list. The metadata is empty for a Table's row that has no object."""
        if not self._is_table:
            return decode(bytes(item), _OBJECT.decode).metadata
        row = decode(bytes(item), _ROW.decode)
        return row.object.metadata if row.object else Meta()

    def read_event(self, line: bytes) -> tuple[str, Meta]:
        """Returns an event's type and its object's metadata. Raises the error that an ERROR event holds."""
        event = decode_event(line)
        if not self._is_table:
            return event.type, decode_reply(bytes(event.object), _OBJECT).metadata
        table = decode_reply(bytes(event.object), _TABLE)
        row = table.rows[0].object if table.rows else None  # a bookmark has no row
        return event.type, row.metadata if row else table.metadata

    def list_start(self) -> bytes:
        """Returns the beginning of a list, up to the bracket that opens its items."""
        head = encode({**self._type, "kind": self._list_kind})
        opening = b',"rows":[' if self._is_table else b',"items":['
        return head.removesuffix(b"}") + opening

    def list_end(self, version: str, token: str) -> bytes:
        """Returns the rest of a list, from the bracket that closes its items. `token` is the continue token, or ""."""
        meta = {"resourceVersion": version}
        if token:
            meta["continue"] = token
        columns = {"columnDefinitions": self._columns} if self._is_table else {}
        tail = encode({"metadata": meta, **columns})
        return b"]," + tail.removeprefix(b"{") + b"\n"

    def event(self, event_type: str, item: Raw, meta: Meta) -> bytes:
        """Returns a watch event for an item of a list.

        Items of built-in kinds lack the kind and apiVersion that they have in a watch, so those fields are added.
        """
        if self._is_table:
            return self._line(event_type, {"resourceVersion": meta.resource_version}, [item])
        typed = bytes(item)
        if not decode(typed, _OBJECT.decode).kind:
            typed = encode(self._type)[:-1] + b"," + typed[1:]  # joins two JSON objects by dropping the inner braces
        return b'{"type":"%b","object":%b}' % (event_type.encode(), typed)

    def retyped(self, event_type: str, line: bytes) -> bytes:
        """Returns the same event with another type, such as MODIFIED."""
        return encode({"type": event_type, "object": decode_event(line).object})

    def bookmark(self, version: str) -> bytes:
        return self._line("BOOKMARK", {"resourceVersion": version}, [])

    def first_bookmark(self, version: str, read: Read) -> bytes:
        """Returns the bookmark that follows the initial events. With `sendInitialEvents`, it marks their end."""
        if not read.flag("sendInitialEvents"):
            return self.bookmark(version)
        return self._line("BOOKMARK", {"resourceVersion": version, "annotations": _INITIAL_EVENTS_END}, [])

    def _line(self, event_type: str, meta: Json, rows: list[Raw]) -> bytes:
        """Returns an event whose object has only this metadata, and in a Table also the columns and these rows."""
        table = {"columnDefinitions": self._columns, "rows": rows} if self._is_table else {}
        return encode({"type": event_type, "object": {**self._type, "metadata": meta, **table}})


def metadata_of(body: bytes) -> Meta:
    """Returns the name and version of the object in a write or its reply, which may be JSON or protobuf.

    Both are empty if the body cannot be read.
    """
    try:
        if body.startswith(protobuf.MAGIC):
            metadata = protobuf.read_field(protobuf.object_in(body), protobuf.OBJECT_METADATA)
            name = protobuf.read_field(metadata, protobuf.METADATA_NAME)
            version = protobuf.read_field(metadata, protobuf.METADATA_RESOURCE_VERSION)
            return Meta(name=name.decode(), resource_version=version.decode())
        return decode(body, _OBJECT.decode).metadata
    except (msgspec.DecodeError, LookupError, ValueError):
        return Meta()
