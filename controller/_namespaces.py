"""Calling `joined` and `left`."""

import logging
from collections.abc import Callable, Collection

from nsgate.controller._context import Context, Key
from nsgate.controller._handlers import Handlers
from nsgate.controller._metrics import measure
from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.kube.errors import Forbidden
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.runtime.served import Served

log = logging.getLogger("nsgate")
_Place = tuple[str, str]  # scope, namespace


class NamespaceCalls:
    """The two take turns for each namespace. This outlives a term of leadership, as a dispatcher does."""

    def __init__(self, served: Served, handlers: Handlers, context: Callable[[Key], Context]) -> None:
        self.queue = WorkQueue(self._call, self._failed, workers=1, ceiling=300)
        self._served, self._handlers, self._context = served, handlers.namespaces, context
        self._scopes: Collection[str] = ()
        self._joined: dict[_Place, str] = {}  # with the namespace's uid
        measure(self.queue, (each.name for each in self._handlers.values()))

    def configure(self, scopes: Collection[str], workers: int) -> None:
        self._scopes = scopes
        self.queue.resize(workers)
        for place in {*self._joined, *((scope, name) for scope in scopes for name in self._served.of(scope))}:
            self.review(*place)

    def review(self, scope: str, namespace: str) -> None:
        if self._handlers:
            self.queue.add((scope, namespace))

    async def _call(self, place: _Place) -> float | None:
        scope, namespace = place
        if self._served.is_elsewhere(scope, namespace):
            self._joined.pop(place, None)
            return None
        found = self._served.members.get(namespace)
        uid = (found.uid if found else "") if scope in self._scopes and namespace in self._served.of(scope) else None
        if self._joined.get(place) == uid:
            return None
        if handler := self._handlers.get("left" if place in self._joined else "joined"):
            key = Key(self._served.cluster, scope, "namespaces", namespace, namespace)
            with self._served.working(namespace):
                await handler(namespace, self._context(key))
        if self._joined.pop(place, None) is None and uid is not None:
            self._joined[place] = uid
        return 0

    def _failed(self, place: _Place, error: BaseException) -> None:
        level = (
            logging.DEBUG
            if isinstance(error, Unsynced)
            else logging.WARNING
            if isinstance(error, Forbidden)
            else logging.ERROR
        )
        trace = None if isinstance(error, Problem) else error
        log.log(level, "scope %s, namespace %s will be tried again: %s", *place, error, exc_info=trace)
