"""What a client has been sent of a list or watch that is merged from many namespaces, so that its watch can resume.

A client resumes a watch by naming the last version that it was sent. But events of different namespaces arrive out of
order, so that version does not tell the proxy what the client has. The proxy therefore keeps a position under the last
version of each list and watch, if that version was sent only once. From any other version the client must list again.

    cursor     up to which version the client has one namespace, and how many objects that makes
    position   the cursors of all namespaces, for one list or watch
    key        `Read.key`, which is the same for an informer's list and for each of its watches
    twins      two or more watches of one client that are open with the same key
    stranded   a namespace that has left with the operator's own objects in it, which must not look deleted

Each client has one `Positions`, in which merged lists and watches keep their positions. A proxy that stops passes its
positions on to the other proxies as *resume points*, so that a rolling restart seldom makes an operator list again.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from nsgate.core.kube.watch.store import version_number
from nsgate.core.model.proxy_reports import ResumePoint

_KEPT_SECONDS = 120  # how long a position can be resumed from
_MAX_KEPT = 128  # positions of one client
_Key = TypeVar("_Key")


class Cursor(NamedTuple):
    """How much the client has of one namespace: the objects as they were at `version`, and their number."""

    version: str
    objects: int | None = None  # None if this proxy has not listed the namespace to its end

    def includes(self, version: int) -> bool:
        """Whether an object whose present version is `version` has not changed since the cursor."""
        return 0 < version <= version_number(self.version)


@dataclass
class Position:
    """What a client has been sent of every namespace, for one list or watch."""

    version: str  # the version by which the client can ask to resume here, or "" if there is none
    cursors: dict[str, Cursor] = field(default_factory=dict)  # by namespace
    stranded: set[str] = field(default_factory=set)  # namespaces that have left with objects that must not vanish
    highest: int = 0  # the highest version that the client has been sent
    doubtful: set[str] = field(default_factory=set)  # namespaces that another proxy may leave out of a later page

    def for_watch(self) -> "Position":
        """Returns a copy of this position for a watch to go on from.

        A doubtful namespace that this proxy did not list loses its cursor, so the watch sends it as if it had just
        joined.
        """
        cursors = dict(self.cursors)
        for namespace in self.doubtful & cursors.keys():
            if cursors[namespace].objects is None:
                del cursors[namespace]
        return Position(self.version, cursors, set(self.stranded), self.highest)

    def has_objects_in(self, namespace: str) -> bool:
        """Whether the client is known to have at least one object in the namespace."""
        cursor = self.cursors.get(namespace)
        return bool(cursor and cursor.objects)


@dataclass(eq=False)
class Sender:
    """The highest version that one open watch has sent, and the watch's twins.

    A version that two twins have sent names two positions. So each twin needs a bookmark that no other has sent.
    """

    highest: int = 0  # the highest version that this watch, or a twin that has ended, has sent
    twins: list["Sender"] | None = None  # all open watches with this key, once there has been more than one

    def is_first_to_send(self, version: int) -> bool:
        """Whether a version is higher than all that this watch and its twins have sent."""
        senders = self.twins or [self]
        return all(version > sender.highest for sender in senders)


class _Kept(NamedTuple):
    at: float  # when the position was stored
    position: Position


class Positions:
    """The positions of one client, by `Read.key` and version."""

    def __init__(self, clock: Callable[[], float], *, names_pod: bool) -> None:
        self._clock = clock
        self._names_pod = names_pod  # whether the client's token is bound to a Pod
        self._kept: OrderedDict[tuple[str, str], _Kept] = OrderedDict()  # by key and version: where a read can go on
        self._senders: dict[str, list[Sender]] = {}  # by key: the open watches
        self._latest: OrderedDict[str, _Kept] = OrderedDict()  # by key: what the client's cache holds

    @contextmanager
    def watching(self, key: str) -> Iterator[Sender]:
        """Counts one open watch with this key until the block ends, and yields the watch's `Sender`."""
        sender = Sender()
        senders = self._senders.setdefault(key, [])
        senders.append(sender)
        if len(senders) > 1:
            for twin in senders:
                twin.twins = senders
        try:
            yield sender
        finally:
            senders.remove(sender)
            for twin in senders:  # a twin must not send the version by which this watch is to resume
                twin.highest = max(twin.highest, sender.highest)
            if not senders:
                del self._senders[key]

    def get(self, key: str, version: str) -> Position | None:
        """Returns the position from which a client that asks for this version can go on, or None if there is none."""
        kept = self._kept.get((key, version))
        return kept.position if kept else None

    def latest(self, key: str) -> Position:
        """Returns what the client's cache holds as far as this proxy knows, which may be an empty position."""
        kept = self._latest.get(key)
        return kept.position if kept else Position("")

    def keep_list(self, key: str, position: Position) -> None:
        """Keeps a new list's position.

        The key's earlier positions are dropped, except the last, as a second informer with that key may still need it.
        """
        earlier_versions = [version for kept_key, version in self._kept if kept_key == key]
        for version in earlier_versions[:-1]:
            self.forget(key, version)
        self._keep(key, position)

    def keep_watch(self, key: str, position: Position) -> None:
        """Keeps the position at which a watch has ended, if it has a version to resume by.

        A position that is already kept at that version is not replaced, as it comes from a list made after the watch's
        last event.
        """
        if position.version:
            self._keep(key, self.get(key, position.version) or position)

    def note_latest(self, key: str, position: Position) -> None:
        """Records the position that `latest` returns for this key."""
        self._latest.pop(key, None)
        self._latest[key] = _Kept(self._clock(), position)
        if len(self._latest) > _MAX_KEPT:
            self._latest.popitem(last=False)

    def forget(self, key: str, version: str) -> None:
        """Drops the position at a version that is being sent again, as that version no longer names one position."""
        self._kept.pop((key, version), None)

    def resume_points(self) -> list[ResumePoint]:
        """Returns, for each key with no open watch, the position from which the client will ask to go on."""
        points = []
        for key, latest in self._latest.items():
            kept = self.get(key, latest.position.version)
            if kept and key not in self._senders:
                position = kept.for_watch()
                cursors = {name: (cursor.version, cursor.objects) for name, cursor in position.cursors.items()}
                points.append(ResumePoint(key, position.version, position.highest, cursors, sorted(position.stranded)))
        return points

    def take_over(self, point: ResumePoint) -> None:
        """Keeps a position from a proxy that has stopped, unless the client is already watching that key here."""
        if point.key in self._senders:
            return
        cursors = {namespace: Cursor(*cursor) for namespace, cursor in point.cursors.items()}
        position = Position(point.version, cursors, set(point.stranded), point.highest)
        self.keep_watch(point.key, position)
        self.note_latest(point.key, position)

    def expire(self) -> None:
        """Forgets the positions that are too old to resume from.

        Callers whose token names no Pod cannot be told apart, so for them the old records of `latest` go too.
        """
        oldest = self._clock() - _KEPT_SECONDS
        self._kept = _newer_than(oldest, self._kept)
        if not self._names_pod:
            self._latest = _newer_than(oldest, self._latest)

    def shrink(self) -> None:
        """Frees the records of `latest` for a Pod that is probably gone, except those with a stranded namespace.

        If the Pod does come back, the keeper's record of grants still keeps its lists from leaving a namespace out.
        """
        for key, kept in list(self._latest.items()):
            if not kept.position.stranded:
                del self._latest[key]

    def _keep(self, key: str, position: Position) -> None:
        self.forget(key, position.version)
        self._kept[key, position.version] = _Kept(self._clock(), position)
        if len(self._kept) > _MAX_KEPT:
            self._kept.popitem(last=False)


def _newer_than(oldest: float, positions: OrderedDict[_Key, _Kept]) -> OrderedDict[_Key, _Kept]:
    return OrderedDict((key, kept) for key, kept in positions.items() if kept.at >= oldest)
