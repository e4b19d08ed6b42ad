"""Calls a controller's `joined` and `left` handlers as one cluster's namespaces enter a scope and finish leaving it."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from nsgate.controller._context import Key
from nsgate.controller._live_context import ClusterAccess, LiveContext
from nsgate.controller._metrics import measure_queue
from nsgate.core.base.queue import WorkQueue
from nsgate.core.kube.errors import Forbidden
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.runtime.reconciler import MAX_RETRY_SECONDS, traceback_for

log = logging.getLogger("nsgate")


class _Membership(NamedTuple):
    scope_name: str
    namespace: str


class NamespaceCalls:
    """Calls `joined` and `left` alternately for each namespace, with one queue for all scopes.

    Like a dispatcher, this object outlives a term of leadership, so a namespace that leaves between two terms is
    reported in the second.
    """

    def __init__(self, access: ClusterAccess) -> None:
        self._access = access
        self._served = access.served
        self._handlers = access.handlers.namespaces
        self._scope_names: Collection[str] = ()
        self._joined_uids: dict[_Membership, str] = {}  # a new uid shows that a namespace was deleted and made again
        self._queue = WorkQueue(self._call_next_handler, self._log_failure, workers=1, ceiling=MAX_RETRY_SECONDS)
        measure_queue(self._queue, [handler.name for handler in self._handlers.values()])

    async def run(self) -> None:
        await self._queue.run()

    def configure(self, scope_names: Collection[str], workers: int) -> None:
        """Follows a new config, by queueing every namespace that has joined or is served now."""
        self._scope_names = scope_names
        self._queue.resize(workers)
        for membership in self._joined_uids:
            self.note_move(*membership)
        for scope_name in scope_names:
            for namespace in self._served.of(scope_name):
                self.note_move(scope_name, namespace)

    def note_move(self, scope_name: str, namespace: str) -> None:
        if self._handlers:
            self._queue.add(_Membership(scope_name, namespace))

    async def _call_next_handler(self, membership: _Membership) -> float | None:
        """Calls `joined` or `left` if the namespace's state differs from what the handlers were last told."""
        scope_name, namespace = membership
        if self._served.is_elsewhere(scope_name, namespace):
            self._joined_uids.pop(membership, None)
            return None
        uid = self._uid_if_served(membership)
        if self._joined_uids.get(membership) == uid:
            return None

        has_joined = membership in self._joined_uids
        handler = self._handlers.get("left" if has_joined else "joined")
        if handler:
            key = Key(self._served.cluster, scope_name, "namespaces", namespace, namespace)
            with self._served.working(namespace):
                await handler(namespace, LiveContext(self._access, key))

        if has_joined:
            del self._joined_uids[membership]
        elif uid is not None:
            self._joined_uids[membership] = uid
        return 0  # queued again at once: a namespace that was replaced gets `left` and then `joined`

    def _uid_if_served(self, membership: _Membership) -> str | None:
        """The uid of a served namespace, or "" if the process does not read Namespaces. None if it is not served."""
        scope_name, namespace = membership
        if scope_name not in self._scope_names or namespace not in self._served.of(scope_name):
            return None
        cached = self._served.members.get(namespace)
        return cached.uid if cached else ""

    def _log_failure(self, membership: _Membership, error: BaseException) -> None:
        if isinstance(error, Unsynced):
            level = logging.DEBUG
        elif isinstance(error, Forbidden):  # the grant may not have taken effect yet
            level = logging.WARNING
        else:
            level = logging.ERROR
        message = "scope %s, namespace %s will be tried again: %s"
        log.log(level, message, *membership, error, exc_info=traceback_for(error))
