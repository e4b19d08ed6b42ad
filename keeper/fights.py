"""Noticing that something keeps undoing a correction, and backing off."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from nsgate.core.base.errors import Problem

K = TypeVar("K", bound=Hashable)

_ROUNDS = 8
_CALM_SECONDS = 30  # for which a correction must stand, past any wait, for the count to start over
_WAIT_SECONDS = (10, 600)
_MAX_REMEMBERED = 4096


class _Round(NamedTuple):
    correction: Hashable
    number: int
    until: float


class Fight(Problem):
    pass


class Fights(Generic[K]):
    """A fight is the same correction of one object again and again. Opting in and out makes two take turns."""

    def __init__(self, announce: Callable[[K], object]) -> None:
        self._announce = announce
        self._last: OrderedDict[K, _Round] = OrderedDict()

    def check(self, key: K, correction: Hashable) -> None:
        """Raises while the correction is to wait."""
        if (last := self._last.get(key)) and last.correction == correction and time.monotonic() < last.until:
            raise Fight("something keeps undoing the keeper's change, so it backs off; make that leave nsgate's alone")

    def note(self, key: K, correction: Hashable) -> None:
        now, last = time.monotonic(), self._last.pop(key, None)
        # A retry comes up to a minute after the wait has ended.
        calm = _CALM_SECONDS + (60 if last and last.number >= _ROUNDS else 0)
        number = last.number + 1 if last and last.correction == correction and now < last.until + calm else 1
        least, most = _WAIT_SECONDS
        wait = 0 if number < _ROUNDS else min(least * 2 ** min(number - _ROUNDS, 10), most)
        self._last[key] = _Round(correction, number, now + wait)
        if len(self._last) > _MAX_REMEMBERED:
            self._last.popitem(last=False)
        if number == _ROUNDS:
            self._announce(key)
