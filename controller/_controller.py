"""The public Controller."""

import inspect
import logging
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from nsgate.controller._cluster import Shared
from nsgate.controller._fleet import Fleet
from nsgate.controller._handlers import Gone, Handlers, Reconcile
from nsgate.controller._printer import printing_handlers
from nsgate.controller._runtime import Runtime
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.tasks import together
from nsgate.core.kube.kubeconfig import parse_context, read_context
from nsgate.core.kube.lease import Lease
from nsgate.core.kube.resources import resource_name
from nsgate.core.kube.sanitise import check_command, sanitise
from nsgate.core.model import install
from nsgate.core.model.clusters import LOCAL, Remote
from nsgate.core.model.names import parse_list
from nsgate.core.runtime import process
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.options import ControllerOptions, check_name
from nsgate.core.runtime.served import ServedNamespaces

log = logging.getLogger("nsgate")
R = TypeVar("R", bound=Reconcile)
G = TypeVar("G", bound=Gone)
F = TypeVar("F", bound=Callable[..., object])


class Controller:
    """Calls handlers for the objects of one scope or, without `scope`, of all.

    Calls are level-triggered, one at a time per object, and start once that cache has synced. One that
    raises is retried with backoff. With no handlers at all, each call is printed as a line of JSON.
    """

    def __init__(self, scope: str | None = None) -> None:
        self._handlers = Handlers(scope)
        self._added: dict[str, Remote] = {}
        self._fleet: Fleet | None = None
        self._allowed_commands: Collection[str] = ()

    def reconcile(self, resource: str) -> Callable[[R], R]:
        """Registers `async def (obj, ctx)`, for an object that is present. A returned timedelta calls it again."""
        return _register(self._handlers.reconcile, resource, ("obj", "ctx"))

    def gone(self, resource: str) -> Callable[[G], G]:
        """Registers `async def (key, why, ctx)`, for an object that has left the scope or been deleted."""
        return _register(self._handlers.gone, resource, ("key", "why", "ctx"))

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
            self._added[name] = Remote(name, sanitise(context, self._allowed_commands if self._fleet else None))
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
            allow_exec=[allow_exec] if isinstance(allow_exec, str) else list(allow_exec or ()),
        )
        handlers = self._handlers if self._handlers.resources else printing_handlers(self._handlers.scope)
        lease_name = options.lease or check_name(install.controller_lease(handlers.scope), "--lease")
        override = None if options.watch_namespace is None else parse_list(options.watch_namespace, "--watch-namespace")
        fixed, self._allowed_commands = options.namespaced, options.allow_exec
        for remote in self._added.values():
            if remote.kubeconfig and remote.kubeconfig.command:
                check_command(remote.kubeconfig.command.argv[0], self._allowed_commands)

        async def main(running: process.Process) -> None:
            if override:
                shown = ", ".join(override.patterns) or "nothing, so no namespace is served"
                log.info("--watch-namespace replaces the live lists for this process, with: %s", shown)
            members = Members(running.api, running.sources, running.system_ns, override=override, fixed=fixed)
            served = ServedNamespaces(LOCAL, running.api, running.sources, members, tags=not fixed, drains=not fixed)
            election = Lease(running.api, running.system_ns, lease_name)
            running.health.needs["the namespaces"] = members.ready.is_set
            running.health.needs["access to the Lease"] = lambda: election.failure is None
            self._fleet = Fleet(Shared(running, handlers, lease_name, override), self._added, self._allowed_commands)
            try:
                await together(served.run(), election.lead(Runtime(running, served, handlers).term), self._fleet.run())
            finally:
                self._fleet = None

        await process.serve("controller", options, main, follow_lists=override is None)

    def run(self, **options: Any) -> None:
        """Runs `serve` with these options until SIGTERM or SIGINT, logging to stderr."""
        try:
            process.run(self.serve(**options))
        except Problem as error:
            raise SystemExit(f"error: {error}") from None


def _register(handlers: dict[str, Any], resource: str, parameters: tuple[str, ...]) -> Callable[[F], F]:
    if not isinstance(resource, str):
        raise TypeError('the decorator takes a resource, as in @controller.reconcile("deployments.apps")')
    name = resource_name(resource)

    def register(handler: F) -> F:
        shape = f"async def handler({', '.join(parameters)})"
        if inspect.isfunction(handler) and not any(
            map(inspect.iscoroutinefunction, (handler, inspect.unwrap(handler)))
        ):
            raise TypeError(f"the handler for {name} is not async; write {shape}")
        try:
            inspect.signature(handler).bind(*parameters)
        except TypeError:
            raise TypeError(f"the handler for {name} takes other arguments; write {shape}") from None
        if name in handlers:
            raise ValueError(f"{name} already has such a handler; call both from one")
        handlers[name] = handler
        return handler

    return register
