"""A context with no cluster behind it, for unit tests."""

import builtins
import uuid
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nsgate.controller._context import Key
from nsgate.controller._controller import Controller
from nsgate.controller._writing import Verb, Writing
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import essence, merged
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.events import timestamp
from nsgate.core.kube.kinds import Kind, built_in
from nsgate.core.kube.resources import plural_of, split
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.clusters import LOCAL

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


class MemoryContext(Writing):
    """For a call about `obj`, in a cluster that also holds `others`. It has no defaults, validation or tags.

    `writes` lists the verb, resource and name of each write that would have been sent, and `events` each Event's
    reason and message. A kind's resource is the one that `controller` names, or else its regular plural.
    """

    def __init__(self, controller: Controller, obj: Json, *others: Json) -> None:
        self.writes: builtins.list[tuple[str, str, str]] = []
        self.events: builtins.list[tuple[str, str]] = []
        self._handlers, self._version = controller._handlers, 0
        self._objects: dict[tuple[str, str, str], Json] = {}
        self._applied: dict[tuple[str, str], Json] = {}
        namespace = obj["metadata"].get("namespace", "default")
        self._given, *_ = [self._keep(merged({"metadata": {"namespace": namespace}}, each)) for each in (obj, *others)]
        super().__init__(Key(LOCAL, self._handlers.scope or "test", self._resource(obj), *key_of(self._given)))

    @property
    def client(self) -> "ApiClient":
        raise TypeError("a MemoryContext has no client; test this handler in the sandbox")

    def get(self, resource: str, namespace: str, name: str) -> Json | None:
        return deepcopy(self._objects.get((resource, namespace, name)))

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Json]:
        keys = (key for key in sorted(self._objects) if key[0] == resource and namespace in (None, key[1]))
        return [deepcopy(self._objects[key]) for key in keys]

    def find(self, index: Callable[[Any], Iterable[str]], value: str) -> builtins.list[Key]:
        [resource] = (handler := self._handlers.index(index)).resources
        found = (obj for obj in self.list(resource, self.key.namespace) if value in handler.results(obj))
        return [replace(self.key, resource=resource, name=key_of(obj)[1]) for obj in found]

    async def fetch(self, resource: str, name: str) -> Json | None:
        return self.get(resource, self.key.namespace, name)

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.events += [] if (reason, message) in self.events else [(reason, message)]

    def _subject(self) -> Json | None:
        return self._given

    def _has_cleanup(self) -> bool:
        return self.key.resource in self._handlers.cleanup

    def _tag(self, resource: str) -> dict[str, str]:
        return {}

    async def _kind(self, api_version: str, kind: str) -> Kind:
        return Kind(api_version, kind, split(self._resource({"apiVersion": api_version, "kind": kind}))[0])

    _current = fetch

    def _resource(self, obj: Json) -> str:
        regular, stem = built_in(obj["apiVersion"], obj["kind"]).resource, plural_of(obj["kind"])[:-2]
        known = self._handlers.resources
        similar = (each for each in sorted(known) if split(each)[1] == split(regular)[1] and each.startswith(stem))
        return (
            regular if regular in known else next((each for each in similar if len(each) <= len(regular) + 1), regular)
        )

    def _keep(self, obj: Json) -> Json:
        self._version += 1
        meta = {"uid": str(uuid.uuid4()), "generation": 1, **obj["metadata"], "resourceVersion": str(self._version)}
        self._objects[self._resource(obj), *key_of(obj)] = kept = deepcopy({**obj, "metadata": meta})
        return deepcopy(kept)

    async def _send(self, verb: Verb, resource: str, body: Json, stored: Json | None) -> Json:
        meta = (stored or body)["metadata"]
        name = meta.get("name") or meta["generateName"] + uuid.uuid4().hex[:5]
        new = merged(stored, body)
        if verb == "create" and await self.fetch(resource, name):
            raise Conflict(f'{resource} "{name}" already exists', 409)
        if verb == "apply":
            new = merged(merged(stored, _undoing(self._applied.get((resource, name), {}), body)), body)
            self._applied[resource, name] = deepcopy(body)
            if stored and essence(new) == essence(stored):
                return stored
        new["metadata"] |= {"name": name, **({"deletionTimestamp": timestamp()} if verb == "delete" else {})}
        if stored and new.get("spec") != stored.get("spec"):
            new["metadata"]["generation"] += 1
        self.writes.append((verb, resource, name))
        kept = self._keep(new)
        if "deletionTimestamp" in new["metadata"] and not new["metadata"].get("finalizers"):
            del self._objects[resource, self.key.namespace, name]
        return kept


def _undoing(before: Json, now: Json) -> Json:
    """A merge patch that removes what was applied before and is not now."""
    nested = {
        key: _undoing(each, now[key])
        for key, each in before.items()
        if isinstance(each, dict) and isinstance(now.get(key), dict)
    }
    return {**dict.fromkeys(before.keys() - now.keys()), **nested}
