"""Schedules the patches of nsgate's labels (tags) in three work queues, so that no kind of work holds up another.

- A sweep goes through one resource in one namespace. Sweeps take turns a page at a time, so a large namespace keeps no
  small namespace waiting.
- A single object is queued when a watch event shows a wrong tag, or when the object changed during a sweep.
- An object whose patch has failed is stuck. Stuck objects are retried by workers of their own.

The two queues of objects are bounded. An object that finds no room is left to a sweep of its namespace, so the keeper's
memory grows with the number of namespaces and not with the number of objects.
"""

import logging
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import for_each, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import Expired, NoAnswer, NotFound
from nsgate.core.kube.watch.pager import Page
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import KeeperProblem
from nsgate.keeper.status.failures import Failures
from nsgate.keeper.tags.patcher import ObjectRef, Patcher
from nsgate.keeper.term import Term

log = logging.getLogger("nsgate")
STUCK = Gauge("nsgate_unpatchable_objects", "Objects whose tag the keeper has failed to correct.")

_MAX_QUEUED_OBJECTS = 1000  # in each of the two queues of objects
_FIRST_TRY_SECONDS = 5  # an object whose patch takes longer counts as stuck
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60
# The patches in flight are shared out among the sweeps, down to a minimum for each sweep. More patches would only queue
# in the API server, ahead of other clients.
_PATCHES_IN_FLIGHT = 12
_MIN_PATCHES_IN_FLIGHT = 8
_MAX_TIMEOUTS_PER_PAGE = _MIN_PATCHES_IN_FLIGHT


class SweepKey(NamedTuple):
    """The objects that one sweep goes through."""

    resource: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.resource} in {self.namespace}"


@dataclass
class _Sweep:
    """The progress of one sweep."""

    continue_token: str = ""  # names the next page; it is empty before the first page
    must_repeat: bool = False  # the sweep was asked for again after this pass began
    has_untracked_failures: bool = False  # a patch failed, and the queue of stuck objects had no room


