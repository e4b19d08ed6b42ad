"""Calling the handlers for one resource in one scope."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from prometheus_client import Counter

from nsgate.controller._context import Context, Key
from nsgate.controller._handlers import Handlers, Unfit, Why
from nsgate.controller._metrics import STATES, measure
from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Signal, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import essence
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import Conflict, Forbidden, NotFound
from nsgate.core.kube.kinds import CRDS
from nsgate.core.kube.owners import COLLECTOR_FINALIZERS, OwnerDeleted, is_being_collected
from nsgate.core.kube.watch.cache import Cache, Unsynced
from nsgate.core.kube.watch.entry import Entry
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.clusters import LOCAL
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.served import Served

log = logging.getLogger("nsgate")
FAILURES = Counter("nsgate_call_failures", "Calls that raised and will be retried.")

_RETRY_CEILING = 300
_Name = tuple[str, str]  # namespace, name


@dataclass(slots=True)
class _Shown:
    """An object that handlers have been given, and have not yet been told is gone."""

    uid: str
    dropped: bool = False  # a watch has sent DELETED for it
    why: Why | None = None  # decided once, so that a failing handler is retried with the same reason
    passed: bool = False  # its last change has passed the predicate
    agreed: dict[object, bytes] | None = None  # for its context, once a handler applies something


class Dispatcher:
    """Outlives a term of leadership, so that what went in between is reported in the next.

    `emptied` is sent when a dispatcher that the config no longer wants has reported its last object.
    """

    def __init__(
        self, served: Served, scope: str, resource: str, handlers: Handlers, context: Callable[..., Context]
    ) -> None:
        # A remote cluster's credentials are swapped under its watches, which only `Api` can do.
        options = {"metadata_only": handlers.metadata_only, "multiplexed": served.cluster == LOCAL}
        self.cache = Cache(served.api, served.discovery, resource, **options)
        self.emptied: Signal[[]] = Signal()
        self._served, self._scope_name, self._resource, self._context = served, scope, resource, context
        self._reconcile, self._gone, self._cleanup = handlers.of(resource)
        self._is_handled, self._finalizer = any(handlers.of(resource)), handlers.finalizer
        self._writing: list[_Name] = []  # whose status a handler is writing
        for index in (each for each in handlers.indexes if resource in each.resources):
            self.cache.indexes[index.function] = partial(lambda it, entry: it.results(entry.decode()), index)
        self._scope: Scope | None = None
        self._shown: dict[str, dict[str, _Shown]] = {}
        self._queue = WorkQueue(
            self._call_in_share if served.is_sharded else self._call, self._failed, workers=1, ceiling=_RETRY_CEILING
        )
        measure(self._queue, (each.name for each in handlers.of(resource) if each))
        if self._is_handled:
            self.cache.replaced.connect(self._note_change)
            self.cache.dropped.connect(self._note_dropped)
            self.cache.synced.connect(self._requeue_shown)

    @property
    def is_finished(self) -> bool:
        return self._scope is None and not self._shown

    async def run(self) -> None:
        await together(self.cache.run(), self._queue.run())

    def configure(self, scope: Scope | None, workers: int) -> None:
        """With None, everything leaves."""
        self._scope = scope
        self._queue.resize(workers)
        if scope is None:
            self.cache.follow(None, ())
        elif self._served.is_tagged(scope, self._resource):
            self.cache.follow(str(scope.tag), self._served.of(scope.name) if self._served.is_sharded else None)
        else:
            self.cache.follow(None, self._served.of(scope.name))
        for namespace in self._shown:
            if not self._serves(namespace):
                self._requeue_shown(namespace)

    def review(self, namespace: str) -> None:
        """The namespace has begun or ceased to be served."""
        if not self.cache.is_cluster_wide:
            self.cache.set(namespace, self._serves(namespace))
        self._requeue_shown(namespace)
        if self._is_handled and (store := self.cache.store_for(namespace)):
            for name in store.within(namespace):
                self._queue.add((namespace, name))

    @property
    def tag(self) -> dict[str, str]:
        return {self._scope.tag.key: self._scope.tag.value} if self._scope and self.cache.is_filtered else {}

    def wake(self, namespace: str, name: str, uid: str | None = None) -> None:
        """With a `uid`, only if the object has that."""
        entry = store.get(namespace, name) if (store := self.cache.store_for(namespace)) else None
        if self._is_handled and entry and uid in (None, entry.uid):
            self._queue.add((namespace, name))

    @contextmanager
    def writing_status(self, at: _Name) -> Iterator[None]:
        self._writing.append(at)
        try:
            yield
        finally:
            self._writing.remove(at)

    def note_write(self, before: Json | None, after: Json | None) -> None:
        if not ((obj := after or before) and (store := self.cache.store_for(key_of(obj)[0]))):
            return
        if self.tag.items() <= (obj["metadata"].get("labels") or {}).items():
            (store.written if after else store.deleted)(obj)

    def _note_change(self, namespace: str, name: str, old: Entry | None, new: Entry | None) -> None:
        at, handler = (namespace, name), self._reconcile
        if old and new and old.uid == new.uid and handler and (handler.when or at in self._writing):
            before, after = old.decode(), new.decode()
            if at in self._writing and essence(before) == essence(after):
                return
            passed = handler.passes(before, after)
            if shown := self._shown.get(namespace, {}).get(name):  # one that waits for its call stays due
                shown.passed = passed or (shown.passed and at in self._queue and not handler.passes(None, before))
            if not (passed or (self._cleanup and "deletionTimestamp" in after["metadata"])):
                return
        self._queue.add(at)

    def _serves(self, namespace: str) -> bool:
        return self._scope is not None and namespace in self._served.of(self._scope_name)

    def _requeue_shown(self, namespace: str) -> None:
        for each in [namespace] if namespace else self._shown:
            for name in self._shown.get(each, ()):
                self._queue.add((each, name))

    def _note_dropped(self, namespace: str, name: str, uid: str) -> None:
        if (shown := self._shown.get(namespace, {}).get(name)) and shown.uid == uid:
            shown.dropped = True
            if not self.cache.is_filtered:  # with no selector to fall out of, the event is the confirmation
                shown.why = shown.why or "deleted"

    async def _call_in_share(self, at: _Name) -> float | None:
        if self._served.is_elsewhere(self._scope_name, at[0]):
            self._forget(*at)
            return None
        with self._served.working(at[0]):
            return await self._call(at)

    def _forget(self, namespace: str, name: str) -> None:
        if self._shown.get(namespace, {}).pop(name, None) and not self._shown[namespace]:
            del self._shown[namespace]
        if self.is_finished:
            self.emptied.send()

    async def _call(self, at: _Name) -> float | None:
        (namespace, name), entry = at, None
        if self._serves(namespace):
            if not (store := self.cache.store_for(namespace)):
                return None  # the sync brings it back
            entry = store.get(namespace, name)
        key = Key(self._served.cluster, self._scope_name, self._resource, namespace, name)
        shown = self._shown.get(namespace, {}).get(name)
        if shown and (shown.why or entry is None or entry.uid != shown.uid):
            return await self._report_gone(key, shown)
        if entry is None:
            return None
        if shown:
            shown.dropped = False
        else:
            shown = self._shown.setdefault(namespace, {})[name] = _Shown(entry.uid)
        if not (self._reconcile or self._cleanup):
            return None
        context = self._context(key, entry, shown)
        try:
            again = await self._handle(entry.decode(), context, shown.passed)
        except Unfit as error:
            context.log.warning("does not fit its handler's model: %s", error)
            await context.event("Invalid", str(error), warning=True)
            return None
        if again is not None and not isinstance(again, timedelta):
            raise TypeError(f"a handler returns a timedelta or None, not {type(again).__name__}")
        return None if again is None else again.total_seconds()

    async def _handle(self, obj: Json, context: Context, passed: bool) -> object:
        meta, reconcile, cleanup = obj["metadata"], self._reconcile, self._cleanup
        finalizers, version = meta.get("finalizers") or [], meta["resourceVersion"]
        if cleanup and "deletionTimestamp" in meta:
            if self._finalizer not in finalizers:
                return None
            if (again := await cleanup(cleanup.argument(obj), context)) is None:
                await self._release(context)
            return again
        if is_being_collected(obj) and COLLECTOR_FINALIZERS.issuperset(finalizers):
            return None  # any other finalizer may be one that the handler has to remove
        if reconcile and reconcile.when and not (passed or reconcile.passes(None, obj)):
            return None
        argument = reconcile and reconcile.argument(obj)
        if cleanup and self._finalizer not in finalizers:
            changes = {"finalizers": [*finalizers, self._finalizer], "resourceVersion": version}
            await context.patch(self._resource, context.key.name, {"metadata": changes})
        STATES["present"] += 1
        return await reconcile(argument, context) if reconcile else None

    async def _release(self, context: Context) -> None:
        """Reads it again, as the handler may have written its status."""
        if meta := (await context.fetch(self._resource, context.key.name) or {}).get("metadata"):
            others = [each for each in meta.get("finalizers", ()) if each != self._finalizer]
            changes = {"finalizers": others, "resourceVersion": meta["resourceVersion"]}
            await context.patch(self._resource, context.key.name, {"metadata": changes})

    async def _report_gone(self, key: Key, shown: _Shown) -> float:
        if self._gone:
            why = shown.why or await self._find_why(key, shown)
            if why is None:
                return 1
            shown.why = why
            STATES[why] += 1
            await self._gone(key, why, self._context(key))
        self._forget(key.namespace, key.name)
        return 0  # an object of that name may be there again

    async def _find_why(self, key: Key, shown: _Shown) -> Why | None:
        """None when the object is still ours and the cache is behind.

        A watch says DELETED for an object that merely lost its tag, so only a GET can tell.
        """
        served, scope = self._served, self._scope
        if scope is None:
            return "left"
        try:
            kind = await served.discovery.find(key.resource)
            obj = await served.api.get(kind.path(key.namespace, key.name), accept=METADATA)
        except NotServed:
            return await self._find_why_unserved(key, shown)
        except NotFound:
            served.discovery.forget(key.resource)
            return None
        except Forbidden:
            if self._serves(key.namespace):
                raise
            return "deleted" if served.is_deleted(key.namespace) else "left"  # the grant went with the membership
        if obj is None or obj["metadata"].get("uid", "") != shown.uid:
            return "deleted"
        matched = not self.cache.is_filtered or scope.tag.is_on(obj["metadata"].get("labels") or {})
        return None if matched and self._serves(key.namespace) else "left"

    async def _find_why_unserved(self, key: Key, shown: _Shown) -> Why | None:
        """Deleting a CRD deletes its objects. An API that is merely away does not."""
        try:
            defined = await self._served.api.get(CRDS.path(name=key.resource), accept=METADATA)
        except Forbidden:
            return "left"
        if defined:
            return None if self._serves(key.namespace) else "left"
        return "deleted" if shown.dropped else "left"

    def _failed(self, at: _Name, error: BaseException) -> None:
        if isinstance(error, Unsynced):  # usual at start; a watch that cannot sync says so itself
            log.debug("%s %s/%s waits: %s", self._resource, *at, error)
            return
        if isinstance(error, OwnerDeleted):
            log.info("%s %s/%s: %s", self._resource, *at, error)
            return
        if isinstance(error, Conflict) and error.details.get("name") and error.body.get("reason") == "Conflict":
            log.debug("%s %s/%s has changed meanwhile: %s", self._resource, *at, error)
            return
        FAILURES.inc()
        log.error(
            "%s %s/%s in scope %s will be tried again: %s: %s",
            self._resource,
            *at,
            self._scope_name,
            type(error).__name__,
            error,
            exc_info=None if isinstance(error, Problem) else error,
        )
