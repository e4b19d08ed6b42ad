"""Decides when each parent of one decorator is synced, retries what fails, and reports problems as Events.

A parent, in Metacontroller's words, is an object that a decorator selects and calls its hooks for.
"""

import logging
import time
from contextlib import suppress

from nsgate.core.base.errors import Problem
from nsgate.core.kube.applying import digest
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.kube.watch.entry import Entry
from nsgate.core.kube.watch.store import Store
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.reconciler import Reconciler, traceback_for
from nsgate.core.runtime.served import Served
from nsgate.decorator.cache import ObjectCache
from nsgate.decorator.dependencies import Dependencies
from nsgate.decorator.hooks import HookClient, HookThrottled
from nsgate.decorator.keys import ObjectKey
from nsgate.decorator.selection import ParentSelector
from nsgate.decorator.state import ParentHistory, Sync
from nsgate.decorator.sync import run_sync

log = logging.getLogger("nsgate")

# A cache cannot list until a new grant takes effect, so this many tries in a row may fail before that is reported.
_UNREPORTED_UNSYNCED_TRIES = 6
_MAX_EVENTS_PER_SYNC = 10
_MIN_RESYNC_AFTER_SECONDS = 0.05
_MIN_RESYNC_PERIOD_SECONDS = 1


class _RetrySync(Problem):
    """Makes the queue retry a sync with backoff. The cause has been reported already, or is not worth reporting."""


