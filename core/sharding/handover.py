"""How a namespace passes from one replica to another. docs/shards.md argues that it never has two writers.

A gate is a process that lets a replica write: a proxy, or one of nsgate's own replicas for itself. At each gate a
namespace is free, open or closing:

    free    -> open     its claim is stored, by a compare-and-swap on a state where no gate has it for another
    open    -> closing  it is assigned elsewhere, or the stored claim is gone
    closing -> free     no write is in flight; only now does the claim leave the gate's next write
"""

import math
from collections.abc import Container, Mapping

from nsgate.core.kube.lease_times import DEADLINE, DURATION

Claims = Mapping[str, str]  # namespace to replica
STOPPED_SECONDS = 5.0  # for the replicas of a gate that has stopped to find another


class Gate:
    """`held` are those that are open or closing. Times are of one monotonic clock."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.held: dict[str, str] = {}
        self.closing: set[str] = set()
        self.until = -math.inf
        self._opening: dict[str, str] = {}
        self._heard: dict[str, tuple[object, float]] = {}

    @property
    def is_opening(self) -> bool:
        return bool(self._opening)

    def admits(self, namespace: str, replica: str, now: float) -> bool:
        return now < self.until and self.held.get(namespace) == replica and namespace not in self.closing

    def close(self, stored: Mapping[str, Claims], wanted: Claims, busy: Container[str]) -> dict[str, str]:
        """Returns those that have become free."""
        ours = stored.get(self.name, {})
        self.closing.update(name for name, it in self.held.items() if not wanted.get(name) == ours.get(name) == it)
        freed = {name: self.held.pop(name) for name in self.closing if name not in busy}
        self.closing -= freed.keys()
        return freed

    def propose(self, stored: Mapping[str, Claims], wanted: Claims) -> dict[str, str]:
        """After `close`: the claims to store, on the condition that `stored` is still what is there."""
        ours, others = stored.get(self.name, {}), [each for name, each in stored.items() if name != self.name]
        self._opening = {
            name: replica
            for name, replica in wanted.items()
            if name not in self.held and all(each.get(name, replica) == replica for each in others)
        }
        return {name: replica for name, replica in self.held.items() if ours.get(name) == replica} | self._opening

    def confirm(self, began: float) -> dict[str, str]:
        """The last proposal, sent at `began`, is stored. Returns those that have opened."""
        opened, self._opening = self._opening, {}
        self.held |= opened
        self.until = began + DEADLINE
        return opened

    def silent(self, beats: Mapping[str, object], stopped: Container[str], now: float) -> list[str]:
        """The other gates whose claims may be removed, on the same condition. A beat changes with each write."""
        before, self._heard = self._heard, {}
        for name, beat in beats.items():
            self._heard[name] = before[name] if name in before and before[name][0] == beat else (beat, now)
        return [
            name
            for name, (_, since) in self._heard.items()
            if name != self.name and now - since > (STOPPED_SECONDS if name in stopped else DURATION)
        ]

    def forget_heartbeats(self) -> None:
        """The API server has failed us, and so perhaps the others: their silence so far means nothing."""
        self._heard = {}
