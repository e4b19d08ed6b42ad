"""The cache from which the controller and the decorator read the objects of one resource.

A cache either watches the whole cluster, or runs one ordinary watcher and one store for each namespace that it is told
to follow. Those namespaces can change at any time. Their watches share a few HTTP/2 connections.
"""

import asyncio
from collections.abc import Iterable

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal, Supervisor
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.client.transport import offering_http2, tls_context
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.watch.entry import Entry, Packer, skim
from nsgate.core.kube.watch.watcher import Target, Watcher, WatcherOptions
from nsgate.core.kube.watch.write_through import Index, WriteThroughStore

__all__ = ["Cache", "Unsynced", "WriteThroughStore"]

_ALL_NAMESPACES = ""
_LISTS_AT_ONCE = 8
# How long a busy connection pauses to read events in batches. The proxy pauses less, as writes wait for its events.
_GATHER_SECONDS = 0.04


class Unsynced(Problem, LookupError):
    """A cache was read before its first list was complete."""


class Cache:
    """Holds the objects of one resource. It is empty until `follow` says which objects to hold.

    Without `multiplexed`, each watch has a connection of its own.
    """

    def __init__(
        self, api: Api, discovery: Discovery, resource: str, *, metadata_only: bool = False, multiplexed: bool = True
    ) -> None:
        # `replaced` and `updated` pass on the signals of the same names from all the stores.
        self.replaced: Signal[str, str, Entry | None, Entry | None] = Signal()
        self.updated: Signal[str, str] = Signal()
        # `dropped` is sent the namespace, name and uid of each DELETED event.
        self.dropped: Signal[str, str, str] = Signal()
        # `synced` is sent a namespace once its first list is complete, or "" for the whole cluster.
        self.synced: Signal[str] = Signal()
        self.indexes: dict[object, Index] = {}  # must be filled before the first call of `follow`
        self._api = api
        self._discovery = discovery
        self._resource = resource
        self._metadata_only = metadata_only
        self._packer = Packer()
        self._selector: str | None = None
        self._stores: dict[str, WriteThroughStore] = {}  # by namespace
        self._watches: Supervisor[tuple[Target, WriteThroughStore]] = Supervisor(self._watch)
        self._multiplexer = None
        if multiplexed:
            self._multiplexer = Multiplexer(api, offering_http2(tls_context(api.kubeconfig)), _GATHER_SECONDS)
        self._watcher_options = WatcherOptions(asyncio.Semaphore(_LISTS_AT_ONCE), self._multiplexer, skim)

    @property
    def is_cluster_wide(self) -> bool:
        """Whether one watch covers all namespaces."""
        return _ALL_NAMESPACES in self._stores

    async def run(self) -> None:
        """Runs the watchers until it is cancelled, and then empties the cache."""
        try:
            await self._watches.run()
        finally:
            self.follow(None, ())
            if self._multiplexer:
                self._multiplexer.close()

    def follow(self, selector: str | None, namespaces: Iterable[str] | None) -> None:
        """From now on, holds what the label selector matches in these namespaces. For both, None means all."""
        wanted = {_ALL_NAMESPACES} if namespaces is None else set(namespaces)
        for namespace in list(self._stores):
            if selector != self._selector or namespace not in wanted:
                self.set(namespace, False)
        self._selector = selector
        for namespace in wanted:
            self.set(namespace, True)

    def set(self, namespace: str, wanted: bool) -> None:
        """Starts or stops following one namespace. When it stops, its objects are dropped and no signal is sent."""
        is_followed = namespace in self._stores
        if wanted == is_followed:
            return
        if wanted:
            store = WriteThroughStore(self._packer, self.dropped.send, self.indexes)
            self._stores[namespace] = store
        else:
            store = self._stores.pop(namespace)
        target = Target(self._resource, namespace, labels=self._selector or "", metadata_only=self._metadata_only)
        self._watches.set((target, store), wanted)

    def store_for(self, namespace: str) -> WriteThroughStore | None:
        """Returns the store that holds a namespace's objects, or None if there is none or it has not synced yet."""
        store = self._stores.get(_ALL_NAMESPACES) or self._stores.get(namespace)
        return store if store and store.ready.is_set() else None

    async def _watch(self, key: tuple[Target, WriteThroughStore]) -> None:
        """Keeps one store up to date, and passes its signals on."""
        target, store = key
        has_synced = False

        def announce_first_sync() -> None:
            nonlocal has_synced
            if not has_synced:
                has_synced = True
                self.synced.send(target.namespace)

        with (
            store.replaced.connected(self.replaced.send),
            store.updated.connected(self.updated.send),
            store.settled.connected(announce_first_sync),
        ):
            await Watcher(self._api, target, store, self._discovery, self._watcher_options).run()
