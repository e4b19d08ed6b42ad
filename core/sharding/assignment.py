"""Decides which replica should get which namespace. `handover` says how a namespace then moves there.

The result depends only on the namespaces, the live replicas and their labels, so every process computes the same one.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache

from nsgate.core.kube.selector import Labels, Term
from nsgate.core.model.canaries import Canary

CLUSTER_SCOPED = ""  # is assigned as if it were a namespace, and stands for all objects that are in none


def assign(
    namespaces: Mapping[str, Labels], replicas: Mapping[str, Labels], canaries: Sequence[Canary] = ()
) -> dict[str, str]:
    """Maps each namespace to a replica. Both are given by name, with their labels.

    A canary's replicas get the canary's namespaces, and get others only if no other replica is left.
    """
    if not replicas:
        return {}
    canary_groups = []
    canary_replicas: set[str] = set()
    for canary in canaries:
        group = tuple(replica for replica, labels in replicas.items() if _matches(canary.pods, labels))
        if group:
            canary_groups.append((canary.namespaces, group))
            canary_replicas.update(group)
    ordinary_replicas = tuple(replica for replica in replicas if replica not in canary_replicas)
    default_group = ordinary_replicas or tuple(replicas)

    def candidates(namespace: str, labels: Labels) -> tuple[str, ...]:
        if namespace != CLUSTER_SCOPED:
            for selector, group in canary_groups:
                if _matches(selector, labels):
                    return group
        return default_group

    return {namespace: _winner(namespace, candidates(namespace, labels)) for namespace, labels in namespaces.items()}


def _matches(selector: Sequence[Term], labels: Labels) -> bool:
    return all(term.matches(labels) for term in selector)


@lru_cache(1 << 15)
def _winner(namespace: str, replicas: tuple[str, ...]) -> str:
    """Picks a replica by rendezvous hashing.

    A replica's score for a namespace depends on no other replica, so one that comes or goes moves only its own share.
    """
    return max(replicas, key=lambda replica: hashlib.sha256(f"{replica} {namespace}".encode()).digest())


def pod_of(replica: str) -> str:
    """The Pod's name in a replica's name, which is POD/UID."""
    return replica.partition("/")[0]
