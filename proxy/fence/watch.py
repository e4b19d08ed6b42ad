"""What the fence knows of an operator's watches. Others may read these records, and only `FenceState` changes them."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from nsgate.core.model.proxy_reports import PodWatches, resource_of

NEVER = -math.inf


class Absence(Enum):
    """Why a watch is not open."""

    LISTED = auto()  # there has only been a list, which a watch may follow
    ENDED = auto()  # it ended in good order
    FAILED = auto()  # it ended with an error, or its proxy stopped
    HANGING = auto()  # its proxy fell silent, so the Pod may believe that it is still open


@dataclass(eq=False)
class WatchState:
    """What one watch has been sent. `stage` is 0 for most kinds, and higher for those that are shown later."""

    key: str
    stage: int = 0
    synced: dict[str, float] = field(default_factory=dict)  # for each namespace, when its settling began
    deferred: set[str] = field(default_factory=set)
    causes: dict[str, str] = field(default_factory=dict)  # why a namespace is missing, where that is known
    opened_at: float = NEVER
    returned_at: float = NEVER  # when it opened, if it took the place of a watch on another proxy
    absence: Absence | None = None
    absent_since: float = NEVER
    failed_at: float = NEVER  # when it, or the watch before it, last met an error
    was_elsewhere: bool = False  # it was on a proxy that has gone
    ended_in_order: bool = False  # even if it counts as FAILED, for an error shortly before
    has_listed: bool = False  # since its end
    held_until: float = NEVER  # until when a list that would bring it back may wait for its turn
    outage: float | None = None  # for how long after its end the Pod was not heard

    @property
    def was_lost_with_proxy(self) -> bool:
        """Whether the watch was cut off together with another proxy, which may have been carrying a write too."""
        return self.was_elsewhere and self.absence in (Absence.FAILED, Absence.HANGING)

    def lacks(self, namespace: str) -> bool:
        return namespace not in self.synced and namespace not in self.deferred

    def describe(self, namespace: str) -> str:
        """Says to the operator that this watch is why the namespace is fenced."""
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
    read_at: float
