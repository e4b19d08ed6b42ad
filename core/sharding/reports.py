"""Reports a sharded operator's replicas and their namespaces, through metrics, log lines and Events."""

import collections
import logging
from collections.abc import Collection, Mapping

from prometheus_client import Counter, Gauge

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, pod_of

log = logging.getLogger("nsgate")
REPLICAS = Gauge("nsgate_shard_replicas", "How many replicas of a sharded operator are alive.", ["shards"])
HELD = Gauge("nsgate_shard_namespaces", "How many namespaces this process holds for a replica.", ["shards", "replica"])
MOVING = Gauge(
    "nsgate_shard_moving_namespaces", "How many namespaces this process is giving up, or waits to take.", ["shards"]
)
OPENED = Counter("nsgate_shard_handovers", "How often this process has given a namespace to a replica.", ["shards"])


class ShardReports:
    """Reports on the shards that are kept in the ConfigMap with the name `config_map`."""

    def __init__(self, api: Api, config_map: str) -> None:
        self._name = config_map.removeprefix(install.SHARD_MAP_PREFIX)
        self._recorder = Recorder(api)
        self._measured_pods: set[str] = set()

    async def run(self) -> None:
        """Writes Events until cancelled, and then removes the gauges."""
        try:
            await self._recorder.run()
        finally:
            self.measure((), {}, 0)
            for gauge in (REPLICAS, MOVING):
                gauge.remove(self._name)

    def measure(self, replicas: Collection[str], held: Mapping[str, str], moving: int) -> None:
        """Sets the gauges. `held` maps each namespace that this process holds to its replica."""
        pods = [pod_of(replica) for namespace, replica in held.items() if namespace != CLUSTER_SCOPED]
        counts = collections.Counter(pods)
        for pod in self._measured_pods - counts.keys():
            HELD.remove(self._name, pod)
        for pod, count in counts.items():
            HELD.labels(self._name, pod).set(count)
        self._measured_pods = set(counts)
        REPLICAS.labels(self._name).set(len(replicas))
        MOVING.labels(self._name).set(moving)

    def count_handovers(self, opened: int) -> None:
        OPENED.labels(self._name).inc(opened)

    def announce_replicas(self, meta: Json, before: list[str], now: list[str], assigned: Mapping[str, str]) -> None:
        """Logs each replica that has joined or left, and posts an Event on the ConfigMap with the metadata `meta`."""
        for replica in sorted(set(before) ^ set(now)):
            if replica in now:
                share = sum(owner == replica for namespace, owner in assigned.items() if namespace != CLUSTER_SCOPED)
                reason = "ReplicaJoined"
                message = f"{pod_of(replica)} has joined, and gets {share} namespaces"
            else:
                reason = "ReplicaLeft"
                message = f"{pod_of(replica)} has left, and {len(now)} replicas remain"
            log.info("shards of %s: %s", self._name, message)
            if meta:  # empty until the ConfigMap exists
                self._recorder.submit(Event(CONFIG_MAPS, meta, reason, message))
