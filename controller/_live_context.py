"""The `Context` that handlers get in a real cluster. It reads the dispatchers' caches, and writes to the API server.

The public methods are documented on `Context`, and `BaseContext` decides what a write may do.
"""

import builtins
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from nsgate.controller._base_context import BaseContext, Verb
from nsgate.controller._context import Key
from nsgate.controller._departures import KnownObject
from nsgate.controller._dispatcher import Dispatcher
from nsgate.controller._handlers import Handlers
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import digest, dry_run_apply, only_if_unchanged, significant_fields
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.errors import ApiError, NotFound
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.owners import is_deleting
from nsgate.core.kube.watch.cache import Unsynced, WriteThroughStore
from nsgate.core.kube.watch.entry import Entry
from nsgate.core.runtime.served import Served

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


@dataclass(frozen=True)
class ClusterAccess:
    """What all contexts of one cluster share. `ClusterRuntime` adds and removes dispatchers as the config changes."""

    served: Served
    handlers: Handlers
    events: Recorder
    dispatchers: Mapping[tuple[str, str], Dispatcher]  # by scope and resource


class LiveContext(BaseContext):
    """The context of one call. `entry` and `known` describe the call's object, for reconcile and cleanup handlers."""

    def __init__(
        self, access: ClusterAccess, key: Key, entry: Entry | None = None, known: KnownObject | None = None
    ) -> None:
        self._access = access
        self._served = access.served
        self._key = key
        self._entry = entry
        self._decoded_entry: Json | None = None  # a copy that the handler cannot change
        self._known = known

    @property
    def client(self) -> "ApiClient":
        return self._served.api.client()

    # Reading.

    def get(self, resource: str, namespace: str, name: str) -> Json | None:
        store = self._store(resource, namespace)
        entry = store.get(namespace, name) if store else None
        return entry.decode() if entry else None

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Json]:
        if namespace is not None:
            return self._list_namespace(resource, namespace)
        if self._served.is_sharded:
            raise LookupError("a sharded controller holds only some namespaces; give `list` the call's namespace")
        self._require_dispatcher(resource)  # raises for an unknown resource even if no namespace is served
        objects = []
        for served_namespace in sorted(self._served.of(self.key.scope)):
            objects += self._list_namespace(resource, served_namespace)
        return objects

    def find(self, index: Callable[[Any], Iterable[str]], value: str) -> builtins.list[Key]:
        [resource] = self._access.handlers.index_for(index).resources
        store = self._store(resource, self.key.namespace)
        if not store:
            return []
        names = store.found.get((index, self.key.namespace, value), ())
        return [replace(self.key, resource=resource, name=name) for name in sorted(names)]

    async def fetch(self, resource: str, name: str) -> Json | None:
        kind = await self._served.discovery.find(resource)
        stored = await self._served.api.get(kind.path(self.key.namespace, name))
        return _without_managed_fields(stored) if stored else None

    async def _read(self, resource: str, name: str) -> Json | None:
        with suppress(LookupError):  # there is no usable cache
            if self._store(resource, self.key.namespace):
                cached = self.get(resource, self.key.namespace, name)
                # A tagged kind's cache lacks untagged objects, so only the API server can say that one is absent.
                if cached or not self._tag_labels(resource):
                    return cached
        return await self.fetch(resource, name)

    def _is_absent_from_cache(self, resource: str, name: str) -> bool:
        try:
            store = self._store(resource, self.key.namespace)
        except LookupError:
            return False
        return store is not None and store.get(self.key.namespace, name) is None

    def _has_applied(self, resource: str, name: str) -> bool:
        return (resource, name) in self._applied_digests()

    async def _our_operations(self, resource: str, name: str) -> set[str]:
        """Asks the API server, because the cache drops managedFields."""
        api = self._served.api
        kind = await self._served.discovery.find(resource)
        stored = await api.get(kind.path(self.key.namespace, name), accept=METADATA)
        entries = stored["metadata"].get("managedFields", ()) if stored else ()
        return {entry["operation"] for entry in entries if entry.get("manager") == api.agent}

    def _list_namespace(self, resource: str, namespace: str) -> builtins.list[Json]:
        store = self._store(resource, namespace)
        if not store:
            return []
        entries = store.within(namespace)
        return [entry.decode() for _, entry in sorted(entries.items())]

    def _store(self, resource: str, namespace: str) -> WriteThroughStore | None:
        """The cached objects of a resource in a namespace, or None if the scope does not serve that namespace.

        Raises LookupError if this process cannot know which objects there are.
        """
        dispatcher = self._require_dispatcher(resource)
        if namespace not in self._served.of(self.key.scope):
            if self._served.is_elsewhere(self.key.scope, namespace):
                raise LookupError(
                    f"namespace {namespace} is another replica's; work that spans namespaces cannot be sharded"
                )
            return None
        store = dispatcher.cache.synced_store(namespace)
        if not store:
            raise Unsynced(f"the cache of {resource} in {namespace} has not synced yet")
        return store

    def _dispatcher(self, resource: str) -> Dispatcher | None:
        return self._access.dispatchers.get((self.key.scope, resource))

    def _require_dispatcher(self, resource: str) -> Dispatcher:
        dispatcher = self._dispatcher(resource)
        if not dispatcher:
            raise LookupError(f"scope {quote(self.key.scope)} has no resource {quote(resource)}")
        return dispatcher

    def _subject(self) -> Json | None:
        if self._entry and not self._decoded_entry:
            self._decoded_entry = self._entry.decode()
        return self._decoded_entry

    def _has_cleanup(self) -> bool:
        return self.key.resource in self._access.handlers.cleanup

    def _tag_labels(self, resource: str) -> dict[str, str]:
        dispatcher = self._dispatcher(resource)
        tag = dispatcher.cache.tag if dispatcher else None
        return {tag.key: tag.value} if tag else {}

    async def _resource_of(self, obj: Json) -> str:
        kind = await self._served.discovery.find_kind(obj["apiVersion"], obj["kind"])
        return kind.resource

    # Writing.

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        subject = self._subject()
        try:
            if subject:
                kind = await self._served.discovery.find(self.key.resource)
                await self._access.events.write(Event(kind, subject["metadata"], reason, message, warning))
                return
            # A call that has no object posts its Event about the namespace.
            namespace = self._served.members.get(self.key.namespace)
            if namespace:
                metadata = {"name": self.key.namespace, "uid": namespace.uid}
                await self._access.events.write(Event(NAMESPACES, metadata, reason, message, warning))
        except Problem as error:
            self.log.info("cannot post the Event %s: %s", reason, error)

    async def _write(self, verb: Verb, resource: str, body: Json, stored: Json | None) -> Json:
        dispatcher = self._dispatcher(resource)
        if verb in ("create", "apply"):
            kind = await self._served.discovery.find_kind(body["apiVersion"], body["kind"])
        else:
            kind = await self._served.discovery.find(resource)

        ignoring_own_change: AbstractContextManager[None] = nullcontext()
        if dispatcher and verb == "status":
            ignoring_own_change = dispatcher.writing_status(self.key.namespace, self.key.name)
        with ignoring_own_change:
            try:
                result = await self._send(verb, kind, body, stored)
            except ApiError as error:
                raise error.safe_to_show(resource) from None
            if dispatcher:
                dispatcher.cache.note_write(stored, result)
        return result or {}

    async def _send(self, verb: Verb, kind: Kind, body: Json, stored: Json | None) -> Json | None:
        """Sends the requests for one write. Returns the object as it is now stored, or None if it is gone."""
        api = self._served.api
        if verb == "create":
            return _without_managed_fields(await api.call("POST", kind.path(self.key.namespace), body=body))
        if verb == "apply":
            return await self._apply_if_different(kind, body, stored)

        assert stored
        name = stored["metadata"]["name"]
        path = kind.path(self.key.namespace, name)
        if verb == "delete":
            await api.delete(path, stored["metadata"]["uid"], propagation="Background")
            return await self.fetch(kind.resource, name)  # a finalizer may still hold the object
        if verb == "status":
            with suppress(NotFound):  # a kind with no status subresource gets the plain patch below
                return _without_managed_fields(await api.patch(f"{path}/status", body))

        patched = _without_managed_fields(await api.patch(path, body))
        # Removing the last finalizer completes a deletion, although the reply still shows the object.
        if is_deleting(patched) and body.get("metadata", {}).get("finalizers") == []:
            return await self.fetch(kind.resource, name)
        return patched

    async def _apply_if_different(self, kind: Kind, wanted: Json, stored: Json | None) -> Json:
        """Applies `wanted`, unless the digest of an earlier apply or a dry run shows that nothing would change."""
        api = self._served.api
        name = wanted["metadata"]["name"]
        digests = self._applied_digests()
        method = "apply"
        if stored:
            stored_digest = digest(stored, wanted)
            if digests.get((kind.resource, name)) == stored_digest:
                return stored
            method, outcome = await dry_run_apply(api, kind, wanted)
            if significant_fields(outcome) == significant_fields(stored):
                digests[kind.resource, name] = stored_digest
                return stored

        # `stored` may be out of date: another owner may have created or adopted the object, or the garbage collector
        # may have orphaned or deleted it.
        body = only_if_unchanged(wanted, stored)
        write = api.apply if method == "apply" else api.patch
        result = _without_managed_fields(await write(kind.path(self.key.namespace, name), body))
        digests[kind.resource, name] = digest(result, wanted)
        return result

    def _applied_digests(self) -> dict[tuple[str, str], bytes]:
        """The digests of earlier applies for the call's object. A call that has no object remembers none."""
        if not self._known:
            return {}
        if self._known.applied_digests is None:
            self._known.applied_digests = {}
        return self._known.applied_digests


def _without_managed_fields(obj: Json) -> Json:
    """Removes the field in place, so that a reply looks like an object from the cache."""
    obj["metadata"].pop("managedFields", None)
    return obj
