"""What one decorator can see: its parents, attachments and related objects."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

import pydantic

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.tasks import Signal, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.cache import Cache, Unsynced
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.entry import Entry
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.selector import Labels
from nsgate.core.kube.store import Store
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import LabelSelector
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.decorator.attachments import Place, Slot
from nsgate.decorator.wire import RelatedRule, absent_kind

_CRD_POLL_SECONDS = 3


class Objects:
    """Everything but Namespaces is watched in each served namespace, through the grant there.

    `updated` is sent each Place that changes, and `refreshed` a namespace whose parents are all due, or "".
    """

    def __init__(self, served: ServedNamespaces, namespaces: Store[Entry], decorator: Decorator) -> None:
        self.updated: Signal[Place] = Signal()
        self.refreshed: Signal[str] = Signal()
        self._served, self._namespaces, self._decorator = served, namespaces, decorator
        manifest = decorator.controller
        self._local = {rule.pinned for rule in (*manifest.parents, *manifest.children) if rule.name != "namespaces"}
        self._local |= {name for name, where in decorator.related_places if not where}
        names = self._local | {name for name, _ in decorator.related_places}
        self._caches = {name: self._new_cache(name) for name in names}
        self._absent: set[str] = set()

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
            await together(self._await_crds(), *(cache.run() for cache in self._caches.values()))

    def _fixed(self, resource: str) -> set[str]:
        return {where for name, where in self._decorator.related_places if name == resource and where}

    def _move(self, scope: str, namespace: str) -> None:
        if scope == self._decorator.scope:
            for name in self._local:
                self._caches[name].set(namespace, namespace in self._served.of(scope) or namespace in self._fixed(name))

    def _note_namespace(self, _: str, name: str) -> None:
        self.updated.send(Place("namespaces@v1", name, name))

    async def _await_crds(self) -> None:
        while True:
            await asyncio.sleep(_CRD_POLL_SECONDS)
            for resource in list(self._absent):
                with suppress(Problem):
                    await self.kind(resource)

    async def kind(self, resource: str) -> Kind | None:
        if resource == "namespaces@v1":
            return NAMESPACES
        try:
            kind = await self._served.discovery.find(resource)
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
        if resource == "namespaces@v1":
            entry = self._namespaces.get("", namespace)
            return {namespace: entry} if entry else {}
        if not (store := self._caches[resource].covering(namespace)):
            raise Unsynced(f"cannot list {resource.partition('@')[0]} in {namespace} yet")
        return store.within(namespace)

    def get(self, place: Place) -> Json | None:
        entry = self.within(place.resource, place.namespace).get(place.name)
        return entry.decode() if entry else None

    def related_places(self, rule: RelatedRule, own: str | None) -> Iterator[Place]:
        """Where a customize hook's rule looks. `own` is a namespaced parent's namespace."""
        resource = resources.join(rule.resource, rule.api_version.rpartition("/")[0])
        allowed = self._fixed(resource)
        if (resource, "") in self._decorator.related_places:
            allowed |= self._served.of(self._decorator.scope)
        named = rule.namespace or (own if rule.namespace_selector is None else None)
        if not allowed or (named and named not in allowed):
            entry = f"{rule.namespace}/{resource}" if rule.namespace else resource
            raise Problem(f"the customize hook asks for {quote(entry)}; add that to the decorator's related")
        for namespace in [named] if named else sorted(allowed):
            if (found := self._served.members.get(namespace)) and selects(rule.namespace_selector, found.labels):
                yield Place(resource, namespace, "")


def selects(selector: Json | None, labels: Labels) -> bool:
    try:
        terms = LabelSelector.model_validate({key: value for key, value in (selector or {}).items() if value}).terms
    except pydantic.ValidationError:
        raise Problem("the customize hook gave a selector that is not valid") from None
    return all(term.matches(labels) for term in terms)
