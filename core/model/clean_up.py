"""Deciding whether an operator is still cleaning up in a namespace that is leaving.

An operator that sets no finalizer begins its clean-up only after its object has gone: it deletes the children one by
one, and may wait minutes for a Pod to stop. If the drain ended with the last object, those deletions would be refused,
and volume claims would stay behind. Nothing tells nsgate when such a clean-up is over. So the keeper watches the
namespace instead, and ends the drain once nothing has been deleted there for a while.
"""

from dataclasses import dataclass, field

QUIET_SECONDS = 10  # with no deletion, after which a clean-up counts as over
GLANCE_SECONDS = 1  # the same, where nothing suggests a clean-up; the last object may have gone just before the opt-out
LONGEST_SECONDS = 600  # in all, as tenants may be deleting objects of their own all the time
CLEAN_UP_LINE = "the operator's clean-up"  # what a drain is said to wait for meanwhile


@dataclass
class Census:
    """One look at a namespace's objects of the scope's kinds."""

    uids: set[str] = field(default_factory=set)
    being_deleted: list[str] = field(default_factory=list)  # the first few, each as RESOURCE/NAME


class CleanUp:
    """The time after a namespace's last own object. It begins with the first look that finds none.

    `is_expected` says that the namespace is known to have held such objects. A deletion that a look shows says so too.
    """

    def __init__(self, now: float, *, is_expected: bool) -> None:
        self.is_expected = is_expected
        self.is_cut_short = False  # whether the wait has reached its limit before the namespace was quiet
        self._began_at = self._quiet_since = now
        self._uids: set[str] = set()

    def seconds_left(self, census: Census, now: float) -> float:
        """Takes in a look, and returns how much longer the drain must wait if nothing more is deleted."""
        has_lost_objects = not self._uids <= census.uids
        self._uids = census.uids
        if has_lost_objects or census.being_deleted:
            self.is_expected = True
            self._quiet_since = now
        quiet_at = self._quiet_since + (QUIET_SECONDS if self.is_expected else GLANCE_SECONDS)
        limit_at = self._began_at + LONGEST_SECONDS
        self.is_cut_short = limit_at <= now < quiet_at
        return max(min(quiet_at, limit_at) - now, 0)
