"""The rules by which a namespace passes from one replica to another, without ever having two writers.

A gate is a process that decides which replica may write: a proxy, or a replica of the controller or the decorator,
which is its own gate. A claim is a gate's stored note that it lets one replica write in one namespace. At each gate a
namespace is free, open or closing:

    free    -> open     its claim is stored, by compare-and-swap, while no gate claims the namespace for another replica
    open    -> closing  it is assigned elsewhere, or the stored claim is gone
    closing -> free     no write is in flight; only now does the claim leave the gate's next record

So the ConfigMap never gives a namespace to two replicas, and every write in flight has a stored claim. The claims of a
gate that has gone silent are removed by the others, but only some seconds after that gate has stopped admitting writes.

This module does no I/O. In each round, `coordinator` calls `close`, `propose` and `silent`, stores the result, and then
calls `confirm`.
"""

import math
from collections.abc import Container, Mapping

from nsgate.core.kube.lease_times import DEADLINE, DURATION
from nsgate.core.runtime.peers import Heartbeats

Claims = Mapping[str, str]  # for each namespace, a replica
STOPPED_SECONDS = 5.0  # for the replicas behind a gate that has stopped to find another gate


class Gate:
    """One gate's view of the namespaces. All times are of one monotonic clock.

    In the methods' arguments, `stored` is every gate's stored claims by the gate's name, and `wanted` is the claims
    that this gate should have by the assignment.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.held: dict[str, str] = {}  # the namespaces that are open or closing, each with its replica
        self.closing: set[str] = set()
        self.until = -math.inf  # after this, no write is admitted unless the claims have been stored again
        self._opening: dict[str, str] = {}  # the new claims of the last proposal
        self._heartbeats = Heartbeats()

    @property
    def is_opening(self) -> bool:
        return bool(self._opening)

    def admits(self, namespace: str, replica: str, now: float) -> bool:
        """Whether a replica may begin a write in a namespace."""
        return now < self.until and self.held.get(namespace) == replica and namespace not in self.closing

    def close(self, stored: Mapping[str, Claims], wanted: Claims, busy: Container[str]) -> dict[str, str]:
        """Starts closing the namespaces that this gate must give up, and returns those that have become free.

        `busy` holds the namespaces with a write in flight, which stay closing.
        """
        own_stored = stored.get(self.name, {})
        for namespace, replica in self.held.items():
            if wanted.get(namespace) != replica or own_stored.get(namespace) != replica:
                self.closing.add(namespace)
        freed = {}
        for namespace in self.closing:
            if namespace not in busy:
                freed[namespace] = self.held.pop(namespace)
        self.closing -= freed.keys()
        return freed

    def propose(self, stored: Mapping[str, Claims], wanted: Claims) -> dict[str, str]:
        """Returns the claims to store, which are valid only if `stored` is still current. Call `close` first."""
        own_stored = stored.get(self.name, {})
        others = [claims for gate, claims in stored.items() if gate != self.name]
        self._opening = {}
        for namespace, replica in wanted.items():
            if namespace in self.held:
                continue
            is_claimed_for_another = any(claims.get(namespace, replica) != replica for claims in others)
            if not is_claimed_for_another:
                self._opening[namespace] = replica
        # A claim that another gate has removed is not renewed, as the namespace may have moved on meanwhile.
        kept = {namespace: replica for namespace, replica in self.held.items() if own_stored.get(namespace) == replica}
        return kept | self._opening

    def confirm(self, began: float) -> dict[str, str]:
        """Notes that the last proposal, which was sent at `began`, is stored. Returns the namespaces that opened."""
        opened = self._opening
        self._opening = {}
        self.held |= opened
        self.until = began + DEADLINE
        return opened

    def silent(self, beats: Mapping[str, object], stopped: Container[str], now: float) -> list[str]:
        """Returns the other gates whose claims may be removed, on the condition that nothing was stored meanwhile.

        `beats` has a value for each gate that changes whenever the gate writes. `stopped` names the gates that have
        said that they are shutting down.
        """
        self._heartbeats.note(beats, now)
        silent_gates = []
        for gate in beats:
            patience = STOPPED_SECONDS if gate in stopped else DURATION
            if gate != self.name and self._heartbeats.silence(gate, now) > patience:
                silent_gates.append(gate)
        return silent_gates

    def forget_heartbeats(self) -> None:
        """Starts timing the other gates anew, after an API server error. Their writes may have failed too."""
        self._heartbeats = Heartbeats()
