"""`nsgate uninstall`: plans the removal of a whole install.

The order of the steps leaves none of nsgate's labels on objects (tags), RoleBindings (grants) or finalizers behind.
With `--leave-manifests`, the plan stops nsgate and removes what nsgate has made at run time. The rest of the rendered
manifests is left to Helm or GitOps.
"""

from contextlib import suppress

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.served import read_served
from nsgate.admin.removal import objects
from nsgate.admin.removal.finalizers import plan_finalizer_removal
from nsgate.admin.removal.grants import plan_revoke
from nsgate.admin.removal.steps import Step, remark
from nsgate.admin.removal.tags import plan_untag
from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.api import METADATA, METADATA_LIST, Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import CONFIG_MAPS, DEPLOYMENTS, LEASES, NAMESPACES, REGISTRATIONS, SECRETS
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.core.model.tags import Tag
from nsgate.deploy.render import cert_manager, extras, policy_engine

_LEASE_PREFIXES = tuple(map(install.process_name, ("controller", "keeper", "decorator", "operator-")))
_EXPECTED_IN_NAMESPACE = {"serviceaccounts/default", "configmaps/kube-root-ca.crt", f"configmaps/{install.STATUS_MAP}"}


async def plan_uninstall(installed: Installed, config: Config | None, *, leave_manifests: bool) -> list[Step]:
    """Returns the steps in order. `config` names tags and finalizers to remove, in case nsgate's records are gone."""
    tags, finalizers = await _tags_and_finalizers(installed, config, leave_manifests)
    await objects.refuse_other_namespace(installed)

    steps = await _plan_stopping(installed, leave_manifests)
    steps += await plan_revoke(installed.api)  # before the finalizers, or a decorator could put those back
    # An empty step stays in the plan if other steps precede it. Until those run, nsgate may add tags or finalizers.
    for resource, finalizer in sorted(finalizers):
        step = await plan_finalizer_removal(installed, resource, finalizer, drop_record=False)
        if step.size or steps:
            steps.append(step)
    for resource, tag in sorted(tags):
        step = await plan_untag(installed, resource, tag, drop_record=False)
        if step.size or steps:
            steps.append(step)

    steps += await objects.plan_ca_map_deletions(installed)
    if leave_manifests:
        steps += await _plan_certificate_secrets(installed)
    else:
        steps += await objects.plan_deletions(installed, (*objects.ROLES, *objects.POLICIES, *extras.KINDS, SECRETS))
    steps += await _plan_leases_and_config_maps(installed, leave_manifests)
    if not leave_manifests:
        steps += await _plan_namespace(installed)
    return steps


async def _tags_and_finalizers(
    installed: Installed, given_config: Config | None, leave_manifests: bool
) -> tuple[set[tuple[str, Tag]], set[tuple[str, str]]]:
    """Collects the tags and finalizers to remove, each with its resource, from the configs and from the status."""
    stored = await installed.status()
    configs = [given_config] if given_config else []
    with suppress(Problem):
        configs.append(await installed.config())
    tags: set[tuple[str, Tag]] = set()
    finalizers: set[tuple[str, str]] = set()
    for config in configs:
        tags |= status.tags_of(config)
        finalizers |= status.finalizers_of(config)

    recorded_tags = stored.tags()
    recorded_finalizers = stored.finalizers()
    if leave_manifests:
        # The chart's uninstall Job runs this, and has rights only to the resources in the config.
        in_config = {resource for resource, _ in (*tags, *finalizers)}
        recorded_tags = {(resource, tag) for resource, tag in recorded_tags if resource in in_config}
        recorded_finalizers = {(resource, name) for resource, name in recorded_finalizers if resource in in_config}
    return tags | recorded_tags, finalizers | recorded_finalizers


async def _plan_stopping(installed: Installed, leave_manifests: bool) -> list[Step]:
    """Plans to stop nsgate, which would otherwise restore what later steps remove, or react as if to an opt-out.

    A Pod outlives its Deployment by some seconds, so the RBAC bindings of nsgate's processes are deleted too.
    """
    if leave_manifests:
        running = [cert_manager.CERTIFICATES, DEPLOYMENTS]
    else:
        running = [cert_manager.CERTIFICATES, cert_manager.ISSUERS, *objects.WORKLOADS]
    return await objects.plan_deletions(installed, (*REGISTRATIONS, *policy_engine.KINDS, *running, *objects.BINDINGS))


async def _plan_certificate_secrets(installed: Installed) -> list[Step]:
    steps = []
    for name in cert_manager.ALL_SECRETS:
        secret = await installed.api.get(SECRETS.path(installed.system_ns, name), accept=METADATA)
        if secret and objects.is_ours(secret):
            steps.append(objects.deletion(installed.api, SECRETS, secret))
    return steps


async def _plan_leases_and_config_maps(installed: Installed, leave_manifests: bool) -> list[Step]:
    """Plans to delete nsgate's Leases and ConfigMaps. The status ConfigMap goes last, as a repeated run needs it."""
    api = installed.api
    system_ns = installed.system_ns
    steps = []
    async for lease in api.items(LEASES.path(system_ns), accept=METADATA_LIST):
        if lease["metadata"]["name"].startswith(_LEASE_PREFIXES):
            steps.append(objects.deletion(api, LEASES, lease))
    steps += await objects.plan_shard_map_deletions(installed)
    rendered_maps = [] if leave_manifests else [install.PUBLISHED_MAP, install.CONFIG_MAP]
    for name in (install.FENCE_MAP, *rendered_maps, install.STATUS_MAP):
        config_map = await api.get(CONFIG_MAPS.path(system_ns, name), accept=METADATA)
        if config_map:
            steps.append(objects.deletion(api, CONFIG_MAPS, config_map))
    return steps


async def _plan_namespace(installed: Installed) -> list[Step]:
    """Plans to delete nsgate's namespace, if nsgate's manifests made it and it holds nothing of anyone else's."""
    namespace = await installed.api.get(NAMESPACES.path(name=installed.system_ns))
    if not namespace or not objects.has_our_labels(namespace) or "deletionTimestamp" in namespace["metadata"]:
        return []
    foreign = await _find_foreign_object(installed.api, installed.system_ns)
    if foreign:
        return [remark(f"keep Namespace {installed.system_ns}: it holds {foreign}")]
    return [objects.deletion(installed.api, NAMESPACES, namespace)]


async def _find_foreign_object(api: Api, system_ns: str) -> str | None:
    """Names an object in the namespace that neither nsgate nor Kubernetes made, or an API that cannot be listed."""
    served = await read_served(api)
    for kind in served.namespaced_kinds("list", "delete").values():
        if kind.plural == "events":
            continue
        try:
            async for obj in api.items(kind.path(system_ns), accept=METADATA_LIST):
                name = f"{kind.plural}/{obj['metadata']['name']}"
                is_expected = name in _EXPECTED_IN_NAMESPACE or name.startswith("leases/nsgate-")
                if not (is_expected or objects.is_ours(obj) or obj["metadata"].get("ownerReferences")):
                    return name
        except ApiError:
            return f"an API that cannot be listed ({kind.api_version})"
    if served.stale_versions:
        return f"an API that cannot be listed ({served.stale_versions[0]})"
    return None
