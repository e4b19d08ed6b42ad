"""Keeps track of which remote clusters a controller serves, and runs a `ServedCluster` for each.

Clusters come from kubeconfig Secrets in the local cluster, and from `Controller.add_cluster`.
See docs/reference/clusters.md.
"""

from collections.abc import Collection, Iterator
from functools import partial

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from nsgate.controller._served_cluster import FleetSettings, ServedCluster
from nsgate.core.base.logs import CLUSTER, LogOnce
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.kube.kinds import SECRETS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.clusters import SELECTORS, RemoteCluster, read_secret
from nsgate.core.model.config import ClusterSource

_SecretSource = tuple[ClusterSource, str]  # a format of Secrets, and the namespace in which they are watched


class Fleet:
    """The remote clusters of one controller.

    `added_clusters` are those of `Controller.add_cluster`, and win over a Secret that gives the same name.
    `allowed_commands` are the credential commands that `--allow-exec` permits.
    """

    def __init__(
        self, settings: FleetSettings, added_clusters: dict[str, RemoteCluster], allowed_commands: Collection[str]
    ) -> None:
        self.allowed_commands = allowed_commands
        self._settings = settings
        self._process = settings.process
        self._added_clusters = added_clusters
        self._clusters: dict[str, ServedCluster] = {}
        self._secret_stores: dict[_SecretSource, Store[RemoteCluster]] = {}
        self._ignored_secrets_log = LogOnce()
        self._secret_watches: Supervisor[_SecretSource] = Supervisor(self._watch_secrets)
        self._cluster_tasks = Supervisor(ServedCluster.run)

    async def run(self) -> None:
        sources = self._process.sources
        await sources.ready.wait()
        metrics = _ClusterMetrics(self._clusters)
        REGISTRY.register(metrics)
        try:
            with sources.changed.connected(self._follow_config):
                self._follow_config()
                await together(self._secret_watches.run(), self._cluster_tasks.run())
        finally:
            REGISTRY.unregister(metrics)
            for cluster in self._clusters.values():
                cluster.stopped.set()

    def update_clusters(self) -> None:
        """Starts, updates and removes clusters, so that they match the Secrets and the added clusters."""
        if not self._process.sources.ready.is_set():
            return
        wanted = self._wanted_clusters()
        for name in wanted.keys() - self._clusters.keys():
            self._clusters[name] = ServedCluster(self._settings, wanted[name], on_removed=self._forget)
        for name, cluster in self._clusters.items():
            cluster.update(wanted.get(name))
        self._cluster_tasks.want(self._clusters.values())

    async def wait_for_removal(self, name: str) -> None:
        """Stops a cluster that has left `added_clusters` and waits for that, unless a Secret also gives its name."""
        cluster = self._clusters.get(name)
        self.update_clusters()
        if CLUSTER.get() == name:
            return  # a handler that removes its own cluster would wait for itself
        if cluster and not cluster.is_wanted:
            await cluster.stopped.wait()

    def _wanted_clusters(self) -> dict[str, RemoteCluster]:
        """Every cluster by its name. If several give the same name, the first wins."""
        wanted = dict(self._added_clusters)
        for (_, namespace), store in self._secret_stores.items():
            for secret_name, remote in sorted(store.within(namespace).items()):
                secret = f"{namespace}/{secret_name}"
                winner = wanted.setdefault(remote.name, remote)
                if winner == remote:
                    self._ignored_secrets_log.forget(secret)
                else:
                    message = f"Secret {secret} is ignored: another cluster already has its name"
                    self._ignored_secrets_log.say(message, secret)
        return wanted

    def _forget(self, name: str) -> None:
        del self._clusters[name]
        self.update_clusters()

    def _follow_config(self) -> None:
        """Watches the Secrets that the config's `clusters` names. The watches that stay keep their stores."""
        config = self._process.sources.config.clusters
        stores = {}
        if config.enabled and self._settings.reads_secrets:
            for secret_format, namespace in config.secret_namespaces(self._process.system_ns):
                existing = self._secret_stores.get((secret_format, namespace))
                stores[secret_format, namespace] = existing or self._new_store(secret_format)
        self._secret_stores = stores
        self._secret_watches.want(stores)
        self.update_clusters()

    def _new_store(self, secret_format: ClusterSource) -> Store[RemoteCluster]:
        store = Store(partial(read_secret, secret_format, allowed_commands=self.allowed_commands))
        store.settled.connect(self.update_clusters)
        return store

    async def _watch_secrets(self, source: _SecretSource) -> None:
        secret_format, namespace = source
        target = Target(SECRETS, namespace, labels=SELECTORS[secret_format])
        await Watcher(self._process.api, target, self._secret_stores[source]).run()


class _ClusterMetrics(Collector):
    """Builds the metrics afresh at each scrape, so that a removed cluster's series disappear."""

    def __init__(self, clusters: dict[str, ServedCluster]) -> None:
        self._clusters = clusters

    def describe(self) -> list[GaugeMetricFamily]:
        return []  # reserves no metric names, so that one process may run two controllers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily(
            "nsgate_cluster_up",
            "Whether the remote cluster can be served. If not, the label `reason` says why.",
            labels=["cluster", "reason"],
        )
        leading = GaugeMetricFamily(
            "nsgate_cluster_leading", "Whether this replica serves the remote cluster.", labels=["cluster"]
        )
        for name, cluster in self._clusters.items():
            up.add_metric([name, cluster.state], cluster.state == "ok")
            leading.add_metric([name], cluster.is_leading)
        yield from (up, leading)
