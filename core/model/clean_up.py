"""Decides whether an operator is still cleaning up in a namespace that is leaving.

An operator that sets no finalizer begins its clean-up only after its object has gone: it deletes the children one by
one, and may wait minutes for a Pod to stop. If its time to finish there (the drain) ended with the last object, those
deletions would be refused, and volume claims would stay behind. Nothing tells nsgate when such a clean-up is over. So
its keeper process watches the namespace instead, and ends the drain once nothing has been deleted there for a while.
"""

from dataclasses import dataclass, field

QUIET_SECONDS = 10  # a clean-up counts as over once nothing has been deleted for this long
# The wait if nothing suggests a clean-up. It is not zero, as the last object may have gone just before the opt-out.
_SHORT_QUIET_SECONDS = 1
LONGEST_SECONDS = 600  # the limit on the total wait, as tenants may be deleting objects of their own all the time
CLEAN_UP_LINE = "the operator's clean-up"  # the status says that a drain waits for this


@dataclass
class Census:
    """The objects of the scope's kinds that a namespace holds at one moment."""

    uids: set[str] = field(default_factory=set)
    being_deleted: list[str] = field(default_factory=list)  # the first few, each as RESOURCE/NAME


class CleanUp:
    """Times the wait for a clean-up, from when the keeper first finds none of the operator's objects in a namespace.

    `is_expected` says that a clean-up is likely, because the namespace is known to have held such objects. It also
    becomes true when a census shows a deletion.
    """

    def __init__(self, now: float, *, is_expected: bool) -> None:
        self.is_expected = is_expected
        self.is_cut_short = False  # whether the wait has reached its limit before the namespace was quiet
        self._began_at = self._quiet_since = now
        self._uids: set[str] = set()

    def seconds_left(self, census: Census, now: float) -> float:
        """Records a census, and returns how much longer the drain must wait if nothing more is deleted."""
        has_lost_objects = not self._uids <= census.uids
        self._uids = census.uids
        if has_lost_objects or census.being_deleted:
            self.is_expected = True
            self._quiet_since = now
        quiet_at = self._quiet_since + (QUIET_SECONDS if self.is_expected else _SHORT_QUIET_SECONDS)
        limit_at = self._began_at + LONGEST_SECONDS
        self.is_cut_short = limit_at <= now < quiet_at
        return max(min(quiet_at, limit_at) - now, 0)
