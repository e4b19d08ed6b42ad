"""The cached objects of one resource in one scope."""

import asyncio
from collections.abc import Callable, Iterable

from nsgate.controller._entry import Entry, Packer
from nsgate.core.api import Api
from nsgate.core.discovery import Discovery
from nsgate.core.documents import Json
from nsgate.core.errors import Problem
from nsgate.core.mirror import Mirror, key_of
from nsgate.core.reflector import Reflector, Target
from nsgate.core.tasks import Signal, Supervisor

_LISTS_AT_ONCE = 8


class Unsynced(Problem, LookupError):
    """A cache was read before its first list."""


class _Mirror(Mirror[Entry]):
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
        self._mirrors: dict[str, _Mirror] = {}
        self._gate = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._watches: Supervisor[tuple[Target, _Mirror]] = Supervisor(self._watch)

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
        for namespace in list(self._mirrors):
            if selector != self._selector or namespace not in wanted:
                self.set(namespace, False)
        self._selector = selector
        for namespace in wanted:
            self.set(namespace, True)

    def set(self, namespace: str, wanted: bool) -> None:
        if wanted == (namespace in self._mirrors):
            return
        target = Target(self._resource, namespace, labels=self._selector or "", metadata_only=self._metadata_only)
        if wanted:
            mirror = self._mirrors[namespace] = _Mirror(self._packer, self.dropped.send)
        else:
            mirror = self._mirrors.pop(namespace)
        self._watches.set((target, mirror), wanted)

    def covering(self, namespace: str) -> Mirror[Entry] | None:
        """The mirror that holds a namespace's objects, once it has synced."""
        mirror = self._mirrors.get("" if self.is_filtered else namespace)
        return mirror if mirror and mirror.ready.is_set() else None

    async def _watch(self, key: tuple[Target, _Mirror]) -> None:
        target, mirror = key
        first = True

        def settled() -> None:
            nonlocal first
            if first:
                first = False
                self.synced.send(target.namespace)

        with mirror.updated.connected(self.updated.send), mirror.settled.connected(settled):
            await Reflector(self._api, target, mirror, self._discovery, self._gate).run()
