"""The namespaces that a process works in: those that a scope selects (members), and those still leaving (draining).

The controller, the decorator and the proxy ask a `Served`, and not `Members`, so that an operator can finish its
clean-up after an opt-out. `nsgate.core.sharding` has further subclasses, which narrow that to one replica's share.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Set
from contextlib import AbstractContextManager, nullcontext

from nsgate.core.base.tasks import Signal
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.discovery import Discovery
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.members import Members

_GRACE_SECONDS = 10  # for the keeper to record a namespace that left just after it had joined
_NO_CONTEXT = nullcontext()


class Served(ABC):
    """The namespaces of one cluster that a process works in, for each scope.

    `tags` says that objects in that cluster get tags. Where they do not, every resource is watched per namespace.
    """

    is_sharded = False

    def __init__(self, cluster: str, members: Members, discovery: Discovery, *, tags: bool) -> None:
        # Sent with the scope and the namespace whenever a namespace begins or ceases to be served.
        self.moved: Signal[str, str] = Signal()
        self.cluster = cluster
        self.api: Api = members.api
        self.members = members
        self.discovery = discovery
        self.tags = tags

    @abstractmethod
    def of(self, scope: str) -> Set[str]:
        """The served namespaces of the scope with that name."""

    def is_tagged(self, scope: Scope, resource: str) -> bool:
        """Whether a resource is watched by the scope's tag."""
        return self.tags and resource in scope.tagged

    def is_deleted(self, namespace: str) -> bool:
        """Whether a namespace is known not to exist."""
        return self.members.namespaces.ready.is_set() and self.members.get(namespace) is None

    def is_elsewhere(self, scope: str, namespace: str) -> bool:
        """Whether a namespace belongs to another replica, or is about to.

        No work may start there, but its objects must not be treated as having left the scope.
        """
        return False

    def working(self, namespace: str) -> AbstractContextManager[None]:
        """Wraps any work that may write in a namespace, and keeps the namespace on this replica meanwhile."""
        return _NO_CONTEXT


class ServedNamespaces(Served):
    """Every scope's members, and the namespaces that the keeper records as held in the status.

    The keeper records a namespace as held from when it joins until its drain ends. So after an opt-out the namespace
    stays served, with no gap before the keeper starts the drain. A namespace that opts out before the keeper has
    recorded it stays served for a grace period. With `drains` false, only members are served.
    """

    def __init__(self, cluster: str, members: Members, *, tags: bool = True, drains: bool = True) -> None:
        super().__init__(cluster, members, Discovery(members.api), tags=tags)
        self._sources = members.sources
        self._drains = drains
        self._served: dict[str, set[str]] = {}  # by scope
        self._held: dict[str, frozenset[str]] = {}  # by scope
        self._grace_timers: dict[tuple[str, str], asyncio.TimerHandle] = {}  # by scope and namespace

    def of(self, scope: str) -> Set[str]:
        return self._served.get(scope, frozenset())

    async def run(self) -> None:
        """Runs the members too, and follows them and the status until cancelled."""
        with (
            self.members.moved.connected(self._note_move),
            self.members.reviewed.connected(self._review_held),
            self._sources.status_changed.connected(self._review_held),
        ):
            try:
                await self.members.run()
            finally:
                for timer in self._grace_timers.values():
                    timer.cancel()

    def _review_held(self) -> None:
        """Takes the held namespaces from the status. While the status is missing, keeps the last known ones."""
        if not self.members.ready.is_set():
            return
        before = self._held
        status = self._sources.status
        recorded = status.held if status.is_written else before
        draining_scopes = [scope.name for scope in self._sources.config.scopes if self._drains and scope.drains]
        self._held = {scope: recorded[scope] for scope in draining_scopes if scope in recorded}
        for scope in before | self._held:
            for name in before.get(scope, frozenset()) ^ self._held.get(scope, frozenset()):
                self._review(scope, name)

    def _note_move(self, scope: str, name: str) -> None:
        if self._may_yet_be_held(scope, name):
            loop = asyncio.get_running_loop()
            self._grace_timers[scope, name] = loop.call_later(_GRACE_SECONDS, self._review, scope, name)
        else:
            self._review(scope, name)

    def _may_yet_be_held(self, scope_name: str, name: str) -> bool:
        """Whether a namespace has opted out of a scope that drains, before the keeper has recorded it as held."""
        scope = self._sources.config.by_name.get(scope_name)
        if not (self._drains and scope and scope.drains):
            return False
        has_opted_out = name not in self.members.of(scope_name) and self.members.get(name) is not None
        return has_opted_out and name not in self._held.get(scope_name, ())

    def _review(self, scope: str, name: str) -> None:
        """Begins or ceases to serve a namespace, if that has changed, and ends any grace period of that namespace."""
        if timer := self._grace_timers.pop((scope, name), None):
            timer.cancel()
        override = self.members.override
        is_held = name in self._held.get(scope, ()) and (override is None or override.matches(name))
        should_serve = is_held or name in self.members.of(scope)
        if should_serve == (name in self.of(scope)):
            return
        if should_serve:
            self._served.setdefault(scope, set()).add(name)
        else:
            self._served[scope].remove(name)
        self.moved.send(scope, name)
