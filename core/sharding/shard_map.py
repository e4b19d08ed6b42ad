"""Lays out the gates' records in the data of the shards' ConfigMap, and reads them back.

A gate is a process, such as a proxy, that decides which replica may write in a namespace, and stores that as a claim.
Every proxy claims every namespace, and the namespaces' names are most of a record. So the names are stored once, under
the key "shared", and a gate's own key holds the rest of its record. Each write of a gate rewrites the shared key too.

The shared key is itself a valid record, with the claims of all gates. A reader that only wants to know who has which
namespace, as `nsgate status` does, can therefore decode every key alike. A gate's own key may also hold its claims, as
earlier releases stored them, and those claims are then used.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from nsgate.core.base.errors import Problem
from nsgate.core.sharding.records import GateRecord, split_entry

SHARED_KEY = "shared"  # sorts after the gates' names, which are hexadecimal
MAX_BYTES = 1 << 20  # of a ConfigMap


class Portion(msgspec.Struct):
    """One gate's part of the shared key: its claims, and those that it waits for. Both map namespaces to replicas."""

    claims: dict[str, str]
    waiting: dict[str, str]


class _Columns(msgspec.Struct):
    """A portion as it is stored: for each of the shared record's namespaces, in order, an index into its `holders`."""

    claims: list[int]
    waiting: list[int]


class _SharedRecord(GateRecord):
    """The value of the shared key. Its `claims` and `waiting` are the union of those of all the `gates`.

    `holders` lists the replicas, after an empty name at index 0 that stands for no replica.
    """

    holders: list[str] = msgspec.field(default_factory=list)
    gates: dict[str, _Columns] = msgspec.field(default_factory=dict)

    def namespaces(self) -> list[str]:
        return sorted(self.claims.keys() | self.waiting.keys())


class ShardMap:
    """One state of the ConfigMap's data. What has not changed since the `previous` state is not decoded again."""

    def __init__(self, entries: Mapping[str, str], previous: "ShardMap | None" = None) -> None:
        self.entries = entries
        self.texts = {key: split_entry(entry)[1] for key, entry in entries.items()}  # without the times
        # Each gate's own entry. That holds the time of its writing, and so serves as the gate's heartbeat.
        self.beats = {key: entry for key, entry in entries.items() if key != SHARED_KEY}
        self.records: dict[str, GateRecord] = {}  # by gate, each with its claims
        self._portions: dict[str, Portion] = {}  # by gate
        self._decoded: dict[str, GateRecord] = {}  # by text

        shared_text = self.texts.get(SHARED_KEY)
        if previous and previous.texts.get(SHARED_KEY) == shared_text:
            self._portions = previous._portions
        elif shared_text:
            self._portions = _decode_portions(shared_text)

        for gate in self.beats:
            text = self.texts[gate]
            known = previous._decoded.get(text) if previous else None
            record = known or GateRecord.decode(text)
            self._decoded[text] = record
            if portion := self._portions.get(gate):
                record = replace(record, claims=portion.claims, waiting=portion.waiting)
            self.records[gate] = record

    def patch_for(self, changes: Mapping[str, GateRecord | None], now: float) -> dict[str, str | None]:
        """The merge patch of the data that stores these gates' records. None removes a gate.

        Raises Problem if the outcome would not fit into a ConfigMap.
        """
        portions = {gate: portion for gate, portion in self._portions.items() if gate in self.records}
        patch: dict[str, str | None] = {}
        for gate, record in changes.items():
            if record:
                portions[gate] = Portion(record.claims, record.waiting)
                without_claims = replace(record, claims={}, waiting={})
                patch[gate] = f"{now} {without_claims.encode()}"
            else:
                portions.pop(gate, None)
                patch[gate] = None

        if not portions:
            patch[SHARED_KEY] = None
        elif portions == self._portions:
            patch[SHARED_KEY] = f"{now} {self.texts[SHARED_KEY]}"
        else:
            patch[SHARED_KEY] = f"{now} {_encode_portions(portions)}"

        size = sum(len(key) + len(entry) for key, entry in {**self.entries, **patch}.items() if entry)
        if size > MAX_BYTES:
            raise _too_large(size, portions)
        return patch


def _too_large(size: int, portions: Mapping[str, Portion]) -> Problem:
    namespaces: set[str] = set()
    for portion in portions.values():
        namespaces.update(portion.claims, portion.waiting)
    return Problem(
        f"the claims on {len(namespaces):,} namespaces need {size >> 10:,} KiB, and a ConfigMap holds "
        f"{MAX_BYTES >> 10:,} KiB; opt namespaces out, or divide them among several scopes, each with its own operator"
    )


def _encode_portions(portions: Mapping[str, Portion]) -> str:
    """Encodes all gates' portions as the shared record."""
    shared = _SharedRecord()
    holders: set[str] = set()
    for portion in portions.values():
        shared.claims.update(portion.claims)  # no two gates claim a namespace for different replicas
        shared.waiting.update(portion.waiting)
        holders.update(portion.claims.values(), portion.waiting.values())
    shared.holders = ["", *sorted(holders)]
    positions = {replica: position for position, replica in enumerate(shared.holders)}
    namespaces = shared.namespaces()

    def column(replicas: Mapping[str, str]) -> list[int]:
        return [positions[replicas.get(namespace, "")] for namespace in namespaces]

    for gate, portion in portions.items():
        shared.gates[gate] = _Columns(column(portion.claims), column(portion.waiting))
    return shared.encode()


def _decode_portions(text: str) -> dict[str, Portion]:
    """Decodes the shared record. If that is corrupt it has no portions, just as a corrupt record has no claims."""
    shared = _SharedRecord.decode(text)
    namespaces = shared.namespaces()

    def replicas(column: list[int]) -> dict[str, str]:
        rows = zip(namespaces, column, strict=True)
        return {namespace: shared.holders[position] for namespace, position in rows if position}

    try:
        return {gate: Portion(replicas(found.claims), replicas(found.waiting)) for gate, found in shared.gates.items()}
    except (ValueError, IndexError):
        return {}
