"""Decides when the objects of one resource in one scope get a call of their handlers.

`ClusterRuntime` keeps one dispatcher for each resource of each scope. A resource that has no handler gets one too,
because handlers read its cache.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from nsgate.controller._context import Context, Key
from nsgate.controller._departures import KnownObject, find_why_gone
from nsgate.controller._handlers import Handler, Handlers
from nsgate.controller._metrics import CALL_FAILURES, CALLS_BY_STATE, measure_queue
from nsgate.controller._object_calls import call_handler
from nsgate.core.kube.applying import significant_fields
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.owners import OwnerDeleted, is_deleting
from nsgate.core.kube.watch.cache import Cache, Unsynced
from nsgate.core.kube.watch.entry import Entry
from nsgate.core.model.clusters import LOCAL
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.reconciler import Reconciler, traceback_for
from nsgate.core.runtime.scoped_cache import ScopedCache
from nsgate.core.runtime.served import Served

log = logging.getLogger("nsgate")

NamespacedName = tuple[str, str]
ChangeListener = Callable[[str, str, Entry | None, Entry | None], None]  # namespace, name, old entry and new entry
_ASK_AGAIN_SECONDS = 1  # while it is not clear why an object has gone from the cache


@dataclass(frozen=True)
class DispatcherSettings:
    """What all dispatchers of one cluster share."""

    process: Process
    served: Served
    handlers: Handlers
    new_context: Callable[[Key, Entry | None, KnownObject | None], Context]
    on_finished: Callable[[], None]  # called when a dispatcher's `is_finished` has become true


class Dispatcher(Reconciler[NamespacedName]):
    """Caches one resource of one scope, and calls `reconcile`, `cleanup` and `gone` for its objects.

    A dispatcher outlives a term of leadership, so objects that vanish between two terms are reported in the second.
    `on_change` is also told of every change in the cache.
    """

    def __init__(
        self, settings: DispatcherSettings, scope_name: str, resource: str, on_change: ChangeListener | None
    ) -> None:
        super().__init__(settings.process, settings.served, scope_name)
        self._settings = settings
        self._resource = resource
        self._on_change = on_change
        self._handlers = settings.handlers.for_resource(resource)
        self._has_handlers = any(self._handlers)
        self._known: dict[str, dict[str, KnownObject]] = {}  # by namespace and name
        self._status_writes: list[NamespacedName] = []  # the objects whose status a handler is writing now
        self.cache = ScopedCache(self._new_cache(), settings.served, scope_name)
        measure_queue(self._queue, [handler.name for handler in self._handlers if handler])

    def _new_cache(self) -> Cache:
        served = self._served
        handlers = self._settings.handlers
        cache = Cache(
            served.api,
            served.discovery,
            self._resource,
            metadata_only=handlers.metadata_only,
            # A remote cluster's credentials are swapped under its watches, which the multiplexer does not support.
            multiplexed=served.cluster == LOCAL,
        )
        for index in handlers.indexes:
            if self._resource in index.resources:
                cache.indexes[index.function] = partial(_index_values, index)
        cache.replaced.connect(self._note_change)
        cache.dropped.connect(self._note_deleted_event)
        cache.synced.connect(self._queue_known_objects)
        return cache

    @property
    def is_finished(self) -> bool:
        """Whether the config no longer lists this resource, and every object has been reported as gone."""
        return self.cache.is_stopped and not self._known

    async def run(self) -> None:
        self._queue_unserved_objects()
        await super().run()

    def configure(self, scope: Scope | None) -> None:
        """Follows a new config. None means that the scope no longer lists this resource, so every object leaves."""
        if scope is None:
            self.cache.stop()
        elif self._served.is_tagged(scope, self._resource):
            self.cache.select(scope.tag)
        else:
            self.cache.select(None)
        self._queue_unserved_objects()

    def wake(self, namespace: str, name: str, uid: str | None = None) -> None:
        """Queues a call for a cached object. If a `uid` is given, the object must have that uid."""
        store = self.cache.synced_store(namespace)
        entry = store.get(namespace, name) if store else None
        if self._has_handlers and entry and uid in (None, entry.uid):
            self._queue.add((namespace, name))

    @contextmanager
    def writing_status(self, namespace: str, name: str) -> Iterator[None]:
        """Inside this block, a change of only the object's status queues no call, so a handler does not wake itself."""
        self._status_writes.append((namespace, name))
        try:
            yield
        finally:
            self._status_writes.remove((namespace, name))

    # What adds objects to the queue.

    async def _watch(self) -> None:
        await self.cache.run()

    def _note_change(self, namespace: str, name: str, old: Entry | None, new: Entry | None) -> None:
        queued_name = (namespace, name)
        if self._has_handlers and self._needs_call(queued_name, old, new):
            self._queue.add(queued_name)
        if self._on_change:
            self._on_change(namespace, name, old, new)

    def _needs_call(self, queued_name: NamespacedName, old: Entry | None, new: Entry | None) -> bool:
        """Every change needs a call, except a handler's own status write and an update that the predicate declines."""
        if old is None or new is None or old.uid != new.uid:
            return True
        reconcile = self._handlers.reconcile
        is_writing_status = queued_name in self._status_writes
        if not reconcile or not (reconcile.when or is_writing_status):
            return True  # without decoding either object

        before = old.decode()
        after = new.decode()
        if is_writing_status and significant_fields(before) == significant_fields(after):
            return False

        accepted = reconcile.accepts(before, after)
        known = self._known_object(*queued_name)
        if known and accepted:
            known.last_change_accepted = True
        elif known and known.last_change_accepted:
            # An accepted change that still waits for its call keeps that call. The exception is an object that the
            # predicate accepted by its state alone, such as its labels: there the newest state decides.
            is_waiting = queued_name in self._queue
            known.last_change_accepted = is_waiting and not reconcile.accepts(None, before)

        needs_cleanup = self._handlers.cleanup is not None and is_deleting(after)
        return accepted or needs_cleanup

    def _note_deleted_event(self, namespace: str, name: str, uid: str) -> None:
        known = self._known_object(namespace, name)
        if not known or known.uid != uid:
            return
        known.saw_deleted_event = True
        # Without a label selector that the object could have stopped matching, the event confirms the deletion.
        if self.cache.tag is None and not known.why_gone:
            known.why_gone = "deleted"

    def _note_move(self, namespace: str) -> None:
        self._queue_known_objects(namespace)
        # A watch of the whole cluster may already hold objects of a namespace that joins.
        store = self.cache.synced_store(namespace)
        if self._has_handlers and store and self.cache.includes(namespace):
            for name in store.within(namespace):
                self._queue.add((namespace, name))

    def _queue_unserved_objects(self) -> None:
        for namespace in self._known:
            if not self.cache.includes(namespace):
                self._queue_known_objects(namespace)

    def _queue_known_objects(self, only_namespace: str) -> None:
        """Queues the known objects of one namespace, or with "" of all, so that those which have gone are reported."""
        namespaces = [only_namespace] if only_namespace else self._known
        for namespace in namespaces:
            for name in self._known.get(namespace, ()):
                self._queue.add((namespace, name))

    # What a worker does with an object.

    async def _reconcile(self, queued_name: NamespacedName) -> float | None:
        namespace, name = queued_name
        entry = None
        if self.cache.includes(namespace):
            store = self.cache.synced_store(namespace)
            if not store:
                return None  # the object is queued again when the cache has synced
            entry = store.get(namespace, name)

        key = Key(self._served.cluster, self._scope_name, self._resource, namespace, name)
        known = self._known_object(namespace, name)
        if known and (known.why_gone or entry is None or entry.uid != known.uid):
            return await self._report_gone(key, known)
        if entry is None:
            return None

        if known:
            known.saw_deleted_event = False
        else:
            known = KnownObject(entry.uid)
            self._known.setdefault(namespace, {})[name] = known

        if not self._handlers.reconcile and not self._handlers.cleanup:
            return None
        context = self._settings.new_context(key, entry, known)
        finalizer = self._settings.handlers.finalizer
        return await call_handler(
            self._handlers, finalizer, entry.decode(), context, change_accepted=known.last_change_accepted
        )

    async def _report_gone(self, key: Key, known: KnownObject) -> float:
        """Calls the gone handler and forgets the object. Returns the seconds until the name is reconciled again."""
        if self._handlers.gone:
            why = known.why_gone or await find_why_gone(self._served, self.cache, key, known)
            if why is None:
                return _ASK_AGAIN_SECONDS
            known.why_gone = why
            CALLS_BY_STATE[why] += 1
            await self._handlers.gone(key, why, self._settings.new_context(key, None, None))
        self._forget((key.namespace, key.name))
        return 0  # a new object of the same name may be in the cache already

    def _known_object(self, namespace: str, name: str) -> KnownObject | None:
        in_namespace = self._known.get(namespace)
        return in_namespace.get(name) if in_namespace else None

    def _namespace_of(self, queued_name: NamespacedName) -> str:
        return queued_name[0]

    def _forget(self, queued_name: NamespacedName) -> None:
        namespace, name = queued_name
        if self._known_object(namespace, name):
            del self._known[namespace][name]
            if not self._known[namespace]:
                del self._known[namespace]
        if self.is_finished:
            self._settings.on_finished()

    def _log_failure(self, queued_name: NamespacedName, error: BaseException) -> None:
        namespace, name = queued_name
        title = f"{self._resource} {namespace}/{name}"
        if isinstance(error, Unsynced):  # usual at start, and a watch that cannot sync logs that itself
            log.debug("%s waits: %s", title, error)
        elif isinstance(error, OwnerDeleted):
            log.info("%s: %s", title, error)
        elif _is_version_conflict(error):
            log.debug("%s has changed meanwhile: %s", title, error)
        else:
            CALL_FAILURES.inc()
            log.error(
                "%s in scope %s will be tried again: %s: %s",
                title,
                self._scope_name,
                type(error).__name__,
                error,
                exc_info=traceback_for(error),
            )


def _index_values(index: Handler, entry: Entry) -> list[str]:
    return index.results_for(entry.decode())


def _is_version_conflict(error: BaseException) -> bool:
    """Whether the API server refused a write because the object had changed. Other Conflicts are real failures."""
    if not isinstance(error, Conflict):
        return False
    return bool(error.details.get("name")) and error.body.get("reason") == "Conflict"
