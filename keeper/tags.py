"""Keeping the tags on stored objects right.

Two things find wrong tags. Each event of one unfiltered watch per kind is judged against membership, and a
change of membership sweeps that namespace. A write that slips past the sweep is an event after it, so no
race needs a timer. No object is cached, and at most `_MAX_WAITING` are remembered.
"""

import logging
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client import Counter, Gauge

from nsgate.core.api import METADATA, METADATA_LIST, ApiError, Page
from nsgate.core.config import Tag
from nsgate.core.discovery import Discovery, NotServed
from nsgate.core.documents import Json
from nsgate.core.errors import Problem
from nsgate.core.members import Members
from nsgate.core.mirror import key_of
from nsgate.core.process import Process
from nsgate.core.queue import WorkQueue
from nsgate.core.reflector import Reflector, Target
from nsgate.core.tasks import Supervisor, for_each, together
from nsgate.keeper.drain import Drains
from nsgate.keeper.ledger import Ledger

log = logging.getLogger("nsgate")
PATCHES = Counter("nsgate_tag_patches", "Tag patches that the keeper sent.", ["outcome"])
STUCK = Gauge("nsgate_unpatchable_objects", "Objects whose tag the keeper has failed to correct.")

_MAX_WAITING = 1000  # objects in each queue; past that, their namespace is swept instead
_LANES = 8  # patches in flight for one sweep
_FIRST_TRY_SECONDS = 5  # a patch that takes longer is left to the retry queue
_RETRY_CEILING = 60


class Ref(NamedTuple):
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.resource} {self.namespace}/{self.name}"


Area = tuple[str, str]  # resource, namespace


@dataclass
class _Sweep:
    token: str = ""  # of the next page
    again: bool = False  # something changed after this pass began
    after: Area | None = None  # the sweep that must end first
    unfinished: bool = False  # there were more failures than can be remembered