class TagQueues:
    """Holds the sweeps and the objects that wait for a patch, and has the `Patcher` work through them."""

    def __init__(self, term: Term, patcher: Patcher) -> None:
        self._term = term
        self._patcher = patcher

        self._sweeps: dict[SweepKey, _Sweep] = {}
        self._sweep_failures: Failures[SweepKey] = Failures(term.writer, "Sweep", "sweep")
        self._sweep_queue = WorkQueue(self._sweep_one_page, self._sweep_failures.note, workers=1, ceiling=10)

        self._waiting_objects: set[ObjectRef] = set()  # those in `_object_queue` that no worker has taken yet
        self._object_queue = WorkQueue(self._fix_object, self._mark_stuck, workers=1, ceiling=_LONGEST_RETRY_SECONDS)

        self._stuck: Failures[ObjectRef] = Failures(term.writer, "Patch", "patch")
        self._stuck_queue = WorkQueue(self._fix_stuck, self._stuck.note, workers=1, ceiling=_LONGEST_RETRY_SECONDS)
        STUCK.set_function(lambda: len(self._stuck))

    async def run(self) -> None:
        await together(self._sweep_queue.run(), self._object_queue.run(), self._stuck_queue.run())

    def resize(self, workers: int) -> None:
        self._sweep_queue.resize(workers)
        self._object_queue.resize(workers)
        self._stuck_queue.resize(workers)

    def problems(self) -> list[KeeperProblem]:
        return self._stuck.problems() + self._sweep_failures.problems()

    def is_finished(self, scope: Scope, namespace: str) -> bool:
        """Whether no sweep and no patch is left for the scope's kinds in the namespace, not even one that fails."""
        if any(SweepKey(resource, namespace) in self._sweeps for resource in scope.tagged):
            return False
        queued_objects = chain(self._object_queue, self._stuck)
        return not any(ref.namespace == namespace and ref.resource in scope.tagged for ref in queued_objects)

    # Sweeps

    def sweep_namespace(self, scope_name: str, namespace: str) -> None:
        """Sweeps every kind that the scope tags, unless the scope or the namespace is gone."""
        scope = self._term.config.by_name.get(scope_name)
        if scope and self._term.members.get(namespace):
            for resource in scope.tagged:
                self.sweep(SweepKey(resource, namespace))

    def sweep(self, key: SweepKey) -> None:
        """Starts a sweep. A sweep that is under way makes another pass after its present one."""
        self._sweeps.setdefault(key, _Sweep()).must_repeat = True
        self._sweep_queue.add(key)

    def is_sweeping(self, key: SweepKey) -> bool:
        """Whether the sweep is queued or under way, and is not failing."""
        return key in self._sweeps and key not in self._sweep_failures

    async def _sweep_one_page(self, key: SweepKey) -> float | None:
        """Patches a sweep's next page. Returns None when the sweep is over, or the seconds until it goes on."""
        sweep = self._sweeps.get(key)
        if not sweep:
            return None
        if not sweep.continue_token:
            sweep.must_repeat = False
            sweep.has_untracked_failures = False
        page = await self._read_page(key, sweep)
        self._patcher.note_version(page.version)
        await self._patch_page(key.resource, page)
        sweep.continue_token = page.token
        if sweep.continue_token or sweep.must_repeat:
            return 0
        del self._sweeps[key]
        if sweep.has_untracked_failures:
            self._note_untracked_failures(key)
            return _LONGEST_RETRY_SECONDS
        self._sweep_failures.forget(key)
        return None

    async def _read_page(self, key: SweepKey, sweep: _Sweep) -> Page:
        if key.resource not in self._term.config.tagging:
            return Page()
        try:
            kind = await self._term.discovery.find(key.resource)
            query = {"continue": sweep.continue_token}
            return await self._term.api.page(kind.path(key.namespace), query, METADATA_LIST)
        except NotServed:
            return Page()  # when the kind appears, its watch lists every object
        except NotFound:
            self._term.discovery.forget(key.resource)
            raise
        except Expired:
            sweep.continue_token = ""
            raise

    async def _patch_page(self, resource: str, page: Page) -> None:
        """Patches the objects on the page whose tags are wrong, several at a time."""
        timeouts = 0

        async def patch(obj: Json) -> None:
            nonlocal timeouts
            ref = ObjectRef(resource, *key_of(obj))
            if self.is_stuck(ref):
                self.retry(ref)
                return
            if timeouts >= _MAX_TIMEOUTS_PER_PAGE:  # giving up frees this worker for other namespaces
                self._mark_stuck(ref, Problem("patches in its namespace are timing out"))
                return
            try:
                if not await self._patcher.patch(ref, obj, _FIRST_TRY_SECONDS):
                    self.fix_soon(ref)
            except Problem as error:
                if isinstance(error, NoAnswer):
                    timeouts += 1
                self._mark_stuck(ref, error)

        wrong_objects = (obj for obj in page.objects() if self._patcher.label_changes(resource, obj))
        in_flight = max(_PATCHES_IN_FLIGHT // len(self._sweeps), _MIN_PATCHES_IN_FLIGHT)
        await for_each(wrong_objects, patch, in_flight)

    def _note_untracked_failures(self, key: SweepKey) -> None:
        """Reports failed patches that found no room among the stuck objects. The caller queues the sweep again."""
        self._sweeps.setdefault(key, _Sweep()).has_untracked_failures = True
        self._sweep_failures.note(key, Problem("more objects cannot be patched than are listed here"))

    # Single objects

    def fix_soon(self, ref: ObjectRef) -> None:
        """Queues the object to be read and patched."""
        if len(self._waiting_objects) < _MAX_QUEUED_OBJECTS:
            self._waiting_objects.add(ref)
            self._object_queue.add(ref)
        else:
            self.sweep(SweepKey(ref.resource, ref.namespace))

    async def _fix_object(self, ref: ObjectRef) -> float | None:
        self._waiting_objects.discard(ref)
        try:
            return await self._patcher.read_and_patch(ref, _FIRST_TRY_SECONDS)
        except Problem as error:
            self._mark_stuck(ref, error)
            return None

    # Stuck objects

    def is_stuck(self, ref: ObjectRef) -> bool:
        return ref in self._stuck

    def retry(self, ref: ObjectRef, delay: float = 0) -> None:
        """Brings the next try of a stuck object forward."""
        self._stuck_queue.add(ref, delay)

    def _mark_stuck(self, ref: ObjectRef, error: BaseException) -> None:
        if len(self._stuck) < _MAX_QUEUED_OBJECTS:
            self._stuck.note(ref, error)
            self._stuck_queue.add(ref, _FIRST_RETRY_SECONDS)
        else:
            key = SweepKey(ref.resource, ref.namespace)
            self._note_untracked_failures(key)
            self._sweep_queue.add(key, _LONGEST_RETRY_SECONDS)

    async def _fix_stuck(self, ref: ObjectRef) -> float | None:
        delay = await self._patcher.read_and_patch(ref, timeout=None)
        if delay is None and self._stuck.forget(ref):
            log.info("the tags of %s are right now", ref)
        return delay
