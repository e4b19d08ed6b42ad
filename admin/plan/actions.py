"""Works out the rows of `nsgate plan`: the actions that lead from the `current` Snapshot to the `supposed` one.

The supposed Snapshot is the cluster as it would be after the change that the user asks about. Most actions add or
remove labels on objects (tags) or RoleBindings (grants), or make a leaving namespace wait for its operator (drain).
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import NamedTuple

from nsgate.admin.plan.summary import Verb
from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import brake, install
from nsgate.core.model.config import Config
from nsgate.core.model.drain import is_operators
from nsgate.core.model.grants import listed_finalizers, scope_of, wanted_bindings
from nsgate.core.model.install import GRANT_FINALIZER
from nsgate.core.model.needs import kinds_unread
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import tags_of
from nsgate.core.runtime.revoke import finalizers_on_namespace
from nsgate.deploy.render.manifests import processes

_Grants = Mapping[tuple[str, str], str | None]  # for each RoleBinding's namespace and name, the scope that made it
_AFTER_THE_DRAIN = {Verb.UNTAG: Verb.UNTAG_AFTER_DRAIN, Verb.REVOKE: Verb.REVOKE_AFTER_DRAIN}


class _Action(NamedTuple):
    scope: str
    namespace: str
    action: Verb
    what: str  # the resource, RoleBinding, finalizer, viewer or process that is acted on, if any


async def take_snapshots(installed: Installed, config: Config | None) -> tuple[Snapshot, Snapshot]:
    """Returns the cluster as it is, and as it would be with `config` and with no brake holding anything back."""
    is_first_install = config is not None and await installed.config_map(install.CONFIG_MAP) is None
    empty_config = Config(version=1, scopes=())
    current = await Snapshot.take(installed, empty_config if is_first_install else None)
    supposed = await Snapshot.take(installed, config or current.written.config)
    return current, await supposed.written.with_holders_found()


async def plan_actions(current: Snapshot, supposed: Snapshot) -> list[Json]:
    """Returns the sorted rows of the plan. Equal actions, such as tagging ten ConfigMaps, share a row with a count."""
    bindings = current.installed.api.items(ROLE_BINDINGS.path())
    grants = {key_of(binding): scope_of(binding) async for binding in bindings}
    counts = Counter([action async for action in _dropped_tags(current, supposed)])
    counts.update(_dropped_scopes(current, supposed, grants))
    counts.update(_viewer_changes(current.config, supposed.config))
    counts.update(_process_changes(current.config, supposed.config))
    for scope in supposed.config.scopes:
        if supposed.knows_members(scope):
            counts.update(await _ScopePlan(scope, current, supposed).actions(grants))
    return [{**action._asdict(), "count": count} for action, count in sorted(counts.items())]


class _ScopePlan:
    """Works out the actions for one scope of the supposed config."""

    def __init__(self, scope: Scope, current: Snapshot, supposed: Snapshot) -> None:
        self._scope = scope
        self._current = current
        self._supposed = supposed
        self._current_scope = current.config.by_name.get(scope.name)
        self._current_members = current.members(self._current_scope) if self._current_scope else set()
        self._members = supposed.members(scope)
        self._leaving = (self._current_members | current.recorded_namespaces(scope)) - self._members

    async def actions(self, grants: _Grants) -> list[_Action]:
        actions = [self._action(name, Verb.JOIN) for name in self._members - self._current_members]
        actions += [self._action(name, Verb.LEAVE) for name in self._current_members - self._members]
        if self._trips_brake():
            actions.append(self._action("", Verb.HOLD, f"all this, until `nsgate confirm {self._scope.name}`"))
        actions += [action async for action in self._tags_and_finalizers()]
        actions += [action async for action in self._finalizers_on_namespaces()]
        actions += [action async for action in self._operators_objects()]
        actions += self._grant_changes(grants)
        return list(_postponed_by_drains(actions))

    def _action(self, namespace: str, verb: Verb, what: str = "") -> _Action:
        return _Action(self._scope.name, namespace, verb, what)

    def _trips_brake(self) -> bool:
        if not (self._current_scope and self._current_scope.brake and self._scope.brake):
            return False
        old_rule = brake.rule_of(self._current_scope, self._current.lists)
        new_rule = brake.rule_of(self._scope, self._supposed.lists)
        # A brake judges edits and not labels, so both rules are applied to the labels as they are now.
        namespaces = self._current.namespaces
        system_ns = self._current.installed.system_ns
        old_members = old_rule.members(namespaces, system_ns, self._supposed.status)
        new_members = new_rule.members(namespaces, system_ns, self._supposed.status)
        return brake.exceeds(self._scope.brake, old_rule, new_rule, old_members, new_members)

    async def _tags_and_finalizers(self) -> AsyncIterator[_Action]:
        """Yields the tags to add and remove, and the finalizers on the objects that the operator would stop seeing."""
        tag = self._scope.tag
        for resource in self._scope.tagged:
            async for meta in self._supposed.list_metadata(resource):
                namespace = meta["namespace"]
                labels = meta.get("labels") or {}
                correction = tag.correction(labels, member=namespace in self._members, held=False)
                if correction:
                    yield self._action(namespace, Verb(correction), resource)
                if namespace in self._leaving and tag.is_on(labels):
                    for action in self._finalizers_on(resource, meta):
                        yield action
        for resource in self._scope.namespaced:
            for namespace in sorted(self._leaving):
                async for meta in self._supposed.list_metadata(resource, namespace):
                    for action in self._finalizers_on(resource, meta):
                        yield action

    def _finalizers_on(self, resource: str, meta: Json) -> Iterator[_Action]:
        """Yields an action for each finalizer of an object, which says whether a drain would wait for that finalizer.

        A drain waits only for the finalizers that the scope lists, and only on the kinds that the keeper reads.
        """
        for finalizer in meta.get("finalizers") or ():
            if finalizer == GRANT_FINALIZER:  # the keeper removes its own when the drain ends
                continue
            is_awaited = resource not in kinds_unread(self._scope) and listed_finalizers(self._scope, [finalizer])
            verb = Verb.WAIT_FOR if is_awaited else Verb.STRAND
            yield self._action(meta["namespace"], verb, f"{finalizer} on {resource}")

    async def _finalizers_on_namespaces(self) -> AsyncIterator[_Action]:
        for namespace in sorted(self._leaving):
            for finalizer in await finalizers_on_namespace(self._supposed.installed.api, self._scope, namespace):
                yield self._action(namespace, Verb.WAIT_FOR, f"{finalizer} on namespaces")

    async def _operators_objects(self) -> AsyncIterator[_Action]:
        """Yields the operator's own objects outside the members. Each either holds up a drain, or is not served."""
        scope = self._scope
        for resource in scope.drain_objects or scope.custom_kinds:
            async for meta in self._supposed.list_metadata(resource):
                namespace = meta["namespace"]
                if namespace in self._members or not is_operators(scope, resource, meta):
                    continue
                if namespace in self._leaving and resource in scope.drain_objects:
                    yield self._action(namespace, Verb.WAIT_FOR, f"deletion of {resource}")
                else:
                    yield self._action(namespace, Verb.NOT_SERVE, resource)

    def _grant_changes(self, grants: _Grants) -> Iterator[_Action]:
        wanted: set[tuple[str, str]] = set()
        for binding in wanted_bindings(self._scope, self._current.installed.system_ns):
            wanted.update((namespace, binding.name) for namespace in self._members)
        stored = {key for key, scope_name in grants.items() if scope_name == self._scope.name}
        for namespace, name in wanted - stored:
            yield self._action(namespace, Verb.GRANT, name)
        for namespace, name in stored - wanted:
            yield self._action(namespace, Verb.REVOKE, name)


