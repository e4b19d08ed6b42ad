"""Notices that another controller keeps undoing a correction of the keeper's, and makes the keeper back off.

Without this, the two would rewrite one object as fast as the API server allows. The keeper uses this for nsgate's
labels on objects (tags) and for its RoleBindings (grants).
"""

import time
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from cachetools import FIFOCache

from nsgate.core.base.errors import Problem

K = TypeVar("K", bound=Hashable)

_FIGHT_ROUNDS = 8  # this many equal corrections in a row count as a fight
_CALM_SECONDS = 30  # the count starts over if a correction is not undone for this long after any wait
_RETRY_SECONDS = 60  # a work queue retries up to this long after a wait has ended
_FIRST_WAIT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 600
_MAX_REMEMBERED_OBJECTS = 4096


class _Round(NamedTuple):
    """The latest correction of one object."""

    correction: Hashable
    number: int  # how often in a row the keeper has made this correction
    wait_until: float  # the monotonic time before which this correction must not be made again


class Fights(Generic[K]):
    """Counts how often in a row each object gets the same correction. `announce` is called once when a fight begins.

    A namespace that opts in and out again and again is no fight, because two different corrections then take turns.
    """

    def __init__(self, announce: Callable[[K], object]) -> None:
        self._announce = announce
        self._latest: FIFOCache[K, _Round] = FIFOCache(_MAX_REMEMBERED_OBJECTS)

    def check(self, key: K, correction: Hashable) -> None:
        """Raises a Problem while the keeper must wait before it makes this correction again."""
        latest = self._latest.get(key)
        if latest and latest.correction == correction and time.monotonic() < latest.wait_until:
            raise Problem(
                "something keeps undoing the keeper's change, so the keeper backs off; "
                "find that controller, and make it leave nsgate's tags and grants alone"
            )

    def note(self, key: K, correction: Hashable) -> None:
        """Records that the correction has been made."""
        now = time.monotonic()
        latest = self._latest.pop(key, None)
        number = 1
        if latest and latest.correction == correction and now < _count_resets_at(latest):
            number = latest.number + 1
        self._latest[key] = _Round(correction, number, now + _wait_after(number))
        if number == _FIGHT_ROUNDS:
            self._announce(key)


def _count_resets_at(latest: _Round) -> float:
    """The time from which another equal correction no longer continues the count."""
    had_to_wait = latest.number >= _FIGHT_ROUNDS
    return latest.wait_until + _CALM_SECONDS + (_RETRY_SECONDS if had_to_wait else 0)


def _wait_after(number: int) -> float:
    """The seconds to wait after so many equal corrections. The wait doubles with each round of a fight."""
    if number < _FIGHT_ROUNDS:
        return 0
    doublings = min(number - _FIGHT_ROUNDS, 10)
    return min(_FIRST_WAIT_SECONDS * 2.0**doublings, _LONGEST_WAIT_SECONDS)
