"""The rules for a handler's writes: namespaces, the scope's label (tag), owners, conditions, and no needless writes.

`LiveContext` and `MemoryContext` both inherit these rules and supply only the storage, so a handler behaves in a unit
test as it does in a cluster. The public methods are documented on `Context`.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from nsgate.controller._context import Key
from nsgate.core.base.errors import quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import controller_of, merged, owner_reference, without_string_data
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.events import timestamp
from nsgate.core.kube.owners import OwnerDeleted, confirm_owner, is_deleting, is_owned_by

Verb = Literal["create", "apply", "patch", "status", "delete"]
_APPLY_RETRIES = 4  # for a child that keeps changing between the read and the write


class _ObjectLogger(logging.LoggerAdapter[logging.Logger]):
    """Starts each message with the name of the call's object."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        assert self.extra
        return f"{self.extra['object']}: {msg}", kwargs


class BaseContext(ABC):
    """The part of a `Context` that does not depend on where objects are stored.

    Below, the *subject* is the object being reconciled (or cleaned up), and a *child* is an object that the handler
    writes for it. `wanted` is what the handler asks for, and `stored` is what exists under that name.
    """

    _key: Key  # set by the subclass

    @property
    def key(self) -> Key:
        return self._key

    @property
    def cluster(self) -> str:
        return self.key.cluster

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        title = f"{self.key.resource} {self.key.namespace}/{self.key.name}"
        return _ObjectLogger(logging.getLogger("nsgate.handlers"), {"object": title})

    # The storage, which a subclass supplies.

    @abstractmethod
    async def fetch(self, resource: str, name: str) -> Json | None:
        """Reads an object from the storage itself, never from a cache."""

    @abstractmethod
    async def _read(self, resource: str, name: str) -> Json | None:
        """Reads an object, from a cache if there is one."""

    @abstractmethod
    def _is_absent_from_cache(self, resource: str, name: str) -> bool:
        """Whether there is a synced cache that lacks the object. The object may exist all the same."""

    @abstractmethod
    def _has_applied(self, resource: str, name: str) -> bool:
        """Whether this process has applied an object of that name for the subject before."""

    @abstractmethod
    async def _our_operations(self, resource: str, name: str) -> set[str]:
        """The operations, "Apply" or "Update", that the stored object's managedFields record for this controller."""

    @abstractmethod
    async def _write(self, verb: Verb, resource: str, body: Json, stored: Json | None) -> Json:
        """Makes one write, and returns the object as it is then stored.

        An apply that changes nothing is skipped. Any other apply raises Conflict if `stored` is out of date.
        """

    @abstractmethod
    def _subject(self) -> Json | None:
        """The call's object as the handler was given it. Only reconcile and cleanup handlers have one."""

    @abstractmethod
    def _tag_labels(self, resource: str) -> dict[str, str]:
        """The label that a new object of this resource needs in order to appear in the cache, if it needs any."""

    @abstractmethod
    async def _resource_of(self, obj: Json) -> str:
        """The name of the resource for an object's apiVersion and kind."""

    @abstractmethod
    def _has_cleanup(self) -> bool:
        """Whether the subject's resource has a cleanup handler, which then gets all calls during a deletion."""

    # Creating and applying.

    async def create(self, obj: Json, *, owned: bool = True) -> Json:
        resource, wanted = await self._complete(obj, owned)
        allowed = await self._check_owner(wanted, None)
        return await self._write("create", resource, allowed, None)

    async def apply(self, obj: Json, *, owned: bool = True, adopt: bool = False) -> Json:
        resource, wanted = await self._complete(obj, owned)
        apply_over = partial(self._apply_over, resource, wanted, adopt=adopt)
        name = wanted["metadata"].get("name")
        if not name:
            raise ValueError("apply needs metadata.name; for generateName, use create")

        if self._is_absent_from_cache(resource, name):
            # The object is probably new, so the write is tried without a read first. It can only create, so it is a
            # Conflict if the object exists: the cache may be behind, or select by a scope label that the object lacks.
            with suppress(Conflict):
                return await apply_over(None)
            stored = await self.fetch(resource, name)
        else:
            stored = await self._read(resource, name)

        for _ in range(_APPLY_RETRIES):
            try:
                return await apply_over(stored)
            except OwnerDeleted:
                raise
            except Conflict:
                # Perhaps `stored` was merely out of date. If it was not, the conflict is real.
                latest = await self.fetch(resource, name)
                if latest == stored:
                    raise
                stored = latest
        return await apply_over(stored)

    async def _complete(self, obj: Json, owned: bool) -> tuple[str, Json]:
        """Returns the object's resource, and a copy of the object with its namespace, tag and owner filled in."""
        if not obj.get("apiVersion") or not obj.get("kind"):
            raise ValueError("the object needs apiVersion and kind")
        metadata = {"namespace": self.key.namespace, **obj.get("metadata", {})}
        if metadata["namespace"] != self.key.namespace:
            raise ValueError(f"a handler writes in its own namespace, {self.key.namespace}; leave the namespace out")
        resource = await self._resource_of(obj)

        given_labels = metadata.get("labels") or {}
        labels = {**self._tag_labels(resource), **given_labels}
        if labels:
            metadata["labels"] = labels

        subject = self._subject()
        if owned and subject and not self._is_subject(resource, metadata.get("name")):
            other_owners = _owners_except(metadata, subject)
            metadata["ownerReferences"] = [owner_reference(subject), *other_owners]
        return resource, without_string_data({**obj, "metadata": metadata})

    async def _apply_over(self, resource: str, wanted: Json, stored: Json | None, *, adopt: bool) -> Json:
        """Makes one attempt to apply, on the assumption that `stored` is what exists."""
        if stored:
            self._check_not_controlled_by_another(resource, wanted, stored)
            if not adopt:
                await self._check_not_made_by_another(resource, wanted, stored)
        elif self._is_new_child(resource, wanted):
            return await self._write("apply", resource, wanted, None)
        allowed = await self._check_owner(wanted, stored)
        return await self._write("apply", resource, allowed, stored)

    def _is_new_child(self, resource: str, wanted: Json) -> bool:
        """Whether a missing child is simply new, so that the subject need not be read again.

        If this process has applied the child before, the garbage collector may have deleted it because the subject is
        being deleted, and it must not be created again. Any other child is created without that read. Should the
        subject's deletion have just begun, the garbage collector deletes the new child too.
        """
        subject = self._subject()
        if not subject or is_deleting(subject):
            return False
        return not self._has_applied(resource, wanted["metadata"]["name"])

    async def _check_not_made_by_another(self, resource: str, wanted: Json, stored: Json) -> None:
        """Raises Conflict for someone else's object, which would be overwritten and later deleted with the subject.

        Our own child can lose its owner reference, when it is orphaned or restored from a backup. So an object counts
        as ours if its managedFields show that this controller applied it. While the subject is being deleted, the write
        adds no owner reference, so any earlier write by this controller is enough, even a `create`.
        """
        subject = self._subject()
        if not subject or not is_owned_by(wanted, subject) or is_owned_by(stored, subject):
            return
        name = wanted["metadata"]["name"]
        operations = await self._our_operations(resource, name)
        is_ours = bool(operations) if is_deleting(subject) else "Apply" in operations
        if not is_ours:
            advice = "delete it, choose another name, or pass adopt=True to take it over"
            raise Conflict(f"{resource} {quote(name)} exists, and this controller did not apply it; {advice}", 409)

    def _check_not_controlled_by_another(self, resource: str, wanted: Json, stored: Json) -> None:
        name = wanted["metadata"]["name"]
        controller = controller_of(stored)
        if not controller or self._is_subject(resource, name):
            return
        if controller["uid"] != self._expected_controller_uid(wanted):
            raise Conflict(f"{resource} {quote(name)} belongs to {controller['kind']} {quote(controller['name'])}", 409)

    def _expected_controller_uid(self, wanted: Json) -> str | None:
        """The uid of the controller that `wanted` names. If `wanted` names no controller, the subject's uid."""
        controller = controller_of(wanted)
        if controller:
            return controller.get("uid")
        subject = self._subject()
        return subject["metadata"].get("uid") if subject else None

    async def _check_owner(self, wanted: Json, stored: Json | None) -> Json:
        """Returns `wanted` as it may be written. Raises OwnerDeleted if the subject's deletion forbids the write.

        A subject that is being deleted adopts nothing, so its owner reference is left out for an existing object. Such
        a subject gets new children only from its cleanup handler.
        """
        subject = self._subject()
        if not subject or not is_owned_by(wanted, subject):
            return wanted
        if stored and is_owned_by(stored, subject):
            return wanted

        if is_deleting(subject):
            if stored:
                return _without_owner(wanted, subject)
            if not self._has_cleanup():
                raise OwnerDeleted(subject)
        # The subject's deletion may have begun after this call did, or may not have reached the cache yet.
        confirm_owner(subject, await self.fetch(self.key.resource, self.key.name))
        return wanted

    def _is_subject(self, resource: str, name: str | None) -> bool:
        return resource == self.key.resource and name == self.key.name

    # Changing and deleting.

    async def patch(self, resource: str, name: str, changes: Json) -> Json:
        stored = await self._read_existing(resource, name)
        return await self._merge("patch", resource, stored, changes)

    async def delete(self, resource: str, name: str) -> None:
        stored = await self._read(resource, name)
        if stored and not is_deleting(stored):
            await self._write("delete", resource, {}, stored)

    async def set_status(self, status: Json) -> None:
        stored, observed = await self._read_for_status()
        await self._merge("status", self.key.resource, stored, {"status": {**status, **observed}})

    async def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        stored, observed = await self._read_for_status()
        stored_status = stored.get("status") or {}
        conditions = {condition["type"]: condition for condition in stored_status.get("conditions") or ()}

        status_text = "Unknown" if status is None else str(bool(status))
        conditions[type] = {
            "type": type,
            "status": status_text,
            "reason": reason,
            "message": message,
            "lastTransitionTime": _transition_time(conditions.get(type, {}), status_text),
            **observed,
        }
        changes = {
            # The patch replaces the entire list, so the write must fail if someone has added a condition meanwhile.
            "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
            "status": {"conditions": list(conditions.values()), **observed},
        }
        await self._merge("status", self.key.resource, stored, changes)

    async def _read_for_status(self) -> tuple[Json, Json]:
        """Returns the subject as it is stored now, and the `observedGeneration` field if the kind has generations."""
        subject = self._subject()
        if not subject:
            raise TypeError("only a reconcile or cleanup handler has an object whose status it can set")
        stored = await self._read_existing(self.key.resource, self.key.name)
        if stored["metadata"]["uid"] != subject["metadata"]["uid"]:
            raise Conflict("the object has been replaced", 409)
        generation = subject["metadata"].get("generation")
        observed = {"observedGeneration": generation} if generation else {}
        return stored, observed

    async def _read_existing(self, resource: str, name: str) -> Json:
        stored = await self._read(resource, name)
        if not stored:
            raise ObjectMissing(f"{resource} {quote(name)} not found", 404)
        return stored

    async def _merge(self, verb: Verb, resource: str, stored: Json, changes: Json) -> Json:
        """Sends a merge patch, unless the patch would change nothing."""
        if merged(stored, changes) == stored:
            return stored
        return await self._write(verb, resource, changes, stored)


def _transition_time(old_condition: Json, new_status: str) -> str:
    """A condition keeps its `lastTransitionTime` for as long as its status stays the same."""
    if old_condition.get("status") == new_status:
        return old_condition.get("lastTransitionTime") or timestamp()
    return timestamp()


def _owners_except(metadata: Json, owner: Json) -> list[Json]:
    references = metadata.get("ownerReferences", ())
    return [reference for reference in references if reference.get("uid") != owner["metadata"]["uid"]]


def _without_owner(obj: Json, owner: Json) -> Json:
    metadata = dict(obj["metadata"])
    other_owners = _owners_except(metadata, owner)
    if other_owners:
        metadata["ownerReferences"] = other_owners
    else:
        del metadata["ownerReferences"]
    return {**obj, "metadata": metadata}
