"""The dispatchers of one cluster, kept in step with the config."""

import asyncio
import logging
from functools import partial

from nsgate.controller._context import Key
from nsgate.controller._dispatcher import Dispatcher
from nsgate.controller._handlers import ANY_RESOURCE, Handler, Handlers
from nsgate.controller._live import LiveContext
from nsgate.controller._namespaces import NamespaceCalls
from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.kube.applying import controller_of
from nsgate.core.kube.events import Recorder, Throttle
from nsgate.core.kube.watch.entry import Entry
from nsgate.core.model.needs import controller_scopes
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served

log = logging.getLogger("nsgate")


class Runtime:
    def __init__(self, process: Process, served: Served, handlers: Handlers) -> None:
        self.served = served
        self.dispatchers: dict[tuple[str, str], Dispatcher] = {}
        self._process, self.handlers = process, handlers
        self.events = Recorder(served.api, Throttle(count_repeats_every=60))
        self._context = partial(LiveContext, self)
        self._namespaces = NamespaceCalls(served, handlers, self._context)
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
            await together(self._running.run(), self._namespaces.queue.run())

    def _scopes(self) -> list[Scope]:
        config, handlers = self._process.sources.config, self.handlers
        if self._retired:
            return []
        try:
            scopes = [config.scope(handlers.scope)] if handlers.scope else controller_scopes(config)
        except Problem as error:
            log.warning("nothing is served: %s", error)
            return []
        if ANY_RESOURCE in handlers.resources:
            return scopes
        known = {resource.name for scope in scopes for resource in scope.resources}
        for resource in sorted(handlers.resources - known):
            log.warning("the handlers for %s are idle until the scope's resources list it", resource)
        return [
            each for each in scopes if handlers.namespaces or handlers.resources & {it.name for it in each.resources}
        ]

    def _configure(self) -> None:
        scopes = self._scopes()
        self._namespaces.configure([each.name for each in scopes], self._process.workers)
        wanted = {(scope.name, resource.name): scope for scope in scopes for resource in scope.resources}
        for key in wanted.keys() - self.dispatchers.keys():
            self.dispatchers[key] = Dispatcher(self.served, *key, self.handlers, self._context)
            self.dispatchers[key].emptied.connect(self._drop_finished)
            owners = [each for each, handler in self.handlers.reconcile.items() if key[1] in handler.resources[1:]]
            maps = [each for each in self.handlers.maps if key[1] in each.resources]
            if owners or maps:
                self.dispatchers[key].cache.replaced.connect(partial(self._note_change, owners, maps, *key))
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
        self._namespaces.review(scope, namespace)
        for key, dispatcher in self.dispatchers.items():
            if key[0] == scope:
                dispatcher.review(namespace)

    def _note_change(
        self,
        owners: list[str],
        maps: list[Handler],
        scope: str,
        resource: str,
        namespace: str,
        name: str,
        *entries: Entry | None,
    ) -> None:
        """Wakes what an object leads to, both as it was and as it is."""
        if namespace not in self.served.of(scope):
            return
        old, new = (each.decode() if each else None for each in entries)
        context = self._context(Key(self.served.cluster, scope, resource, namespace, name))
        for obj in filter(None, (old, new)):
            for each in owners if (owner := controller_of(obj)) else ():
                if owner and (dispatcher := self.dispatchers.get((scope, each))):
                    dispatcher.wake(namespace, owner["name"], owner["uid"])
            for handler in (
                each
                for each in maps
                if not new or each.passes(old, new) or each.passes(None, obj) != each.passes(None, new)
            ):
                for key in handler.results(obj, context):
                    if not isinstance(key, Key):
                        log.error("%s: a map returns Keys, such as those of ctx.find", handler.place)
                    elif dispatcher := self.dispatchers.get((key.scope, key.resource)):
                        dispatcher.wake(key.namespace, key.name)
