"""Decides which scopes' labels (tags) one stored object should have, and patches the object. `queues` decides when."""

import logging
from typing import NamedTuple

from prometheus_client import Counter

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import ApiError, Conflict, ObjectMissing
from nsgate.core.kube.metadata import relabel
from nsgate.core.model.scope import Scope
from nsgate.keeper.fights import Fights
from nsgate.keeper.members.states import NamespaceStates
from nsgate.keeper.tags.backfill_record import BackfillRecord
from nsgate.keeper.term import Term

log = logging.getLogger("nsgate")
PATCHES = Counter("nsgate_tag_patches", "Tag patches that the keeper sent.", ["outcome"])

_OPT_IN_SECONDS = 1  # for the keeper's cache of namespaces to show an opt-in that the API server already has
_CONFLICT_SECONDS = 0.2

LabelChanges = dict[str, str | None]  # the labels to set; a value of None removes the label


class ObjectRef(NamedTuple):
    """Names one stored object."""

    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.resource} {self.namespace}/{self.name}"


class Patcher:
    """Sends patches that change only tags, and that apply only if the object is still as it was read."""

    def __init__(self, term: Term, states: NamespaceStates, record: BackfillRecord) -> None:
        self._term = term
        self._states = states
        self._record = record
        self._fights: Fights[ObjectRef] = Fights(self._announce_fight)

    def label_changes(self, resource: str, obj: Json) -> LabelChanges:
        """The changes that would make the object's tags right. A scope whose members are unknown changes nothing."""
        labels = obj["metadata"].get("labels") or {}
        namespace = obj["metadata"].get("namespace", "")
        changes: LabelChanges = {}
        for scope in self._term.config.tagging.get(resource, ()):
            if not self._term.members.is_decided(scope):
                continue
            if self._states.wants_tags(scope.name, namespace):
                adds_tag = True
                keeps_tag = True
            elif self._states.is_held(scope.name, namespace):
                adds_tag = scope.tags_while_draining
                keeps_tag = True
            else:
                adds_tag = False
                keeps_tag = self._record.is_shown(scope.name, namespace)
            correction = scope.tag.correction(labels, member=adds_tag, held=keeps_tag)
            if correction:
                changes[scope.tag.key] = scope.tag.value if correction == "tag" else None
        return changes

    async def read_and_patch(self, ref: ObjectRef, timeout: float | None) -> float | None:
        """Reads the object and corrects its tags. Returns None when done, or the seconds after which to try again."""
        scopes = self._term.config.tagging.get(ref.resource)
        if not scopes:
            return None
        try:
            kind = await self._term.discovery.find(ref.resource)
        except NotServed:
            return None
        obj = await self._term.api.get(kind.path(ref.namespace, ref.name), accept=METADATA)
        if obj is None:
            return None

        # The webhook may have seen an opt-in that the keeper has not. Untagging would then make the object flicker.
        removed_keys = [key for key, value in self.label_changes(ref.resource, obj).items() if value is None]
        untagged_scopes = [scope for scope in scopes if scope.tag.key in removed_keys]
        if untagged_scopes and await self._has_joined_any(ref.namespace, untagged_scopes):
            return _OPT_IN_SECONDS

        is_done = await self.patch(ref, obj, timeout)
        return None if is_done else _CONFLICT_SECONDS

    async def patch(self, ref: ObjectRef, obj: Json, timeout: float | None) -> bool:
        """Corrects the tags of an object that has just been read.

        Returns False if the object or its namespace's membership has changed since, so that it must be read again.
        """
        changes = self.label_changes(ref.resource, obj)
        if not changes:
            return True
        correction = (obj["metadata"].get("uid"), *changes.items())
        self._fights.check(ref, correction)
        kind = await self._term.discovery.find(ref.resource)
        try:
            patched_meta = await relabel(self._term.api, kind, obj, changes, timeout)
        except ObjectMissing:
            return True
        except ApiError as error:
            # Another webhook may refuse with 409 as well, but only a conflict in storage names the object.
            if isinstance(error, Conflict) and error.details.get("name"):
                PATCHES.labels("conflict").inc()
                return False
            PATCHES.labels("failed").inc()
            raise
        self.note_version(patched_meta.get("resourceVersion", ""))

        patched_labels = patched_meta.get("labels") or {}
        if any(patched_labels.get(key) != value for key, value in changes.items()):
            PATCHES.labels("failed").inc()
            raise Problem("a mutating webhook or policy undoes the change; make it leave the tag alone")
        PATCHES.labels("done").inc()
        self._fights.note(ref, correction)
        log.debug("patched %s: %s", ref, changes)
        return not self.label_changes(ref.resource, {"metadata": patched_meta})

    def note_version(self, version: str) -> None:
        """Records the resourceVersion of a patched object or a swept page. A finished backfill stores the highest."""
        self._record.note_version(version)

    async def _has_joined_any(self, name: str, scopes: list[Scope]) -> bool:
        """Whether the namespace, as the API server has it now, is a member of one of these scopes."""
        members = self._term.members
        namespace = await members.fetch(name)
        return namespace is not None and any(members.judge(scope, name, namespace.labels) for scope in scopes)

    def _announce_fight(self, ref: ObjectRef) -> None:
        self._term.events.warn(ref.namespace, "Fight", f"something keeps undoing the tags of {ref}")
