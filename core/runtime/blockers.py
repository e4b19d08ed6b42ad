"""Lists the objects in a namespace that is leaving a scope, to find what its departure (drain) still waits for.

The process `nsgate keeper` decides by these answers when a drain ends, and `nsgate explain` shows them.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import METADATA_LIST, Api, Query
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import Forbidden, NotFound
from nsgate.core.kube.kinds import CRDS, NAMESPACES, ROLE_BINDINGS
from nsgate.core.kube.terminating import remains_of
from nsgate.core.model.clean_up import Census
from nsgate.core.model.drain import DELETION, is_operators, possibly_left
from nsgate.core.model.grants import finalizer_globs, listed_finalizers, reader_binding
from nsgate.core.model.install import GRANT_FINALIZER, GRANT_LABEL
from nsgate.core.model.needs import kinds_unread
from nsgate.core.model.provided import is_provided
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.revoke import finalizers_on_namespace

_MAX_NAMED = 5  # how many objects the status names for one namespace
_SHORT_PAGE = {"limit": 20}  # a drain may last for months, and its first few objects are enough


@dataclass(frozen=True)
class Blockers:
    """Finds what blocks one namespace's drain from one scope.

    `own_objects` and `clean_ups` return a few lines for people to read, or none if nothing blocks the drain. A kind
    that cannot be read raises a Problem, because it may still have objects.
    """

    api: Api
    discovery: Discovery
    scope: Scope
    namespace: str

    async def own_objects(self, *, granted: bool) -> list[str]:
        """The objects under `drain.objects`. `granted` says that the status records the namespace as granted."""
        found = []
        for resource in self.scope.drain_objects:
            try:
                async for meta in self._list(resource, _SHORT_PAGE):
                    if is_operators(self.scope, resource, meta):
                        found.append(f"{resource}/{meta['name']}{DELETION}")
                    if len(found) > _MAX_NAMED:
                        return _shortened(found)
            except NotServed:
                await require_no_definition(self.api, resource)
            except Forbidden:
                # A 403 is expected where nsgate never made its RoleBindings. The operator has seen nothing there.
                if resource in self.scope.tagged or granted or await self._has_grants():
                    raise
        return found

    async def clean_ups(self, *, terminating: bool, untagged: bool) -> list[str]:
        """The objects that have one of the finalizers that the scope's drain waits for.

        In a terminating namespace every object counts: it may yet get a finalizer, and the deletion waits for it
        anyway. With `untagged`, objects without the tag count too, unless they have that label with another value.
        """
        scope = self.scope
        if not terminating and not finalizer_globs(scope):
            return []
        on_namespace = await finalizers_on_namespace(self.api, scope, self.namespace)
        found = [f"namespaces/{self.namespace}: {finalizer}" for finalizer in on_namespace]
        for resource in self._kinds_read():
            by_tag = resource in scope.tagged and not terminating
            query = {"labelSelector": str(scope.tag)} if by_tag and not untagged else {}
            try:
                async for meta in self._list(resource, query):
                    if by_tag and scope.tag.has_other_value_in(meta.get("labels") or {}):
                        continue
                    if awaited := self._awaited(meta, terminating=terminating):
                        found.append(f"{resource}/{meta['name']}: {awaited}")
                    if len(found) > _MAX_NAMED:
                        return _shortened(found)
            except NotServed:
                continue
            except Forbidden:
                if await self._should_be_readable(resource):
                    raise
        unread = kinds_unread(scope)
        if terminating and unread and not found:
            return await self._kinds_possibly_left(unread)
        return found

    async def census(self) -> Census:
        """Notes the objects of the scope's kinds, to see whether the operator is still deleting any."""
        census = Census()
        for resource in self._kinds_read():
            try:
                async for meta in self._list(resource, {}):
                    if is_provided(resource, meta):
                        continue
                    census.uids.add(meta["uid"])
                    if meta.get("deletionTimestamp") and len(census.being_deleted) < _MAX_NAMED:
                        census.being_deleted.append(f"{resource}/{meta['name']}")
            except NotServed:
                continue
            except Forbidden:
                if await self._should_be_readable(resource):
                    raise
        return census

    def _kinds_read(self) -> list[str]:
        """The scope's resources that the keeper has the right to list."""
        unread = kinds_unread(self.scope)
        return [resource for resource in (*self.scope.tagged, *self.scope.namespaced) if resource not in unread]

    async def _kinds_possibly_left(self, unread: list[str]) -> list[str]:
        """Which of the kinds that the keeper does not read may still have objects in a namespace being deleted."""
        namespace = await self.api.get(NAMESPACES.path(name=self.namespace))
        if not namespace:
            return []
        return [resource + DELETION for resource in possibly_left(unread, remains_of(namespace))]

    def _awaited(self, meta: Json, *, terminating: bool) -> str:
        """What one object waits for: its first finalizers, or "deletion". Empty if it does not block the drain."""
        finalizers = meta.get("finalizers") or []
        if not terminating:
            finalizers = listed_finalizers(self.scope, finalizers)
        if GRANT_FINALIZER in finalizers:
            return ""  # a grant is removed only after the drain
        if terminating and not finalizers:
            return "deletion"
        return ", ".join(finalizers[:3])

    async def _list(self, resource: str, query: Query) -> AsyncIterator[Json]:
        """The metadata of the namespace's objects of one resource."""
        kind = await self.discovery.find(resource)
        try:
            async for obj in self.api.items(kind.path(self.namespace), query, METADATA_LIST):
                yield obj["metadata"]
        except NotFound:
            self.discovery.forget(resource)
            raise

    async def _should_be_readable(self, resource: str) -> bool:
        """Whether a 403 is a failure. It is not if the keeper reads the kind by a grant that the namespace lacks."""
        if resource in self.scope.tagged:
            return True
        path = ROLE_BINDINGS.path(self.namespace, reader_binding(self.scope.name))
        return bool(await self.api.get(path))

    async def _has_grants(self) -> bool:
        """Whether the namespace holds any of the scope's RoleBindings."""
        query = {"labelSelector": f"{GRANT_LABEL}={self.scope.name}"}
        page = await self.api.page(ROLE_BINDINGS.path(self.namespace), query, METADATA_LIST)
        return bool(page.items)


async def require_no_definition(api: Api, resource: str) -> None:
    """Raises Problem if a resource that is not served has a CRD, because its stored objects then still exist."""
    if not resources.is_custom(resource):
        return
    definition = await api.get(CRDS.path(name=resource))
    if definition and definition["spec"]["scope"] == "Namespaced":
        raise Problem(f"{resource} is not served, although its CRD exists")


def _shortened(lines: list[str]) -> list[str]:
    return [*lines[:_MAX_NAMED], "and more"]
