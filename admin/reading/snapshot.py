"""`Snapshot`, one reading of nsgate's config, its status and the cluster's namespaces.

A Snapshot answers which namespaces a scope selects (its members), with the same functions that the processes use.
`plan` and `enable` also make changed copies of a Snapshot, to see what a change would do before it is made.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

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
from nsgate.core.model.opting_in import LabelChanges, with_changes
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Status


class TagCounts(NamedTuple):
    tagged: int  # the objects that have a scope's tag
    pending: int  # the objects whose tag the keeper has yet to add or remove


@dataclass(frozen=True)
class Snapshot:
    """The state of an install at one moment.

    `config` and `lists` are those in force. They lack any edit that a brake is holding back, which `written` has.
    """

    installed: Installed
    config: Config
    status: Status
    namespaces: Mapping[str, Labels]
    lists: Mapping[str, Names]  # the live lists, by name
    discovery: Discovery
    source_errors: list[str] = field(default_factory=list)  # why the config or a list could not be read
    terminating: Sequence[str] = ()  # the namespaces that are being deleted
    without_brakes: "Snapshot | None" = None

    @classmethod
    async def take(cls, installed: Installed, config: Config | None = None) -> Self:
        """Reads the cluster. If `config` is given, it is used in place of the installed one."""
        stored = await installed.status()
        errors: list[str] = []
        config = config or await _read_config(installed, stored, errors)
        lists = await _read_lists(installed, config, stored, errors)
        lists |= stored.holding_lists(config)

        namespaces = {}
        terminating = []
        async for namespace in installed.api.items(NAMESPACES.path(), accept=METADATA_LIST):
            meta = namespace["metadata"]
            namespaces[meta["name"]] = meta.get("labels") or {}
            if "deletionTimestamp" in meta:
                terminating.append(meta["name"])

        written = cls(installed, config, stored, namespaces, lists, Discovery(installed.api), errors, terminating)
        config_in_force, lists_in_force = in_force(config, lists, stored)
        return replace(written, config=config_in_force, lists=lists_in_force, without_brakes=written)

    @property
    def written(self) -> "Snapshot":
        """This Snapshot with the config and lists as they are written, including edits that a brake holds back."""
        return self.without_brakes or self

    def with_lists(self, lists: Mapping[str, Names]) -> Self:
        """Returns a copy in which these live lists have other contents."""
        return replace(self, lists={**self.lists, **lists})

    def with_labels(self, changes: Mapping[str, LabelChanges]) -> Self:
        """Returns a copy in which some namespaces have other labels. `changes` is keyed by namespace."""
        namespaces = dict(self.namespaces)
        for name, label_changes in changes.items():
            namespaces[name] = with_changes(self.labels(name), label_changes)
        return replace(self, namespaces=namespaces, without_brakes=None)

    async def with_holders_found(self) -> Self:
        """Returns a copy that knows which namespaces hold the kinds under the config's `namespaces.holding`.

        The keeper records that for the installed config. For the kinds of a new config, this method lists the objects.
        """
        found = {}
        for resource in self.config.holding_kinds:
            if resource not in self.status.holding:
                holders = {meta["namespace"] async for meta in self.list_metadata(resource)}
                found[status.HOLDING + resource] = "\n".join(holders)
        supposed = Status({**self.status.data, **found})
        return replace(self, status=supposed).with_lists(supposed.holding_lists(self.config))

    def labels(self, namespace: str) -> Labels:
        """Returns a namespace's labels. Raises a Problem if there is no such namespace."""
        if namespace not in self.namespaces:
            guess = closest(namespace, self.namespaces)
            advice = f"; did you mean {quote(guess)}?" if guess else ""
            raise Problem(f"there is no namespace {quote(namespace)}{advice}")
        return self.namespaces[namespace]

    def knows_members(self, scope: Scope) -> bool:
        """Whether the scope's members are known. They are unknown if the scope's live list has never been readable."""
        live_list = scope.namespaces.live_list
        return not live_list or live_list in self.lists

    def reasons_not_member(self, scope: Scope, namespace: str) -> list[str]:
        """Says why a namespace is not a member of the scope. The list is empty for a member."""
        listed = self.lists.get(scope.namespaces.live_list)
        reasons = list(reasons_not_member(scope, namespace, self.labels(namespace), self.installed.system_ns, listed))
        if not reasons and not self.status.admits(scope, namespace):
            return ["the scope restricts who may opt in, and admits no new member until that check is registered"]
        return reasons

    def is_member(self, scope: Scope, namespace: str) -> bool:
        return not self.reasons_not_member(scope, namespace)

    def members(self, scope: Scope) -> set[str]:
        return {name for name in self.namespaces if self.is_member(scope, name)}

    def recorded_namespaces(self, scope: Scope) -> set[str]:
        """Returns the namespaces that the keeper has recorded as served. They include those that are draining."""
        return set(self.status.held.get(scope.name, ()))

    def is_held_back(self, scope_name: str, namespace: str) -> bool:
        """Whether the namespace will join or leave once the scope's brake lets an edit through."""
        is_member_now = self.is_member(self.config.by_name[scope_name], namespace)
        is_member_later = self.written.is_member(self.written.config.by_name[scope_name], namespace)
        return is_member_now != is_member_later

    async def list_metadata(self, resource: str, namespace: str = "") -> AsyncIterator[Json]:
        """Yields the metadata of a resource's objects. A resource that the cluster does not serve has none."""
        try:
            kind = await self.discovery.find(resource)
        except NotServed:
            return
        async for obj in self.installed.api.items(kind.path(namespace), accept=METADATA_LIST):
            yield obj["metadata"]

    async def count_tags(self, scope: Scope, namespace: str = "") -> TagCounts:
        """Counts the objects that have the scope's tag and those whose tag is wrong, in one namespace or in all."""
        members = self.members(scope)
        recorded = self.recorded_namespaces(scope)
        tagged = pending = 0
        for resource in scope.tagged:
            async for meta in self.list_metadata(resource, namespace):
                labels = meta.get("labels") or {}
                is_recorded = meta["namespace"] in recorded
                needs_tag = meta["namespace"] in members or (is_recorded and scope.tags_while_draining)
                if scope.tag.is_on(labels):
                    tagged += 1
                if scope.tag.correction(labels, member=needs_tag, held=is_recorded):
                    pending += 1
        return TagCounts(tagged, pending if self.knows_members(scope) else 0)


async def _read_config(installed: Installed, stored: Status, errors: list[str]) -> Config:
    """Reads the config. If that fails, notes why in `errors` and uses the last good copy, as the processes do."""
    try:
        return await installed.config()
    except Problem as error:
        if install.CONFIG_KEY not in stored.data:
            raise
        errors.append(str(error))
        return parse_config(stored.data[install.CONFIG_KEY], install.STATUS_MAP)


async def _read_lists(installed: Installed, config: Config, stored: Status, errors: list[str]) -> dict[str, Names]:
    """Reads the config's live lists. For a broken list, notes why in `errors` and uses the last good copy, if any."""
    lists = {}
    for name in config.lists:
        title = f"ConfigMap {installed.system_ns}/{name}"
        data = await installed.config_map_data(name) or {}
        try:
            if install.LIST_KEY not in data:
                raise Problem(f'{title} does not exist, or has no key "{install.LIST_KEY}"')
            lists[name] = parse_list(data[install.LIST_KEY], title)
        except Problem as error:
            errors.append(str(error))
            with suppress(Problem, KeyError):
                lists[name] = parse_list(stored.data[status.LIST + name], title)
    return lists
