"""Which remote clusters there are."""

from collections.abc import Collection, Iterator
from functools import partial

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from nsgate.controller._cluster import Cluster, Shared
from nsgate.core.base.logs import CLUSTER, LogOnce
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.kube.kinds import SECRETS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.clusters import SELECTORS, RemoteCluster, read_secret
from nsgate.core.model.config import ClusterSource

_Place = tuple[ClusterSource, str]  # and a namespace


class Fleet(Collector):
    """`added` are the program's own clusters, which beat a Secret of the same name."""

    def __init__(self, shared: Shared, added: dict[str, RemoteCluster], allowed_commands: Collection[str]) -> None:
        self.clusters: dict[str, Cluster] = {}
        self._shared, self._added, self._allowed = shared, added, allowed_commands
        self._secrets: dict[_Place, Store[RemoteCluster]] = {}
        self._shadowed = LogOnce()
        self._watches: Supervisor[_Place] = Supervisor(self._watch)
        self._running = Supervisor(Cluster.run)

    async def run(self) -> None:
        sources = self._shared.process.sources
        await sources.ready.wait()
        REGISTRY.register(self)
        try:
            with sources.changed.connected(self._configure):
                self._configure()
                await together(self._watches.run(), self._running.run())
        finally:
            REGISTRY.unregister(self)
            for cluster in self.clusters.values():
                cluster.stopped.set()

    def describe(self) -> list[GaugeMetricFamily]:
        return []  # claims no names, so that one process may run two controllers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Made afresh at each scrape, so a cluster's series go when it does."""
        up = GaugeMetricFamily(
            "nsgate_cluster_up", "Whether a remote cluster is in order.", labels=["cluster", "reason"]
        )
        led = GaugeMetricFamily("nsgate_cluster_leading", "Whether this replica serves it.", labels=["cluster"])
        for name, cluster in self.clusters.items():
            up.add_metric([name, cluster.reason], cluster.reason == "ok")
            led.add_metric([name], cluster.is_leading)
        yield from (up, led)

    def _configure(self) -> None:
        clusters = self._shared.process.sources.config.clusters
        places = (
            clusters.secret_namespaces(self._shared.process.system_ns)
            if clusters.enabled and self._shared.reads_secrets
            else []
        )
        self._secrets = {place: self._secrets.get(place) or self._new_store(place[0]) for place in places}
        self._watches.want(self._secrets)
        self.review()

    def _new_store(self, source: ClusterSource) -> Store[RemoteCluster]:
        store = Store(partial(read_secret, source, allowed_commands=self._allowed))
        store.settled.connect(self.review)
        return store

    async def _watch(self, place: _Place) -> None:
        target = Target(SECRETS, place[1], labels=SELECTORS[place[0]])
        await Watcher(self._shared.process.api, target, self._secrets[place]).run()

    async def drop(self, name: str) -> None:
        cluster = self.clusters.get(name)
        self.review()
        # A handler that removes its own cluster would be waiting for itself.
        if cluster and not cluster.is_wanted and CLUSTER.get() != name:
            await cluster.stopped.wait()

    def review(self) -> None:
        if not self._shared.process.sources.ready.is_set():
            return
        wanted = dict(self._added)
        for (_, namespace), store in self._secrets.items():
            for secret, remote in sorted(
                (f"{namespace}/{name}", each) for name, each in store.within(namespace).items()
            ):
                if wanted.setdefault(remote.name, remote) != remote:
                    self._shadowed.say(f"Secret {secret} is ignored: another cluster already has its name", secret)
                else:
                    self._shadowed.forget(secret)
        for name in wanted.keys() - self.clusters.keys():
            self.clusters[name] = Cluster(self._shared, wanted[name], self._forget)
        for name, cluster in self.clusters.items():
            cluster.update(wanted.get(name))
        self._running.want(self.clusters.values())

    def _forget(self, cluster: Cluster) -> None:
        del self.clusters[cluster.name]
        self.review()
