"""Decoding the events of a watch, and the objects in them, for the watcher and for the proxy."""

from typing import Any

import msgspec

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import NoAnswer, refusal
from nsgate.core.kube.kinds import Kind


class WatchEvent(msgspec.Struct, gc=False):
    """One line of a watch. The object stays JSON, so that the reader can decode only what it needs."""

    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    object: msgspec.Raw


_EVENT = msgspec.json.Decoder(WatchEvent)


def decode_event(line: bytes) -> WatchEvent:
    """Decodes one line of a watch. An ERROR event is raised as the ApiError that its Status describes."""
    try:
        event = decode(line, _EVENT.decode)
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=dict[str, Any])
            raise refusal(status.get("code") or 500, status)
    except (msgspec.DecodeError, UnicodeError):
        raise NoAnswer("the watch sent something that is not an event") from None
    return event


def read_object(data: bytes, kind: Kind) -> Json:
    """Decodes a whole object, and adds its apiVersion and kind, which the items of a built-in kind's list lack."""
    obj: Json = decode(data)
    obj.setdefault("apiVersion", kind.api_version)
    obj.setdefault("kind", kind.kind)
    return obj
