"""What one proxy has seen of one replica of a sharded operator: the replica's watches and its Leases.

Nothing tells a proxy that a Pod has died. So a replica counts as *present* while it keeps a watch open or renews a
Lease. The router records both here. `shards` stores each replica's `liveness` for the other proxies, and a replica is
*alive* if their records together show that it is present, and that it leads if it uses leader election.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import lease_times
from nsgate.core.kube.kinds import LEASES
from nsgate.core.kube.watch.store import key_of
from nsgate.core.sharding.records import Liveness

ABSENT_SECONDS = 2.5  # a replica is absent after this long with no watch and no renewal; client-go renews every 2 s


@dataclass
class Presence:
    """The signs of life of one replica. Times are those of the monotonic clock."""

    watches: int = 0  # how many watches the replica has open now
    heard_at: float = 0  # when the replica last renewed a Lease, or closed a watch
    alive_at: float = field(default_factory=time.monotonic)  # when any proxy last took the replica for alive
    elects: bool = False  # whether the replica takes part in leader election
    leads_until: dict[str, float] = field(default_factory=dict)  # when each of the replica's Leases runs out, by path
    leases: dict[str, str] = field(default_factory=dict)  # the uid of each of the replica's Leases, by path

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Counts one open watch until the block ends."""
        self.watches += 1
        try:
            yield
        finally:
            self.watches -= 1
            self.heard_at = time.monotonic()

    def note_lease(self, stored: Json) -> None:
        """Records a Lease that the replica has just written. A Lease with no holder has been given up, and ends now."""
        now = time.monotonic()
        spec = stored["spec"]
        path = LEASES.path(*key_of(stored))
        seconds = spec.get("leaseDurationSeconds", lease_times.DURATION) if spec.get("holderIdentity") else 0
        self.leads_until[path] = now + seconds
        self.leases[path] = stored["metadata"]["uid"]
        self.heard_at = now
        self.alive_at = now

    @property
    def last_lease_ends_at(self) -> float:
        return max(self.leads_until.values(), default=0)

    def liveness(self) -> Liveness:
        """Returns what this proxy tells the other proxies about the replica."""
        now = time.monotonic()
        is_present = self.watches > 0 or now < self.heard_at + ABSENT_SECONDS
        is_leading = now < self.last_lease_ends_at
        return Liveness(is_present, self.elects, is_leading, dict(self.leases))
