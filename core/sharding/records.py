"""What one gate stores about its shards."""

import base64
from collections.abc import Iterable
from typing import Self

import msgspec
import zstandard

_MAX_BYTES = 64 << 20


class Liveness(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one gate knows of a replica's life."""

    present: bool = False  # it has a watch open, or has just closed one or renewed its Lease
    elects: bool = False  # it has asked for a Lease
    leads: bool = False  # that Lease is held, and has not run out
    leases: dict[str, str] = {}  # the path and the uid of each, for whichever gate outlives it


class GateRecord(msgspec.Struct):
    """What one gate stores in the ConfigMap of its shards. `shard_map` says under which keys."""

    replicas: dict[str, Liveness] = {}
    claims: dict[str, str] = {}  # namespace to replica
    waiting: dict[str, str] = {}  # the same, for those that it would claim if they were free
    problems: list[str] = []
    stopped: bool = False

    def encode(self) -> str:
        return base64.b64encode(zstandard.compress(msgspec.json.encode(self, order="deterministic"))).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        """A corrupt one is empty."""
        try:
            return msgspec.json.decode(zstandard.decompress(base64.b64decode(text), _MAX_BYTES), type=cls)
        except (ValueError, zstandard.ZstdError, msgspec.DecodeError):
            return cls()


def split_entry(text: str) -> tuple[float, str]:
    """A key holds the time of its writing, a space, and the record."""
    at, _, record = text.partition(" ")
    try:
        return float(at), record
    except ValueError:
        return 0, record


def live_replicas(records: Iterable[GateRecord]) -> list[str]:
    """A replica's Lease and its watches may pass different gates."""
    known: dict[str, list[Liveness]] = {}
    for record in records:
        for replica, signs in record.replicas.items():
            known.setdefault(replica, []).append(signs)
    return sorted(
        replica
        for replica, signs in known.items()
        if any(each.present for each in signs)
        and (any(each.leads for each in signs) or not any(each.elects for each in signs))
    )
