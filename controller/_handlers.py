"""The functions that a program has registered with its `Controller`.

`Handler` wraps one function. It checks the function's signature at registration, and counts the calls for the metrics.
`Handlers` holds all functions of one controller.
"""

import inspect
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_type_hints

from pydantic import BaseModel, ValidationError

from nsgate.controller._metrics import STATS_BY_HANDLER
from nsgate.controller._predicates import When
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.kube.watch.store import key_of

log = logging.getLogger("nsgate")

Why = Literal["left", "deleted"]  # what a gone handler is told
ANY_RESOURCE = "*"  # only the built-in printing handlers are registered for this
_MAX_FIELDS_REPORTED = 5


class Shape(NamedTuple):
    """The signature that one sort of handler must have."""

    parameters: tuple[str, ...]
    is_async: bool

    def __str__(self) -> str:
        keyword = "async def" if self.is_async else "def"
        return f"{keyword} handler({', '.join(self.parameters)})"


OBJECT_SHAPE = Shape(("obj", "ctx"), is_async=True)
GONE_SHAPE = Shape(("key", "why", "ctx"), is_async=True)
NAMESPACE_SHAPE = Shape(("namespace", "ctx"), is_async=True)
# Maps and indexes run while the cache takes in a change, so they cannot be async.
MAP_SHAPE = Shape(("obj", "ctx"), is_async=False)
INDEX_SHAPE = Shape(("obj",), is_async=False)


class ModelMismatch(Problem):
    """An object does not fit the pydantic model with which its handler's first parameter is annotated."""


class Handler:
    """One registered function. The constructor raises TypeError if the function or its predicate cannot be called.

    `resources` must all be in the scope. The first is the resource that the function handles, and the others are those
    of `owns`. `title` is the first resource or, for a handler of namespaces, "joined" or "left".
    """

    def __init__(
        self,
        function: Callable[..., Any],
        shape: Shape,
        resources: Sequence[str] = (),
        *,
        when: When | None = None,
        title: str = "",
    ) -> None:
        self.title = title or resources[0]
        _check_signature(function, shape, self.title)
        if when:
            _check_predicate(when)
        self.function = function
        self.resources = resources
        self.when = when
        self.name: str = getattr(function, "__name__", type(function).__name__)
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.source_line = f"{code.co_filename}:{code.co_firstlineno}" if code else self.name
        self._model = _model_of(function) if shape.parameters[0] == "obj" else None
        self._stats = STATS_BY_HANDLER[self.name]

    @property
    def owned_resources(self) -> Sequence[str]:
        return self.resources[1:]

    def argument_for(self, obj: Json) -> Any:
        """The object in the form that the function asks for: an instance of its model, or else the dict itself."""
        if not self._model:
            return obj
        try:
            return self._model.model_validate(obj)
        except ValidationError as error:
            raise ModelMismatch(_describe_without_values(error)) from None

    async def __call__(self, *arguments: Any) -> Any:
        """Calls an async handler, and records the call in the metrics."""
        started = time.monotonic()
        self._stats.calls += 1
        try:
            return await self.function(*arguments)
        except Exception as error:
            if not isinstance(error, Unsynced):
                self._stats.errors += 1
            raise
        finally:
            self._stats.add_duration(time.monotonic() - started)

    def results_for(self, obj: Json, *more_arguments: Any) -> list[Any]:
        """Calls an index or a map function. This runs inside a cache update, so a failure counts as no results."""
        self._stats.calls += 1
        try:
            results = self.function(self.argument_for(obj), *more_arguments)
            if isinstance(results, str):
                return [results]
            return list(results or ())
        except ModelMismatch:  # only reconcile and cleanup handlers report such an object
            return []
        except Unsynced:  # when that cache syncs, all its objects are queued anyway
            return []
        except Exception:
            self._stats.errors += 1
            log.exception("%s failed for %s/%s", self.name, *key_of(obj))
            return []

    def accepts(self, old: Json | None, new: Json) -> bool:
        """Whether the handler's predicate accepts a change. True if there is no predicate, or if it raises."""
        try:
            return not self.when or self.when(old, new)
        except Exception:
            self._stats.errors += 1
            log.exception("the predicate of %s failed for %s/%s, and counts as true", self.name, *key_of(new))
            return True


