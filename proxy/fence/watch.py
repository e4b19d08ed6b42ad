"""What the fence knows of an operator's watches. Any code may read these records, and only `FenceState` changes them.

The fence refuses the operator's writes in a namespace that it has seen only in part, and uses these words:

    key        names a watch's resource and selectors, and is the same each time that the operator opens the watch
    synced     the watch has sent all of a namespace
    settling   the short time after that, in which the operator takes the objects in and its writes are still refused
    deferred   the watch is of a kind that is shown last, and waits for its turn to send a namespace
    absent     the watch is not open, but still counts, because the operator has the cache that it filled
    stage      the place of the watch's kind in the order in which a joining namespace is shown
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from nsgate.core.model.proxy_reports import PodWatches, resource_of

NEVER = -math.inf  # a time before all others, so every wait that counts from it is over

# The stages, from first to last. `view.joining` gives each kind its stage.
STAGE_FIRST = 0  # most kinds, which are sent at once
STAGE_BUILT_IN = 1  # Namespaces, and the built-in kinds that the operator acts on
STAGE_CUSTOM = 2  # the custom kinds that the operator acts on


class Absence(Enum):
    """Why a watch is not open."""

    LISTED = auto()  # there has only been a list, which a watch may follow
    ENDED = auto()  # the watch ended in good order
    FAILED = auto()  # the watch ended with an error, or its proxy stopped
    HANGING = auto()  # the watch's proxy fell silent, so the Pod may believe that the watch is still open


@dataclass(eq=False)
class WatchState:
    """What one watch has sent to the operator, and when and how the watch opened and ended."""

    key: str
    stage: int = STAGE_FIRST
    synced: dict[str, float] = field(default_factory=dict)  # by namespace: when settling began; NEVER if none is needed
    deferred: set[str] = field(default_factory=set)
    causes: dict[str, str] = field(default_factory=dict)  # why a namespace is missing, where that is known
    opened_at: float = NEVER
    returned_at: float = NEVER  # when the watch opened, if it took the place of a watch on another proxy
    absence: Absence | None = None  # None while the watch is open
    absent_since: float = NEVER
    failed_at: float = NEVER  # when a watch with this key last came back after an error
    was_elsewhere: bool = False  # the watch was on a proxy that has gone
    ended_in_order: bool = False  # true even if the watch counts as FAILED because of an error shortly before
    has_listed: bool = False  # the Pod has listed this key since the watch ended
    held_until: float = NEVER  # until when a list that would bring the watch back may wait for its turn
    outage: float | None = None  # the seconds from the watch's end until the Pod was next heard; None until then

    @property
    def was_lost_with_proxy(self) -> bool:
        """Whether the watch was cut off together with another proxy, which may have been carrying a write too."""
        return self.was_elsewhere and self.absence in (Absence.FAILED, Absence.HANGING)

    def lacks(self, namespace: str) -> bool:
        """Whether the watch has neither sent the namespace nor deferred it."""
        return namespace not in self.synced and namespace not in self.deferred

    def describe(self, namespace: str) -> str:
        """Returns the sentence that tells the operator that this watch is why the namespace is fenced."""
        what = "last list" if self.absence is Absence.LISTED else "watch"
        sentence = f"your {what} of {resource_of(self.key)} has not caught up with it"
        if cause := self.causes.get(namespace):
            return f"{sentence} ({cause})"
        if self.absence and self.absence is not Absence.LISTED:
            return f"{sentence} (the watch has ended, and is expected back)"
        return sentence


@dataclass
class PeerState:
    """The last report of another proxy about one Pod."""

    watches: PodWatches
    synced: dict[str, float]  # for each namespace that those watches have, when its settling began
    read_at: float  # when this proxy read the report
