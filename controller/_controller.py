"""The public `Controller`, with which a program registers its handlers, adds remote clusters and starts serving."""

import inspect
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from nsgate.controller._context import Context, Key
from nsgate.controller._fleet import Fleet
from nsgate.controller._handlers import (
    GONE_SHAPE,
    INDEX_SHAPE,
    MAP_SHAPE,
    NAMESPACE_SHAPE,
    OBJECT_SHAPE,
    Handler,
    Handlers,
    Shape,
    Why,
    takes_arguments,
)
from nsgate.controller._predicates import When
from nsgate.controller._printer import printing_handlers
from nsgate.controller._process import ControllerProcess
from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.client import kubeconfig as kubeconfigs
from nsgate.core.kube.client.sanitise import sanitise
from nsgate.core.kube.resources import resource_name
from nsgate.core.model.clusters import LOCAL, RemoteCluster
from nsgate.core.runtime import process
from nsgate.core.runtime.options import ControllerOptions

# Each decorator returns its function unchanged, and these let a type checker see that.
ObjectFunction = TypeVar("ObjectFunction", bound=Callable[[Any, Context], Awaitable[timedelta | None]])
GoneFunction = TypeVar("GoneFunction", bound=Callable[[Key, Why, Context], Awaitable[None]])
MapFunction = TypeVar("MapFunction", bound=Callable[[Any, Context], Iterable[Key]])
IndexFunction = TypeVar("IndexFunction", bound=Callable[[Any], Iterable[str]])
NamespaceFunction = TypeVar("NamespaceFunction", bound=Callable[[str, Context], Awaitable[None]])
LifespanFunction = TypeVar("LifespanFunction", bound=Callable[[], AbstractAsyncContextManager[object]])
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., object])


