"""The namespaces that one replica of the controller or the decorator works in, when the replicas split them (shards).

`leadership` makes the `Share`, and tells it of each change. The code that runs handlers and hooks uses it like any
other `Served`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from nsgate.core.base.tasks import Signal
from nsgate.core.kube import lease_times
from nsgate.core.runtime.served import Served, ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED
from nsgate.core.sharding.coordinator import ShardCoordinator

log = logging.getLogger("nsgate")


@dataclass(slots=True)
class _Call:
    """A running call of a handler or a hook."""

    namespace: str
    blocking_since: float | None = None  # when this call was first seen to keep its namespace from moving


class Share(Served):
    """The served namespaces that this replica holds. `scopes` gives the names of the scopes that the process works on.

    A namespace that is moving to another replica stays in the share until the calls in it have ended, so that no call
    sees its cache disappear.
    """

    is_sharded = True

    def __init__(
        self, unsharded: ServedNamespaces, coordinator: ShardCoordinator, scopes: Callable[[], Iterable[str]]
    ) -> None:
        super().__init__(unsharded.cluster, unsharded.members, unsharded.discovery, tags=unsharded.tags)
        # Sent when this replica gains or loses the cluster-scoped objects.
        self.cluster_scoped_moved: Signal[[]] = Signal()
        self.unsharded = unsharded
        self._coordinator = coordinator
        self._gate = coordinator.gate
        self._scopes = scopes
        self._namespaces: dict[str, set[str]] = {}  # by scope
        self._calls: dict[asyncio.Task[Any], _Call] = {}

    def of(self, scope: str) -> Set[str]:
        return self._namespaces.get(scope, frozenset())

    def holds(self, namespace: str) -> bool:
        return namespace in self._gate.held

    def is_elsewhere(self, scope: str, namespace: str) -> bool:
        if self.holds(namespace) and namespace not in self._gate.closing:
            return False
        # A namespace that is served by no replica has left the scope, which is not the same as being elsewhere.
        return namespace == CLUSTER_SCOPED or namespace in self.unsharded.of(scope)

    @contextmanager
    def working(self, namespace: str) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._calls[task] = _Call(namespace)
        try:
            with self._coordinator.writing(namespace):
                yield
        finally:
            del self._calls[task]

    def note_handover(self, namespace: str) -> None:
        """Updates the share after this replica has gained or lost a namespace."""
        self._add_new_scopes()
        if namespace == CLUSTER_SCOPED:
            self.cluster_scoped_moved.send()
            return
        for scope in self._namespaces:
            self.review(scope, namespace)

    def note_renewal(self) -> None:
        """Cancels overdue calls and picks up new scopes. Called at each renewal of the claims, every few seconds."""
        self._cancel_overdue_calls()
        self._add_new_scopes()

    def review(self, scope: str, namespace: str) -> None:
        """Adds a namespace to a scope's share or removes it, by whether it is both held and served now."""
        share = self._namespaces.get(scope)
        if share is None:
            return
        belongs = self.holds(namespace) and namespace in self.unsharded.of(scope)
        if belongs == (namespace in share):
            return
        if belongs:
            share.add(namespace)
        else:
            share.remove(namespace)
        self.moved.send(scope, namespace)

    def _add_new_scopes(self) -> None:
        for scope in set(self._scopes()) - self._namespaces.keys():
            self._namespaces[scope] = set()
            for namespace in self._gate.held:
                if namespace != CLUSTER_SCOPED:
                    self.review(scope, namespace)

    def _cancel_overdue_calls(self) -> None:
        """Cancels the calls that have kept a namespace from moving for too long."""
        now = time.monotonic()
        for task, call in self._calls.items():
            if call.namespace not in self._gate.closing:
                continue
            if call.blocking_since is None:
                call.blocking_since = now
            elif now > call.blocking_since + lease_times.DEADLINE:
                log.warning("cancelling a call that keeps namespace %s from moving to another replica", call.namespace)
                task.cancel()


class Spanning(Served):
    """All served namespaces, for work that cannot be split. The replica with the cluster-scoped objects does it."""

    def __init__(self, share: Share) -> None:
        super().__init__(share.cluster, share.members, share.discovery, tags=share.tags)
        self.moved = share.unsharded.moved
        self._share = share

    def of(self, scope: str) -> Set[str]:
        return self._share.unsharded.of(scope)

    def is_elsewhere(self, scope: str, namespace: str) -> bool:
        return self._share.is_elsewhere(scope, CLUSTER_SCOPED)

    def working(self, namespace: str) -> AbstractContextManager[None]:
        return self._share.working(CLUSTER_SCOPED)
