"""Removing what the config no longer has."""

from functools import partial

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.removal.steps import (
    BINDINGS,
    POLICIES,
    ROLES,
    WORKLOADS,
    Step,
    delete_ca_maps,
    delete_ours,
    delete_shard_maps,
    refuse_other_namespace,
    release_parents,
    remark,
    revoke_grants,
    untag,
    unwanted_grants,
)
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.core.model.grants import wanted_bindings
from nsgate.core.runtime.revoke import is_still_needed
from nsgate.deploy.render import policy_engine
from nsgate.deploy.render.extras import NETWORK_POLICIES
from nsgate.deploy.render.manifests import processes, render


async def plan_prune(installed: Installed) -> list[Step]:
    await refuse_other_namespace(installed)
    config, stored = await installed.config(), await installed.status()
    rendered = _rendered(config, installed.system_ns)
    # These come first, or they would put tags back.
    steps = await delete_ours(installed, (*policy_engine.KINDS, *REGISTRATIONS), keep=rendered)
    for resource, tag in sorted(stored.tags() - status.tags_of(config)):
        steps.append(await untag(installed, resource, tag, recorded=True))
    for resource, finalizer in sorted(stored.finalizers() - status.finalizers_of(config)):
        steps.append(await release_parents(installed, resource, finalizer, recorded=True))
    steps += await plan_strays(snapshot := await Snapshot.take(installed))
    wanted = {each.name for scope in config.scopes for each in wanted_bindings(scope, installed.system_ns)}
    if status.GRANTED in stored.data:
        doomed = (obj for obj in await unwanted_grants(installed.api, wanted) if key_of(obj)[0] in snapshot.terminating)
        needed = {key_of(obj) for obj in doomed if await is_still_needed(installed.api, obj)}
        steps += await revoke_grants(installed.api, keep=wanted, spare=needed)
        for namespace in sorted({namespace for namespace, _ in needed}):
            steps.append(remark(f"keep the grants in {namespace}: it is being deleted, and holds others' finalizers"))
        if not (wanted or needed):
            forget = partial(installed.patch_status, {status.GRANTED: None})
            steps.append(Step("stop the keeper's watch on RoleBindings", 1, lambda _: forget()))
    if orphans := stored.orphans(config.by_name):
        drop = partial(installed.patch_status, dict.fromkeys(orphans))
        steps.append(
            Step("forget the drains and viewers of removed scopes", 1, lambda _: drop(), targets=frozenset(orphans))
        )
    steps += await delete_ca_maps(installed, keep=config.viewer_namespaces)
    steps += await delete_shard_maps(
        installed, [name for each in processes(config) for name in config.shard_maps(each)]
    )
    steps += await delete_ours(installed, (*WORKLOADS, *BINDINGS, *ROLES, *POLICIES), keep=rendered)
    # Only the values say whether a process has a NetworkPolicy, so that of each rendered process stays.
    names = map(install.process_name, processes(config))
    of_processes = {(NETWORK_POLICIES.kind, installed.system_ns, name) for name in names}
    return steps + await delete_ours(installed, [NETWORK_POLICIES], keep=of_processes)


def _rendered(config: Config, system_ns: str) -> set[tuple[str, ...]]:
    return {(obj["kind"], *key_of(obj)) for obj in render(config, system_ns)}


async def plan_old_policies(installed: Installed, config: Config) -> list[Step]:
    """Those of a scope that is gone, or has another engine, and which go on tagging."""
    return await delete_ours(installed, policy_engine.KINDS, keep=_rendered(config, installed.system_ns))


async def plan_strays(snapshot: Snapshot, only: str | None = None) -> list[Step]:
    """Parents that keep a decorator's finalizer where it can no longer act, as after a drain was cut short."""
    installed, steps = snapshot.installed, []
    for scope in filter(snapshot.is_decided, snapshot.config.scopes):
        spare = {*snapshot.members(scope), *snapshot.status.undrained(scope.name)}
        spare |= snapshot.namespaces.keys() - {only} if only else set()
        for each in scope.decorators:
            for rule in each.controller.parents if each.finalizer and not each.has_cluster_parents else ():
                step = await release_parents(installed, rule.name, str(each.finalizer), recorded=False, spare=spare)
                steps.append(step)
    return [step for step in steps if step.size]
