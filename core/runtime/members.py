"""Keeps track of the namespaces that each scope selects (its members) in one cluster.

They change with the Namespaces, the config, and the lists of names that are kept outside the config (live lists). Every
process has a `Members`, and the controller has one more for each remote cluster. The decision about a single namespace
is `nsgate.core.model.membership.is_member`.
"""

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
    """What is cached of a Namespace object."""

    uid: str
    version: str
    labels: Labels
    terminating: bool

    @classmethod
    def of(cls, obj: Json) -> "Namespace":
        meta = obj["metadata"]
        return cls(meta["uid"], meta["resourceVersion"], meta.get("labels") or {}, "deletionTimestamp" in meta)


class Members:
    """The members of every scope, in the cluster that `api` reaches.

    A scope whose live list has never been readable is undecided: it keeps the members that it had, and no process adds
    or removes anything for it.

    - `override` replaces every scope's live list.
    - With `fixed`, Namespaces are not read at all, and those that the config names are taken to exist.
    - `admits` can keep a namespace out of a scope whose rule it meets. By default it follows the status, in which
      the keeper closes a restricted scope to new members while the scope's webhook entry is missing.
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
        # Sent with the scope and the namespace whenever a namespace joins or leaves, also as scopes come and go.
        self.moved: Signal[str, str] = Signal()
        # Sent after a new config or list has been applied to all namespaces.
        self.reviewed: Signal[[]] = Signal()
        self.ready = asyncio.Event()
        self.namespaces = Store(Namespace.of)
        self.override = override
        self.api = api
        self.sources = sources
        self._fixed = fixed
        self._admits = admits or self._keeper_admits
        self._members: dict[str, set[str]] = {}  # by scope

    def of(self, scope: str) -> Set[str]:
        return self._members.get(scope, frozenset())

    def get(self, name: str) -> Namespace | None:
        """The namespace as the cache has it."""
        return self.namespaces.get("", name)

    async def fetch(self, name: str, seconds: float | None = None) -> Namespace | None:
        """The namespace as the API server has it now, which the cache may not know yet."""
        obj = await self.api.get(NAMESPACES.path(name=name), accept=METADATA, seconds=seconds)
        return Namespace.of(obj) if obj else None

    def listed(self, scope: Scope) -> Names | None:
        """The live list that applies to a scope, or None if the scope has none or the list has never been readable."""
        if self.override:
            return self.override
        if scope.namespaces.holding and self._is_remote:
            return Names([])  # the keeper sees only the objects of its own cluster
        return self.sources.readable_lists.get(scope.namespaces.live_list)

    def is_decided(self, scope: Scope) -> bool:
        """False while the scope needs a live list that has never been readable."""
        return not scope.namespaces.live_list or self.listed(scope) is not None

    def judge(self, scope: Scope, name: str, labels: Labels) -> bool:
        """Whether a namespace would be a member with these labels."""
        return self._admits(scope, name) and is_member(scope, name, labels, self.sources.system_ns, self.listed(scope))

    async def run(self) -> None:
        """Follows the config and the namespaces until cancelled."""
        await self.sources.ready.wait()
        with self.sources.changed.connected(self.review_all):
            if self._fixed:
                self.review_all()
                await asyncio.Future()
            with (
                self.namespaces.updated.connected(self._review_namespace),
                self.namespaces.settled.connected(self._review_first_list),
            ):
                await Watcher(self.api, Target(NAMESPACES, metadata_only=True), self.namespaces).run()

    def review_all(self) -> None:
        """Works out every scope's members anew, and announces the differences."""
        if not (self._fixed or self.namespaces.ready.is_set()):
            return
        before = self._members
        self._members = {scope.name: self._find_members(scope) for scope in self.sources.config.scopes}
        self.ready.set()
        for scope in before | self._members:
            for name in before.get(scope, set()) ^ self._members.get(scope, set()):
                self.moved.send(scope, name)
        self.reviewed.send()

    @property
    def _is_remote(self) -> bool:
        return self.api is not self.sources.api

    def _keeper_admits(self, scope: Scope, name: str) -> bool:
        return self._is_remote or self.sources.status.admits(scope, name)

    def _review_first_list(self) -> None:
        if not self.ready.is_set():
            self.review_all()

    def _review_namespace(self, _: str, name: str) -> None:
        """Judges one namespace that has changed. All scopes are updated before any listener hears of a move."""
        if not self.ready.is_set():
            return
        namespace = self.get(name)
        changed_scopes = []
        for scope in self.sources.config.scopes:
            members = self._members[scope.name]
            if namespace is None:
                belongs = False
            elif self.is_decided(scope):
                belongs = self.judge(scope, name, namespace.labels)
            else:
                continue
            if belongs and name not in members:
                members.add(name)
                changed_scopes.append(scope.name)
            elif not belongs and name in members:
                members.remove(name)
                changed_scopes.append(scope.name)
        for scope_name in changed_scopes:
            self.moved.send(scope_name, name)

    def _find_members(self, scope: Scope) -> set[str]:
        if not self.is_decided(scope):
            return set(self.of(scope.name))
        if self._fixed:
            rule = scope.namespaces
            if rule.selector or not rule.patterns:
                return set()  # such a rule cannot be evaluated without reading the Namespaces
            return {name for name in rule.patterns.exact if self.judge(scope, name, {})}
        namespaces = self.namespaces.within("")
        return {name for name, namespace in namespaces.items() if self.judge(scope, name, namespace.labels)}
