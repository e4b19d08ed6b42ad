"""The functions that a program has registered, each checked and with its place in the source."""

import inspect
import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel, ValidationError

from nsgate.controller._metrics import BUCKETS, TALLIES
from nsgate.controller._predicates import When
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.kube.watch.store import key_of

log = logging.getLogger("nsgate")

Why = Literal["left", "deleted"]
ANY_RESOURCE = "*"


class Unfit(Problem):
    """An object does not fit its handler's model."""


class Handler:
    """`resources` are those that it needs in its scope."""

    def __init__(
        self,
        function: Callable[..., Any],
        title: str,
        parameters: tuple[str, ...],
        *resources: str,
        is_async: bool = True,
        when: When | None = None,
    ) -> None:
        self.function, self.resources, self.when = function, resources, when
        self.name: str = getattr(function, "__name__", type(function).__name__)
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.place = f"{code.co_filename}:{code.co_firstlineno}" if code else self.name
        shape = f"{'async ' * is_async}def handler({', '.join(parameters)})"
        found = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
        if inspect.isfunction(function) and found != is_async:
            raise TypeError(f"the handler for {title} is {'not ' * is_async}async; write {shape}")
        if not accepts(function, len(parameters)):
            raise TypeError(f"the handler for {title} takes other arguments; write {shape}")
        if when and not (callable(when) and accepts(when, 2) and not inspect.iscoroutinefunction(when)):
            raise TypeError("when takes generation_changed, labelled(selector), or def predicate(old, new)")
        self._model = _model_of(function) if parameters[0] == "obj" else None
        self._tally = TALLIES[self.name]

    def argument(self, obj: Json) -> Any:
        try:
            return self._model.model_validate(obj) if self._model else obj
        except ValidationError as error:  # whose own text quotes values, which may be a Secret's
            fields = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            raise Unfit("; ".join(fields)) from None

    def results(self, obj: Json, *more: Any) -> list[Any]:
        """Of an index or a map, which run as the cache changes and so must not fail."""
        self._tally.calls += 1
        try:
            found = self.function(self.argument(obj), *more)
            return [found] if isinstance(found, str) else list(found or ())
        except (Unfit, Unsynced):  # its own handler reports the first, and a cache that syncs wakes all
            return []
        except Exception:
            self._tally.errors += 1
            log.exception("%s failed for %s/%s", self.name, *key_of(obj))
            return []

    def passes(self, old: Json | None, new: Json) -> bool:
        try:
            return not self.when or self.when(old, new)
        except Exception:
            self._tally.errors += 1
            log.exception("the predicate of %s failed for %s/%s, and counts as true", self.name, *key_of(new))
            return True

    async def __call__(self, *arguments: Any) -> Any:
        started, tally = time.monotonic(), self._tally
        tally.calls += 1
        try:
            return await self.function(*arguments)
        except Exception as error:
            tally.errors += not isinstance(error, Unsynced)
            raise
        finally:
            seconds = time.monotonic() - started
            tally.seconds += seconds
            tally.buckets[bisect_left(BUCKETS, seconds)] += 1


def accepts(function: Callable[..., Any], count: int) -> bool:
    with suppress(TypeError):
        inspect.signature(function).bind(*range(count))
        return True
    return False


def _model_of(function: Callable[..., Any]) -> type[BaseModel] | None:
    """Only the first annotation is evaluated, as the others may name what is imported for type checking alone."""
    given = next(iter(inspect.signature(function).parameters.values())).annotation
    with suppress(NameError, TypeError, SyntaxError, AttributeError):
        holder = type("holder", (), {"__annotations__": {"obj": given}})
        given = get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["obj"]
    return given if inspect.isclass(given) and issubclass(given, BaseModel) else None


@dataclass
class Handlers:
    scope: str | None
    reconcile: dict[str, Handler] = field(default_factory=dict)
    gone: dict[str, Handler] = field(default_factory=dict)
    cleanup: dict[str, Handler] = field(default_factory=dict)
    namespaces: dict[str, Handler] = field(default_factory=dict)  # "joined" and "left"
    maps: list[Handler] = field(default_factory=list)
    indexes: list[Handler] = field(default_factory=list)
    lifespan: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    metadata_only: bool = False  # they read no more than that of any object
    finalizer: str = ""

    def __iter__(self) -> Iterator[Handler]:
        for each in (self.reconcile, self.gone, self.cleanup, self.namespaces):
            yield from each.values()
        yield from (*self.maps, *self.indexes)

    @property
    def resources(self) -> set[str]:
        return {resource for each in self for resource in each.resources}

    def index(self, function: Callable[..., Any]) -> Handler:
        if not (found := [each for each in self.indexes if each.function is function]):
            raise TypeError("find takes a function that is decorated with @controller.index(RESOURCE)")
        return found[0]

    def of(self, resource: str) -> tuple[Handler | None, Handler | None, Handler | None]:
        name = ANY_RESOURCE if ANY_RESOURCE in self.resources else resource
        return self.reconcile.get(name), self.gone.get(name), self.cleanup.get(name)
