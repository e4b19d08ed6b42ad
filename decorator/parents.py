"""When each parent of one decorator gets a pass."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import together
from nsgate.core.kube.applying import digest
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served
from nsgate.decorator.attachments import Place
from nsgate.decorator.hooks import Hooks, Throttled
from nsgate.decorator.objects import Objects
from nsgate.decorator.sync import Memory, Pass

log = logging.getLogger("nsgate")
_QUIET_TRIES = 6
_MAX_EVENTS = 10  # for one pass


class _Unfinished(Problem):
    """Has been reported, and is to be retried with backoff."""


class Parents:
    """Each decorator has its own queue, workers and connections, so a hook that hangs delays no other."""

    def __init__(self, process: Process, served: Served, decorator: Decorator, objects: Objects, hooks: Hooks) -> None:
        self._process, self._served, self._decorator = process, served, decorator
        self._objects, self._hooks = objects, hooks
        self._rules = {rule.pinned: rule for rule in decorator.controller.parents}
        self._recorder = Recorder(served.api)
        self._decided = False
        self._memories: dict[Place, Memory] = {}
        self._interests: dict[Place, set[Place]] = {}
        self._interested: dict[Place, set[Place]] = {}
        self._queue = WorkQueue(self._work, self._failed, workers=process.workers, ceiling=300)

    async def run(self) -> None:
        with (
            self._objects.updated.connected(self._note),
            self._objects.refreshed.connected(self._requeue),
            self._served.moved.connected(self._note_move),
            self._served.members.moved.connected(self._note_move),
            self._served.members.reviewed.connected(self._resume),
            self._process.sources.changed.connected(lambda: self._queue.resize(self._process.workers)),
        ):
            self._resume()
            await together(self._objects.run(), self._queue.run())

    def places(self, namespace: str) -> Iterator[Place]:
        for resource in self._rules:
            yield from (Place(resource, namespace, name) for name in self._objects.within(resource, namespace))

    def problems(self) -> list[str]:
        found = self._memories.items()
        return [f"decorator {self._decorator.name}, {place}: {each}" for place, it in found for each in it.reported]

    def _resume(self) -> None:
        """Parents get no pass while their scope's live list is unreadable."""
        scope = self._process.sources.config.by_name.get(self._decorator.scope)
        was_decided, self._decided = self._decided, bool(scope and self._served.members.is_decided(scope))
        if self._decided and not was_decided:
            self._requeue("")

    def _note_move(self, scope: str, namespace: str) -> None:
        if scope == self._decorator.scope:
            self._requeue(namespace)
            for place in self._memories:
                if place.namespace in (namespace, "") or self._decorator.controller.spec.hooks.customize:
                    self._queue.add(place)

    def _requeue(self, namespace: str) -> None:
        served = self._served.of(self._decorator.scope)
        due = [namespace] if namespace in served else served if not namespace else ()
        for each in [""] if self._decorator.has_cluster_parents else due:
            with suppress(Unsynced):
                for place in self.places(each):
                    self._queue.add(place)

    def _note(self, place: Place) -> None:
        for parent in {*self._interested.get(place, ()), *self._interested.get(place._replace(name=""), ())}:
            self._queue.add(parent)
        if not (rule := self._rules.get(place.resource)):
            return
        if rule.ignore_status_changes and (memory := self._memories.get(place)):
            with suppress(Unsynced):
                if (parent := self._objects.get(place)) and digest(parent) == memory.spec:
                    return
        self._queue.add(place)

    async def begin(self, place: Place, diffs: list[str] | None = None) -> Pass | None:
        """The pass that a parent is due."""
        config, decorator = self._process.sources.config, self._decorator
        scope = config.by_name.get(decorator.scope)
        kind = await self._objects.kind(place.resource)
        served, members = self._served.of(decorator.scope), self._served.members
        namespaces = {
            name: not found.terminating and name in members.of(decorator.scope)
            for name in ([place.namespace] if place.namespace else served)
            if name in served and (found := members.get(name))
        }
        if not (scope and kind and (namespaces or not place.namespace)):
            return None
        terminating = bool(place.namespace and (own := members.get(place.namespace)) and own.terminating)
        namespaces |= {place.namespace: not terminating} if place.namespace else {}  # a finalize hook may create
        if not self._served.members.is_decided(scope) or not (parent := self._objects.get(place)):
            return None
        meta, rule = parent["metadata"], self._rules[place.resource]
        member, labels = not place.namespace or place.namespace in members.of(scope.name), meta.get("labels") or {}
        # Two watches bring namespaces. A hook that is shown an opt-out as a member may answer "delete all".
        # The watch that is behind brings the parent back.
        if rule.name == "namespaces" and member != self._served.members.judge(scope, place.name, labels):
            return None
        anothers = rule.name in scope.tagged and not (scope.tag.is_on(labels) or scope.tag.is_missing_from(labels))
        deleted = terminating or "deletionTimestamp" in meta
        selected = member and not (deleted or anothers) and rule.matches(meta)
        if not selected and decorator.finalizer not in meta.get("finalizers", ()):
            return None
        if rule.name == "namespaces":
            fixed = {term.key for each in config.scopes for term in each.namespaces.selector}
        else:
            fixed = {each.tag.key for each in config.tagging.get(rule.name, ())}
        memory = self._memories.setdefault(place, Memory())
        memory.spec = digest(parent)
        return Pass(
            self._served.api,
            decorator,
            self._objects,
            self._hooks,
            place,
            kind,
            parent,
            memory,
            watch=partial(self._watch, place),
            fixed_labels=fixed,
            selected=selected,
            namespaces=namespaces,
            diffs=diffs,
        )

    async def _work(self, place: Place) -> float | None:
        elsewhere = self._served.is_elsewhere(self._decorator.scope, place.namespace)
        with self._served.working(place.namespace):
            return await self._pass(place, due=not elsewhere)

    async def _pass(self, place: Place, *, due: bool) -> float | None:
        try:
            work = await self.begin(place) if due else None
        except Unsynced:
            return None  # its own sync brings it back
        if work is None:
            self._memories.pop(place, None)
            self._unwatch(place)
            return None
        memory, again = work.memory, None
        if (wait := memory.not_before - time.monotonic()) > 0:
            return wait
        self._unwatch(place)  # the pass says what it cares about before it reads that
        try:
            again = await work.run()
            memory.unsynced = 0
        except Unsynced as error:
            memory.unsynced += 1  # usual while a new grant takes effect
            work.failures.append(str(error) if memory.unsynced > _QUIET_TRIES else "")
        except Throttled as error:
            memory.not_before = time.monotonic() + error.seconds
            return error.seconds
        except Problem as error:
            work.failures.append("" if isinstance(error, Conflict | ObjectMissing) else str(error))
        await self._report(work)
        if work.failures:
            raise _Unfinished
        period = self._decorator.controller.spec.resync_period_seconds
        delays = [max(again, 0.05)] if again and again > 0 else []
        return min(delays + ([] if period is None else [max(period, 1)]), default=None)

    def _watch(self, parent: Place, places: Iterable[Place]) -> None:
        for place in places:
            self._interests.setdefault(parent, set()).add(place)
            self._interested.setdefault(place, set()).add(parent)

    def _unwatch(self, parent: Place) -> None:
        for place in self._interests.pop(parent, ()):
            self._interested[place].discard(parent)
            if not self._interested[place]:
                del self._interested[place]

    async def _report(self, work: Pass) -> None:
        """Each message once, until it has stopped being true."""
        events = {**dict.fromkeys(work.refusals, "Refused"), **dict.fromkeys(filter(None, work.failures), "SyncFailed")}
        for message in [each for each in events if each not in work.memory.reported][:_MAX_EVENTS]:
            log.warning("decorator %s, %s: %s", self._decorator.name, work.place, message)
            text = f"{self._decorator.name}: {message}"
            try:
                await self._recorder.write(
                    Event(work.kind, work.parent["metadata"], events[message], text, warning=True)
                )
            except Problem:
                if work.namespaces.get(
                    work.place.namespace, True
                ):  # a terminating one takes no Events; otherwise the grant may be on its way
                    del events[message]
                    work.failures.append("")
        work.memory.reported = set(events)

    def _failed(self, place: Place, error: BaseException) -> None:
        if not isinstance(error, _Unfinished):
            trace = None if isinstance(error, Problem) else error
            log.error("decorator %s, %s: %s", self._decorator.name, place, error, exc_info=trace)
