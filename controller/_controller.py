"""The public Controller."""

import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from nsgate.controller._cluster import Shared
from nsgate.controller._context import Context, Key
from nsgate.controller._fleet import Fleet
from nsgate.controller._handlers import ANY_RESOURCE, Handler, Handlers, Why, accepts
from nsgate.controller._predicates import When
from nsgate.controller._printer import printing_handlers
from nsgate.controller._runtime import Runtime
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.tasks import together
from nsgate.core.kube.client.kubeconfig import parse_context, read_context
from nsgate.core.kube.client.sanitise import check_command, sanitise
from nsgate.core.kube.resources import resource_name
from nsgate.core.model import install
from nsgate.core.model.clusters import LOCAL, RemoteCluster
from nsgate.core.model.config import Config
from nsgate.core.model.grants import listed_finalizers
from nsgate.core.model.names import parse_list
from nsgate.core.model.needs import controller_scopes, uses_controller
from nsgate.core.runtime import process
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.options import ControllerOptions, check_name
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.sharding.leadership import Leadership

log = logging.getLogger("nsgate")
R = TypeVar("R", bound=Callable[[Any, Context], Awaitable[timedelta | None]])
G = TypeVar("G", bound=Callable[[Key, Why, Context], Awaitable[None]])
M = TypeVar("M", bound=Callable[[Any, Context], Iterable[Key]])
X = TypeVar("X", bound=Callable[[Any], Iterable[str]])
N = TypeVar("N", bound=Callable[[str, Context], Awaitable[None]])
L = TypeVar("L", bound=Callable[[], AbstractAsyncContextManager[object]])
F = TypeVar("F", bound=Callable[..., object])


