"""The metrics, log lines and Events of one set of shards."""

import logging
from collections import Counter as Tally
from collections.abc import Collection, Mapping

from prometheus_client import Counter, Gauge

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, pod_of

log = logging.getLogger("nsgate")
REPLICAS = Gauge("nsgate_shard_replicas", "Live replicas.", ["shards"])
HELD = Gauge("nsgate_shard_namespaces", "Namespaces that this process holds for a replica.", ["shards", "replica"])
MOVING = Gauge("nsgate_shard_moving_namespaces", "Those that it is closing, or waits for.", ["shards"])
OPENED = Counter("nsgate_shard_handovers", "Times that it has opened a namespace for a replica.", ["shards"])


class ShardReports:
    def __init__(self, api: Api, config_map: str) -> None:
        self._name = config_map.removeprefix(install.SHARD_MAP_PREFIX)
        self._recorder = Recorder(api)
        self._pods: set[str] = set()

    def measure(self, replicas: Collection[str], held: Mapping[str, str], moving: int) -> None:
        counts = Tally(pod_of(replica) for name, replica in held.items() if name != CLUSTER_SCOPED)
        for pod in self._pods - counts.keys():
            HELD.remove(self._name, pod)
        for pod, count in counts.items():
            HELD.labels(self._name, pod).set(count)
        self._pods = set(counts)
        REPLICAS.labels(self._name).set(len(replicas))
        MOVING.labels(self._name).set(moving)

    def count(self, opened: int) -> None:
        OPENED.labels(self._name).inc(opened)

    def tell(self, config_map: Json, before: list[str], now: list[str], assigned: Mapping[str, str]) -> None:
        for replica in sorted({*before} ^ {*now}):
            if replica in now:
                share = sum(each == replica for name, each in assigned.items() if name != CLUSTER_SCOPED)
                reason, message = "ReplicaJoined", f"{pod_of(replica)} has joined, and gets {share} namespaces"
            else:
                reason, message = "ReplicaLeft", f"{pod_of(replica)} has left, and {len(now)} replicas remain"
            log.info("shards of %s: %s", self._name, message)
            if config_map:
                self._recorder.submit(Event(CONFIG_MAPS, config_map, reason, message))

    async def run(self) -> None:
        try:
            await self._recorder.run()
        finally:
            self.measure((), {}, 0)
            for gauge in (REPLICAS, MOVING):
                gauge.remove(self._name)
