"""What a context's writes mean. The live context and the one in memory supply only the storage."""

import logging
from abc import ABC, abstractmethod
from collections.abc import MutableMapping
from typing import Any, Literal

from nsgate.controller._context import Key
from nsgate.core.base.errors import quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import controller_of, merged, owner_reference, without_string_data
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.events import timestamp
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.owners import OwnerDeleted, confirm_owner, is_deleting, is_owned_by

Verb = Literal["create", "apply", "patch", "status", "delete"]
_APPLY_RETRIES = 4  # for a child that keeps changing between the reading and the writing


class _Prefixed(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return f"{(self.extra or {})['object']}: {msg}", kwargs


class Writing(ABC):
    def __init__(self, key: Key) -> None:
        self._key = key

    @property
    def key(self) -> Key:
        return self._key

    @property
    def cluster(self) -> str:
        return self.key.cluster

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        name = f"{self.key.resource} {self.key.namespace}/{self.key.name}"
        return _Prefixed(logging.getLogger("nsgate.handlers"), {"object": name})

    @abstractmethod
    def _subject(self) -> Json | None:
        """This call's object, as the handler was given it."""

    @abstractmethod
    def _tag(self, resource: str) -> dict[str, str]: ...

    @abstractmethod
    async def _kind(self, api_version: str, kind: str) -> Kind: ...

    @abstractmethod
    async def _current(self, resource: str, name: str) -> Json | None: ...

    @abstractmethod
    async def _send(self, verb: Verb, resource: str, body: Json, stored: Json | None) -> Json:
        """An apply that would change nothing is left out."""

    @abstractmethod
    def _has_cleanup(self) -> bool:
        """Whether this call's resource has a cleanup handler, which then gets all calls during a deletion."""

    @abstractmethod
    async def fetch(self, resource: str, name: str) -> Json | None: ...

    async def create(self, obj: Json, *, owned: bool = True) -> Json:
        resource, wanted = await self._prepare(obj, owned)
        return await self._send("create", resource, await self._settle_owner(wanted, None), None)

    async def apply(self, obj: Json, *, owned: bool = True) -> Json:
        resource, wanted = await self._prepare(obj, owned)
        if not (name := wanted["metadata"].get("name")):
            raise ValueError("apply needs metadata.name; for generateName, use create")
        stored = await self._current(resource, name)
        for _ in range(_APPLY_RETRIES):
            try:
                return await self._apply_over(resource, wanted, stored)
            except OwnerDeleted:
                raise
            except Conflict:  # perhaps only because the cache is behind
                outdated, stored = stored, await self.fetch(resource, name)
                if stored == outdated:
                    raise
        return await self._apply_over(resource, wanted, stored)

    async def _apply_over(self, resource: str, wanted: Json, stored: Json | None) -> Json:
        name = wanted["metadata"]["name"]
        ours = controller_of(wanted) or (self._subject() or {}).get("metadata", {})
        theirs = stored and controller_of(stored)
        if theirs and ours.get("uid") != theirs["uid"] and (resource, name) != (self.key.resource, self.key.name):
            raise Conflict(f"{resource} {quote(name)} belongs to {theirs['kind']} {quote(theirs['name'])}", 409)
        return await self._send("apply", resource, await self._settle_owner(wanted, stored), stored)

    async def _settle_owner(self, wanted: Json, stored: Json | None) -> Json:
        """Returns what may be written. Raises OwnerDeleted for a new child that this call's object may not have.

        An object that is being deleted adopts nothing, and gets new children only from its cleanup handler.
        """
        owner = self._subject()
        if not (owner and is_owned_by(wanted, owner)) or (stored and is_owned_by(stored, owner)):
            return wanted
        if is_deleting(owner) and stored:
            return _disowned(wanted, owner)
        if is_deleting(owner) and not self._has_cleanup():
            raise OwnerDeleted(owner)
        confirm_owner(owner, await self.fetch(self.key.resource, self.key.name))
        return wanted

    async def patch(self, resource: str, name: str, changes: Json) -> Json:
        return await self._change("patch", resource, await self._existing(resource, name), changes)

    async def delete(self, resource: str, name: str) -> None:
        if (stored := await self._current(resource, name)) and "deletionTimestamp" not in stored["metadata"]:
            await self._send("delete", resource, {}, stored)

    async def set_status(self, status: Json) -> None:
        stored, observed = await self._own()
        await self._change("status", self.key.resource, stored, {"status": {**status, **observed}})

    async def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        stored, observed = await self._own()
        conditions = {each["type"]: each for each in (stored.get("status") or {}).get("conditions") or ()}
        new = {"type": type, "status": "Unknown" if status is None else str(bool(status)), "reason": reason}
        since = (old := conditions.get(type, {})).get("status") == new["status"] and old.get("lastTransitionTime")
        conditions[type] = {**new, "message": message, "lastTransitionTime": since or timestamp(), **observed}
        # The list is replaced whole, so another's condition must not have come meanwhile.
        guard = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        changes = {"metadata": guard, "status": {"conditions": [*conditions.values()], **observed}}
        await self._change("status", self.key.resource, stored, changes)

    async def _own(self) -> tuple[Json, Json]:
        if not (subject := self._subject()):
            raise TypeError("only a reconcile or cleanup handler has an object whose status it can set")
        stored, generation = (
            await self._existing(self.key.resource, self.key.name),
            subject["metadata"].get("generation"),
        )
        if stored["metadata"]["uid"] != subject["metadata"]["uid"]:
            raise Conflict("the object has been replaced", 409)
        return stored, {"observedGeneration": generation} if generation else {}

    async def _existing(self, resource: str, name: str) -> Json:
        if not (stored := await self._current(resource, name)):
            raise ObjectMissing(f"{resource} {quote(name)} not found", 404)
        return stored

    async def _change(self, verb: Verb, resource: str, stored: Json, changes: Json) -> Json:
        return stored if merged(stored, changes) == stored else await self._send(verb, resource, changes, stored)

    async def _prepare(self, obj: Json, owned: bool) -> tuple[str, Json]:
        if not (obj.get("apiVersion") and obj.get("kind")):
            raise ValueError("the object needs apiVersion and kind")
        meta, subject = {"namespace": self.key.namespace, **obj.get("metadata", {})}, self._subject()
        if meta["namespace"] != self.key.namespace:
            raise ValueError(f"a handler writes in its own namespace, {self.key.namespace}; leave the namespace out")
        resource = (await self._kind(obj["apiVersion"], obj["kind"])).resource
        if labels := {**self._tag(resource), **(meta.get("labels") or {})}:
            meta["labels"] = labels
        if owned and subject and (resource, meta.get("name")) != (self.key.resource, self.key.name):
            others = (each for each in meta.get("ownerReferences", ()) if each["uid"] != subject["metadata"]["uid"])
            meta["ownerReferences"] = [owner_reference(subject), *others]
        return resource, without_string_data({**obj, "metadata": meta})


def _disowned(obj: Json, owner: Json) -> Json:
    meta = dict(obj["metadata"])
    references = meta.pop("ownerReferences")
    if others := [reference for reference in references if reference.get("uid") != owner["metadata"]["uid"]]:
        meta["ownerReferences"] = others
    return {**obj, "metadata": meta}
