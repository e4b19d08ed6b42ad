"""One reading of a cluster, judged by the functions that the processes use."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install, status
from nsgate.core.model.brake import in_force
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.membership import reasons_not_member
from nsgate.core.model.names import Names, parse_list
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Status


@dataclass(frozen=True)
class Snapshot:
    installed: Installed
    config: Config
    status: Status
    namespaces: Mapping[str, Labels]
    lists: Mapping[str, Names]
    discovery: Discovery
    broken: list[str] = field(default_factory=list)  # the sources whose last good copy stands in
    terminating: Sequence[str] = ()
    unbraked: "Snapshot | None" = None

    @property
    def written(self) -> "Snapshot":
        """With the changes that a brake holds."""
        return self.unbraked or self

    @classmethod
    async def take(cls, installed: Installed, config: Config | None = None) -> Self:
        stored, broken, lists = await installed.status(), [], {}
        try:
            config = config or await installed.config()
        except Problem as error:
            if install.CONFIG_KEY not in stored.data:
                raise
            config = parse_config(stored.data[install.CONFIG_KEY], install.STATUS_MAP)
            broken.append(str(error))
        for name in config.lists:
            text, title = (
                (await installed.data(name) or {}).get(install.LIST_KEY),
                f"ConfigMap {installed.system_ns}/{name}",
            )
            try:
                if text is None:
                    raise Problem(f'{title} does not exist, or has no key "{install.LIST_KEY}"')
                lists[name] = parse_list(text, title)
            except Problem as error:
                broken.append(str(error))
                with suppress(Problem, KeyError):
                    lists[name] = parse_list(stored.data[status.LIST + name], title)
        listing = installed.api.items(NAMESPACES.path(), accept=METADATA_LIST)
        found = {obj["metadata"]["name"]: obj["metadata"] async for obj in listing}
        namespaces = {name: meta.get("labels") or {} for name, meta in found.items()}
        terminating = [name for name, meta in found.items() if "deletionTimestamp" in meta]
        lists |= stored.holding_lists(config)
        written = cls(installed, config, stored, namespaces, lists, Discovery(installed.api), broken, terminating)
        config, lists = in_force(config, lists, stored)
        return replace(written, config=config, lists=lists, unbraked=written)

    async def with_holders_found(self) -> Self:
        """Looks for the kinds under `holding` that the keeper has not listed, as it will once it has this config."""
        found = {}
        for kind in self.config.holding_kinds:
            if kind not in self.status.holding:
                found[status.HOLDING + kind] = "\n".join({meta["namespace"] async for meta in self.objects(kind)})
        supposed = Status({**self.status.data, **found})
        return replace(self, status=supposed, lists={**self.lists, **supposed.holding_lists(self.config)})

    def labels(self, namespace: str) -> Labels:
        if namespace not in self.namespaces:
            guess = closest(namespace, self.namespaces)
            raise Problem(
                f"there is no namespace {quote(namespace)}" + (f"; did you mean {quote(guess)}?" if guess else "")
            )
        return self.namespaces[namespace]

    def is_decided(self, scope: Scope) -> bool:
        return scope.namespaces.live_list in ("", *self.lists)

    def reasons_not_member(self, scope: Scope, namespace: str) -> list[str]:
        listed = self.lists.get(scope.namespaces.live_list)
        found = list(reasons_not_member(scope, namespace, self.labels(namespace), self.installed.system_ns, listed))
        if not (found or self.status.admits(scope, namespace)):
            return ["the scope is restricted, and admits no new member until its guard is registered"]
        return found

    def is_held_back(self, scope: str, namespace: str) -> bool:
        """Whether it will move once the scope's brake lets a change through."""
        now, then = (
            bool(each.reasons_not_member(each.config.by_name[scope], namespace)) for each in (self, self.written)
        )
        return now != then

    def members(self, scope: Scope) -> set[str]:
        return {name for name in self.namespaces if not self.reasons_not_member(scope, name)}

    async def objects(self, resource: str, namespace: str = "") -> AsyncIterator[Json]:
        """Their metadata. A resource that is not served has none."""
        try:
            kind = await self.discovery.find(resource)
        except NotServed:
            return
        async for obj in self.installed.api.items(kind.path(namespace), accept=METADATA_LIST):
            yield obj["metadata"]

    async def count(self, scope: Scope, namespace: str = "") -> Counter[str]:
        """How many objects are "tagged", and how many are "pending" a correction."""
        members, held = self.members(scope), self.status.held.get(scope.name, ())
        counts: Counter[str] = Counter()
        for resource in scope.tagged:
            async for meta in self.objects(resource, namespace):
                labels, where = meta.get("labels") or {}, meta["namespace"]
                counts["tagged"] += scope.tag.is_on(labels)
                needs_tag = where in members or (where in held and scope.tags_while_draining)
                wrong = scope.tag.correction(labels, member=needs_tag, held=where in held)
                counts["pending"] += bool(wrong) and self.is_decided(scope)
        return counts
