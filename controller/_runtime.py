"""Runs a controller's handlers in one cluster, and keeps the set of dispatchers in step with the live config.

`_process.py` creates the runtime for the local cluster, and `_served_cluster.py` one for each remote cluster.
"""

import asyncio
import logging
from functools import partial

from nsgate.controller._checks import resources_of
from nsgate.controller._dispatcher import Dispatcher, DispatcherSettings
from nsgate.controller._handlers import ANY_RESOURCE, Handlers
from nsgate.controller._live_context import ClusterAccess, LiveContext
from nsgate.controller._namespace_calls import NamespaceCalls
from nsgate.controller._triggers import Triggers
from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.kube.events import Recorder, Throttle
from nsgate.core.model.needs import controller_scopes
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served

log = logging.getLogger("nsgate")

_EVENT_REPEAT_SECONDS = 60  # the count of an Event that repeats is written at most this often


class ClusterRuntime:
    """Owns one cluster's dispatchers, one for each resource of each served scope, and its `NamespaceCalls`."""

    def __init__(self, process: Process, served: Served, handlers: Handlers) -> None:
        self._process = process
        self._served = served
        self._handlers = handlers
        self._dispatchers: dict[tuple[str, str], Dispatcher] = {}  # by scope and resource
        events = Recorder(served.api, Throttle(count_repeats_every=_EVENT_REPEAT_SECONDS))
        self._access = ClusterAccess(served, handlers, events, self._dispatchers)
        self._dispatcher_settings = DispatcherSettings(
            process, served, handlers, new_context=partial(LiveContext, self._access), on_finished=self._drop_finished
        )
        self._namespace_calls = NamespaceCalls(self._access)
        self._dispatcher_tasks: Supervisor[Dispatcher] = Supervisor(Dispatcher.run)
        self._is_retiring = False
        self._retired = asyncio.Event()

    async def run(self) -> None:
        """Watches and calls handlers until cancelled. This is called once for each term of leadership."""
        members = self._served.members
        await members.ready.wait()
        with (
            members.reviewed.connected(self._follow_config),
            self._served.moved.connected(self._namespace_calls.note_move),
        ):
            self._follow_config()
            await together(self._dispatcher_tasks.run(), self._namespace_calls.run())

    async def retire(self) -> None:
        """Reports every object as having left, and returns when that is done. `run` must be running meanwhile."""
        self._is_retiring = True
        self._follow_config()
        await self._retired.wait()

    def _follow_config(self) -> None:
        scopes = self._scopes_to_serve()
        self._namespace_calls.configure([scope.name for scope in scopes], self._process.workers)

        wanted: dict[tuple[str, str], Scope] = {}
        for scope in scopes:
            for resource in scope.resources:
                wanted[scope.name, resource.name] = scope
        for scope_name, resource_name in wanted.keys() - self._dispatchers.keys():
            self._dispatchers[scope_name, resource_name] = self._new_dispatcher(scope_name, resource_name)

        # A dispatcher that is no longer wanted stays until it has reported its objects as having left.
        for scope_and_resource, dispatcher in self._dispatchers.items():
            dispatcher.configure(wanted.get(scope_and_resource))
        self._drop_finished()

    def _scopes_to_serve(self) -> list[Scope]:
        """The controller's scopes in the live config, without those in which no handler could be called."""
        if self._is_retiring:
            return []
        config = self._process.sources.config
        handlers = self._handlers
        try:
            scopes = [config.scope(handlers.scope)] if handlers.scope else controller_scopes(config)
        except Problem as error:
            log.warning("nothing is served: %s", error)
            return []

        handled = handlers.resources
        if ANY_RESOURCE in handled:
            return scopes
        # The scopes listed every handled resource at start, but a later config may have dropped some.
        for resource in sorted(handled - resources_of(scopes)):
            log.warning("the handlers for %s are idle, because the scope's resources no longer list it", resource)
        if handlers.namespaces:
            return scopes
        return [scope for scope in scopes if handled & resources_of([scope])]

    def _new_dispatcher(self, scope_name: str, resource: str) -> Dispatcher:
        triggers = Triggers(self._access, scope_name, resource)
        on_change = None if triggers.is_empty else triggers.note_change
        return Dispatcher(self._dispatcher_settings, scope_name, resource, on_change)

    def _drop_finished(self) -> None:
        for scope_and_resource, dispatcher in list(self._dispatchers.items()):
            if dispatcher.is_finished:
                del self._dispatchers[scope_and_resource]
        self._dispatcher_tasks.want(self._dispatchers.values())
        if self._is_retiring and not self._dispatchers:
            self._retired.set()
