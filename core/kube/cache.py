"""The cached objects of one resource in one scope."""

import asyncio
from collections.abc import Callable, Iterable

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal, Supervisor
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.api import Api
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.entry import Entry, Packer
from nsgate.core.kube.reflector import Reflector, Target
from nsgate.core.kube.store import Store, key_of

_LISTS_AT_ONCE = 8


class Unsynced(Problem, LookupError):
    """A cache was read before its first list."""


class _Store(Store[Entry]):
    def __init__(self, packer: Packer, dropped: Callable[[str, str, str], None]) -> None:
        super().__init__(packer.pack)
        self._dropped = dropped

    def removed(self, obj: Json) -> None:
        self._dropped(*key_of(obj), obj["metadata"].get("uid", ""))
        super().removed(obj)


class Cache:
    """One label-selected watch, or one watch for each namespace.

    `updated` is sent a namespace and a name; `dropped` those and a uid, for a DELETED event; `synced` the
    namespace of a watch that has listed for the first time, "" for all.
    """

    def __init__(self, api: Api, discovery: Discovery, resource: str, *, metadata_only: bool = False) -> None:
        self.updated: Signal[str, str] = Signal()
        self.dropped: Signal[str, str, str] = Signal()
        self.synced: Signal[str] = Signal()
        self._api, self._discovery, self._resource = api, discovery, resource
        self._metadata_only, self._packer = metadata_only, Packer()
        self._selector: str | None = None
        self._stores: dict[str, _Store] = {}
        self._gate = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._watches: Supervisor[tuple[Target, _Store]] = Supervisor(self._watch)

    @property
    def is_filtered(self) -> bool:
        return self._selector is not None

    async def run(self) -> None:
        try:
            await self._watches.run()
        finally:
            self.follow(None, ())

    def follow(self, selector: str | None, namespaces: Iterable[str]) -> None:
        """Watches what `selector` matches anywhere or, without one, everything in `namespaces`."""
        wanted = {""} if selector else set(namespaces)
        for namespace in list(self._stores):
            if selector != self._selector or namespace not in wanted:
                self.set(namespace, False)
        self._selector = selector
        for namespace in wanted:
            self.set(namespace, True)

    def set(self, namespace: str, wanted: bool) -> None:
        if wanted == (namespace in self._stores):
            return
        target = Target(self._resource, namespace, labels=self._selector or "", metadata_only=self._metadata_only)
        if wanted:
            store = self._stores[namespace] = _Store(self._packer, self.dropped.send)
        else:
            store = self._stores.pop(namespace)
        self._watches.set((target, store), wanted)

    def covering(self, namespace: str) -> Store[Entry] | None:
        """The store that holds a namespace's objects, once it has synced."""
        store = self._stores.get("" if self.is_filtered else namespace)
        return store if store and store.ready.is_set() else None

    async def _watch(self, key: tuple[Target, _Store]) -> None:
        target, store = key
        first = True

        def settled() -> None:
            nonlocal first
            if first:
                first = False
                self.synced.send(target.namespace)

        with store.updated.connected(self.updated.send), store.settled.connected(settled):
            await Reflector(self._api, target, store, self._discovery, self._gate).run()
