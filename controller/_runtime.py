"""The feeds of one cluster, kept in step with the config."""

import asyncio
import builtins
import logging
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nsgate.controller._cache import Unsynced
from nsgate.controller._entry import Entry
from nsgate.controller._feed import Feed
from nsgate.controller._handlers import ANY_RESOURCE, Handlers, Key
from nsgate.controller._view import View
from nsgate.core.config import Scope
from nsgate.core.documents import Json
from nsgate.core.errors import Problem, quote
from nsgate.core.mirror import Mirror
from nsgate.core.process import Process
from nsgate.core.tasks import Supervisor

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

log = logging.getLogger("nsgate")


class Runtime:
    def __init__(self, process: Process, view: View, handlers: Handlers) -> None:
        self.view = view
        self.feeds: dict[tuple[str, str], Feed] = {}
        self._process, self._handlers = process, handlers
        self._running: Supervisor[Feed] = Supervisor(Feed.run)
        self._retired: asyncio.Event | None = None

    async def retire(self) -> None:
        """During a term: reports every object as having left."""
        self._retired = asyncio.Event()
        self._configure()
        await self._retired.wait()

    async def term(self) -> None:
        """Watches and calls handlers until cancelled."""
        await self.view.members.ready.wait()
        with self.view.members.reviewed.connected(self._configure), self.view.moved.connected(self._review):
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
        for key in wanted.keys() - self.feeds.keys():
            self.feeds[key] = Feed(self.view, *key, self._handlers, lambda at: _Context(at, self))
            self.feeds[key].emptied.connect(self._drop_spent)
        for key, feed in self.feeds.items():
            feed.configure(wanted.get(key), self._process.workers)
        self._drop_spent()

    def _drop_spent(self) -> None:
        self.feeds = {key: feed for key, feed in self.feeds.items() if not feed.is_spent}
        self._running.want(self.feeds.values())
        if self._retired and not self.feeds:
            self._retired.set()

    def _review(self, scope: str, namespace: str) -> None:
        for key, feed in self.feeds.items():
            if key[0] == scope:
                feed.review(namespace)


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
        return self._runtime.view.api.client()

    def get(self, resource: str, namespace: str, name: str) -> Json | None:
        mirror = self._mirror(resource, namespace)
        entry = mirror.get(namespace, name) if mirror else None
        return entry.decode() if entry else None

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Json]:
        self._feed(resource)
        found = []
        for each in [namespace] if namespace is not None else sorted(self._runtime.view.served(self.key.scope)):
            if mirror := self._mirror(resource, each):
                found += [entry.decode() for _, entry in sorted(mirror.within(each).items())]
        return found

    def _feed(self, resource: str) -> Feed:
        if not (feed := self._runtime.feeds.get((self.key.scope, resource))):
            raise LookupError(f"scope {quote(self.key.scope)} has no resource {quote(resource)}")
        return feed

    def _mirror(self, resource: str, namespace: str) -> Mirror[Entry] | None:
        feed = self._feed(resource)
        if namespace not in self._runtime.view.served(self.key.scope):
            return None
        if not (mirror := feed.cache.covering(namespace)):
            raise Unsynced(f"the cache of {resource} in {namespace} has not synced yet")
        return mirror
