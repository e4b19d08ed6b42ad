"""What each of a viewer's watches has been sent in full. The fence decides by this."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from nsgate.core.base.tasks import Signal
from nsgate.proxy.positions import Positions

SETTLE_SECONDS = 0.5  # for the operator to take in the last event, and to send what it decided before
# A write may wait in its client's rate limiter. A gap in the requests shows that none does, at 5 a second or more.
BUSY_SETTLE_SECONDS, _GAP_SECONDS = 1.5, 0.25
RETURN_SECONDS = 10.0  # for a watch that ended in good order to come back
# After an error client-go waits up to a minute, and the longer the more often it has failed.
_BACKOFF_SECONDS = (30.0, 65.0)
_HOLE_SECONDS = 2.0  # from a list to its watch


@dataclass(eq=False)
class Watch:
    """One of the viewer's watches, open or expected back. `whole` says since when it has all of each namespace."""

    key: str
    whole: dict[str, float] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)  # why a namespace cannot be read
    ended: float | None = None
    until: float = math.inf

    @property
    def resource(self) -> str:
        return self.key.partition(" ")[0]

    def expect(self, *, failed: bool) -> None:
        now = time.monotonic()
        self.ended = now if self.ended is None else self.ended
        least, most = _BACKOFF_SECONDS
        self.until = now + (min(least + now - self.ended, most) if failed else RETURN_SECONDS)


class Viewer:
    """One Pod of a viewer, or all its callers whose token names no Pod."""

    def __init__(self, name: str, served: Callable[[str, str, str], Set[str]], changed: Callable[[], None]) -> None:
        self.moved: Signal[str, str] = Signal()  # sent its scope and a namespace that joins or leaves its share
        self.scope, self.username, self.pod = name.split(" ")
        self.namespace = self.username.split(":")[2]
        self.watches: list[Watch] = []
        self.elsewhere: dict[str, Watch] = {}  # all that another replica has, as one
        self.holes: dict[str, float] = {}  # namespaces that a list has left out, and until when that counts
        self.positions = Positions()
        self.requests = 0
        self._served, self._changed = served, changed
        self._refused: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._last_request = self._gap_ended = -math.inf

    @property
    def served(self) -> Set[str]:
        return self._served(self.scope, self.username, self.pod)

    def open(self, key: str) -> Watch:
        """Until `start`, the client has what an earlier watch with this key left it."""
        watch, earlier = Watch(key), self.away(key)
        if earlier:
            watch.whole = {name: at for name, at in earlier[0].whole.items() if all(name in e.whole for e in earlier)}
        self.watches = [each for each in self.watches if each not in earlier] + [watch]
        watch.ended = min((each.ended or 0 for each in earlier), default=None)
        self._changed()
        return watch

    def start(self, watch: Watch, namespaces: Iterable[str]) -> None:
        """The client has these in full. A new informer's first sync needs no settling, as its client waits for it."""
        since = -math.inf if watch.ended is None else time.monotonic()
        watch.whole = {name: watch.whole.get(name, since) for name in namespaces if name in self.served}
        watch.ended = None
        self._changed()

    def close(self, watch: Watch, *, failed: bool) -> None:
        watch.expect(failed=failed)
        self._changed()

    def away(self, key: str) -> list[Watch]:
        return [each for each in self.watches if each.key == key and time.monotonic() < each.until < math.inf]

    def expect(self, key: str) -> None:
        """The client has been refused, and will try again."""
        for watch in self.away(key):
            watch.expect(failed=True)

    def listed(self, key: str, holes: Iterable[str]) -> None:
        for namespace in holes:
            self.holes[namespace] = time.monotonic() + _HOLE_SECONDS
            for watch in self.away(key):
                self.hide(watch, namespace)

    def show(self, watch: Watch, namespace: str) -> None:
        watch.causes.pop(namespace, None)
        if namespace in self.served and namespace not in watch.whole:
            watch.whole[namespace] = time.monotonic()
            self._changed()

    def hide(self, watch: Watch, namespace: str) -> None:
        if watch.whole.pop(namespace, None) is not None:
            self._changed()

    def granted(self, namespace: str) -> asyncio.Event:
        """Is set when one of its watches next reads the namespace."""
        return self._refused.setdefault(namespace, asyncio.Event())

    def note_granted(self, namespace: str) -> None:
        if event := self._refused.pop(namespace, None):
            event.set()

    def note_request(self) -> None:
        now = time.monotonic()
        if now > self._last_request + _GAP_SECONDS:
            self._gap_ended = now
        self._last_request = now

    def note_share(self, namespace: str) -> None:
        for watch in self.watches:
            self.hide(watch, namespace)
        self.moved.send(self.scope, namespace)

    def objection(self, namespace: str) -> str | None:
        """Why the viewer's picture of a served namespace is not known to be whole."""
        now = time.monotonic()
        for watch in (*self.watches, *self.elsewhere.values()):
            since = watch.whole.get(namespace, math.inf)
            settling = SETTLE_SECONDS if self._gap_ended > since + _GAP_SECONDS else BUSY_SETTLE_SECONDS
            if now < min(watch.until, since + settling):
                away = "it is expected back" if watch.until < math.inf else None
                cause = watch.causes.get(namespace) or away
                return f"your watch of {watch.resource} has not caught up with it" + (f" ({cause})" if cause else "")
        return None

    def expire(self) -> bool:
        """Says whether nothing is left to remember."""
        now, before = time.monotonic(), len(self.watches)
        self.watches = [each for each in self.watches if now < each.until]
        self.holes = {name: until for name, until in self.holes.items() if now < until}
        if len(self.watches) != before:
            self._changed()
        return self.positions.expire() and not (self.watches or self.elsewhere or self.holes or self.requests)
