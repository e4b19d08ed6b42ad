"""The live membership of every scope in one cluster."""

import asyncio
from collections.abc import Callable, Set
from typing import NamedTuple

from nsgate.core.base.tasks import Signal
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA, Api
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.kube.selector import Labels
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.membership import is_member
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.sources import Sources


class Namespace(NamedTuple):
    uid: str
    version: str
    labels: Labels
    terminating: bool

    @classmethod
    def of(cls, obj: Json) -> "Namespace":
        meta = obj["metadata"]
        return cls(meta["uid"], meta["resourceVersion"], meta.get("labels") or {}, "deletionTimestamp" in meta)


class Members:
    """`moved` is sent the scope and the namespace whenever one joins or leaves, also as scopes come and go.

    A scope whose live list has never been readable is undecided: it keeps the members it had, and no
    process adds or removes anything for it. `override` replaces every scope's live list, and `admits` narrows
    every scope. With `fixed`, namespaces are not read at all, and those that the config names are taken to exist.
    """

    def __init__(
        self,
        api: Api,
        sources: Sources,
        *,
        override: Names | None = None,
        fixed: bool = False,
        admits: Callable[[Scope, str], bool] | None = None,
    ) -> None:
        self.moved: Signal[str, str] = Signal()
        self.reviewed: Signal[[]] = Signal()  # after a new config or list has been applied
        self.ready = asyncio.Event()
        self.namespaces = Store(Namespace.of)
        self.override = override
        self._api, self._sources, self._fixed = api, sources, fixed
        self._members: dict[str, set[str]] = {}
        self._admits = admits or (lambda *each: api is not sources.api or sources.status.admits(*each))

    def of(self, scope: str) -> Set[str]:
        return self._members.get(scope, frozenset())

    def get(self, name: str) -> Namespace | None:
        return self.namespaces.get("", name)

    async def fetch(self, name: str, seconds: float | None = None) -> Namespace | None:
        """The namespace as it is now, which the cache may not know yet."""
        obj = await self._api.get(NAMESPACES.path(name=name), accept=METADATA, seconds=seconds)
        return Namespace.of(obj) if obj else None

    def listed(self, scope: Scope) -> Names | None:
        if scope.namespaces.holding and self._api is not self._sources.api:
            return self.override or Names([])  # the keeper sees only the objects of its own cluster
        return self.override or self._sources.readable_lists.get(scope.namespaces.live_list)

    def is_decided(self, scope: Scope) -> bool:
        return not scope.namespaces.live_list or self.listed(scope) is not None

    def judge(self, scope: Scope, name: str, labels: Labels) -> bool:
        allowed = self._admits(scope, name)
        return allowed and is_member(scope, name, labels, self._sources.system_ns, self.listed(scope))

    async def run(self) -> None:
        await self._sources.ready.wait()
        with self._sources.changed.connected(self.review_all):
            if self._fixed:
                self.review_all()
                await asyncio.Future()
            with self.namespaces.updated.connected(self._review), self.namespaces.settled.connected(self._start):
                await Watcher(self._api, Target(NAMESPACES, metadata_only=True), self.namespaces).run()

    def _start(self) -> None:
        if not self.ready.is_set():
            self.review_all()

    def _review(self, _: str, name: str) -> None:
        if not self.ready.is_set():
            return
        found = self.get(name)
        moved = []
        for scope in self._sources.config.scopes:
            members = self._members[scope.name]
            wanted = found is not None and (
                self.judge(scope, name, found.labels) if self.is_decided(scope) else name in members
            )
            if wanted != (name in members):
                members.symmetric_difference_update([name])
                moved.append(scope.name)
        for each in moved:
            self.moved.send(each, name)

    def review_all(self) -> None:
        if not (self._fixed or self.namespaces.ready.is_set()):
            return
        before = self._members
        self._members = {scope.name: self._find(scope) for scope in self._sources.config.scopes}
        self.ready.set()
        for scope in before | self._members:
            for name in before.get(scope, set()) ^ self._members.get(scope, set()):
                self.moved.send(scope, name)
        self.reviewed.send()

    def _find(self, scope: Scope) -> set[str]:
        if not self.is_decided(scope):
            return set(self.of(scope.name))
        if self._fixed:
            patterns = scope.namespaces.patterns
            named = patterns.exact if patterns and not scope.namespaces.selector else ()
            return {name for name in named if self.judge(scope, name, {})}
        return {name for name, ns in self.namespaces.within("").items() if self.judge(scope, name, ns.labels)}
