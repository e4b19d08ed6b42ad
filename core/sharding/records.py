"""Defines the record that each gate stores in the shards' ConfigMap, and works out the live replicas from the records.

A gate is a process that decides which replica of an operator may write in a namespace. `shard_map` says under which
keys the records are stored. `nsgate status` reads them too.
"""

from collections.abc import Iterable
from typing import Self

import msgspec

from nsgate.core.model.compressed import compress, decompress


class Liveness(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one gate knows about whether one replica is alive."""

    present: bool = False  # the replica has a watch open, or has just closed one or renewed its Lease
    elects: bool = False  # the replica has asked for a Lease, so it uses leader election
    leads: bool = False  # the replica holds that Lease, which has not run out
    leases: dict[str, str] = {}  # the path and the uid of each Lease, so that any gate can delete them later


class GateRecord(msgspec.Struct):
    """All that one gate tells the other gates."""

    replicas: dict[str, Liveness] = {}
    claims: dict[str, str] = {}  # for each namespace, the replica that this gate lets write there
    waiting: dict[str, str] = {}  # the claims that this gate will make once another gate has dropped its own
    problems: list[str] = []  # for `nsgate status`
    stopped: bool = False  # the gate's process is shutting down

    def encode(self) -> str:
        return compress(self, sort_keys=True)

    @classmethod
    def decode(cls, text: str) -> Self:
        """Decodes a record. One that is corrupt is read as empty."""
        return decompress(text, cls) or cls()


def split_entry(text: str) -> tuple[float, str]:
    """Splits the value of one of the ConfigMap's keys into the time of its writing and the encoded record."""
    written_at, _, record = text.partition(" ")
    try:
        return float(written_at), record
    except ValueError:
        return 0, record


def live_replicas(records: Iterable[GateRecord]) -> list[str]:
    """The replicas that are present, and that lead if they use leader election.

    A replica's Lease and its watches may pass through different gates, so each fact may come from any record.
    """
    present: set[str] = set()
    electing: set[str] = set()
    leading: set[str] = set()
    for record in records:
        for replica, liveness in record.replicas.items():
            if liveness.present:
                present.add(replica)
            if liveness.elects:
                electing.add(replica)
            if liveness.leads:
                leading.add(replica)
    without_their_lease = electing - leading
    return sorted(present - without_their_lease)
