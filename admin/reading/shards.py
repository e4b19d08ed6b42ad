"""Who holds which namespaces, by the records of each set of shards."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from nsgate.admin.reading.installed import Installed
from nsgate.admin.status.findings import Finding
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, pod_of
from nsgate.core.sharding.records import GateRecord, live_replicas, split_entry
from nsgate.deploy.render.manifests import processes

_FRESH_SECONDS = 60  # generous, as this compares two machines' clocks
_CLUSTER = "(cluster-scoped)"


class ShardSet(NamedTuple):
    name: str
    process: str
    records: list[GateRecord]

    @property
    def holders(self) -> dict[str, str]:
        return {name: replica for each in self.records for name, replica in each.claims.items()}

    def replicas(self) -> Iterator[Json]:
        holders, alive = self.holders, live_replicas(self.records)
        for replica in sorted({*alive, *holders.values()}):
            share = sorted(name for name, each in holders.items() if each == replica)
            row = {"shards": self.name, "replica": pod_of(replica), "alive": replica in alive}
            yield {**row, "clusterScoped": CLUSTER_SCOPED in share, "namespaces": list(filter(None, share))}

    def moves(self) -> Iterator[Json]:
        holders = self.holders
        for name, replica in sorted({move for each in self.records for move in each.waiting.items()}):
            if holders.get(name) != replica:
                places = {"from": pod_of(holders.get(name, "")) or None, "to": pod_of(replica)}
                yield {"shards": self.name, "moving": name or _CLUSTER, **places}


async def read_shards(installed: Installed, config: Config) -> list[ShardSet]:
    found, since = [], time.time() - _FRESH_SECONDS
    for process in processes(config):
        for name in config.shard_maps(process):
            stored = await installed.api.get(CONFIG_MAPS.path(installed.system_ns, name)) or {}
            records = [
                GateRecord.decode(text) for at, text in map(split_entry, stored.get("data", {}).values()) if at > since
            ]
            found.append(ShardSet(name.removeprefix(install.SHARD_MAP_PREFIX), process, records))
    return found


def shard_problems(found: list[ShardSet]) -> Iterator[Finding]:
    """The controller may have a set for each scope, of which it needs one."""
    alive = {
        (each.process, each.name if each.process == "proxy" else "") for each in found if live_replicas(each.records)
    }
    reported: set[tuple[str, str]] = set()
    for each in found:
        if (key := (each.process, each.name if each.process == "proxy" else "")) not in alive | reported:
            reported.add(key)
            yield Finding(f"the shards of {each.name} have no live replica", "see the logs of its Pods")
        for problem in sorted({problem for record in each.records for problem in record.problems}):
            yield Finding(f"{each.name}: {problem}", "remove the cause")
