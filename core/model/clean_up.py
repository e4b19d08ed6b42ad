"""Deciding whether an operator is still cleaning up in a namespace that is leaving.

An operator that sets no finalizer begins its clean-up only after its object has gone: it deletes the children one by
one, and may wait minutes for a Pod to stop. If the drain ended with the last object, those deletions would be refused,
and volume claims would stay behind. Nothing tells nsgate when such a clean-up is over. So the keeper watches the
namespace instead, and ends the drain once nothing has been deleted there for a while.
"""

from dataclasses import dataclass, field
from typing import NamedTuple


class Patience(NamedTuple):
    """How long a drain waits for a clean-up, in seconds."""

    quiet: float  # with no deletion, after which the clean-up counts as over
    longest: float  # in all, as tenants may be deleting objects of their own all the time


AFTER_OBJECTS = Patience(quiet=10, longest=600)
"""For a namespace that is known to have held the operator's objects."""

JUST_IN_CASE = Patience(quiet=1, longest=30)
"""For any other namespace, whose last object may have been deleted just before it opted out."""


@dataclass
class Census:
    """One look at a namespace's objects of the scope's kinds."""

    count: int = 0
    being_deleted: list[str] = field(default_factory=list)  # the first few, each as RESOURCE/NAME


class CleanUp:
    """The time after a namespace's last own object. It begins with the first look that finds none."""

    def __init__(self, patience: Patience, now: float) -> None:
        self.patience = patience
        self._ends_by = now + patience.longest
        self._quiet_since: float | None = None
        self._count = 0

    def seconds_left(self, census: Census, now: float) -> float:
        """Takes in a look, and returns how much longer the drain must wait if nothing more is deleted."""
        has_shrunk = census.count < self._count
        self._count = census.count
        if self._quiet_since is None or has_shrunk or census.being_deleted:
            self._quiet_since = now
        ends_at = min(self._quiet_since + self.patience.quiet, self._ends_by)
        return max(ends_at - now, 0)
