"""Publishing the CAs in each viewer's namespace, for its Pods to trust the proxy by.

The ConfigMap has nsgate's CAs twice: alone, and followed by the cluster's. An adopted Pod mounts the second, because
some of its clients call `kubernetes.default.svc` with the mounted CA, and a volume cannot join two files.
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
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.failures import Failures
from nsgate.keeper.status_writer import StatusWriter

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_REREAD_SECONDS = 60  # no event tells the keeper that the kubelet has replaced its CA file


def cluster_cas(kubeconfig: Kubeconfig) -> str:
    """The certificates by which the keeper trusts the API server. In a Pod, those are `kube-root-ca.crt`."""
    content = read_bytes(kubeconfig.ca_file, MAX_BYTES) if kubeconfig.ca_file else kubeconfig.ca
    # A file that a kubeconfig names may hold a private key too.
    return "".join(f"{certificate.decode()}\n" for certificate in _CERTIFICATE.findall(content))


class CaMaps:
    def __init__(self, process: Process, members: Members, writer: StatusWriter) -> None:
        self._api, self._sources, self._members = process.api, process.sources, members
        self._bundle: str | None = None  # the CAs, once their source has been read
        self._maps: Store[Json] = Store(lambda obj: obj)
        self._failures: Failures[str] = Failures(writer, "Certificate", f"publish ConfigMap {install.CA_MAP} in")
        self._queue = WorkQueue(self._publish, self._failures.note, workers=1, ceiling=30)
        self._watches: Supervisor[CaSource] = Supervisor(self._follow, one_at_a_time=True)
        self._maps.settled.connect(self._review_all)

    async def run(self) -> None:
        with (
            self._sources.refreshed.connected(self._choose_source),
            self._sources.changed.connected(self._review_all),
            self._members.namespaces.updated.connected(self._note),
        ):
            self._choose_source()
            await together(self._watches.run(), self._queue.run())

    def _choose_source(self) -> None:
        config, config_map = self._sources.config, self._sources.config_source.config_map
        source = ca_source(config, self._sources.system_ns, config_map.name, config_map.data or {})
        self._watches.want([source] if config.viewer_namespaces else [])

    async def _follow(self, source: CaSource) -> None:
        bundles = Store(source.cas_in)

        def take_bundle() -> None:
            self._bundle = bundles.get(source.namespace, source.name)
            self._review_all()

        self._bundle = None
        bundles.settled.connect(take_bundle)
        await together(
            Watcher(self._api, Target(source.kind, source.namespace, source.name), bundles).run(),
            Watcher(self._api, Target(CONFIG_MAPS, name=install.CA_MAP), self._maps).run(),
        )

    def _note(self, _: str, namespace: str) -> None:
        if namespace in self._sources.config.viewer_namespaces:
            self._queue.add(namespace)

    def _review_all(self) -> None:
        for namespace in (*self._sources.config.viewer_namespaces, *self._failures.reports):
            self._queue.add(namespace)

    async def _publish(self, namespace: str) -> float | None:
        """Returns the seconds after which to look at the namespace again."""
        bundle, found = self._bundle, self._members.get(namespace)
        wanted = namespace in self._sources.config.viewer_namespaces and found and not found.terminating
        if wanted and bundle and self._maps.ready.is_set():
            await self._store(namespace, bundle)
        self._failures.forget(namespace)
        return _REREAD_SECONDS if wanted else None

    async def _store(self, namespace: str, bundle: str) -> None:
        """Writes the CAs and the times at which they were added, unless the ConfigMap already has both."""
        stored = self._maps.get(namespace, install.CA_MAP)
        with_cluster_cas = bundle.rstrip() + "\n" + cluster_cas(self._api.kubeconfig)
        data = {install.CA_KEY: bundle, install.POD_CA_KEY: with_cluster_cas}
        annotations = {install.CA_ADDED_ANNOTATION: annotation_for(bundle, stored, datetime.now(UTC))}
        if stored:
            if not install.LABELS.items() <= stored["metadata"].get("labels", {}).items():
                raise Problem("someone else's has this name; rename or delete it")
            has_data = data.items() <= stored.get("data", {}).items()
            has_times = annotations.items() <= stored["metadata"].get("annotations", {}).items()
            if has_data and has_times:
                return
        meta = {"name": install.CA_MAP, "labels": install.LABELS, "annotations": annotations}
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}
        await self._api.apply(CONFIG_MAPS.path(namespace, install.CA_MAP), manifest)
