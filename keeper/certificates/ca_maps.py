"""Publishes the proxy's CAs in a ConfigMap in the namespace of each ServiceAccount that may use the proxy (viewer).

The ConfigMap has nsgate's CAs twice: alone, and followed by the cluster's CAs. A Pod that `nsgate adopt` has rewritten
mounts the second key, because some of its clients call `kubernetes.default.svc` with the mounted CA, and a volume
cannot join two files.
"""

import re
from datetime import UTC, datetime

from nsgate.certs.publication import annotation_for
from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_bytes
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import MAX_BYTES, Kubeconfig
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install
from nsgate.core.model.authorities import CaSource, ca_source
from nsgate.core.model.status import KeeperProblem
from nsgate.keeper.status.failures import Failures
from nsgate.keeper.term import Term

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_REREAD_SECONDS = 60  # no event tells the keeper that the kubelet has replaced its CA file


def cluster_cas(kubeconfig: Kubeconfig) -> str:
    """The certificates by which the keeper trusts the API server. In a Pod, those are `kube-root-ca.crt`."""
    content = read_bytes(kubeconfig.ca_file, MAX_BYTES) if kubeconfig.ca_file else kubeconfig.ca
    # A file that a kubeconfig names may hold a private key too.
    return "".join(f"{certificate.decode()}\n" for certificate in _CERTIFICATE.findall(content))


class CaMaps:
    """Watches the object that holds nsgate's CAs and the published ConfigMaps, while any scope has viewers."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._bundle: str | None = None  # nsgate's CAs, once their source has been read
        self._config_maps: Store[Json] = Store(lambda config_map: config_map)
        self._config_maps.settled.connect(self.review_all)
        self._failures: Failures[str] = Failures(term.writer, "Certificate", f"publish ConfigMap {install.CA_MAP} in")
        self._queue = WorkQueue(self._publish, self._failures.note, workers=1, ceiling=30)
        self._watches: Supervisor[CaSource] = Supervisor(self._watch, one_at_a_time=True)

    async def run(self) -> None:
        await together(self._watches.run(), self._queue.run())

    def configure(self) -> None:
        """Chooses the object from which the CAs are read, which depends on who issues the certificates."""
        config = self._term.config
        config_map = self._term.process.sources.config_source.config_map
        source = ca_source(config, self._term.process.system_ns, config_map.name, config_map.data or {})
        self._watches.want([source] if config.viewer_namespaces else [])

    def review(self, namespace: str) -> None:
        if namespace in self._term.config.viewer_namespaces:
            self._queue.add(namespace)

    def review_all(self) -> None:
        """Queues every viewer's namespace, and every failing namespace, which may have lost its last viewer."""
        for namespace in (*self._term.config.viewer_namespaces, *self._failures):
            self._queue.add(namespace)

    def problems(self) -> list[KeeperProblem]:
        return self._failures.problems()

    async def _watch(self, source: CaSource) -> None:
        bundles = Store(source.cas_in)

        def take_bundle() -> None:
            self._bundle = bundles.get(source.namespace, source.name)
            self.review_all()

        self._bundle = None
        bundles.settled.connect(take_bundle)
        await together(
            Watcher(self._term.api, Target(source.kind, source.namespace, source.name), bundles).run(),
            Watcher(self._term.api, Target(CONFIG_MAPS, name=install.CA_MAP), self._config_maps).run(),
        )

    async def _publish(self, name: str) -> float | None:
        """Updates one namespace's ConfigMap. Returns the seconds until the next check, or None if it needs none."""
        namespace = self._term.members.get(name)
        takes_writes = namespace is not None and not namespace.terminating
        needs_config_map = takes_writes and name in self._term.config.viewer_namespaces
        if needs_config_map and self._bundle and self._config_maps.ready.is_set():
            await self._store(name, self._bundle)
        self._failures.forget(name)
        return _REREAD_SECONDS if needs_config_map else None

    async def _store(self, namespace: str, bundle: str) -> None:
        """Writes the CAs and the times at which they were added, unless the ConfigMap already has both."""
        stored = self._config_maps.get(namespace, install.CA_MAP)
        with_cluster_cas = bundle.rstrip() + "\n" + cluster_cas(self._term.api.kubeconfig)
        data = {install.CA_KEY: bundle, install.POD_CA_KEY: with_cluster_cas}
        annotations = {install.CA_ADDED_ANNOTATION: annotation_for(bundle, stored, datetime.now(UTC))}
        if stored:
            is_own = install.LABELS.items() <= stored["metadata"].get("labels", {}).items()
            if not is_own:
                raise Problem("someone else's ConfigMap has this name; rename or delete it")
            has_data = data.items() <= stored.get("data", {}).items()
            has_times = annotations.items() <= stored["metadata"].get("annotations", {}).items()
            if has_data and has_times:
                return
        meta = {"name": install.CA_MAP, "labels": install.LABELS, "annotations": annotations}
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}
        await self._term.api.apply(CONFIG_MAPS.path(namespace, install.CA_MAP), manifest)