class Controller:
    """Calls handlers for the objects of one scope or, without `scope`, of all that `nsgate-controller` serves.

    Calls are level-triggered, run one at a time for each object, and start once the object's cache has synced. A call
    that raises is retried with backoff. A controller with no handlers prints each call as a line of JSON.
    """

    def __init__(self, scope: str | None = None) -> None:
        self._handlers = Handlers(scope)
        self._added_clusters: dict[str, RemoteCluster] = {}
        self._process: ControllerProcess | None = None

    def reconcile(
        self, resource: str, *, owns: Iterable[str] = (), when: When | None = None
    ) -> Callable[[ObjectFunction], ObjectFunction]:
        """Registers `async def (obj, ctx)`, which is called for an object that is present.

        `owns` lists the resources of the object's children. A change of a child also calls the handler for its owner.
        `when` says which changes of the object itself count. If the handler returns a timedelta, it is called again
        after that time. Annotate `obj` with a pydantic model to get an instance of the model.
        """
        owned = [owns] if isinstance(owns, str) else list(owns)
        return _decorator(partial(_add_once, self._handlers.reconcile), OBJECT_SHAPE, [resource, *owned], when)

    def cleanup(self, resource: str) -> Callable[[ObjectFunction], ObjectFunction]:
        """Registers `async def (obj, ctx)`, which is called for an object that is being deleted.

        A finalizer holds the object until the handler has returned None. If the handler returns a timedelta, the
        finalizer stays, and the handler is called again after that time.
        """
        return _decorator(partial(_add_once, self._handlers.cleanup), OBJECT_SHAPE, [resource])

    def gone(self, resource: str) -> Callable[[GoneFunction], GoneFunction]:
        """Registers `async def (key, why, ctx)`, which is called after an object has left the scope or been deleted."""
        return _decorator(partial(_add_once, self._handlers.gone), GONE_SHAPE, [resource])

    def map(self, resource: str, *, when: When | None = None) -> Callable[[MapFunction], MapFunction]:
        """Registers `def (obj, ctx)`, which returns the Keys to reconcile when an object changes or disappears."""
        return _decorator(self._handlers.maps.append, MAP_SHAPE, [resource], when)

    def index(self, resource: str) -> Callable[[IndexFunction], IndexFunction]:
        """Registers `def (obj)`, which returns the values by which `ctx.find` finds an object."""
        return _decorator(self._handlers.indexes.append, INDEX_SHAPE, [resource])

    def joined(self, handler: NamespaceFunction) -> NamespaceFunction:
        """Registers `async def (namespace, ctx)`, which is called for each served namespace, also at start."""
        _add_once(self._handlers.namespaces, Handler(handler, NAMESPACE_SHAPE, title="joined"))
        return handler

    def left(self, handler: NamespaceFunction) -> NamespaceFunction:
        """Registers `async def (namespace, ctx)`, which is called when a namespace is no longer served.

        By then the controller may have lost its grants in that namespace.
        """
        _add_once(self._handlers.namespaces, Handler(handler, NAMESPACE_SHAPE, title="left"))
        return handler

    def lifespan(self, manager: LifespanFunction) -> LifespanFunction:
        """Registers a function that returns an async context manager. The process serves inside that context."""
        is_undecorated = inspect.isasyncgenfunction(manager) or inspect.iscoroutinefunction(manager)
        if is_undecorated or not takes_arguments(manager, 0):
            raise TypeError("lifespan takes no arguments, and goes above @contextlib.asynccontextmanager")
        self._handlers.lifespan = manager
        return manager

    async def add_cluster(self, name: str, kubeconfig: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        """Serves another cluster, or gives an added cluster new credentials. This works before and after start.

        `kubeconfig` is a path, YAML text or a mapping. Text or a mapping may not refer to files. Raises ValueError for
        a kubeconfig that cannot be used. Does not wait for the cluster to answer.
        """
        fleet = self._fleet
        # Before the start, --allow-exec is not known yet, so a credential command is checked at the start.
        allowed_commands = fleet.allowed_commands if fleet else None
        try:
            if not name or name == LOCAL:
                raise Problem("that name is empty or reserved; choose another")
            context = _load_context(kubeconfig)
            self._added_clusters[name] = RemoteCluster(name, sanitise(context, allowed_commands))
        except Problem as error:
            raise ValueError(f"cluster {quote(name)}: {error}") from None
        if fleet:
            fleet.update_clusters()

    async def remove_cluster(self, name: str) -> None:
        """Undoes `add_cluster`, and returns once the cluster's objects have been reported as having left.

        Those reports get 10 seconds at most. Raises KeyError for a cluster that `add_cluster` has not added.
        """
        del self._added_clusters[name]
        if self._fleet:
            await self._fleet.wait_for_removal(name)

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
        """Serves until cancelled. The options are `nsgate controller`'s flags, and default to `NSGATE_*` variables."""
        if isinstance(allow_exec, str):
            allow_exec = [allow_exec]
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
            allow_exec=list(allow_exec or ()),
        )
        handlers = self._handlers
        if not any(handlers):
            handlers = replace(printing_handlers(handlers.scope), lifespan=handlers.lifespan)
        self._process = ControllerProcess(handlers, options, self._added_clusters)
        await self._process.run()

    def run(self, **options: Any) -> None:
        """Runs `serve` with these options until SIGTERM or SIGINT, logging to stderr."""
        try:
            process.run(self.serve(**options))
        except Problem as error:
            raise SystemExit(f"error: {error}") from None

    @property
    def _fleet(self) -> Fleet | None:
        """The remote clusters, while the controller serves."""
        return self._process.fleet if self._process else None


def _decorator(
    add: Callable[[Handler], None], shape: Shape, resources: list[str], when: When | None = None
) -> Callable[[AnyFunction], AnyFunction]:
    """Makes a Python decorator that wraps its function in a `Handler` and passes the handler to `add`."""
    if not all(isinstance(resource, str) for resource in resources):
        raise TypeError('the decorator takes a resource, as in @controller.reconcile("deployments.apps")')
    resource_names = [resource_name(resource) for resource in resources]

    def register(function: AnyFunction) -> AnyFunction:
        add(Handler(function, shape, resource_names, when=when))
        return function

    return register


def _add_once(handlers: dict[str, Handler], handler: Handler) -> None:
    if handler.title in handlers:
        raise ValueError(f"{handler.title} already has such a handler; call both functions from one handler")
    handlers[handler.title] = handler


def _load_context(kubeconfig: str | os.PathLike[str] | Mapping[str, Any]) -> kubeconfigs.Context:
    """Reads the kubeconfig that `add_cluster` was given, in any of its three forms."""
    if isinstance(kubeconfig, Mapping):
        return kubeconfigs.parse_context(kubeconfig)
    if isinstance(kubeconfig, str) and ("\n" in kubeconfig or kubeconfig.startswith("{")):
        return kubeconfigs.parse_context(kubeconfig)
    return kubeconfigs.read_context(os.fspath(kubeconfig), or_only=True)