class ParentReconciler(Reconciler[ObjectKey]):
    """Syncs the parents of one decorator.

    Each decorator has its own queue, workers and connections, so a hook that hangs delays no other decorator.
    """

    def __init__(
        self, process: Process, served: Served, decorator: Decorator, namespace_store: Store[Entry], hooks: HookClient
    ) -> None:
        super().__init__(process, served, decorator.scope)
        self.cache = ObjectCache(
            served, namespace_store, decorator, on_change=self._note_change, on_synced=self._queue_parents
        )
        self._decorator = decorator
        self._hooks = hooks
        self._selector = ParentSelector(served, decorator, self.cache)
        self._recorder = Recorder(served.api)
        self._dependencies = Dependencies()
        self._histories: dict[ObjectKey, ParentHistory] = {}
        self._is_scope_decided = False  # whether the scope's members are known

    def parent_keys(self, namespace: str) -> list[ObjectKey]:
        """The keys of all objects in a namespace that could be parents. Raises Unsynced if a cache has not synced."""
        keys = []
        for resource in self._selector.rules:
            keys += [ObjectKey(resource, namespace, name) for name in self.cache.entries(resource, namespace)]
        return keys

    def problems(self) -> list[str]:
        """The current refusals and failures, for `nsgate status`."""
        problems = []
        for key, history in self._histories.items():
            problems += [f"decorator {self._decorator.name}, {key}: {message}" for message in history.reported]
        return problems

    async def prepare_sync(self, key: ObjectKey, diffs: list[str] | None = None) -> Sync | None:
        """The sync that a parent needs now, if any. With `diffs`, the sync is a dry run."""
        parent = await self._selector.parent_to_sync(key, self._process.sources.config)
        if not parent:
            return None
        history = self._histories.setdefault(key, ParentHistory())
        history.parent_digest = digest(parent.obj)
        return Sync(
            served=self._served,
            decorator=self._decorator,
            cache=self.cache,
            hooks=self._hooks,
            dependencies=self._dependencies,
            parent=parent,
            history=history,
            diffs=diffs,
        )

    # What adds parents to the queue.

    async def _watch(self) -> None:
        members = self._served.members
        with (
            # A namespace that opts out may stay served while it drains. Its parents are then to be finalized.
            members.moved.connected(self._note_move_in_any_scope),
            members.reviewed.connected(self._resume_if_decided),
        ):
            self._resume_if_decided()
            await self.cache.run()

    def _resume_if_decided(self) -> None:
        """Queues all parents once the scope's members are known. With a live list, that is after its first read."""
        scope = self._process.sources.config.by_name.get(self._scope_name)
        was_decided = self._is_scope_decided
        self._is_scope_decided = scope is not None and self._served.members.is_decided(scope)
        if self._is_scope_decided and not was_decided:
            self._queue_parents("")

    def _note_move(self, namespace: str) -> None:
        self._queue_parents(namespace)
        # Cluster-scoped parents may have attachments there, and with a customize hook any parent may read there.
        has_customize_hook = self._decorator.controller.spec.hooks.customize is not None
        for key in self._histories:
            if has_customize_hook or key.namespace in (namespace, ""):
                self._queue.add(key)

    def _queue_parents(self, only_namespace: str) -> None:
        """Queues the parents that may have attachments in one namespace or, with "", in any."""
        served_namespaces = self._served.of(self._scope_name)
        if self._decorator.has_cluster_parents:
            namespaces = [""]
        elif not only_namespace:
            namespaces = list(served_namespaces)
        elif only_namespace in served_namespaces:
            namespaces = [only_namespace]
        else:
            return
        for namespace in namespaces:
            for resource in self._selector.rules:
                with suppress(Unsynced):  # the parents are queued when that cache has synced
                    for name in self.cache.entries(resource, namespace):
                        self._queue.add(ObjectKey(resource, namespace, name))

    def _note_change(self, key: ObjectKey) -> None:
        for parent_key in self._dependencies.parents_of(key):
            self._queue.add(parent_key)
        rule = self._selector.rules.get(key.resource)
        if not rule:
            return
        if rule.ignore_status_changes and self._has_only_status_changed(key):
            return
        self._queue.add(key)

    def _has_only_status_changed(self, key: ObjectKey) -> bool:
        history = self._histories.get(key)
        if not history:
            return False
        try:
            obj = self.cache.get(key)
        except Unsynced:
            return False
        return obj is not None and digest(obj) == history.parent_digest

    # What a worker does with a parent.

    async def _reconcile(self, key: ObjectKey) -> float | None:
        try:
            sync = await self.prepare_sync(key)
        except Unsynced:
            return None  # the parent is queued again when its cache has synced
        if not sync:
            self._forget(key)
            return None
        history = sync.history
        throttled_seconds = history.throttled_until - time.monotonic()
        if throttled_seconds > 0:
            return throttled_seconds

        self._dependencies.clear(key)  # the sync records its dependencies anew
        resync_after = None
        try:
            resync_after = await run_sync(sync)
            history.unsynced_count = 0
        except HookThrottled as error:
            history.throttled_until = time.monotonic() + error.seconds
            return error.seconds
        except Unsynced as error:
            history.unsynced_count += 1
            sync.needs_retry = True
            if history.unsynced_count > _UNREPORTED_UNSYNCED_TRIES:
                sync.fail(str(error))
        except (Conflict, ObjectMissing):  # the parent has changed or gone meanwhile
            sync.needs_retry = True
        except Problem as error:
            sync.fail(str(error))

        await self._report(sync)
        if sync.needs_retry:
            raise _RetrySync
        return self._seconds_until_resync(resync_after)

    def _seconds_until_resync(self, resync_after: float | None) -> float | None:
        """The earlier of the reply's `resyncAfterSeconds` and the manifest's `resyncPeriodSeconds`."""
        delays = []
        if resync_after and resync_after > 0:
            delays.append(max(resync_after, _MIN_RESYNC_AFTER_SECONDS))
        period = self._decorator.controller.spec.resync_period_seconds
        if period is not None:
            delays.append(max(period, _MIN_RESYNC_PERIOD_SECONDS))
        return min(delays, default=None)

    async def _report(self, sync: Sync) -> None:
        """Logs and posts an Event for each refusal and failure that the last sync did not have, up to a limit."""
        parent = sync.parent
        reason_by_message = dict.fromkeys(sync.refusals, "Refused") | dict.fromkeys(sync.failures, "SyncFailed")
        new_messages = [message for message in reason_by_message if message not in sync.history.reported]
        reported = set(reason_by_message)
        for message in new_messages[:_MAX_EVENTS_PER_SYNC]:
            log.warning("decorator %s, %s: %s", self._decorator.name, parent.key, message)
            text = f"{self._decorator.name}: {message}"
            event = Event(parent.kind, parent.obj["metadata"], reason_by_message[message], text, warning=True)
            try:
                await self._recorder.write(event)
            except Problem:
                # A terminating namespace never takes an Event. Anywhere else, our RoleBinding may not apply yet.
                takes_new_objects = parent.namespaces.get(parent.key.namespace, True)
                if takes_new_objects:
                    reported.remove(message)
                    sync.needs_retry = True
        sync.history.reported = reported

    def _namespace_of(self, key: ObjectKey) -> str:
        return key.namespace

    def _forget(self, key: ObjectKey) -> None:
        self._histories.pop(key, None)
        self._dependencies.clear(key)

    def _log_failure(self, key: ObjectKey, error: BaseException) -> None:
        if not isinstance(error, _RetrySync):
            log.error("decorator %s, %s: %s", self._decorator.name, key, error, exc_info=traceback_for(error))
