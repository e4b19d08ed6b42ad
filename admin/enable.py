"""`nsgate enable` and `disable`: the least change that moves a namespace in or out, and waiting for its effect."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.kinds import CONFIG_MAPS, NAMESPACES, ROLE_BINDINGS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install
from nsgate.core.model.drain import ways_on
from nsgate.core.model.grants import is_copy, scope_of, wanted_bindings
from nsgate.core.model.names import Names, parse_list
from nsgate.core.model.opting_in import LabelChanges, as_arguments, changes_to_join, changes_to_leave, with_changes
from nsgate.core.model.scope import Scope


def relabelled(snapshot: Snapshot, changes: Mapping[str, LabelChanges]) -> Snapshot:
    namespaces = dict(snapshot.namespaces)
    for name, label_changes in changes.items():
        namespaces[name] = with_changes(snapshot.labels(name), label_changes)
    return replace(snapshot, namespaces=namespaces, unbraked=None)


def _relisted(patterns: list[str], name: str, join: bool) -> list[str]:
    others = [each for each in patterns if each not in (name, f"!{name}")]
    return others if Names(others).matches(name) == join else [*others, name if join else f"!{name}"]


async def move(snapshot: Snapshot, scope: Scope, names: list[str], join: bool, say: Callable[[str], None]) -> None:
    """Checks every namespace before it changes any."""
    source = scope.namespaces.from_config_map or ""
    if scope.namespaces.holding:
        snapshot = _as_if_holding(snapshot, scope)
    if not snapshot.is_decided(scope) and await snapshot.installed.data(source) is not None:
        raise Problem(f"the live list {source} cannot be read; mend it first")
    if (change := snapshot.status.change(scope.name)) and change.held and source and not scope.namespaces.selector:
        return await _move_past_brake(snapshot, scope, names, join, say)
    changes: dict[str, LabelChanges] = {}
    patterns = before = list(snapshot.lists[source].patterns) if source in snapshot.lists else []
    for name in (each for each in names if bool(snapshot.reasons_not_member(scope, each)) == join):
        selector = scope.namespaces.selector
        changes[name] = changes_to_join(selector, snapshot.labels(name)) if join else changes_to_leave(selector)
        if source and (Names(patterns).matches(name) != join if join else not changes[name]):
            patterns = _relisted(patterns, name, join)
    then = replace(
        relabelled(snapshot, changes), lists={**snapshot.lists, **({source: Names(patterns)} if source else {})}
    )
    for name in changes:
        if bool(left := then.reasons_not_member(scope, name)) == join:
            why = "; ".join(left) or "only its name makes it a member"
            raise Problem(f"no label can move {quote(name)}: {why}; change the config")
    if patterns != before:
        if change and change.held:
            raise _held(scope)
        await _write_list(snapshot.installed, source, before, patterns)
    for name in names:
        if changes.get(name):
            await snapshot.installed.api.patch(NAMESPACES.path(name=name), {"metadata": {"labels": changes[name]}})
        if name in changes:
            how = ", ".join(as_arguments(changes[name])) or f"list {source}"
            when = f", while it holds {scope.namespaces.held_kinds}" if join and scope.namespaces.holding else ""
            say(f"{name}: {'joins' if join else 'leaves'} {scope.name} ({how}){when}")
        else:
            say(f"{name}: no change needed")
        for other in snapshot.config.scopes:
            if other != scope and bool(snapshot.reasons_not_member(other, name)) != bool(
                out := then.reasons_not_member(other, name)
            ):
                say(f"{name}: also {'leaves' if out else 'joins'} {other.name}")
    return None


def _as_if_holding(snapshot: Snapshot, scope: Scope) -> Snapshot:
    """In a scope with members on demand, labels say only which namespaces may join."""
    rule = scope.namespaces
    if not rule.selector:
        raise Problem(
            f"scope {scope.name} has no label to set: a namespace is a member while it holds {rule.held_kinds}. "
            "To keep one out, exclude it under namespaces.names"
        )
    return replace(snapshot, lists={**snapshot.lists, rule.live_list: Names(["*"])})


def _held(scope: Scope) -> Problem:
    return Problem(f"the brake of scope {scope.name} holds an edit; undo it, or run `nsgate confirm {scope.name}`")


async def _move_past_brake(
    snapshot: Snapshot, scope: Scope, names: list[str], join: bool, say: Callable[[str], None]
) -> None:
    """The keeper lets an edit through that only excludes one namespace."""
    source = scope.namespaces.from_config_map or ""
    if join or len(names) > 1 or source not in snapshot.written.lists:
        raise _held(scope)
    if snapshot.reasons_not_member(scope, name := names[0]):
        return say(f"{name}: no change needed")
    before = list(snapshot.written.lists[source].patterns)
    await _write_list(snapshot.installed, source, before, [*(each for each in before if each != name), f"!{name}"])
    return say(f"{name}: leaves {scope.name} (list {source})")


async def _write_list(installed: Installed, name: str, before: list[str], patterns: list[str]) -> None:
    path, data = (
        CONFIG_MAPS.path(installed.system_ns, name),
        {install.LIST_KEY: "".join(f"{each}\n" for each in patterns)},
    )
    if not (stored := await installed.api.get(path)):
        await installed.api.call(
            "POST", CONFIG_MAPS.path(installed.system_ns), body={"metadata": {"name": name}, "data": data}
        )
        return
    text = stored.get("data", {}).get(install.LIST_KEY, "")
    if "#" in text:
        raise Problem(f"the live list {name} has comments, which a rewrite would lose; edit it with kubectl")
    if list(parse_list(text, name).patterns) != before:
        raise Problem(f"the live list {name} has just changed; try again")
    await installed.api.patch(
        path, {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "data": data}
    )


async def settle(
    installed: Installed, scope_name: str, names: list[str], seconds: float, say: Callable[[str], None]
) -> None:
    waiting = dict.fromkeys(names, "")
    try:
        async with asyncio.timeout(seconds):
            while waiting:
                snapshot = await Snapshot.take(installed)
                for name in list(waiting):
                    left = await _outstanding(snapshot, snapshot.config.scope(scope_name), name)
                    if left != waiting[name] or not left:
                        say(f"{name}: {left or 'done'}")
                    waiting[name] = left
                waiting = {name: left for name, left in waiting.items() if left}
                await asyncio.sleep(0.5 if waiting else 0)
    except TimeoutError:
        raise Problem(f"not done after {seconds:g} s: {', '.join(waiting)}; see `nsgate status`") from None


async def _outstanding(snapshot: Snapshot, scope: Scope, name: str) -> str:
    member = not snapshot.reasons_not_member(scope, name)
    if snapshot.is_held_back(scope.name, name):
        return f"the brake has yet to let the edit through; if it stays so, run `nsgate confirm {scope.name}`"
    if not member and name in snapshot.status.undrained(scope.name):
        entry = snapshot.status.draining(scope.name).get(name)
        waiting = f"draining, and waits for {'; '.join(entry.waiting_for if entry else ()) or 'the keeper'}"
        if entry and entry.holds_objects:
            return f"{waiting}. To go on, {ways_on(scope, name, holds_objects=True, terminating=False)}"
        return waiting
    if pending := (await snapshot.count(scope, name))["pending"]:
        return f"objects to {'tag' if member else 'untag'}: {pending}"
    wanted = {each.name for each in wanted_bindings(scope, snapshot.installed.system_ns)}
    if wanted:
        stored = {
            key_of(obj)[1]
            async for obj in snapshot.installed.api.items(ROLE_BINDINGS.path(name))
            if scope_of(obj) == scope.name or (member and is_copy(obj))
        }
        if left := wanted - stored if member else stored:
            return f"RoleBindings to {'create' if member else 'delete'}: {len(left)}"
    return ""
