"""`nsgate plan`: what the keeper would do to get from what is stored to another config, or other labels."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Set
from typing import NamedTuple

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import brake, install
from nsgate.core.model.drain import is_operators
from nsgate.core.model.grants import listed_finalizers, scope_of, wanted_bindings
from nsgate.core.model.needs import kinds_unread
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import tags_of
from nsgate.core.runtime.revoke import finalizers_on_namespace
from nsgate.deploy.render.manifests import processes

NOT_SERVED = "not serve"
_Bindings = Mapping[tuple[str, str], str | None]  # the scope of each RoleBinding that is ours


class _Action(NamedTuple):
    scope: str
    namespace: str
    action: str
    what: str


async def plan(now: Snapshot, then: Snapshot) -> list[Json]:
    bindings = {key_of(obj): scope_of(obj) async for obj in now.installed.api.items(ROLE_BINDINGS.path())}
    found = Counter([each async for each in _at_prune(now, then, bindings)])
    found.update(_on_viewers(now, then))
    found.update(_on_processes(now, then))
    for scope in filter(then.is_decided, then.config.scopes):
        found.update(await _of_scope(scope, now, then, bindings))
    return [{**action._asdict(), "count": count} for action, count in sorted(found.items())]


async def _of_scope(scope: Scope, now: Snapshot, then: Snapshot, bindings: _Bindings) -> list[_Action]:
    members, before = then.members(scope), now.config.by_name.get(scope.name)
    leaving = {*(now.members(before) if before else ()), *now.status.held.get(scope.name, ())} - members
    earlier = now.members(before) if before else set()
    actions = [_Action(scope.name, name, "join" if name in members else "leave", "") for name in members ^ earlier]
    if before and before.brake and scope.brake:
        old, new = brake.rule_of(before, now.lists), brake.rule_of(scope, then.lists)
        moved = (rule.members(now.namespaces, now.installed.system_ns, then.status) for rule in (old, new))
        if brake.exceeds(scope.brake, old, new, *moved):
            actions.append(_Action(scope.name, "", "hold", f"all this, until `nsgate confirm {scope.name}`"))
    actions += [each async for each in _on_objects(scope, then, members, leaving)]
    actions += [action async for action in _on_own_objects(scope, then, members, leaving)]
    wanted = {(name, each.name) for each in wanted_bindings(scope, now.installed.system_ns) for name in members}
    stored = {key for key, owner in bindings.items() if owner == scope.name}
    for verb, keys in (("grant", wanted - stored), ("revoke", stored - wanted)):
        actions += [_Action(scope.name, namespace, verb, name) for namespace, name in keys]
    draining = {each.namespace for each in actions if each.action == "wait for"}
    return [
        each._replace(action=f"{each.action} after the drain")
        if each.namespace in draining and each.action in ("untag", "revoke")
        else each
        for each in actions
    ]


def _on_processes(now: Snapshot, then: Snapshot) -> Iterator[_Action]:
    """The processes that only one of the two configs needs. They belong to no one scope."""
    before, after = set(processes(now.config)), set(processes(then.config))
    for process in before ^ after:
        yield _Action("", "", "deploy" if process in after else "remove at prune", install.process_name(process))


def _on_viewers(now: Snapshot, then: Snapshot) -> Iterator[_Action]:
    before, after = (
        {(each.name, viewer) for each in it.config.scopes for viewer in each.viewers} for it in (now, then)
    )
    for scope, viewer in before ^ after:
        yield _Action(scope, "", "admit viewer" if (scope, viewer) in after else "cut off viewer", viewer)


async def _on_objects(scope: Scope, snapshot: Snapshot, members: Set[str], leaving: Set[str]) -> AsyncIterator[_Action]:
    for resource in (*scope.tagged, *scope.namespaced):
        tagged = resource in scope.tagged
        is_read = resource not in kinds_unread(scope)
        for place in [""] if tagged else sorted(leaving):
            async for meta in snapshot.objects(resource, place):
                namespace, labels = meta["namespace"], meta.get("labels") or {}
                if tagged and (correction := scope.tag.correction(labels, member=namespace in members, held=False)):
                    yield _Action(scope.name, namespace, correction, resource)
                if namespace in leaving and (not tagged or scope.tag.is_on(labels)):
                    for each in meta.get("finalizers") or ():
                        verb = "wait for" if is_read and listed_finalizers(scope, [each]) else "strand"
                        yield _Action(scope.name, namespace, verb, f"{each} on {resource}")
    for namespace in sorted(leaving):
        for each in await finalizers_on_namespace(snapshot.installed.api, scope, namespace):
            yield _Action(scope.name, namespace, "wait for", f"{each} on namespaces")


async def _on_own_objects(
    scope: Scope, snapshot: Snapshot, members: Set[str], leaving: Set[str]
) -> AsyncIterator[_Action]:
    """The operator's objects outside the members. Those that hold no drain are left with no operator."""
    for resource in scope.drain_objects or scope.custom_kinds:
        async for meta in snapshot.objects(resource):
            namespace = meta["namespace"]
            if namespace in members or not is_operators(scope, resource, meta):
                continue
            if namespace in leaving and resource in scope.drain_objects:
                yield _Action(scope.name, namespace, "wait for", f"deletion of {resource}")
            else:
                yield _Action(scope.name, namespace, NOT_SERVED, resource)


async def _at_prune(now: Snapshot, then: Snapshot, bindings: _Bindings) -> AsyncIterator[_Action]:
    kept = tags_of(then.config)
    for scope in now.config.scopes:
        for resource in (each for each in scope.tagged if (each, scope.tag) not in kept):
            async for meta in now.objects(resource):
                if scope.tag.is_on(meta.get("labels") or {}):
                    yield _Action(scope.name, meta["namespace"], "untag at prune", resource)
                    for each in meta.get("finalizers") or ():
                        yield _Action(scope.name, meta["namespace"], "strand", f"{each} on {resource}")
    removed = now.config.by_name.keys() - then.config.by_name.keys()
    for gone in (now.config.by_name[name] for name in removed):
        for namespace in now.members(gone):
            yield _Action(gone.name, namespace, "leave", "")
    for (namespace, name), owner in bindings.items():
        if owner in removed:
            yield _Action(str(owner), namespace, "revoke at prune", name)


def totals(rows: list[Json]) -> list[Json]:
    found: dict[str, list[Json]] = {}
    for row in rows:
        found.setdefault(row["action"], []).append(row)
    return [
        {
            "action": action,
            "total": sum(row["count"] for row in alike),
            "namespaces": len({row["namespace"] for row in alike} - {""}),
        }
        for action, alike in sorted(found.items())
    ]


def unserved(rows: list[Json]) -> list[str]:
    """A warning for each scope whose operator has objects in namespaces that it would not serve."""
    outside: dict[str, set[str]] = {}
    for row in rows:
        if row["action"] == NOT_SERVED:
            outside.setdefault(row["scope"], set()).add(row["namespace"])
    return [
        f"scope {scope}: these namespaces hold the operator's objects and would not be members: "
        f"{first_few(namespaces)}. Opt in those that it must go on serving, before you apply the operator"
        for scope, namespaces in sorted(outside.items())
    ]


def shown(rows: list[Json]) -> list[Json]:
    """A move gets a row of its own only where no other shows it."""
    busy = {(row["scope"], row["namespace"]) for row in rows if row["what"]}
    return [row for row in rows if row["what"] or (row["scope"], row["namespace"]) not in busy]
