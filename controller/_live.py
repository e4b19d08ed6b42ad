"""The context of a call in a cluster."""

import builtins
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from nsgate.controller._context import Key
from nsgate.controller._writing import Verb, Writing
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import digest, dry_run_apply, essence, only_if_unchanged
from nsgate.core.kube.errors import ApiError, NotFound
from nsgate.core.kube.events import Event
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.watch.cache import Unsynced, WriteThroughStore
from nsgate.core.kube.watch.entry import Entry
from nsgate.core.kube.watch.store import key_of

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

    from nsgate.controller._dispatcher import Dispatcher
    from nsgate.controller._runtime import Runtime


class Memory(Protocol):
    """`agreed` holds, for each object that one key applies, the digest of a stored and a wanted one that are equal."""

    agreed: dict[object, bytes] | None


class LiveContext(Writing):
    def __init__(self, runtime: "Runtime", key: Key, entry: Entry | None = None, memory: Memory | None = None) -> None:
        self._key, self._runtime, self._entry, self._memory = key, runtime, entry, memory

    @property
    def client(self) -> "ApiClient":
        return self._runtime.served.api.client()

    def get(self, resource: str, namespace: str, name: str) -> Json | None:
        store = self._store(resource, namespace)
        entry = store.get(namespace, name) if store else None
        return entry.decode() if entry else None

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Json]:
        if namespace is None and self._runtime.served.is_sharded:
            raise LookupError("a sharded controller holds only some namespaces; give `list` its own")
        self._dispatcher(resource)
        found = []
        for each in [namespace] if namespace is not None else sorted(self._runtime.served.of(self.key.scope)):
            if store := self._store(resource, each):
                found += [entry.decode() for _, entry in sorted(store.within(each).items())]
        return found

    def find(self, index: Callable[[Any], Iterable[str]], value: str) -> builtins.list[Key]:
        [resource] = self._runtime.handlers.index(index).resources
        store = self._store(resource, self.key.namespace)
        names = store.found.get((index, self.key.namespace, value), ()) if store else ()
        return [replace(self.key, resource=resource, name=name) for name in sorted(names)]

    async def fetch(self, resource: str, name: str) -> Json | None:
        kind = await self._runtime.served.discovery.find(resource)
        return (
            _plain(found)
            if (found := await self._runtime.served.api.get(kind.path(self.key.namespace, name)))
            else None
        )

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        served, subject = self._runtime.served, self._subject()
        try:
            if subject:
                kind, meta = await served.discovery.find(self.key.resource), subject["metadata"]
                await self._runtime.events.write(Event(kind, meta, reason, message, warning))
            elif namespace := served.members.get(self.key.namespace):
                meta = {"name": self.key.namespace, "uid": namespace.uid}
                await self._runtime.events.write(Event(NAMESPACES, meta, reason, message, warning))
        except Problem as error:
            self.log.info("cannot post the Event %s: %s", reason, error)

    def _dispatcher(self, resource: str) -> "Dispatcher":
        if not (dispatcher := self._runtime.dispatchers.get((self.key.scope, resource))):
            raise LookupError(f"scope {quote(self.key.scope)} has no resource {quote(resource)}")
        return dispatcher

    def _store(self, resource: str, namespace: str) -> WriteThroughStore | None:
        dispatcher, served = self._dispatcher(resource), self._runtime.served
        if namespace not in served.of(self.key.scope):
            if served.is_elsewhere(self.key.scope, namespace):
                raise LookupError(
                    f"namespace {namespace} is another replica's; work that spans namespaces cannot be sharded"
                )
            return None
        if not (store := dispatcher.cache.store_for(namespace)):
            raise Unsynced(f"the cache of {resource} in {namespace} has not synced yet")
        return store

    def _subject(self) -> Json | None:
        return self._entry.decode() if self._entry else None

    def _has_cleanup(self) -> bool:
        return self.key.resource in self._runtime.handlers.cleanup

    def _tag(self, resource: str) -> dict[str, str]:
        dispatcher = self._runtime.dispatchers.get((self.key.scope, resource))
        return dispatcher.tag if dispatcher else {}

    async def _kind(self, api_version: str, kind: str) -> Kind:
        return await self._runtime.served.discovery.find_kind(api_version, kind)

    async def _current(self, resource: str, name: str) -> Json | None:
        """A tagged kind's cache lacks what is untagged, so there only the API server can say that there is none."""
        found = None
        with suppress(LookupError):
            if self._store(resource, self.key.namespace):
                found = self.get(resource, self.key.namespace, name)
                if not self._tag(resource):
                    return found
        return found or await self.fetch(resource, name)

    async def _send(self, verb: Verb, resource: str, body: Json, stored: Json | None) -> Json:
        served, dispatcher = self._runtime.served, self._runtime.dispatchers.get((self.key.scope, resource))
        kind = await (
            self._kind(body["apiVersion"], body["kind"])
            if verb in ("create", "apply")
            else served.discovery.find(resource)
        )
        name = (stored or body)["metadata"].get("name", "")
        with (
            dispatcher.writing_status((self.key.namespace, name)) if dispatcher and verb == "status" else nullcontext()
        ):
            try:
                result = await self._request(verb, kind, name, body, stored)
            except ApiError as error:
                raise error.about(resource) from None
            if dispatcher:
                dispatcher.note_write(stored, result)
        return result or {}

    async def _request(self, verb: Verb, kind: Kind, name: str, body: Json, stored: Json | None) -> Json | None:
        """Returns what is stored now."""
        api, path = self._runtime.served.api, kind.path(self.key.namespace, name)
        if verb == "create":
            return _plain(await api.call("POST", kind.path(self.key.namespace), body=body))
        if verb == "apply":
            return await self._apply(kind, body, stored)
        assert stored
        if verb == "delete":
            await api.delete(path, stored["metadata"]["uid"], propagation="Background")
            return await self.fetch(kind.resource, name)
        if verb == "status":
            with suppress(NotFound):  # a kind with no such subresource
                return _plain(await api.patch(f"{path}/status", body))
        result = _plain(await api.patch(path, body))
        released = "deletionTimestamp" in result["metadata"] and body.get("metadata", {}).get("finalizers") == []
        return await self.fetch(kind.resource, name) if released else result

    async def _apply(self, kind: Kind, wanted: Json, stored: Json | None) -> Json:
        api, agreed, how = self._runtime.served.api, dict[object, bytes](), "apply"
        if self._memory:
            agreed = self._memory.agreed = agreed if self._memory.agreed is None else self._memory.agreed
        place = kind.resource, key_of(wanted)[1]
        result = stored
        if stored and agreed.get(place) != digest(stored, wanted):
            how, outcome = await dry_run_apply(api, kind, wanted)
            result = stored if essence(outcome) == essence(stored) else None
        if result is None:
            # The garbage collector may have orphaned or deleted the child since `stored` was read.
            body = only_if_unchanged(wanted, stored) if wanted["metadata"].get("ownerReferences") else wanted
            write = api.apply if how == "apply" else api.patch
            result = _plain(await write(kind.path(*key_of(wanted)), body))
        agreed[place] = digest(result, wanted)
        return result


def _plain(obj: Json) -> Json:
    obj["metadata"].pop("managedFields", None)
    return obj
