"""Reads which replica of a sharded program serves which namespaces, for `status` and `explain`.

A set of shards is a group of replicas that divide the member namespaces among themselves. They are the Pods of one of
nsgate's processes, or the Pods of an operator behind the proxy. Each set has a ConfigMap, in which nsgate records the
namespaces that each replica holds.
"""

import time
from typing import NamedTuple

from nsgate.admin.reading.installed import Installed
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.sharding.records import GateRecord, split_entry
from nsgate.deploy.render.manifests import processes

_MAX_RECORD_AGE_SECONDS = 60  # generous, as this compares two machines' clocks


class ShardSet(NamedTuple):
    name: str
    process: str  # the process of nsgate that writes the records
    records: list[GateRecord]  # one from each Pod of that process, with the namespaces that it lets replicas write in

    @property
    def holders(self) -> dict[str, str]:
        """The replica that holds each namespace."""
        holders: dict[str, str] = {}
        for record in self.records:
            holders.update(record.claims)
        return holders


async def read_shards(installed: Installed, config: Config) -> list[ShardSet]:
    """Reads every set of shards that the config calls for. Records that nobody has written lately are left out."""
    oldest = time.time() - _MAX_RECORD_AGE_SECONDS
    shard_sets = []
    for process in processes(config):
        for name in config.shard_maps(process):
            data = await installed.config_map_data(name) or {}
            entries = map(split_entry, data.values())
            records = [GateRecord.decode(text) for written_at, text in entries if written_at > oldest]
            shard_sets.append(ShardSet(name.removeprefix(install.SHARD_MAP_PREFIX), process, records))
    return shard_sets