def _postponed_by_drains(actions: list[_Action]) -> Iterator[_Action]:
    """Turns "untag" and "revoke" into their "after the drain" forms in each namespace whose drain has to wait."""
    draining = {action.namespace for action in actions if action.action == Verb.WAIT_FOR}
    for action in actions:
        if action.namespace in draining and action.action in _AFTER_THE_DRAIN:
            yield action._replace(action=_AFTER_THE_DRAIN[action.action])
        else:
            yield action


def _process_changes(current: Config, supposed: Config) -> Iterator[_Action]:
    """Yields the processes of nsgate that only one of the two configs needs. They belong to no one scope."""
    before, after = set(processes(current)), set(processes(supposed))
    for process in after - before:
        yield _Action("", "", Verb.DEPLOY, install.process_name(process))
    for process in before - after:
        yield _Action("", "", Verb.REMOVE_AT_PRUNE, install.process_name(process))


def _viewer_changes(current: Config, supposed: Config) -> Iterator[_Action]:
    before, after = _viewers(current), _viewers(supposed)
    for scope_name, viewer in after - before:
        yield _Action(scope_name, "", Verb.ADMIT_VIEWER, viewer)
    for scope_name, viewer in before - after:
        yield _Action(scope_name, "", Verb.CUT_OFF_VIEWER, viewer)


def _viewers(config: Config) -> set[tuple[str, str]]:
    return {(scope.name, viewer) for scope in config.scopes for viewer in scope.viewers}


async def _dropped_tags(current: Snapshot, supposed: Snapshot) -> AsyncIterator[_Action]:
    """Yields the objects with a tag that the supposed config no longer has. Such a tag stays until `nsgate prune`."""
    kept = tags_of(supposed.config)
    for scope in current.config.scopes:
        for resource in scope.tagged:
            if (resource, scope.tag) in kept:
                continue
            async for meta in current.list_metadata(resource):
                if not scope.tag.is_on(meta.get("labels") or {}):
                    continue
                yield _Action(scope.name, meta["namespace"], Verb.UNTAG_AT_PRUNE, resource)
                for finalizer in meta.get("finalizers") or ():
                    yield _Action(scope.name, meta["namespace"], Verb.STRAND, f"{finalizer} on {resource}")


def _dropped_scopes(current: Snapshot, supposed: Snapshot, grants: _Grants) -> Iterator[_Action]:
    """Yields the members and grants of the scopes that the supposed config no longer has."""
    dropped = current.config.by_name.keys() - supposed.config.by_name.keys()
    for scope_name in dropped:
        for namespace in current.members(current.config.by_name[scope_name]):
            yield _Action(scope_name, namespace, Verb.LEAVE, "")
    for (namespace, name), owner in grants.items():
        if owner and owner in dropped:
            yield _Action(owner, namespace, Verb.REVOKE_AT_PRUNE, name)
