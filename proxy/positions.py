"""What a client of the merged view has been sent, kept so that its watch can resume.

Events of different namespaces arrive out of order, so a version alone does not say what came before it. It does
when it was the last thing sent, and was sent only once. From any other version the client must list again.
"""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from msgspec.json import Decoder, encode

from nsgate.core.kube.store import number
from nsgate.proxy.forms import Meta

_SECONDS = 120
_MAX_KEPT = 128
_META = Decoder(Meta)


@dataclass(slots=True)
class Cursor:
    """One namespace: the objects that the client has, and the version to watch from, or "" if they are not all."""

    version: str = ""
    objects: dict[str, bytes] = field(default_factory=dict)

    def get(self, name: str) -> Meta | None:
        return _META.decode(known) if (known := self.objects.get(name)) else None

    def put(self, meta: Meta) -> None:
        self.objects[meta.name] = bytes(memoryview(encode(meta)))  # a copy takes no spare room


@dataclass
class Position:
    version: str  # by which the client can resume here; "" if by none
    cursors: dict[str, Cursor] = field(default_factory=dict)
    _highest: int = 0
    _bookmarks: deque[str] = field(default_factory=lambda: deque(maxlen=16))

    def note(self, version: str, *, live: bool) -> None:
        """An event was sent. Only a live one, from an upstream watch, has a version that no earlier one had."""
        self._highest = max(self._highest, number(self.version), number(version))
        self.version = version if live and version not in self._bookmarks else ""

    def bookmark(self) -> str:
        """A version to send that names this position."""
        sent = max(self._highest, number(self.version))
        newest = max((number(each.version) for each in self.cursors.values()), default=0)
        if not self.version or newest > sent:
            self.version = str(max(newest, sent + 1))
            self._bookmarks.append(self.version)
        return self.version


@dataclass
class Listed:
    """A list, which any number of watches may start from. Only the first finds `position`."""

    namespaces: list[str]
    position: Position | None
    token: str = ""  # of the page that is due, while there is one


class Positions:
    """Of one viewer, by `Read.key` and version."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], tuple[float, Position | Listed]] = OrderedDict()

    def get(self, key: str, version: str) -> Position | Listed | None:
        return self._kept.get((key, version), (0, None))[1]

    def forget(self, key: str, version: str) -> None:
        self._kept.pop((key, version), None)

    def keep(self, key: str, version: str, point: Position | Listed) -> None:
        self.forget(key, version)
        self._kept[key, version] = time.monotonic() + _SECONDS, point
        self.expire()

    def supersede(self, key: str) -> None:
        """The client lists anew, so its earlier positions need no memory."""
        for place, (_, point) in list(self._kept.items()):
            if place[0] == key and isinstance(point, Position):
                del self._kept[place]
            elif place[0] == key and isinstance(point, Listed) and not point.token:
                point.position = None

    def expire(self) -> bool:
        """Says whether none is left."""
        while self._kept and (len(self._kept) > _MAX_KEPT or next(iter(self._kept.values()))[0] < time.monotonic()):
            self._kept.popitem(last=False)
        return not self._kept