class Tags:
    """Sweeps take turns a page at a time, and failed objects have their own workers, so nothing is held up."""

    def __init__(
        self, process: Process, members: Members, discovery: Discovery, ledger: Ledger, drains: Drains
    ) -> None:
        self._process, self._api, self._members = process, process.api, members
        self._discovery, self._ledger, self._drains = discovery, ledger, drains
        self.heard_from: set[str] = set()  # resources that have been listed once, or have failed to be
        self._sweeps: dict[Area, _Sweep] = {}
        self._waiting: set[Ref] = set()
        self._stuck: dict[Ref, str] = {}
        self._unswept: dict[Area, str] = {}
        self._unwatched: dict[str, str] = {}
        self._sweeper = WorkQueue(self._sweep_page, self._sweep_failed, workers=1, ceiling=10)
        self._fresh = WorkQueue(self._fix_fresh, self._retry_later, workers=1, ceiling=_RETRY_CEILING)
        self._retries = WorkQueue(self._fix_stuck, self._note_stuck, workers=1, ceiling=_RETRY_CEILING)
        # The tags are part of the key, so that a new one starts a new list of the whole kind.
        self._watches: Supervisor[tuple[str, tuple[Tag, ...]]] = Supervisor(self._watch)
        ledger.problems.append(self._problems)

    def is_sweeping(self, namespace: str) -> bool:
        tagging = self._process.sources.config.tagging
        return any(each not in self.heard_from or self._is_under_way((each, namespace)) for each in tagging)

    def _is_under_way(self, area: Area) -> bool:
        return area in self._sweeps and area not in self._unswept

    async def run(self) -> None:
        with (
            self._members.reviewed.connected(self._configure),
            self._members.moved.connected(self._sweep_scope),
            self._drains.ended.connected(self._sweep_scope),
        ):
            self._configure()
            await together(self._watches.run(), self._sweeper.run(), self._fresh.run(), self._retries.run())

    def _configure(self) -> None:
        self._watches.want(
            (resource, tuple(scope.tag for scope in scopes if self._members.is_decided(scope)))
            for resource, scopes in self._process.sources.config.tagging.items()
        )
        for queue in (self._sweeper, self._fresh, self._retries):
            queue.resize(self._process.workers)

    async def _watch(self, key: tuple[str, tuple[Tag, ...]]) -> None:
        resource = key[0]
        await self._ledger.flush()  # `nsgate prune` must know of a tag before any object has it
        try:
            target = Target(resource, metadata_only=True)
            await Reflector(self._api, target, _Judge(self, resource), self._discovery).run()
        finally:
            self.note_watch(resource, None)

    def changes(self, resource: str, obj: Json) -> dict[str, str | None]:
        """The label changes that would make an object's tags right."""
        labels, namespace = obj["metadata"].get("labels") or {}, obj["metadata"].get("namespace", "")
        changes: dict[str, str | None] = {}
        for scope in self._process.sources.config.tagging.get(resource, ()):
            tag = scope.tag
            if not self._members.is_decided(scope):
                continue
            member, held = namespace in self._members.of(scope.name), self._drains.holds(scope.name, namespace)
            if correction := tag.correction(labels, member=member, held=held):
                changes[tag.key] = tag.value if correction == "tag" else None
        return changes

    def note_watch(self, resource: str, error: Problem | None) -> None:
        self._unwatched.pop(resource, None)
        if error:
            self._unwatched[resource] = str(error)
        self._ledger.touch()

    def note_listed(self, resource: str, namespace: str) -> None:
        self.sweep((resource, namespace))
        for scope in self._process.sources.config.tagging[resource]:
            if scope.viewers:
                self._sweep_scope(scope.name, namespace)

    def note_event(self, resource: str, obj: Json, *, gone: bool = False) -> None:
        ref = Ref(resource, *key_of(obj))
        wrong = not gone and self.changes(resource, obj)
        if ref in self._stuck:
            self._retries.add(ref, 1 if wrong else 0)
        elif wrong and (sweep := self._sweeps.get((resource, ref.namespace))) and sweep.after and not sweep.unfinished:
            sweep.again = True  # it waits its turn with the rest of its kind
        elif wrong:
            self._fix_soon(ref)

    def _fix_soon(self, ref: Ref) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting.add(ref)
            self._fresh.add(ref)
        else:
            self.sweep((ref.resource, ref.namespace))

    def sweep(self, area: Area) -> None:
        self._sweeps.setdefault(area, _Sweep()).again = True
        self._sweeper.add(area)

    def _sweep_scope(self, scope_name: str, namespace: str) -> None:
        scope = self._process.sources.config.by_name.get(scope_name)
        if not scope or not self._members.get(namespace):
            return
        areas = [(resource, namespace) for resource in scope.tagged]
        if namespace in self._members.of(scope_name):
            areas.reverse()
        for before, area in zip([None, *areas], areas, strict=False):
            self.sweep(area)
            # An operator behind the proxy that saw a parent without its children would create them again.
            # Resources are listed parents first, so children are tagged first and untagged last.
            self._sweeps[area].after = before if scope.viewers else None

    async def _sweep_page(self, area: Area) -> float | None:
        if not (sweep := self._sweeps.get(area)):
            return None
        if sweep.after and self._is_under_way(sweep.after):
            return 0.05
        if not sweep.token:
            sweep.again = sweep.unfinished = False
        page = await self._read_page(area, sweep)
        timeouts = 0

        async def fix(obj: Json) -> None:
            nonlocal timeouts
            ref = Ref(area[0], *key_of(obj))
            try:
                if ref in self._stuck:
                    self._retries.add(ref)
                elif timeouts >= _LANES:  # every lane has hung: free this worker for other namespaces
                    self._retry_later(ref, Problem("patches in its namespace are timing out"))
                elif not await self._patch(ref, obj, _FIRST_TRY_SECONDS):
                    self._fix_soon(ref)
            except Problem as error:
                timeouts += isinstance(error, ApiError) and error.status == 0
                self._retry_later(ref, error)

        await for_each((obj for obj in page.objects() if self.changes(area[0], obj)), fix, _LANES)
        sweep.token = page.token
        if sweep.token or sweep.again:
            return 0
        del self._sweeps[area]
        if sweep.unfinished:
            return self._sweep_later(area)
        if self._unswept.pop(area, None):
            self._ledger.touch()
        return None

    async def _read_page(self, area: Area, sweep: _Sweep) -> Page:
        resource, namespace = area
        if resource not in self._process.sources.config.tagging:
            return Page({})
        try:
            kind = await self._discovery.find(resource)
            return await self._api.page(kind.path(namespace), {"continue": sweep.token}, METADATA_LIST)
        except NotServed:
            return Page({})  # its watch lists all of it when it appears
        except ApiError as error:
            if error.status == 404:
                self._discovery.forget(resource)
            if error.status == 410:
                sweep.token = ""
            raise

    def _sweep_failed(self, area: Area, error: BaseException) -> None:
        if self._unswept.get(area) != str(error):
            log.warning("cannot sweep %s in %s, and will try again: %s", *area, error)
            self._unswept[area] = str(error)
            self._ledger.touch()

    def _sweep_later(self, area: Area) -> float:
        self._sweeps.setdefault(area, _Sweep()).unfinished = True
        self._sweep_failed(area, Problem("more objects cannot be patched than are listed here"))
        return _RETRY_CEILING

    async def _fix_fresh(self, ref: Ref) -> float | None:
        self._waiting.discard(ref)
        try:
            return await self._fix(ref, _FIRST_TRY_SECONDS)
        except Problem as error:
            self._retry_later(ref, error)
            return None

    async def _fix_stuck(self, ref: Ref) -> float | None:
        delay = await self._fix(ref, None)
        if delay is None and ref in self._stuck:
            del self._stuck[ref]
            log.info("the tags of %s are right now", ref)
            self._ledger.touch()
        return delay

    async def _fix(self, ref: Ref, seconds: float | None) -> float | None:
        if ref.resource not in (tagging := self._process.sources.config.tagging):
            return None
        try:
            kind = await self._discovery.find(ref.resource)
        except NotServed:
            return None
        obj = await self._api.get(kind.path(ref.namespace, ref.name), accept=METADATA)
        if obj is None:
            return None
        changes = self.changes(ref.resource, obj)
        if losing := [scope for scope in tagging[ref.resource] if changes.get(scope.tag.key, "") is None]:
            # The webhook may have seen an opt-in that we have not. Untagging would make the object flicker.
            live = await self._members.fetch(ref.namespace)
            if live and any(self._members.judge(scope, ref.namespace, live.labels) for scope in losing):
                return 1
        return None if await self._patch(ref, obj, seconds) else 0.2

    async def _patch(self, ref: Ref, obj: Json, seconds: float | None) -> bool:
        """False when the object has changed since it was read."""
        if not (changes := self.changes(ref.resource, obj)):
            return True
        kind = await self._discovery.find(ref.resource)
        body = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], "labels": changes}}
        try:
            patched = await self._api.patch(kind.path(ref.namespace, ref.name), body, METADATA, seconds)
        except ApiError as error:
            if error.object_missing:
                return True
            # Another webhook may refuse with 409 as well, but only storage names the object.
            if error.status == 409 and (error.body.get("details") or {}).get("name"):
                PATCHES.labels("conflict").inc()
                return False
            PATCHES.labels("failed").inc()
            if ref.resource == "secrets" and error.status:  # a refusal may quote the object
                raise ApiError(error.status, "refused; label it with kubectl to see why") from None
            raise
        labels = patched["metadata"].get("labels") or {}
        if any(labels.get(key) != value for key, value in changes.items()):
            PATCHES.labels("failed").inc()
            raise Problem("a mutating webhook or policy undoes the change; make it leave the tag alone")
        PATCHES.labels("done").inc()
        log.debug("patched %s: %s", ref, changes)
        return True

    def _retry_later(self, ref: Ref, error: BaseException) -> None:
        if len(self._stuck) < _MAX_WAITING:
            self._note_stuck(ref, error)
            self._retries.add(ref, 0.5)
        else:
            area = ref.resource, ref.namespace
            self._sweeper.add(area, self._sweep_later(area))

    def _note_stuck(self, ref: Ref, error: BaseException) -> None:
        if self._stuck.get(ref) != str(error):
            log.warning("cannot correct the tags of %s, and will try again: %s", ref, error)
            self._stuck[ref] = str(error)
            self._ledger.touch()

    def _problems(self) -> list[str]:
        STUCK.set(len(self._stuck))
        return [
            *(f"cannot watch {resource}: {reason}" for resource, reason in sorted(self._unwatched.items())),
            *(f"cannot sweep {area[0]} in {area[1]}: {reason}" for area, reason in sorted(self._unswept.items())),
            *(f"cannot patch {ref}: {reason}" for ref, reason in sorted(self._stuck.items())),
        ]


@dataclass
class _Judge:
    """The sink of one kind's watch."""

    tags: Tags
    resource: str

    def begin(self) -> None:
        pass

    def listed(self, obj: Json) -> None:
        if self.tags.changes(self.resource, obj):
            self.tags.note_listed(self.resource, obj["metadata"]["namespace"])

    def synced(self) -> None:
        self.tags.heard_from.add(self.resource)

    def changed(self, obj: Json) -> None:
        self.tags.note_event(self.resource, obj)

    def removed(self, obj: Json) -> None:
        self.tags.note_event(self.resource, obj, gone=True)

    def failing(self, error: Problem | None) -> None:
        self.tags.heard_from.add(self.resource)
        self.tags.note_watch(self.resource, error)
