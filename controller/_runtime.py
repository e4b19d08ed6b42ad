"""The dispatchers of one cluster, kept in step with the config."""

import asyncio
import builtins
import logging
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nsgate.controller._dispatcher import Dispatcher
from nsgate.controller._handlers import ANY_RESOURCE, Handlers, Key
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.tasks import Supervisor
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.cache import Unsynced
from nsgate.core.kube.entry import Entry
from nsgate.core.kube.store import Store
from nsgate.core.model.config import Scope
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

log = logging.getLogger("nsgate")


class Runtime:
    def __init__(self, process: Process, served: ServedNamespaces, handlers: Handlers) -> None:
        self.served = served
        self.dispatchers: dict[tuple[str, str], Dispatcher] = {}
        self._process, self._handlers = process, handlers
        self._running: Supervisor[Dispatcher] = Supervisor(Dispatcher.run)
        self._retired: asyncio.Event | None = None

    async def retire(self) -> None:
        """During a term: reports every object as having left."""
        self._retired = asyncio.Event()
        self._configure()
        await self._retired.wait()

    async def term(self) -> None:
        """Watches and calls handlers until cancelled."""
        await self.served.members.ready.wait()
        with self.served.members.reviewed.connected(self._configure), self.served.moved.connected(self._review):
            self._configure()
            await self._running.run()

    def _scopes(self) -> list[Scope]:
        config, handlers = self._process.sources.config, self._handlers
        if self._retired:
            return []
        try:
            scopes = [config.scope(handlers.scope)] if handlers.scope else list(config.scopes)
        except Problem as error:
            log.warning("nothing is served: %s", error)
            return []
        if ANY_RESOURCE in handlers.resources:
            return scopes
        known = {resource.name for scope in scopes for resource in scope.resources}
        for resource in sorted(handlers.resources - known):
            log.warning("the handlers for %s are idle until the scope's resources list it", resource)
        return [scope for scope in scopes if any(each.name in handlers.resources for each in scope.resources)]

    def _configure(self) -> None:
        wanted = {(scope.name, resource.name): scope for scope in self._scopes() for resource in scope.resources}
        for key in wanted.keys() - self.dispatchers.keys():
            self.dispatchers[key] = Dispatcher(self.served, *key, self._handlers, lambda at: _Context(at, self))
            self.dispatchers[key].emptied.connect(self._drop_finished)
        for key, dispatcher in self.dispatchers.items():
            dispatcher.configure(wanted.get(key), self._process.workers)
        self._drop_finished()

    def _drop_finished(self) -> None:
        self.dispatchers = {
            key: dispatcher for key, dispatcher in self.dispatchers.items() if not dispatcher.is_finished
        }
        self._running.want(self.dispatchers.values())
        if self._retired and not self.dispatchers:
            self._retired.set()

    def _review(self, scope: str, namespace: str) -> None:
        for key, dispatcher in self.dispatchers.items():
            if key[0] == scope:
                dispatcher.review(namespace)


class _Prefixed(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return f"{(self.extra or {})['object']}: {msg}", kwargs


@dataclass(frozen=True, slots=True)
class _Context:
    key: Key
    _runtime: Runtime

    @property
    def cluster(self) -> str:
        return self.key.cluster

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        name = f"{self.key.resource} {self.key.namespace}/{self.key.name}"
        return _Prefixed(logging.getLogger("nsgate.handlers"), {"object": name})

    @property
    def client(self) -> "ApiClient":
        return self._runtime.served.api.client()

    def get(self, resource: str, namespace: str, name: str) -> Json | None:
        store = self._store(resource, namespace)
        entry = store.get(namespace, name) if store else None
        return entry.decode() if entry else None

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Json]:
        self._dispatcher(resource)
        found = []
        for each in [namespace] if namespace is not None else sorted(self._runtime.served.of(self.key.scope)):
            if store := self._store(resource, each):
                found += [entry.decode() for _, entry in sorted(store.within(each).items())]
        return found

    def _dispatcher(self, resource: str) -> Dispatcher:
        if not (dispatcher := self._runtime.dispatchers.get((self.key.scope, resource))):
            raise LookupError(f"scope {quote(self.key.scope)} has no resource {quote(resource)}")
        return dispatcher

    def _store(self, resource: str, namespace: str) -> Store[Entry] | None:
        dispatcher = self._dispatcher(resource)
        if namespace not in self._runtime.served.of(self.key.scope):
            return None
        if not (store := dispatcher.cache.covering(namespace)):
            raise Unsynced(f"the cache of {resource} in {namespace} has not synced yet")
        return store