class Controller:
    """Calls handlers for the objects of one scope or, without `scope`, of all.

    Calls are level-triggered, one at a time per object, and start once that cache has synced. One that
    raises is retried with backoff. With no handlers at all, each call is printed as a line of JSON.
    """

    def __init__(self, scope: str | None = None) -> None:
        self._handlers = Handlers(scope)
        self._added: dict[str, RemoteCluster] = {}
        self._fleet: Fleet | None = None
        self._allowed_commands: Collection[str] = ()

    def reconcile(self, resource: str, *, owns: Iterable[str] = (), when: When | None = None) -> Callable[[R], R]:
        """Registers `async def (obj, ctx)`, for an object that is present. A returned timedelta calls it again.

        It is also called when an object of an `owns` kind changes whose controller it is. `when` says which of its own
        changes count. Annotate `obj` with a pydantic model to get one.
        """
        return _register(
            self._handlers.reconcile, ("obj", "ctx"), resource, *([owns] if isinstance(owns, str) else owns), when=when
        )

    def cleanup(self, resource: str) -> Callable[[R], R]:
        """Registers `async def (obj, ctx)`, for an object that is being deleted. A finalizer holds it until then.

        A returned timedelta keeps it, and calls the handler again.
        """
        return _register(self._handlers.cleanup, ("obj", "ctx"), resource)

    def gone(self, resource: str) -> Callable[[G], G]:
        """Registers `async def (key, why, ctx)`, for an object that has left the scope or been deleted."""
        return _register(self._handlers.gone, ("key", "why", "ctx"), resource)

    def map(self, resource: str, *, when: When | None = None) -> Callable[[M], M]:
        """Registers `def (obj, ctx)`, which gives the Keys to reconcile when an object changes or goes."""
        return _register(self._handlers.maps, ("obj", "ctx"), resource, when=when)

    def index(self, resource: str) -> Callable[[X], X]:
        """Registers `def (obj)`, which gives the values by which `ctx.find` is to find an object."""
        return _register(self._handlers.indexes, ("obj",), resource)

    def joined(self, handler: N) -> N:
        """Registers `async def (namespace, ctx)`, for each namespace that is served, at start too."""
        _add(self._handlers.namespaces, "joined", Handler(handler, "joined", ("namespace", "ctx")))
        return handler

    def left(self, handler: N) -> N:
        """Registers `async def (namespace, ctx)`, for one that is served no more. Its grants may be gone."""
        _add(self._handlers.namespaces, "left", Handler(handler, "left", ("namespace", "ctx")))
        return handler

    def lifespan(self, manager: L) -> L:
        """Registers a function that gives an async context manager, inside which each replica serves."""
        if inspect.isasyncgenfunction(manager) or inspect.iscoroutinefunction(manager) or not accepts(manager, 0):
            raise TypeError("lifespan takes no arguments, and goes above @contextlib.asynccontextmanager")
        self._handlers.lifespan = manager
        return manager

    async def add_cluster(self, name: str, kubeconfig: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        """Serves another cluster, or gives one new credentials. Works before and after start.

        `kubeconfig` is a path, or a kubeconfig's text or parsed form; those two may not refer to files.
        Raises ValueError for one that cannot be used. It does not wait for the cluster to answer.
        """
        try:
            if not name or name == LOCAL:
                raise Problem("that name is not free; choose another")
            inline = isinstance(kubeconfig, str) and ("\n" in kubeconfig or kubeconfig.startswith("{"))
            if isinstance(kubeconfig, Mapping) or (inline and isinstance(kubeconfig, str)):
                context = parse_context(kubeconfig)
            else:
                context = read_context(os.fspath(kubeconfig), or_only=True)
            self._added[name] = RemoteCluster(name, sanitise(context, self._allowed_commands if self._fleet else None))
        except Problem as error:
            raise ValueError(f"cluster {quote(name)}: {error}") from None
        if self._fleet:
            self._fleet.review()

    async def remove_cluster(self, name: str) -> None:
        """Undoes `add_cluster`, and returns once that cluster's objects have left. Raises KeyError for any other."""
        del self._added[name]
        if self._fleet:
            await self._fleet.drop(name)

    async def serve(
        self,
        *,
        kubeconfig: str | None = None,
        namespace: str | None = None,
        configmap: str | None = None,
        health_address: str | None = None,
        log_level: str | None = None,
        log_format: str | None = None,
        workers: int | None = None,
        lease: str | None = None,
        watch_namespace: str | None = None,
        namespaced: bool | None = None,
        allow_exec: Collection[str] | None = None,
        name: str | None = None,
    ) -> None:
        """Serves until cancelled. The options are `nsgate controller`'s flags, and default to their variables."""
        options = ControllerOptions.resolve(
            kubeconfig=kubeconfig,
            namespace=namespace,
            configmap=configmap,
            health_address=health_address,
            log_level=log_level,
            log_format=log_format,
            workers=workers,
            lease=lease,
            watch_namespace=watch_namespace,
            namespaced=namespaced,
            name=name,
            allow_exec=[allow_exec] if isinstance(allow_exec, str) else list(allow_exec or ()),
        )
        handlers = replace(self._handlers if any(self._handlers) else printing_handlers(self._handlers.scope))
        handlers.finalizer = install.CLEANUP_PREFIX + (options.name or handlers.scope or "default")
        identity = f"operator-{options.name}" if options.name else "controller"
        default = install.process_name(identity) if options.name else install.controller_lease(handlers.scope)
        lease_name = options.lease or check_name(default, "--lease")
        override = None if options.watch_namespace is None else parse_list(options.watch_namespace, "--watch-namespace")
        fixed, self._allowed_commands = options.namespaced, options.allow_exec
        for remote in self._added.values():
            if remote.kubeconfig and remote.kubeconfig.command:
                check_command(remote.kubeconfig.command.argv[0], self._allowed_commands)

        async def main(running: process.Process) -> None:
            if override:
                shown = ", ".join(override.patterns) or "nothing, so no namespace is served"
                log.info("--watch-namespace replaces the live lists for this process, with: %s", shown)
            await running.sources.ready.wait()
            if options.name:
                own = {each.name: each.scope for each in running.sources.config.controllers}
                if options.name not in own or handlers.scope not in (None, own[options.name]):
                    raise Problem(
                        f"the config has no controller {quote(options.name)} for this scope; add it under controllers"
                    )
                handlers.scope = own[options.name]
            _check(handlers, running.sources.config, options.name)
            members = Members(running.api, running.sources, override=override, fixed=fixed)
            served = ServedNamespaces(LOCAL, members, tags=not fixed, drains=not fixed)
            election = Leadership(
                running,
                identity,
                lease_name,
                served,
                lambda: _served_names(handlers, running.sources.config),
            )
            running.health.needs["the namespaces"] = members.ready.is_set
            self._fleet = Fleet(
                Shared(running, handlers, lease_name, override, not options.name), self._added, self._allowed_commands
            )
            try:
                async with self._handlers.lifespan():
                    leading = election.lead(lambda share: Runtime(running, share, handlers).term)
                    await together(served.run(), leading, self._fleet.run())
            finally:
                self._fleet = None

        await process.serve(identity, options, main, follow_lists=override is None)

    def run(self, **options: Any) -> None:
        """Runs `serve` with these options until SIGTERM or SIGINT, logging to stderr."""
        try:
            process.run(self.serve(**options))
        except Problem as error:
            raise SystemExit(f"error: {error}") from None


def _served_names(handlers: Handlers, config: Config) -> list[str]:
    return [handlers.scope] if handlers.scope else [scope.name for scope in controller_scopes(config)]


def _refuse_unserved(handlers: Handlers, config: Config) -> None:
    """Stops an unnamed controller whose scope, or whose handler's kind, is left to an operator behind the proxy."""
    candidates = [scope for scope in config.scopes if handlers.scope in (None, scope.name)]
    served = {resource.name for scope in candidates if uses_controller(scope) for resource in scope.resources}
    for scope in candidates:
        unserved = {resource.name for resource in scope.resources} - served
        if not uses_controller(scope) and (handlers.scope or unserved & handlers.resources):
            raise Problem(
                f"nsgate's controller does not serve scope {quote(scope.name)}, and has no rights there; "
                "give the scope `controller: true`, and apply the manifests again"
            )


def _check(handlers: Handlers, config: Config, name: str | None) -> None:
    """Plain handlers of an unnamed controller may wait for their resource to be listed. All else needs it at start."""
    if not name:
        _refuse_unserved(handlers, config)
    scopes = [scope for scope in config.scopes if scope.name in _served_names(handlers, config)]
    listed = {resource.name for scope in scopes for resource in scope.resources}
    plain = [*handlers.gone.values(), *(each for each in handlers.reconcile.values() if len(each.resources) == 1)]
    for handler in (each for each in handlers if name or each not in plain):
        for resource in sorted({*handler.resources} - listed - {ANY_RESOURCE}):
            raise Problem(f"{handler.place}: {resource} is outside the scope; add it to the scope's resources")
    for handler in handlers.cleanup.values():
        if not all(listed_finalizers(scope, [handlers.finalizer]) for scope in scopes):
            raise Problem(
                f"{handler.place}: an opt-out would strand its finalizer; name this controller under the config's "
                f"controllers, or add {handlers.finalizer} to the scope's drain.finalizers"
            )


def _add(handlers: dict[str, Handler], name: str, handler: Handler) -> None:
    if handlers.setdefault(name, handler) is not handler:
        raise ValueError(f"{name} already has such a handler; call both from one")


def _register(
    handlers: dict[str, Handler] | list[Handler], parameters: tuple[str, ...], *resources: str, when: When | None = None
) -> Callable[[F], F]:
    """Those in a list run as the cache changes, and so are not async."""
    if not all(isinstance(each, str) for each in resources):
        raise TypeError('the decorator takes a resource, as in @controller.reconcile("deployments.apps")')
    names = list(map(resource_name, resources))

    def register(function: F) -> F:
        handler = Handler(function, names[0], parameters, *names, is_async=isinstance(handlers, dict), when=when)
        if isinstance(handlers, dict):
            _add(handlers, names[0], handler)
        else:
            handlers.append(handler)
        return function

    return register
