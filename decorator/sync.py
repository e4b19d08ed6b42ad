"""One pass over one parent: observe, ask the hook, work out the changes, make them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import digest
from nsgate.core.kube.client.api import JSON_PATCH, METADATA, Api
from nsgate.core.kube.errors import ApiError, Conflict, Forbidden, NotFound
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.metadata import remove_finalizer
from nsgate.core.kube.owners import confirm_owner, is_being_collected, is_deleting
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.metacontroller import Hook
from nsgate.decorator import wire
from nsgate.decorator.attachments import (
    MARK,
    Change,
    Place,
    Slot,
    adopted,
    compare,
    describe,
    is_orphan,
    is_owned,
    is_ready,
    prepare,
    selects,
)
from nsgate.decorator.hooks import Hooks
from nsgate.decorator.objects import Objects
from nsgate.decorator.wire import Customized, Reply


@dataclass
class Memory:
    """What one pass leaves for the next. Losing it costs requests, never correctness."""

    agreed: dict[Place, bytes] = field(default_factory=dict)  # stored and wanted were found equal
    reported: set[str] = field(default_factory=set)
    not_before: float = 0
    unsynced: int = 0  # passes in a row that found a cache not ready
    spec: bytes = b""
    written: int = 0  # the generation that our own write of the status gave the parent


@dataclass
class Pass:
    """With `diffs`, nothing is written, and what would be is described there."""

    api: Api
    decorator: Decorator
    objects: Objects
    hooks: Hooks
    place: Place
    kind: Kind
    parent: Json
    memory: Memory
    watch: Callable[[Iterable[Place]], None]  # a change in these calls for a pass; no name means any
    fixed_labels: Iterable[str]  # those of the parent's that decide membership
    selected: bool  # or else it is being finalized
    namespaces: Mapping[str, bool]  # where its attachments may be, and whether new ones can be made there
    diffs: list[str] | None = None
    refusals: list[str] = field(default_factory=list)  # the hook's mistakes, which trying again will not mend
    failures: list[str] = field(default_factory=list)  # worth a retry; "" is not worth a report

    @property
    def _path(self) -> str:
        return self.kind.path(*key_of(self.parent))

    async def run(self) -> float | None:
        """Returns the seconds after which the hook wants another call."""
        meta, hooks, finalizer = self.parent["metadata"], self.decorator.controller.spec.hooks, self.decorator.finalizer
        finalizers = meta.get("finalizers", [])
        slots = await self.objects.slots()
        owned = await self._observe(slots)
        hook = hooks.sync if self.selected else hooks.finalize
        if self.selected and finalizer and finalizer not in finalizers:
            await self._patch_parent({"finalizers": [*finalizers, finalizer]})
        reply = await self._ask(hook, slots, owned) if hook else Reply(finalized=True)
        if not is_being_collected(self.parent):
            await self._attach(reply.wanted, slots, owned)
        await self._update_parent(reply)
        if not self.selected and reply.finalized and finalizer and not self.failures:
            if self.diffs is None:
                await remove_finalizer(self.api, self._path, self.parent, finalizer)
            else:
                self.diffs.append(f"# release {self.place}")
        return reply.resync_after_seconds

    async def _observe(self, slots: dict[str, Slot]) -> dict[Place, Json]:
        uid, found = self.parent["metadata"]["uid"].encode(), {}
        for slot in slots.values():
            if slot.kind is None:
                continue
            resource = slot.rule.pinned
            for namespace in self.namespaces:
                for name, entry in self.objects.within(resource, namespace).items():
                    # A Namespace is the only parent that a marked orphan in it can have had.
                    if uid in (text := entry.json()) or (self.kind == NAMESPACES and MARK.encode() in text):
                        found[Place(resource, namespace, name)] = entry.decode()
        self.watch(found)
        if is_deleting(self.parent):
            found = await self._reread(found)
        for place, obj in found.items() if self.kind == NAMESPACES and self.selected else ():
            if (kind := await self.objects.kind(place.resource)) and (change := self._adoption(place, kind, obj)):
                await self._make(change)
                found[place] = adopted(obj, self.parent, self.decorator)
        return {place: obj for place, obj in found.items() if is_owned(obj, self.parent, self.decorator)}

    async def _reread(self, cached: dict[Place, Json]) -> dict[Place, Json]:
        """The attachments as the API server has them. The cache may not show yet that they have been orphaned."""
        current = {}
        for place in cached:
            kind = await self.objects.kind(place.resource)
            if kind and (obj := await self.api.get(kind.path(place.namespace, place.name))):
                obj["metadata"].pop("managedFields", None)
                current[place] = obj
        return current

    def _adoption(self, place: Place, kind: Kind, obj: Json) -> Change | None:
        if not is_orphan(obj, self.parent, self.decorator):
            return None
        return Change("adopt", place, kind, obj, adopted(obj, self.parent, self.decorator))

    async def _ask(self, hook: Hook, slots: dict[str, Slot], owned: dict[Place, Json]) -> Reply:
        children = wire.by_type(slots, owned.values(), self.parent, hook)
        related = await self._related(hook)
        request = wire.sync_request(self.decorator, self.parent, children, related, finalizing=not self.selected)
        reply = await self.hooks.call("sync" if self.selected else "finalize", hook, request, Reply)
        return wire.check_format(reply, self.decorator)

    async def _related(self, hook: Hook) -> Json:
        if not (customize := self.decorator.controller.spec.hooks.customize):
            return {}
        request = {"controller": self.decorator.controller.raw, "parent": self.parent}
        answer = await self.hooks.call("customize", customize, request, Customized)
        types, found = [], []
        for rule in answer.related_resources or ():
            # From v2 on, a rule that selects by label and names no namespace means all.
            own = None if customize.version == "v2" and not rule.names else key_of(self.parent)[0] or None
            places = list(self.objects.related_places(rule, own))
            if rule.namespace_selector is not None:
                self.watch(Place("namespaces", each, "") for each in self.objects.searchable(rule.name))
            for place in places:
                self.watch(place._replace(name=name) for name in rule.names or [""])
            if not (kind := await self.objects.kind(rule.name)):
                continue
            if kind.api_version != rule.api_version:
                raise Problem(f"the customize hook must ask for {rule.name} as {kind.api_version}")
            types.append(f"{kind.kind}.{kind.api_version}")
            for place in places:
                entries = self.objects.within(place.resource, place.namespace).items()
                named = (entry.decode() for name, entry in entries if not rule.names or name in rule.names)
                found += [obj for obj in named if selects(rule.label_selector, obj["metadata"].get("labels") or {})]
        return wire.by_type(types, found, self.parent, hook)

    async def _attach(self, given: list[Json], slots: dict[str, Slot], owned: dict[Place, Json]) -> None:
        wanted: dict[Place, tuple[Slot, Json]] = {}
        for each in given:
            try:
                slot, obj = prepare(each, self.parent, self.place.namespace, slots, self.decorator)
                if (place := Place(slot.rule.pinned, *key_of(obj))) in wanted:
                    raise Problem(f"{place} is in the reply twice; the first counts")
                wanted[place] = slot, obj
            except Problem as error:
                self.refusals.append(str(error))
        faulty = bool(self.refusals)
        if outside := sorted({place.namespace for place in wanted} - {*self.namespaces}):
            self.refusals.append(
                f"nothing is attached in {', '.join(outside[:5])}, outside scope {self.decorator.scope}"
            )
            wanted = {place: each for place, each in wanted.items() if place.namespace in self.namespaces}
        self.watch(wanted)
        self.memory.agreed = {place: seen for place, seen in self.memory.agreed.items() if place in wanted}
        due, steady = [], True
        for place, (slot, obj) in wanted.items():
            rolls = self.decorator.controller.is_composite and slot.rule.update_strategy.method.startswith("Rolling")
            try:
                change = await self._plan(slot, place, owned.get(place), obj)
                if rolls and change and place in owned:
                    due.append(change)
                else:
                    steady &= not rolls or (place in owned and is_ready(owned[place], slot.rule))
                    await self._make(change)
            except ApiError as error:
                self._fail(place, error)
        for change in due if self.diffs is not None else due[:steady]:  # one at a time, and only past ready ones
            try:
                await self._make(change)
            except ApiError as error:
                self._fail(change.place, error)
        # What a faulty reply seems to leave out, it may have meant to keep.
        for place in () if faulty else sorted(owned.keys() - wanted.keys()):
            kind = await self.objects.kind(place.resource)
            try:
                if kind and "deletionTimestamp" not in owned[place]["metadata"]:
                    await self._make(Change("delete", place, kind, owned[place]))
            except ApiError as error:
                self._fail(place, error)

    async def _plan(self, slot: Slot, place: Place, stored: Json | None, wanted: Json) -> Change | None:
        if slot.kind is None:
            self.refusals.append(f"{place} waits for its CRD")
            return None
        if stored is None:
            if other := self.objects.get(place):
                if not (adoption := self._adoption(place, slot.kind, other)):
                    self.refusals.append(f"{place} exists and is someone else's; delete it, or attach another name")
                return None if is_deleting(self.parent) else adoption
            return Change("create", place, slot.kind, wanted=wanted) if self.namespaces[place.namespace] else None
        if slot.rule.update_strategy.method == "OnDelete" or "deletionTimestamp" in stored["metadata"]:
            return None
        if self.memory.agreed.get(place) == (seen := digest(stored, wanted)):
            return None
        if not (change := await compare(self.api, slot, slot.kind, place, stored, wanted)):
            self.memory.agreed[place] = seen
        return change

    async def _make(self, change: Change | None) -> None:
        if change and self.diffs is not None:
            self.diffs.append(change.diff())
        elif change:
            if change.verb not in ("update", "patch"):  # those conflict if the garbage collector has been first
                confirm_owner(self.parent, await self.api.get(self._path, accept=METADATA))
            # Into the cache at once: a hook that misses its own Secret may mint another.
            self.objects.note_write(change.place, change.stored, await change.make(self.api))

    def _fail(self, place: Place, error: ApiError) -> None:
        cause = error.about(place.resource.partition("@")[0])
        if isinstance(error, Forbidden) and "not currently held" in str(error):
            fix = "list the role under bind" if place.resource.startswith("rolebindings.") else "set escalate: true"
            cause = Forbidden(f"it gives rights that the decorator lacks; {fix} in the decorator's config")
        self.failures.append("" if isinstance(error, Conflict) else f"cannot apply {place}: {cause}")

    async def _update_parent(self, reply: Reply) -> None:
        allowed, meta = self.decorator.writable, self.parent["metadata"]
        changes: Json = {}
        for key, given in (("labels", reply.labels), ("annotations", reply.annotations)):
            wanted = {name: value for name, value in (given or {}).items() if meta.get(key, {}).get(name) != value}
            for name in sorted(wanted.keys() & self.fixed_labels) if key == "labels" else ():
                self.refusals.append(f"the label {quote(name)} decides membership, so no hook may change it")
                del wanted[name]
            if wanted and key in allowed:
                changes[key] = wanted
            elif wanted:
                self.refusals.append(f"the parent's {key} are not written; add {key} to the decorator's writeParent")
        if changes:
            await self._patch_parent(changes)
        status = reply.status
        if self.decorator.controller.is_composite:
            seen = (self.parent.get("status") or {}).get("observedGeneration")
            # With no status subresource, writing the status is what has raised the generation.
            ours = self.memory.written == meta.get("generation")
            status = {**(status or {}), "observedGeneration": seen if ours else meta.get("generation")}
        if "status" in allowed and status is not None and status != self.parent.get("status"):
            await self._replace_status(status)

    async def _patch_parent(self, changes: Json) -> None:
        meta = self.parent["metadata"]
        if self.diffs is not None:
            before = {key: meta.get(key) or type(value)() for key, value in changes.items()}
            after = {key: before[key] | value if isinstance(value, dict) else value for key, value in changes.items()}
            shells = ({"kind": self.kind.kind, "metadata": each} for each in (before, after))
            self.diffs.append(describe(f"update {self.place}", *shells))
            return
        self.parent = await self.api.patch(
            self._path, {"metadata": {**changes, "resourceVersion": meta["resourceVersion"]}}
        )

    async def _replace_status(self, status: Json) -> None:
        if self.diffs is not None:
            shells = ({"metadata": {}, "parentStatus": each} for each in (self.parent.get("status"), status))
            self.diffs.append(describe(f"update the status of {self.place}", *shells))
            return
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": self.parent["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            self.parent = await self.api.call("PATCH", f"{self._path}/status", body=patch, content_type=JSON_PATCH)
        except NotFound:  # a kind with no status subresource
            self.parent = await self.api.call("PATCH", self._path, body=patch, content_type=JSON_PATCH)
            self.memory.written = self.parent["metadata"].get("generation", 0)
