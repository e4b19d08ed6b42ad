"""Which replica gets which namespace, and what is stored about that. `handover` says how one moves."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Self

import msgspec
import zstandard

from nsgate.core.kube.selector import Labels
from nsgate.core.model.canaries import Canary

CLUSTER_SCOPED = ""  # stands among the namespaces for all that is in none
_MAX_BYTES = 64 << 20


def assign(
    namespaces: Mapping[str, Labels], replicas: Mapping[str, Labels], canaries: Sequence[Canary] = ()
) -> dict[str, str]:
    """Each namespace's replica. A canary's replicas get its namespaces, and others only if nobody else is left."""
    groups = [
        (each.namespaces, tuple(name for name, pod in replicas.items() if all(t.matches(pod) for t in each.pods)))
        for each in canaries
    ]
    rest = tuple(name for name in replicas if all(name not in group for _, group in groups)) or tuple(replicas)

    def candidates(namespace: str, labels: Labels) -> tuple[str, ...]:
        for terms, group in groups:
            if group and namespace != CLUSTER_SCOPED and all(term.matches(labels) for term in terms):
                return group
        return rest

    return {name: _winner(name, candidates(name, labels)) for name, labels in namespaces.items()} if replicas else {}


@lru_cache(1 << 15)
def _winner(namespace: str, replicas: tuple[str, ...]) -> str:
    """Rendezvous hashing: a pair's score depends on no other replica, so one that comes or goes moves only its own."""
    return max(replicas, key=lambda replica: hashlib.sha256(f"{replica} {namespace}".encode()).digest())


def pod_of(replica: str) -> str:
    """A replica is named POD/UID."""
    return replica.partition("/")[0]


class Signs(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one gate knows of a replica's life."""

    present: bool = False  # it has a watch open, or has just closed one or renewed its Lease
    elects: bool = False  # it has asked for a Lease
    leads: bool = False  # that Lease is held, and has not run out
    leases: dict[str, str] = {}  # the path and the uid of each, for whichever gate outlives it


class Record(msgspec.Struct):
    """What one gate stores in the ConfigMap of its shards. `shard_map` says under which keys."""

    replicas: dict[str, Signs] = {}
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


def live(records: Iterable[Record]) -> list[str]:
    """A replica's Lease and its watches may pass different gates."""
    known: dict[str, list[Signs]] = {}
    for record in records:
        for replica, signs in record.replicas.items():
            known.setdefault(replica, []).append(signs)
    return sorted(
        replica
        for replica, signs in known.items()
        if any(each.present for each in signs)
        and (any(each.leads for each in signs) or not any(each.elects for each in signs))
    )
