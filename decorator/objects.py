"""What one decorator can see: its parents, attachments and related objects."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.tasks import Signal, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.watch.cache import Cache, Unsynced
from nsgate.core.kube.watch.entry import Entry, Packer
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.served import Served
from nsgate.decorator.attachments import Place, Slot, selects
from nsgate.decorator.wire import RelatedRule, absent_kind

_NAMESPACES = "namespaces@v1"
_CRD_POLL_SECONDS = 3


class Objects:
    """Everything but Namespaces is watched in each served namespace, through the grant there.

    `updated` is sent each Place that changes, and `refreshed` a namespace whose parents are all due, or "".
    """

    def __init__(self, served: Served, namespaces: Store[Entry], decorator: Decorator) -> None:
        self.updated: Signal[Place] = Signal()
        self.refreshed: Signal[str] = Signal()
        self._served, self._namespaces, self._decorator = served, namespaces, decorator
        manifest = decorator.controller
        self._discovery = Discovery(served.api, namespaced=False)
        self._parents = {
            each.pinned: self._new_store(each.pinned) for each in manifest.parents if decorator.has_cluster_parents
        }
        self._local = {rule.pinned for rule in (*manifest.parents, *manifest.children)} - {*self._parents}
        self._local |= {name for name, where in decorator.related_resources if not where}
        self._local -= {"namespaces", _NAMESPACES}
        names = self._local | {name for name, where in decorator.related_resources if where}
        self._caches = {name: self._new_cache(name) for name in names}
        self._absent: set[str] = set()

    def _new_store(self, resource: str) -> Store[Entry]:
        store = Store(Packer().pack)
        store.updated.connect(lambda _, name: self.updated.send(Place(resource, "", name)))
        return store

    def _new_cache(self, resource: str) -> Cache:
        cache = Cache(self._served.api, self._served.discovery, resource)
        cache.updated.connect(lambda namespace, name: self.updated.send(Place(resource, namespace, name)))
        cache.synced.connect(self.refreshed.send)
        return cache

    async def run(self) -> None:
        for name, cache in self._caches.items():
            served = self._served.of(self._decorator.scope) if name in self._local else ()
            cache.follow(None, {*served, *self._fixed(name)})
        with self._served.moved.connected(self._move), self._namespaces.updated.connected(self._note_namespace):
            api, stores = self._served.api, self._parents.items()
            parents = (Watcher(api, Target(name), store, self._discovery).run() for name, store in stores)
            await together(self._await_crds(), *parents, *(cache.run() for cache in self._caches.values()))

    def _fixed(self, resource: str) -> set[str]:
        return {where for name, where in self._decorator.related_resources if name == resource and where}

    def _move(self, scope: str, namespace: str) -> None:
        if scope == self._decorator.scope:
            for name in self._local:
                self._caches[name].set(namespace, namespace in self._served.of(scope) or namespace in self._fixed(name))

    def _note_namespace(self, _: str, name: str) -> None:
        for resource in (_NAMESPACES, "namespaces"):  # as a parent, and as a related object
            self.updated.send(Place(resource, name, name))

    async def _await_crds(self) -> None:
        while True:
            await asyncio.sleep(_CRD_POLL_SECONDS)
            for resource in list(self._absent):
                with suppress(Problem):
                    await self.kind(resource)

    async def kind(self, resource: str) -> Kind | None:
        if resource in (_NAMESPACES, "namespaces"):
            return NAMESPACES
        try:
            kind = await (self._discovery if resource in self._parents else self._served.discovery).find(resource)
        except NotServed:
            self._absent.add(resource)
            return None
        if resource in self._absent:
            self._absent.remove(resource)
            self.refreshed.send("")
        return kind

    async def slots(self) -> dict[str, Slot]:
        slots = {}
        for rule in self._decorator.controller.children:
            kind = await self.kind(rule.pinned)
            name = f"{kind.kind if kind else absent_kind(rule, self._decorator)}.{rule.api_version}"
            slots[name] = Slot(rule, kind)
        return slots

    def within(self, resource: str, namespace: str) -> Mapping[str, Entry]:
        if resource in (_NAMESPACES, "namespaces"):
            entry = self._namespaces.get("", namespace)
            return {namespace: entry} if entry else {}
        if parents := self._parents.get(resource):
            if not parents.ready.is_set():
                raise Unsynced(f"cannot list {resource.partition('@')[0]} yet")
            return parents.within("")
        if not (store := self._caches[resource].store_for(namespace)):
            raise Unsynced(f"cannot list {resource.partition('@')[0]} in {namespace} yet")
        return store.within(namespace)

    def get(self, place: Place) -> Json | None:
        entry = self.within(place.resource, place.namespace).get(place.name)
        return entry.decode() if entry else None

    def note_write(self, place: Place, before: Json | None, after: Json | None) -> None:
        if (store := self._caches[place.resource].store_for(place.namespace)) and after:
            store.written(after)
        elif store and before:
            store.deleted(before)

    def searchable(self, resource: str) -> set[str]:
        """The namespaces in which a related resource may be asked for."""
        anywhere = (resource, "") in self._decorator.related_resources
        return self._fixed(resource).union(self._served.of(self._decorator.scope) if anywhere else ())

    def related_places(self, rule: RelatedRule, own: str | None) -> Iterator[Place]:
        """Where a customize hook's rule looks. `own` is the namespace that a rule means if it names none."""
        resource = rule.name
        allowed = self.searchable(resource)
        named = rule.namespace or (own if rule.namespace_selector is None and resource != "namespaces" else None)
        if all(name != resource for name, _ in self._decorator.related_resources) or (named and named not in allowed):
            entry = f"{rule.namespace}/{resource}" if rule.namespace else resource
            raise Problem(f"the customize hook asks for {quote(entry)}; add that to the decorator's related")
        for namespace in [named] if named else sorted(allowed):
            if (found := self._served.members.get(namespace)) and selects(rule.namespace_selector, found.labels):
                yield Place(resource, namespace, "")
