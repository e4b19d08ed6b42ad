"""What `nsgate status` says of replicas that divide up namespaces (shards): who has which, the moves and the faults."""

from collections.abc import Iterator

from nsgate.admin.reading.shards import ShardSet
from nsgate.admin.status.findings import Finding
from nsgate.core.base.yamlio import Json
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, pod_of
from nsgate.core.sharding.records import live_replicas


def replica_rows(shard_set: ShardSet) -> Iterator[Json]:
    """Yields a row for each replica that is alive, or that still holds a namespace."""
    holders = shard_set.holders
    alive = live_replicas(shard_set.records)
    for replica in sorted({*alive, *holders.values()}):
        share = sorted(namespace for namespace, holder in holders.items() if holder == replica)
        yield {
            "shards": shard_set.name,
            "replica": pod_of(replica),
            "alive": replica in alive,
            "clusterScoped": CLUSTER_SCOPED in share,
            "namespaces": [namespace for namespace in share if namespace != CLUSTER_SCOPED],
        }


def move_rows(shard_set: ShardSet) -> Iterator[Json]:
    """Yields a row for each namespace that a replica is waiting to take over."""
    holders = shard_set.holders
    awaited: set[tuple[str, str]] = set()
    for record in shard_set.records:
        awaited.update(record.waiting.items())
    for namespace, replica in sorted(awaited):
        holder = holders.get(namespace)
        if holder != replica:
            yield {
                "shards": shard_set.name,
                "moving": "(cluster-scoped)" if namespace == CLUSTER_SCOPED else namespace,
                "from": pod_of(holder) if holder else None,
                "to": pod_of(replica),
            }


def check_shards(shard_sets: list[ShardSet]) -> Iterator[Finding]:
    """Reports each sharded operator or nsgate process with no live replica, and the problems in the shards' records."""
    alive_or_reported = {_program_of(shard_set) for shard_set in shard_sets if live_replicas(shard_set.records)}
    for shard_set in shard_sets:
        program = _program_of(shard_set)
        if program not in alive_or_reported:
            alive_or_reported.add(program)
            yield Finding(f"the shards of {shard_set.name} have no live replica", "see the logs of its Pods")
        problems = {problem for record in shard_set.records for problem in record.problems}
        for problem in sorted(problems):
            yield Finding(f"{shard_set.name}: {problem}", "remove the cause")


def _program_of(shard_set: ShardSet) -> tuple[str, str]:
    """Identifies the operator or nsgate process that a set belongs to. Only one of its sets needs a live replica."""
    if shard_set.process == "proxy":
        return shard_set.process, shard_set.name  # the proxy keeps one set for each sharded operator
    return shard_set.process, ""  # the controller may have a set for each scope
