"""The cached objects of one decorator: its parents, their attachments and the related objects.

These are Metacontroller's words, which the package's docstring explains.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.watch.cache import Cache, Unsynced
from nsgate.core.kube.watch.entry import Entry, Packer
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.scoped_cache import ScopedCache
from nsgate.core.runtime.served import Served
from nsgate.decorator.keys import ObjectKey, without_version

_NAMESPACE_RESOURCES = ("namespaces@v1", "namespaces")  # as parents, and as related objects
_CRD_POLL_SECONDS = 3


class ObjectCache:
    """Watches every resource that one decorator reads.

    Namespaced resources are watched in each served namespace, through the grant there. Cluster-scoped parents have one
    watch each, and Namespaces come from the store that all decorators share.

    `on_change` gets the key of each object that changes. `on_synced` gets a namespace in which a resource has just
    become readable, or "" if that holds for all namespaces.
    """

    def __init__(
        self,
        served: Served,
        namespace_store: Store[Entry],
        decorator: Decorator,
        *,
        on_change: Callable[[ObjectKey], None],
        on_synced: Callable[[str], None],
    ) -> None:
        self._served = served
        self._namespace_store = namespace_store
        self._decorator = decorator
        self._on_change = on_change
        self._on_synced = on_synced
        self._cluster_discovery = Discovery(served.api, namespaced=False)
        self._missing_crds: set[str] = set()

        self._cluster_parents: dict[str, Store[Entry]] = {}
        if decorator.has_cluster_parents:
            for rule in decorator.controller.parents:
                self._cluster_parents[rule.pinned] = self._new_cluster_store(rule.pinned)

        in_members = self._resources_in_members()
        in_fixed_namespaces = {resource for resource, namespace in decorator.related_resources if namespace}
        self._caches = {
            resource: self._new_cache(resource, follows_scope=resource in in_members)
            for resource in in_members | in_fixed_namespaces
        }

    def _resources_in_members(self) -> set[str]:
        """The resources that are watched in every served namespace."""
        manifest = self._decorator.controller
        resources = {rule.pinned for rule in (*manifest.parents, *manifest.children)}
        resources.difference_update(self._cluster_parents)
        resources.update(resource for resource, namespace in self._decorator.related_resources if not namespace)
        return resources.difference(_NAMESPACE_RESOURCES)

    def _fixed_namespaces(self, resource: str) -> set[str]:
        """The namespaces that the decorator's `related` names for a resource, as in NAMESPACE/RESOURCE."""
        related = self._decorator.related_resources
        return {namespace for its_resource, namespace in related if its_resource == resource and namespace}

    def _new_cluster_store(self, resource: str) -> Store[Entry]:
        store = Store(Packer().pack)
        store.updated.connect(partial(self._note_change, resource))
        return store

    def _new_cache(self, resource: str, *, follows_scope: bool) -> ScopedCache:
        cache = Cache(self._served.api, self._served.discovery, resource)
        cache.updated.connect(partial(self._note_change, resource))
        cache.synced.connect(self._on_synced)
        return ScopedCache(
            cache,
            self._served,
            self._decorator.scope,
            extra_namespaces=self._fixed_namespaces(resource),
            follows_scope=follows_scope,
        )

    async def run(self) -> None:
        """Watches until cancelled."""
        watches = [cache.run() for cache in self._caches.values()]
        for resource, store in self._cluster_parents.items():
            watches.append(Watcher(self._served.api, Target(resource), store, self._cluster_discovery).run())
        with self._namespace_store.updated.connected(self._note_namespace_change):
            await together(self._poll_missing_crds(), *watches)

    def _note_change(self, resource: str, namespace: str, name: str) -> None:
        self._on_change(ObjectKey(resource, namespace, name))

    def _note_namespace_change(self, _: str, name: str) -> None:
        for resource in _NAMESPACE_RESOURCES:
            self._on_change(ObjectKey(resource, name, name))

    async def _poll_missing_crds(self) -> None:
        while True:
            await asyncio.sleep(_CRD_POLL_SECONDS)
            for resource in list(self._missing_crds):
                with suppress(Problem):
                    await self.kind(resource)

    async def kind(self, resource: str) -> Kind | None:
        """The resource's kind, or None while its CRD is not installed. `on_synced` is called when the CRD appears."""
        if resource in _NAMESPACE_RESOURCES:
            return NAMESPACES
        discovery = self._cluster_discovery if resource in self._cluster_parents else self._served.discovery
        try:
            kind = await discovery.find(resource)
        except NotServed:
            self._missing_crds.add(resource)
            return None
        if resource in self._missing_crds:
            self._missing_crds.remove(resource)
            self._on_synced("")
        return kind

    def entries(self, resource: str, namespace: str) -> Mapping[str, Entry]:
        """A resource's objects in one namespace, by name. Raises Unsynced if they have not been listed yet."""
        if resource in _NAMESPACE_RESOURCES:
            entry = self._namespace_store.get("", namespace)
            return {namespace: entry} if entry else {}

        if resource in self._cluster_parents:
            cluster_store = self._cluster_parents[resource]
            if not cluster_store.ready.is_set():
                raise Unsynced(f"cannot list {without_version(resource)} yet")
            return cluster_store.within("")

        store = self._caches[resource].synced_store(namespace)
        if not store:
            raise Unsynced(f"cannot list {without_version(resource)} in {namespace} yet")
        return store.within(namespace)

    def get(self, key: ObjectKey) -> Json | None:
        """A copy of one object. Raises as `entries` does."""
        entry = self.entries(key.resource, key.namespace).get(key.name)
        return entry.decode() if entry else None

    def note_write(self, key: ObjectKey, before: Json | None, after: Json | None) -> None:
        """Puts the decorator's own write of an attachment into the cache."""
        self._caches[key.resource].note_write(before, after)

    def related_namespaces(self, resource: str) -> set[str]:
        """The namespaces in which the config lets a customize hook ask for this resource."""
        namespaces = self._fixed_namespaces(resource)
        if (resource, "") in self._decorator.related_resources:
            namespaces.update(self._served.of(self._decorator.scope))
        return namespaces
