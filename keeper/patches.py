"""Correcting the tags of one stored object, and trying again when that fails."""

import logging
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from prometheus_client import Counter, Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Signal, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import ApiError, Conflict, ObjectMissing
from nsgate.core.kube.metadata import relabel
from nsgate.core.kube.watch.store import version_number
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.drain import Drains
from nsgate.keeper.events import Events
from nsgate.keeper.failures import Failures
from nsgate.keeper.fights import Fights
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
PATCHES = Counter("nsgate_tag_patches", "Tag patches that the keeper sent.", ["outcome"])
STUCK = Gauge("nsgate_unpatchable_objects", "Objects whose tag the keeper has failed to correct.")

RETRY_CEILING = 60
_MAX_WAITING = 1000  # objects in each queue
_FIRST_TRY_SECONDS = 5  # a patch that takes longer is left to the retry queue

Area = tuple[str, str]  # resource, namespace


class Ref(NamedTuple):
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.resource} {self.namespace}/{self.name}"


class Patches:
    """Objects that have failed get workers of their own, so they hold up no other.

    An object that a queue has no room for is forgotten, and its area is sent to `overflowed`, or for a failed
    one to `overwhelmed`.
    """

    def __init__(
        self,
        process: Process,
        members: Members,
        discovery: Discovery,
        writer: StatusWriter,
        drains: Drains,
        events: Events,
    ) -> None:
        self.overflowed: Signal[Area] = Signal()
        self.overwhelmed: Signal[Area] = Signal()
        self._process, self._api, self._members = process, process.api, members
        self._discovery, self._drains = discovery, drains
        self.version = 0  # the newest that the keeper has written or swept
        self.is_shown: Callable[[str, str], bool] = lambda scope, namespace: False
        self._waiting: set[Ref] = set()
        self._stuck: Failures[Ref] = Failures(writer, "Patch", "patch")
        self._fights: Fights[Ref] = Fights(
            lambda ref: events.warn(ref.namespace, "Fight", f"something keeps undoing the tags of {ref}")
        )
        STUCK.set_function(lambda: len(self._stuck.reports))
        self._fresh = WorkQueue(self._fix_fresh, self.retry_later, workers=1, ceiling=RETRY_CEILING)
        self._retries = WorkQueue(self._fix_stuck, self._stuck.note, workers=1, ceiling=RETRY_CEILING)

    async def run(self) -> None:
        await together(self._fresh.run(), self._retries.run())

    def resize(self, workers: int) -> None:
        self._fresh.resize(workers)
        self._retries.resize(workers)

    def changes(self, resource: str, obj: Json) -> dict[str, str | None]:
        """The label changes that would make an object's tags right."""
        labels, namespace = obj["metadata"].get("labels") or {}, obj["metadata"].get("namespace", "")
        changes: dict[str, str | None] = {}
        for scope in self._process.sources.config.tagging.get(resource, ()):
            tag = scope.tag
            if not self._members.is_decided(scope):
                continue
            member, held = self._drains.wants_tags(scope.name, namespace), self._drains.holds(scope.name, namespace)
            member = member or (held and scope.tags_while_draining)
            if correction := tag.correction(labels, member=member, held=held or self.is_shown(scope.name, namespace)):
                changes[tag.key] = tag.value if correction == "tag" else None
        return changes

    def note_version(self, meta: Json) -> None:
        self.version = max(self.version, version_number(meta.get("resourceVersion", "")))

    def areas(self) -> set[Area]:
        """Those with an object that waits for its patch."""
        return {(ref.resource, ref.namespace) for ref in chain(self._fresh, self._stuck.reports)}

    def fix_soon(self, ref: Ref) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting.add(ref)
            self._fresh.add(ref)
        else:
            self.overflowed.send((ref.resource, ref.namespace))

    async def fix_now(self, ref: Ref, obj: Json) -> None:
        """For an object that has just been read. A failure is the caller's to pass to `retry_later`."""
        if not await self._patch(ref, obj, _FIRST_TRY_SECONDS):
            self.fix_soon(ref)

    def retry_later(self, ref: Ref, error: BaseException) -> None:
        if len(self._stuck.reports) < _MAX_WAITING:
            self._stuck.note(ref, error)
            self._retries.add(ref, 0.5)
        else:
            self.overwhelmed.send((ref.resource, ref.namespace))

    def retry_if_stuck(self, ref: Ref, delay: float = 0) -> bool:
        if ref in self._stuck.reports:
            self._retries.add(ref, delay)
        return ref in self._stuck.reports

    async def _fix_fresh(self, ref: Ref) -> float | None:
        self._waiting.discard(ref)
        try:
            return await self._fix(ref, _FIRST_TRY_SECONDS)
        except Problem as error:
            self.retry_later(ref, error)
            return None

    async def _fix_stuck(self, ref: Ref) -> float | None:
        delay = await self._fix(ref, None)
        if delay is None and self._stuck.forget(ref):
            log.info("the tags of %s are right now", ref)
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
        """False when the object, or its namespace's membership, has changed since it was read."""
        if not (changes := self.changes(ref.resource, obj)):
            return True
        self._fights.check(ref, correction := (obj["metadata"].get("uid"), *changes.items()))
        kind = await self._discovery.find(ref.resource)
        try:
            meta = await relabel(self._api, kind, obj, changes, seconds)
        except ObjectMissing:
            return True
        except ApiError as error:
            # Another webhook may refuse with 409 as well, but only storage names the object.
            if isinstance(error, Conflict) and error.details.get("name"):
                PATCHES.labels("conflict").inc()
                return False
            PATCHES.labels("failed").inc()
            raise
        self.note_version(meta)
        if any((meta.get("labels") or {}).get(key) != value for key, value in changes.items()):
            PATCHES.labels("failed").inc()
            raise Problem("a mutating webhook or policy undoes the change; make it leave the tag alone")
        PATCHES.labels("done").inc()
        self._fights.note(ref, correction)
        log.debug("patched %s: %s", ref, changes)
        return not self.changes(ref.resource, {"metadata": meta})
