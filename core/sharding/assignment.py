"""Which replica gets which namespace, and what is stored about that. `handover` says how one moves."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache

from nsgate.core.kube.selector import Labels
from nsgate.core.model.canaries import Canary

CLUSTER_SCOPED = ""  # stands among the namespaces for all that is in none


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
