"""`nsgate prune`: plans the removal of what an earlier config needed and the current one does not.

That covers labels on objects (tags), finalizers, RoleBindings (grants) and nsgate's own objects. Neither
`kubectl apply` nor nsgate's processes remove them, so that a mistake in the config takes nothing away.
"""

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.removal import objects
from nsgate.admin.removal.finalizers import plan_finalizer_removal, plan_stray_finalizers
from nsgate.admin.removal.grants import plan_revoke, unwanted_grants
from nsgate.admin.removal.steps import Advance, Step, remark
from nsgate.admin.removal.tags import plan_untag
from nsgate.core.kube.kinds import NETWORK_POLICIES, REGISTRATIONS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.core.model.grants import wanted_bindings
from nsgate.core.runtime.revoke import is_still_needed
from nsgate.deploy.render import policy_engine
from nsgate.deploy.render.manifests import processes, render


async def plan_prune(installed: Installed) -> list[Step]:
    await objects.refuse_other_namespace(installed)
    config = await installed.config()
    stored = await installed.status()
    rendered = _rendered_objects(config, installed.system_ns)

    # Old policies and webhook registrations go first, or they would put the tags back.
    steps = await objects.plan_deletions(installed, (*policy_engine.KINDS, *REGISTRATIONS), keep=rendered)
    for resource, tag in sorted(stored.tags() - status.tags_of(config)):
        steps.append(await plan_untag(installed, resource, tag, drop_record=True))
    for resource, finalizer in sorted(stored.finalizers() - status.finalizers_of(config)):
        steps.append(await plan_finalizer_removal(installed, resource, finalizer, drop_record=True))
    snapshot = await Snapshot.take(installed)
    steps += await plan_stray_finalizers(snapshot)

    if status.GRANTED in stored.data:
        steps += await _plan_grants(snapshot, config)
    orphaned_keys = stored.orphans(config.by_name)
    if orphaned_keys:
        steps.append(_drop_from_status(installed, "forget the drains and viewers of removed scopes", orphaned_keys))
    return steps + await _plan_unused_objects(installed, config, rendered)


async def plan_old_policies(installed: Installed, config: Config) -> list[Step]:
    """Plans to delete the MutatingAdmissionPolicies of scopes that were removed or now have another engine."""
    rendered = _rendered_objects(config, installed.system_ns)
    return await objects.plan_deletions(installed, policy_engine.KINDS, keep=rendered)


async def _plan_grants(snapshot: Snapshot, config: Config) -> list[Step]:
    """Plans to revoke the grants that the config no longer calls for."""
    installed = snapshot.installed
    wanted_names: set[str] = set()
    for scope in config.scopes:
        wanted_names.update(binding.name for binding in wanted_bindings(scope, installed.system_ns))

    # In a namespace that is being deleted, an operator needs its grant to remove its finalizers.
    still_needed = set()
    for binding in await unwanted_grants(installed.api, wanted_names):
        if binding["metadata"]["namespace"] in snapshot.terminating and await is_still_needed(installed.api, binding):
            still_needed.add(key_of(binding))

    steps = await plan_revoke(installed.api, wanted_names, spared=still_needed)
    for namespace in sorted({namespace for namespace, _ in still_needed}):
        steps.append(remark(f"keep the grants in {namespace}: it is being deleted, and holds others' finalizers"))
    if not wanted_names and not still_needed:
        steps.append(_drop_from_status(installed, "stop the keeper's watch on RoleBindings", [status.GRANTED]))
    return steps


async def _plan_unused_objects(installed: Installed, config: Config, rendered: set[tuple[str, str, str]]) -> list[Step]:
    """Plans to delete those of nsgate's own objects that the config no longer calls for."""
    shard_maps: list[str] = []
    network_policies = set()
    for process in processes(config):
        shard_maps += config.shard_maps(process)
        # The Helm values, not the config, turn NetworkPolicies on. So every needed process keeps its NetworkPolicy.
        network_policies.add((NETWORK_POLICIES.kind, installed.system_ns, install.process_name(process)))

    kinds = (*objects.WORKLOADS, *objects.BINDINGS, *objects.ROLES, *objects.POLICIES)
    steps = await objects.plan_ca_map_deletions(installed, keep_in=config.viewer_namespaces)
    steps += await objects.plan_shard_map_deletions(installed, keep_names=shard_maps)
    steps += await objects.plan_deletions(installed, kinds, keep=rendered)
    steps += await objects.plan_deletions(installed, [NETWORK_POLICIES], keep=network_policies)
    return steps


def _drop_from_status(installed: Installed, title: str, keys: list[str]) -> Step:
    async def run(_: Advance) -> None:
        await installed.patch_status(dict.fromkeys(keys))

    return Step(title, 1, run, targets=frozenset(keys))


def _rendered_objects(config: Config, system_ns: str) -> set[tuple[str, str, str]]:
    """Returns the kind, namespace and name of every object that `nsgate manifests` prints for the config."""
    return {(obj["kind"], *key_of(obj)) for obj in render(config, system_ns)}
