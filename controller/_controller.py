"""The public Controller."""

import inspect
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from nsgate.controller._handlers import Gone, Handlers, Reconcile
from nsgate.controller._printer import printing_handlers
from nsgate.controller._runtime import Runtime
from nsgate.controller._view import View
from nsgate.core import install, process
from nsgate.core.errors import Problem
from nsgate.core.lease import Lease
from nsgate.core.members import Members
from nsgate.core.names import parse_list
from nsgate.core.options import Options, check_name, variable
from nsgate.core.resources import resource_name
from nsgate.core.tasks import together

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

    def reconcile(self, resource: str) -> Callable[[R], R]:
        """Registers `async def (obj, ctx)`, for an object that is present. A returned timedelta calls it again."""
        return _register(self._handlers.reconcile, resource, ("obj", "ctx"))

    def gone(self, resource: str) -> Callable[[G], G]:
        """Registers `async def (key, why, ctx)`, for an object that has left the scope or been deleted."""
        return _register(self._handlers.gone, resource, ("key", "why", "ctx"))

    async def serve(
        self,
        *,
        kubeconfig: str | None = None,
        namespace: str | None = None,
        configmap: str | None = None,
        health_address: str | None = None,
        log_level: str | None = None,
        workers: int | None = None,
        lease: str | None = None,
        watch_namespace: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        """Serves until cancelled. The options are `nsgate controller`'s flags, and default to their variables."""
        options = Options.resolve(
            kubeconfig=kubeconfig,
            namespace=namespace,
            configmap=configmap,
            health_address=health_address,
            log_level=log_level,
            workers=workers,
        )
        handlers = self._handlers if self._handlers.resources else printing_handlers(self._handlers.scope)
        lease_name = check_name(lease or variable("lease") or install.controller_lease(handlers.scope), "--lease")
        if watch_namespace is None:
            watch_namespace = variable("watch_namespace", keep_empty=True)
        override = None if watch_namespace is None else parse_list(watch_namespace, "--watch-namespace")
        fixed = (variable("namespaced") or "").lower() in ("1", "true") if namespaced is None else namespaced

        async def main(running: process.Process) -> None:
            if override:
                shown = ", ".join(override.patterns) or "nothing, so no namespace is served"
                log.info("--watch-namespace replaces the live lists for this process, with: %s", shown)
            members = Members(running.api, running.sources, running.home, override=override, fixed=fixed)
            view = View("local", running.api, running.sources, members, tags=not fixed)
            election = Lease(running.api, running.home, lease_name)
            running.health.needs["the namespaces"] = members.ready.is_set
            running.health.needs["access to the Lease"] = lambda: election.reason is None
            await together(view.run(), election.lead(Runtime(running, view, handlers).term))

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
