"""Which namespaces of one cluster are served."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Set
from contextlib import AbstractContextManager, nullcontext

from nsgate.core.base.tasks import Signal
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.discovery import Discovery
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.sources import Sources

_LINGER_SECONDS = 10
_NOTHING = nullcontext()


class Served(ABC):
    """The namespaces that a process works in. `moved` is sent a scope and a namespace that comes or goes."""

    is_sharded = False

    def __init__(self, cluster: str, api: Api, members: Members, discovery: Discovery, *, tags: bool) -> None:
        self.moved: Signal[str, str] = Signal()
        self.cluster, self.api, self.members, self.discovery, self.tags = cluster, api, members, discovery, tags

    @abstractmethod
    def of(self, scope: str) -> Set[str]: ...

    def is_tagged(self, scope: Scope, resource: str) -> bool:
        return self.tags and resource in scope.tagged

    def is_deleted(self, namespace: str) -> bool:
        return self.members.namespaces.ready.is_set() and self.members.get(namespace) is None

    def is_elsewhere(self, scope: str, namespace: str) -> bool:
        """Whether it is another replica's, or about to be. No work may start there, and nothing has left the scope."""
        return False

    def working(self, namespace: str) -> AbstractContextManager[None]:
        """Around all that may write there."""
        return _NOTHING


class ServedNamespaces(Served):
    """A scope serves its members, and the namespaces that the keeper holds.

    The keeper holds a namespace from when it joins, so none can look as if it were out in the moment
    between its opt-out and the keeper's verdict. One that leaves before that is stored lingers a little.
    """

    def __init__(
        self, cluster: str, api: Api, sources: Sources, members: Members, *, tags: bool = True, drains: bool = True
    ) -> None:
        super().__init__(cluster, api, members, Discovery(api), tags=tags)
        self._sources, self._drains = sources, drains
        self._served: dict[str, set[str]] = {}
        self._held: dict[str, frozenset[str]] = {}
        self._lingering: dict[tuple[str, str], asyncio.TimerHandle] = {}

    def of(self, scope: str) -> Set[str]:
        return self._served.get(scope, frozenset())

    async def run(self) -> None:
        with (
            self.members.moved.connected(self._note_move),
            self.members.reviewed.connected(self._review_held),
            self._sources.status_changed.connected(self._review_held),
        ):
            try:
                await self.members.run()
            finally:
                for timer in self._lingering.values():
                    timer.cancel()

    def _review_held(self) -> None:
        if not self.members.ready.is_set():
            return
        status, before = self._sources.status, self._held
        held = status.held if status.is_written else before
        drained = (scope.name for scope in self._sources.config.scopes if scope.drains and self._drains)
        self._held = {scope: held[scope] for scope in drained if scope in held}
        for scope in before | self._held:
            for name in before.get(scope, frozenset()) ^ self._held.get(scope, frozenset()):
                self._review(scope, name)

    def _note_move(self, scope: str, name: str) -> None:
        known = self._sources.config.by_name.get(scope)
        left = name not in self.members.of(scope) and self.members.get(name)
        if self._drains and known and known.drains and left and name not in self._held.get(scope, ()):
            loop = asyncio.get_running_loop()
            self._lingering[scope, name] = loop.call_later(_LINGER_SECONDS, self._review, scope, name)
        else:
            self._review(scope, name)

    def _review(self, scope: str, name: str) -> None:
        if timer := self._lingering.pop((scope, name), None):
            timer.cancel()
        override = self.members.override
        held = name in self._held.get(scope, ()) and (override is None or override.matches(name))
        if (held or name in self.members.of(scope)) != (name in self.of(scope)):
            self._served.setdefault(scope, set()).symmetric_difference_update([name])
            self.moved.send(scope, name)
