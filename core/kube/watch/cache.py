"""The cached objects of one resource in one scope."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal, Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.client.transport import offering_http2, tls_context
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.watch.entry import Entry, Packer, skim
from nsgate.core.kube.watch.splitter import Splitter
from nsgate.core.kube.watch.store import Store, key_of, version_number
from nsgate.core.kube.watch.watcher import Target, Watcher

_LISTS_AT_ONCE = 8
_GATHER_SECONDS = 0.04  # longer than the proxy's, as no fence waits for these events


class Unsynced(Problem, LookupError):
    """A cache was read before its first list."""


Index = Callable[[Entry], Iterable[str]]
_Name = tuple[str, str]


class _Gone(NamedTuple):
    uid: str
    version: int

    def covers(self, uid: str, version: str) -> bool:
        return uid == self.uid or version_number(version) < self.version


class WriteThroughStore(Store[Entry]):
    """Our own writes go in at once, and what the watch still has from before them is passed over."""

    def __init__(
        self, packer: Packer, dropped: Callable[[str, str, str], None], indexes: Mapping[object, Index]
    ) -> None:
        super().__init__(packer.pack)
        self.found: dict[tuple[object, str, str], set[str]] = {}  # by index, namespace and value
        self._dropped, self._indexes = dropped, indexes
        self._indexed: dict[_Name, set[tuple[object, str, str]]] = {}
        self._ahead: dict[_Name, Entry] = {}
        self._deleted: dict[_Name, _Gone] = {}
        self._seen = "0"
        if indexes:
            self.replaced.connect(self._reindex)

    def written(self, obj: Json) -> None:
        entry, stored = self._keep({**obj, "metadata": dict(obj["metadata"])}), self.get(*key_of(obj))
        if entry and version_number(entry.version) > max(
            version_number(self._seen), version_number(stored.version if stored else "")
        ):
            self._ahead[key_of(obj)] = entry
            self._put(*key_of(obj), entry)

    def deleted(self, obj: Json) -> None:
        """`obj` is its last form that we know."""
        stored, gone = (
            self.get(*key_of(obj)),
            _Gone(obj["metadata"]["uid"], version_number(obj["metadata"]["resourceVersion"])),
        )
        if gone.covers(stored.uid, stored.version) if stored else gone.version > version_number(self._seen):
            self._ahead.pop(key_of(obj), None)
            self._deleted[key_of(obj)] = gone
            self._put(*key_of(obj), None)

    def begin(self) -> None:
        super().begin()
        self._ahead, self._deleted = {}, {}

    def synced(self) -> None:
        """The list may be older than what was written while it was read."""
        for (namespace, name), gone in self._deleted.items():
            if (listed := self._incoming.get(namespace, {}).get(name)) and gone.covers(listed.uid, listed.version):
                del self._incoming[namespace][name]
        for (namespace, name), entry in self._ahead.items():
            listed = self._incoming.setdefault(namespace, {}).setdefault(name, entry)
            self._incoming[namespace][name] = max(listed, entry, key=lambda each: version_number(each.version))
        super().synced()

    def changed(self, obj: Json) -> None:
        if not self._is_outdated(obj):
            self._put(*key_of(obj), self._keep(obj))

    def removed(self, obj: Json) -> None:
        self._dropped(*key_of(obj), uid := obj["metadata"].get("uid", ""))
        if not self._is_outdated(obj):
            super().removed(obj)
        if (gone := self._deleted.get(key_of(obj))) and gone.uid == uid:
            del self._deleted[key_of(obj)]

    def _is_outdated(self, obj: Json) -> bool:
        self._seen = obj["metadata"]["resourceVersion"]
        if not (self._ahead or self._deleted):
            return False
        if (ahead := self._ahead.get(key := key_of(obj))) and version_number(self._seen) < version_number(
            ahead.version
        ):
            return True
        self._ahead.pop(key, None)
        return key in self._deleted and self._deleted[key].covers(obj["metadata"].get("uid", ""), self._seen)

    def _reindex(self, namespace: str, name: str, _: Entry | None, new: Entry | None) -> None:
        for place in self._indexed.pop((namespace, name), ()):
            self.found[place].discard(name)
            if not self.found[place]:
                del self.found[place]
        for key, index in self._indexes.items():
            for place in ((key, namespace, value) for value in (index(new) if new else ())):
                self._indexed.setdefault((namespace, name), set()).add(place)
                self.found.setdefault(place, set()).add(name)


class Cache:
    """One label-selected watch, whole or split by namespace, or one watch for each namespace.

    `updated` is sent a namespace and a name; `dropped` those and a uid, for a DELETED event; `synced` the
    namespace of a watch that has listed for the first time, "" for all.
    """

    def __init__(
        self, api: Api, discovery: Discovery, resource: str, *, metadata_only: bool = False, multiplexed: bool = True
    ) -> None:
        self.updated: Signal[str, str] = Signal()
        self.replaced: Signal[str, str, Entry | None, Entry | None] = Signal()
        self.indexes: dict[object, Index] = {}  # to be set before it follows anything
        self.dropped: Signal[str, str, str] = Signal()
        self.synced: Signal[str] = Signal()
        self._api, self._discovery, self._resource = api, discovery, resource
        self._metadata_only, self._packer = metadata_only, Packer()
        self._selector: str | None = None
        self._stores: dict[str, WriteThroughStore] = {}
        self._gate = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._watches: Supervisor[tuple[Target, WriteThroughStore]] = Supervisor(self._watch)
        self._splitter: Splitter | None = None
        self._multiplexer = (
            Multiplexer(api, offering_http2(tls_context(api.kubeconfig)), _GATHER_SECONDS) if multiplexed else None
        )
        self._splitting = Supervisor(Splitter.run)

    @property
    def is_filtered(self) -> bool:
        return self._selector is not None

    @property
    def is_cluster_wide(self) -> bool:
        return "" in self._stores

    async def run(self) -> None:
        try:
            await together(self._watches.run(), self._splitting.run())
        finally:
            self.follow(None, ())
            if self._multiplexer:
                self._multiplexer.close()

    def follow(self, selector: str | None, namespaces: Iterable[str] | None) -> None:
        """Holds what `selector` matches in `namespaces`. None means all."""
        wanted = {""} if namespaces is None else set(namespaces)
        for namespace in list(self._stores):
            if selector != self._selector or namespace not in wanted:
                self.set(namespace, False)
        if selector != self._selector:
            target = Target(self._resource, labels=selector or "", metadata_only=self._metadata_only)
            self._splitter = (
                Splitter(self._api, target, self._discovery, self._multiplexer)
                if selector and "" not in wanted
                else None
            )
            self._splitting.want(filter(None, [self._splitter]))
        self._selector = selector
        for namespace in wanted:
            self.set(namespace, True)

    def set(self, namespace: str, wanted: bool) -> None:
        if wanted == (namespace in self._stores):
            return
        target = Target(self._resource, namespace, labels=self._selector or "", metadata_only=self._metadata_only)
        if wanted:
            store = self._stores[namespace] = WriteThroughStore(self._packer, self.dropped.send, self.indexes)
        else:
            store = self._stores.pop(namespace)
        self._watches.set((target, store), wanted)

    def store_for(self, namespace: str) -> WriteThroughStore | None:
        """The store that holds a namespace's objects, once it has synced."""
        store = self._stores.get("") or self._stores.get(namespace)
        return store if store and store.ready.is_set() else None

    async def _watch(self, key: tuple[Target, WriteThroughStore]) -> None:
        target, store = key
        first = True

        def settled() -> None:
            nonlocal first
            if first:
                first = False
                self.synced.send(target.namespace)

        with (
            store.replaced.connected(self.replaced.send),
            store.updated.connected(self.updated.send),
            store.settled.connected(settled),
        ):
            if self._splitter:
                await self._splitter.feed(target.namespace, store, self._gate)
            else:
                await Watcher(self._api, target, store, self._discovery, self._gate, self._multiplexer, skim).run()
