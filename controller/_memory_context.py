"""The public `MemoryContext`, with which users test their handlers without a cluster.

It keeps objects in a dict, and imitates as much of the API server as a handler's writes need.
"""

import builtins
import uuid
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nsgate.controller._base_context import BaseContext, Verb
from nsgate.controller._context import Key
from nsgate.controller._controller import Controller
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import merged, significant_fields
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.events import timestamp
from nsgate.core.kube.kinds import built_in
from nsgate.core.kube.owners import is_deleting
from nsgate.core.kube.resources import plural_of, split
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.clusters import LOCAL

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


class MemoryContext(BaseContext):
    """The context for a call about `obj`, in an imagined cluster that also holds `others`.

    Unlike a real cluster, this one sets no defaults, validates nothing and adds no tags. `writes` lists the verb,
    resource and name of each write that would have been sent, and `events` lists each Event's reason and message.
    A kind's resource is the one that the controller's handlers name, or else the kind's regular plural.
    """

    def __init__(self, controller: Controller, obj: Json, *others: Json) -> None:
        self.writes: builtins.list[tuple[str, str, str]] = []
        self.events: builtins.list[tuple[str, str]] = []
        self._handlers = controller._handlers
        self._last_version = 0
        self._objects: dict[tuple[str, str, str], Json] = {}  # by resource, namespace and name
        self._last_applied: dict[tuple[str, str], Json] = {}  # by resource and name

        defaults = {"metadata": {"namespace": obj["metadata"].get("namespace", "default")}}
        self._given = self._save(merged(defaults, obj))
        for other in others:
            self._save(merged(defaults, other))
        namespace, name = key_of(self._given)
        self._key = Key(LOCAL, self._handlers.scope or "test", self._guess_resource(obj), namespace, name)

    @property
    def client(self) -> "ApiClient":
        raise TypeError("a MemoryContext has no client; test this handler in the sandbox")

    def get(self, resource: str, namespace: str, name: str) -> Json | None:
        return deepcopy(self._objects.get((resource, namespace, name)))

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Json]:
        objects = []
        for (its_resource, its_namespace, _), obj in sorted(self._objects.items()):
            if its_resource == resource and namespace in (None, its_namespace):
                objects.append(deepcopy(obj))
        return objects

    def find(self, index: Callable[[Any], Iterable[str]], value: str) -> builtins.list[Key]:
        handler = self._handlers.index_for(index)
        [resource] = handler.resources
        keys = []
        for obj in self.list(resource, self.key.namespace):
            if value in handler.results_for(obj):
                keys.append(replace(self.key, resource=resource, name=obj["metadata"]["name"]))
        return keys

    async def fetch(self, resource: str, name: str) -> Json | None:
        return self.get(resource, self.key.namespace, name)

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        if (reason, message) not in self.events:
            self.events.append((reason, message))

    async def _read(self, resource: str, name: str) -> Json | None:
        return self.get(resource, self.key.namespace, name)

    def _is_absent_from_cache(self, resource: str, name: str) -> bool:
        return False  # there is no cache

    def _has_applied(self, resource: str, name: str) -> bool:
        return (resource, name) in self._last_applied

    async def _our_operations(self, resource: str, name: str) -> set[str]:
        verbs = [verb for verb, *written in self.writes if written == [resource, name]]
        return {"Apply" if verb == "apply" else "Update" for verb in verbs}

    def _subject(self) -> Json | None:
        return self._given

    def _has_cleanup(self) -> bool:
        return self.key.resource in self._handlers.cleanup

    def _tag_labels(self, resource: str) -> dict[str, str]:
        return {}

    async def _resource_of(self, obj: Json) -> str:
        return self._guess_resource(obj)

    def _guess_resource(self, obj: Json) -> str:
        """The object's resource. A CRD's plural may be irregular, so a similar resource that a handler names wins."""
        regular = built_in(obj["apiVersion"], obj["kind"]).resource
        handled = self._handlers.resources
        if regular in handled:
            return regular
        _, group = split(regular)
        # A similar plural differs only in the last two letters, and may be one letter longer: "wolfs" and "wolves".
        stem = plural_of(obj["kind"])[:-2]
        for resource in sorted(handled):
            _, its_group = split(resource)
            if its_group == group and resource.startswith(stem) and len(resource) <= len(regular) + 1:
                return resource
        return regular

    async def _write(self, verb: Verb, resource: str, body: Json, stored: Json | None) -> Json:
        metadata = (stored or body)["metadata"]
        name = metadata.get("name") or metadata["generateName"] + uuid.uuid4().hex[:5]
        if verb == "create" and await self.fetch(resource, name):
            raise Conflict(f'{resource} "{name}" already exists', 409)

        if verb == "apply":
            updated = self._apply_in_memory(resource, name, body, stored)
            if stored and significant_fields(updated) == significant_fields(stored):
                return stored
        else:
            updated = merged(stored, body)

        updated["metadata"]["name"] = name
        if verb == "delete":
            updated["metadata"]["deletionTimestamp"] = timestamp()
        if stored and updated.get("spec") != stored.get("spec"):
            updated["metadata"]["generation"] += 1
        self.writes.append((verb, resource, name))
        saved = self._save(updated)
        if is_deleting(updated) and not updated["metadata"].get("finalizers"):
            del self._objects[resource, self.key.namespace, name]
        return saved

    def _apply_in_memory(self, resource: str, name: str, wanted: Json, stored: Json | None) -> Json:
        """Imitates server-side apply: fields that the last apply set, and this apply lacks, are removed."""
        last_applied = self._last_applied.get((resource, name), {})
        self._last_applied[resource, name] = deepcopy(wanted)
        pruned = merged(stored, _removal_patch(last_applied, wanted))
        updated: Json = merged(pruned, wanted)
        return updated

    def _save(self, obj: Json) -> Json:
        """Stores a copy of the object with the metadata that an API server would add, and returns another copy."""
        self._last_version += 1
        metadata = {
            "uid": str(uuid.uuid4()),
            "generation": 1,
            **obj["metadata"],
            "resourceVersion": str(self._last_version),
        }
        saved = deepcopy({**obj, "metadata": metadata})
        namespace, name = key_of(obj)
        self._objects[self._guess_resource(obj), namespace, name] = saved
        return deepcopy(saved)


def _removal_patch(before: Json, now: Json) -> Json:
    """A merge patch that removes the fields which are in `before` and not in `now`."""
    patch: Json = {}
    for key, value in before.items():
        if key not in now:
            patch[key] = None
        elif isinstance(value, dict) and isinstance(now[key], dict):
            patch[key] = _removal_patch(value, now[key])
    return patch
