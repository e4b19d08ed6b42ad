"""What a client of the merged view has been sent, kept so that its watch can resume.

Events of different namespaces arrive out of order, so a version alone does not say what came before it. It does
when it was the last thing sent, and was sent only once. From any other version the client must list again.

A proxy that stops passes its positions on to the others, so that a rolling restart seldom makes an operator list again.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from nsgate.core.kube.watch.store import version_number
from nsgate.core.model.proxy_reports import ResumePoint

_KEPT_SECONDS = 120
_MAX_KEPT = 128
_Key = TypeVar("_Key")


class Cursor(NamedTuple):
    """The client has a namespace's objects as they were at `version`. The proxy remembers only how many they are."""

    version: str
    objects: int | None = None  # None if the client did not read its list this far

    def includes(self, version: int) -> bool:
        """Whether an object that has this version now has not changed since the cursor."""
        return 0 < version <= version_number(self.version)


@dataclass
class Position:
    """What a client has been sent of every namespace, for one list or watch."""

    version: str  # by which the client can resume here; "" if by none
    cursors: dict[str, Cursor] = field(default_factory=dict)  # by namespace
    stranded: set[str] = field(default_factory=set)  # namespaces that have left with objects that must not vanish
    highest: int = 0  # of the versions that the client has been sent
    doubtful: set[str] = field(default_factory=set)  # namespaces that a later page, from another proxy, may leave out

    def for_watch(self) -> "Position":
        """A copy to go on from. A doubtful namespace that was not listed here is sent as if it had just joined."""
        cursors = dict(self.cursors)
        for namespace in self.doubtful & cursors.keys():
            if cursors[namespace].objects is None:
                del cursors[namespace]
        return Position(self.version, cursors, set(self.stranded), self.highest)

    def has_objects_in(self, namespace: str) -> bool:
        cursor = self.cursors.get(namespace)
        return bool(cursor and cursor.objects)


@dataclass(eq=False)
class Sender:
    """One open watch. Watches with one key send the same versions, which then do not say whose position is meant."""

    highest: int = 0
    twins: list["Sender"] | None = None  # the open watches with its key, once there has been another

    def is_first_to_send(self, version: int) -> bool:
        return all(version > sender.highest for sender in self.twins or [self])


class _Kept(NamedTuple):
    at: float
    position: Position


class Positions:
    """The positions of one client, by `Read.key` and version."""

    def __init__(self, clock: Callable[[], float], *, names_pod: bool) -> None:
        self._clock, self._names_pod = clock, names_pod
        self._kept: OrderedDict[tuple[str, str], _Kept] = OrderedDict()
        self._senders: dict[str, list[Sender]] = {}
        self._latest: OrderedDict[str, _Kept] = OrderedDict()

    @contextmanager
    def watching(self, key: str) -> Iterator[Sender]:
        """Counts one open watch with this key."""
        sender, senders = Sender(), self._senders.setdefault(key, [])
        senders.append(sender)
        if len(senders) > 1:
            for twin in senders:
                twin.twins = senders
        try:
            yield sender
        finally:
            senders.remove(sender)
            for twin in senders:  # or one could send the version by which this watch is to resume
                twin.highest = max(twin.highest, sender.highest)
            if not senders:
                del self._senders[key]

    def get(self, key: str, version: str) -> Position | None:
        kept = self._kept.get((key, version))
        return kept.position if kept else None

    def latest(self, key: str) -> Position:
        """What the client's cache holds, as far as this proxy knows."""
        kept = self._latest.get(key)
        return kept.position if kept else Position("")

    def keep_list(self, key: str, position: Position) -> None:
        """The client is listing anew. Of its earlier positions only the last stays, for a second informer."""
        earlier_versions = [version for kept_key, version in self._kept if kept_key == key]
        for version in earlier_versions[:-1]:
            self.forget(key, version)
        self._keep(key, position)

    def keep_watch(self, key: str, position: Position) -> None:
        """A list at the same version came later than the watch's last event, and so the list's position stands."""
        if position.version:
            self._keep(key, self.get(key, position.version) or position)

    def note_latest(self, key: str, position: Position) -> None:
        self._latest.pop(key, None)
        self._latest[key] = _Kept(self._clock(), position)
        if len(self._latest) > _MAX_KEPT:
            self._latest.popitem(last=False)

    def forget(self, key: str, version: str) -> None:
        """The version is being sent again, so it no longer names one position."""
        self._kept.pop((key, version), None)

    def resume_points(self) -> list[ResumePoint]:
        """For each key whose watch has ended, the position from which the client will ask to go on."""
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
        """Forgets old positions.

        Callers whose token names no Pod may be anyone, so what one of them had in its cache is forgotten too.
        """
        oldest = self._clock() - _KEPT_SECONDS
        self._kept = _newer_than(oldest, self._kept)
        if not self._names_pod:
            self._latest = _newer_than(oldest, self._latest)

    def shrink(self) -> None:
        """Frees the memory of a Pod that is probably gone. The keeper's record of grants still keeps its lists true."""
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
