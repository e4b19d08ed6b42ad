"""Opts namespaces in or out, by the smallest change of their labels or of a scope's ConfigMap of names (live list).

Throughout this module, `join` is true for `nsgate enable` and false for `nsgate disable`.
"""

from collections.abc import Callable
from typing import NamedTuple

from kubernetes_asyncio.client import V1ConfigMap, V1ObjectMeta

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.base.errors import Problem, quote
from nsgate.core.model import install
from nsgate.core.model.names import Names, parse_list
from nsgate.core.model.opting_in import LabelChanges, as_arguments, changes_to_join, changes_to_leave
from nsgate.core.model.scope import Scope

Say = Callable[[str], None]


class _Edits(NamedTuple):
    """What has to be written to move the namespaces."""

    labels: dict[str, LabelChanges]  # has a key for each namespace that moves, even if only the list changes
    old_patterns: list[str]  # the names and globs in the scope's live list
    new_patterns: list[str]


async def move(snapshot: Snapshot, scope: Scope, names: list[str], join: bool, say: Say) -> None:
    """Opts the namespaces in or out, and prints each result with `say`. Checks every namespace before any write."""
    installed = snapshot.installed
    list_name = scope.namespaces.from_config_map or ""
    if scope.namespaces.holding:
        snapshot = _as_if_all_held_objects(snapshot, scope)
    if not snapshot.knows_members(scope) and await installed.config_map(list_name) is not None:
        raise Problem(f"the live list {list_name} cannot be read; mend it first")
    change = snapshot.status.change(scope.name)
    is_braked = bool(change and change.held)
    if is_braked and list_name and not scope.namespaces.selector:
        await _exclude_despite_brake(snapshot, scope, names, join, say)
        return

    edits = _plan_edits(snapshot, scope, names, join)
    after = snapshot.with_labels(edits.labels)
    if list_name:
        after = after.with_lists({list_name: Names(edits.new_patterns)})
    for name in edits.labels:
        if after.is_member(scope, name) != join:
            why = "; ".join(after.reasons_not_member(scope, name)) or "only its name makes it a member"
            raise Problem(f"no label can move {quote(name)}: {why}; change the config")

    if edits.new_patterns != edits.old_patterns:
        if is_braked:
            raise _brake_problem(scope)
        await _write_list(installed, list_name, edits.old_patterns, edits.new_patterns)
    for name in names:
        label_changes = edits.labels.get(name)
        if label_changes:
            await installed.core.patch_namespace(name, {"metadata": {"labels": label_changes}})
        say(f"{name}: {_describe_move(scope, label_changes, join)}")
        if not join and label_changes is not None and scope.drains:
            say(f"{name}: stays served while the operator has work there; `nsgate explain {name}` shows that work")
        for side_effect in _moves_in_other_scopes(snapshot, after, scope, name):
            say(f"{name}: {side_effect}")


def _plan_edits(snapshot: Snapshot, scope: Scope, names: list[str], join: bool) -> _Edits:
    selector = scope.namespaces.selector
    list_name = scope.namespaces.from_config_map or ""
    old_patterns = list(snapshot.lists[list_name].patterns) if list_name in snapshot.lists else []
    patterns = old_patterns
    labels: dict[str, LabelChanges] = {}
    for name in names:
        if snapshot.is_member(scope, name) == join:
            continue
        # A member must match both the selector and the list. So joining may take both edits, and leaving takes one.
        if join:
            labels[name] = changes_to_join(selector, snapshot.labels(name))
            needs_list_edit = not Names(patterns).matches(name)
        else:
            labels[name] = changes_to_leave(selector)
            needs_list_edit = not labels[name]
        if list_name and needs_list_edit:
            patterns = _patterns_after_move(patterns, name, join)
    return _Edits(labels, old_patterns, patterns)


def _patterns_after_move(patterns: list[str], name: str, join: bool) -> list[str]:
    """Returns the list without `NAME` and `!NAME`. Adds one of them if the remaining globs give the wrong result."""
    others = [pattern for pattern in patterns if pattern not in (name, f"!{name}")]
    if Names(others).matches(name) == join:
        return others
    return [*others, name if join else f"!{name}"]


def _describe_move(scope: Scope, label_changes: LabelChanges | None, join: bool) -> str:
    if label_changes is None:
        return "no change needed"
    means = ", ".join(as_arguments(label_changes)) or f"list {scope.namespaces.from_config_map}"
    if not join:
        return f"leaves {scope.name} ({means})"
    if scope.namespaces.holding:
        return f"may join {scope.name} ({means}), and is served only while it holds {scope.namespaces.held_kinds}"
    return f"joins {scope.name} ({means})"


def _moves_in_other_scopes(before: Snapshot, after: Snapshot, scope: Scope, name: str) -> list[str]:
    """Names the other scopes that the namespace joins or leaves, because they use the same label or the same list."""
    moves = []
    for other in before.config.scopes:
        if other == scope:
            continue
        is_member = after.is_member(other, name)
        if is_member != before.is_member(other, name):
            moves.append(f"also {'joins' if is_member else 'leaves'} {other.name}")
    return moves


def _as_if_all_held_objects(snapshot: Snapshot, scope: Scope) -> Snapshot:
    """Returns a copy in which every namespace meets the scope's `namespaces.holding`, so that labels alone decide."""
    rule = scope.namespaces
    if not rule.selector:
        raise Problem(
            f"scope {scope.name} has no label to set: a namespace is a member while it holds {rule.held_kinds}. "
            "To keep one out, exclude it under namespaces.names"
        )
    return snapshot.with_lists({rule.live_list: Names(["*"])})


def _brake_problem(scope: Scope) -> Problem:
    return Problem(f"the brake of scope {scope.name} holds an edit; undo it, or run `nsgate confirm {scope.name}`")


async def _exclude_despite_brake(snapshot: Snapshot, scope: Scope, names: list[str], join: bool, say: Say) -> None:
    """Excludes one namespace from the live list. The keeper accepts that even while a brake holds another edit."""
    list_name = scope.namespaces.from_config_map or ""
    if join or len(names) > 1 or list_name not in snapshot.written.lists:
        raise _brake_problem(scope)
    name = names[0]
    if not snapshot.is_member(scope, name):
        say(f"{name}: no change needed")
        return
    old_patterns = list(snapshot.written.lists[list_name].patterns)
    others = [pattern for pattern in old_patterns if pattern != name]
    await _write_list(snapshot.installed, list_name, old_patterns, [*others, f"!{name}"])
    say(f"{name}: leaves {scope.name} (list {list_name})")


async def _write_list(installed: Installed, name: str, old_patterns: list[str], new_patterns: list[str]) -> None:
    """Creates or rewrites a live list, unless someone else has changed the list since it was read."""
    data = {install.LIST_KEY: "".join(f"{pattern}\n" for pattern in new_patterns)}
    stored = await installed.config_map(name)
    if not stored:
        config_map = V1ConfigMap(metadata=V1ObjectMeta(name=name), data=data)
        await installed.core.create_namespaced_config_map(installed.system_ns, config_map)
        return
    text = (stored.data or {}).get(install.LIST_KEY, "")
    if "#" in text:
        raise Problem(f"the live list {name} has comments, which a rewrite would lose; edit it with kubectl")
    if list(parse_list(text, name).patterns) != old_patterns:
        raise Problem(f"the live list {name} has just changed; try again")
    await installed.patch_config_map(name, data, if_version=stored.metadata.resource_version)
