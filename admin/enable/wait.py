"""The `--wait` of `enable` and `disable`: polls until the objects' labels (tags) and the RoleBindings are right."""

import asyncio
from collections.abc import Callable

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.base.errors import Problem
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.model.drain import in_words, ways_on
from nsgate.core.model.grants import is_copy, scope_of, wanted_bindings
from nsgate.core.model.scope import Scope

_POLL_SECONDS = 0.5


async def wait_for_effect(
    installed: Installed, scope_name: str, names: list[str], seconds: float, say: Callable[[str], None]
) -> None:
    """Waits until the namespaces' tags and grants are right, and prints each namespace's progress with `say`."""
    last_said = dict.fromkeys(names, "")  # the last message about each namespace that is not done yet
    try:
        async with asyncio.timeout(seconds):
            while last_said:
                snapshot = await Snapshot.take(installed)
                scope = snapshot.config.scope(scope_name)
                for name in list(last_said):
                    outstanding = await _outstanding(snapshot, scope, name)
                    if not outstanding:
                        say(f"{name}: done")
                        del last_said[name]
                    elif outstanding != last_said[name]:
                        say(f"{name}: {outstanding}")
                        last_said[name] = outstanding
                if last_said:
                    await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise Problem(f"not done after {seconds:g} s: {', '.join(last_said)}; see `nsgate status`") from None


async def _outstanding(snapshot: Snapshot, scope: Scope, name: str) -> str | None:
    """Describes the next thing that has to happen in a namespace. Returns None if the namespace is done."""
    is_member = snapshot.is_member(scope, name)
    if snapshot.is_held_back(scope.name, name):
        return f"the scope's brake is holding the edit back; if it stays so, run `nsgate confirm {scope.name}`"
    if not is_member and name in snapshot.status.undrained(scope.name):
        return _describe_drain(snapshot, scope, name)
    counts = await snapshot.count_tags(scope, name)
    if counts.pending:
        return f"objects to {'tag' if is_member else 'untag'}: {counts.pending}"
    return await _outstanding_grants(snapshot, scope, name, is_member)


def _describe_drain(snapshot: Snapshot, scope: Scope, name: str) -> str:
    drain = snapshot.status.draining(scope.name).get(name)
    if not drain:
        return "draining, and waits for the keeper"
    description = f"draining, and waits for {in_words(drain.waiting_for)}"
    if drain.holds_objects:
        return f"{description}. To go on, {ways_on(scope, name, holds_objects=True, terminating=False)}"
    return description


async def _outstanding_grants(snapshot: Snapshot, scope: Scope, name: str, is_member: bool) -> str | None:
    wanted = {binding.name for binding in wanted_bindings(scope, snapshot.installed.system_ns)}
    if not wanted:
        return None
    stored = set()
    async for binding in snapshot.installed.api.items(ROLE_BINDINGS.path(name)):
        # The keeper does not replace a grant that someone copied from another namespace, so in a member a copy counts.
        if scope_of(binding) == scope.name or (is_member and is_copy(binding)):
            stored.add(binding["metadata"]["name"])
    if is_member:
        missing = wanted - stored
        return f"RoleBindings to create: {len(missing)}" if missing else None
    return f"RoleBindings to delete: {len(stored)}" if stored else None