class ObjectHandlers(NamedTuple):
    """The handlers that are called for the objects of one resource."""

    reconcile: Handler | None
    gone: Handler | None
    cleanup: Handler | None


@dataclass
class Handlers:
    """All that one controller has registered. `reconcile`, `gone` and `cleanup` are keyed by resource."""

    scope: str | None  # None means every scope that the controller serves
    reconcile: dict[str, Handler] = field(default_factory=dict)
    gone: dict[str, Handler] = field(default_factory=dict)
    cleanup: dict[str, Handler] = field(default_factory=dict)
    namespaces: dict[str, Handler] = field(default_factory=dict)  # under the keys "joined" and "left"
    maps: list[Handler] = field(default_factory=list)
    indexes: list[Handler] = field(default_factory=list)
    lifespan: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    metadata_only: bool = False  # whether caching the objects' metadata is enough for these handlers
    finalizer: str = ""  # holds an object until its cleanup handler has run

    def __iter__(self) -> Iterator[Handler]:
        yield from self.reconcile.values()
        yield from self.gone.values()
        yield from self.cleanup.values()
        yield from self.namespaces.values()
        yield from self.maps
        yield from self.indexes

    @property
    def resources(self) -> set[str]:
        """Every resource that some handler needs."""
        resources: set[str] = set()
        for handler in self:
            resources.update(handler.resources)
        return resources

    def index_for(self, function: Callable[..., Any]) -> Handler:
        """The registered index whose function a handler has passed to `ctx.find`."""
        for index in self.indexes:
            if index.function is function:
                return index
        raise TypeError("find takes a function that is decorated with @controller.index(RESOURCE)")

    def for_resource(self, resource: str) -> ObjectHandlers:
        if ANY_RESOURCE in self.resources:
            resource = ANY_RESOURCE
        return ObjectHandlers(self.reconcile.get(resource), self.gone.get(resource), self.cleanup.get(resource))


def takes_arguments(function: Callable[..., Any], count: int) -> bool:
    """Whether the function can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _check_signature(function: Callable[..., Any], shape: Shape, title: str) -> None:
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
    # Only plain functions are checked: another callable may return an awaitable without looking async.
    if inspect.isfunction(function) and is_async != shape.is_async:
        fault = "is async" if is_async else "is not async"
        raise TypeError(f"the handler for {title} {fault}; write {shape}")
    if not takes_arguments(function, len(shape.parameters)):
        raise TypeError(f"the handler for {title} takes other arguments; write {shape}")


def _check_predicate(when: When) -> None:
    if not callable(when) or not takes_arguments(when, 2) or inspect.iscoroutinefunction(when):
        raise TypeError("when takes generation_changed, labelled(selector), or def predicate(old, new)")


def _model_of(function: Callable[..., Any]) -> type[BaseModel] | None:
    """The pydantic model with which the function's first parameter is annotated, if there is one."""
    first_parameter, *_ = inspect.signature(function).parameters.values()
    annotation = first_parameter.annotation
    # The annotation may be a string. It is evaluated alone, on a stand-in class, because the function's other
    # annotations may name what is imported only for type checking.
    with suppress(NameError, TypeError, SyntaxError, AttributeError):
        stand_in = type("StandIn", (), {"__annotations__": {"obj": annotation}})
        module_globals = getattr(inspect.unwrap(function), "__globals__", {})
        annotation = get_type_hints(stand_in, module_globals)["obj"]
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return None


def _describe_without_values(error: ValidationError) -> str:
    """Names the fields that do not fit. pydantic's own text quotes their values, which may be a Secret's data."""
    faults = []
    for fault in error.errors()[:_MAX_FIELDS_REPORTED]:
        path = ".".join(str(part) for part in fault["loc"])
        faults.append(f"{path}: {fault['msg']}")
    return "; ".join(faults)
