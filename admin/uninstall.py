"""Taking an install down, in an order that strands nothing."""

from collections.abc import AsyncIterator
from contextlib import suppress

from nsgate.admin.reading.installed import Installed
from nsgate.admin.removal.steps import (
    BINDINGS,
    POLICIES,
    ROLES,
    WORKLOADS,
    Step,
    delete_ca_maps,
    delete_ours,
    delete_shard_maps,
    deletion,
    is_ours,
    refuse_other_namespace,
    release_parents,
    remark,
    revoke_grants,
    untag,
)
from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.api import METADATA, METADATA_LIST, Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import CONFIG_MAPS, LEASES, NAMESPACES, REGISTRATIONS, SECRETS, Kind
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.deploy.render import cert_manager, extras, policy_engine

_CERT_MANAGER = (cert_manager.CERTIFICATES, cert_manager.ISSUERS)


async def plan_uninstall(installed: Installed, config: Config | None, *, whole: bool = True) -> list[Step]:
    """`config` stands in for records that are already gone. Unless `whole`, only the config's own kinds are touched."""
    api, system_ns, stored = installed.api, installed.system_ns, await installed.status()
    await refuse_other_namespace(installed)
    configs = [config] if config else []
    with suppress(Problem):
        configs.append(await installed.config())
    tags, finalizers = set().union(*map(status.tags_of, configs)), set().union(*map(status.finalizers_of, configs))
    reachable = {resource for resource, _ in (*tags, *finalizers)}
    tags |= {each for each in stored.tags() if whole or each[0] in reachable}
    finalizers |= {each for each in stored.finalizers() if whole or each[0] in reachable}
    # First whatever would put things back, or take their removal for an opt-out. A Pod outlives its
    # Deployment by some seconds, so its rights go too.
    running = (*_CERT_MANAGER, *WORKLOADS) if whole else (cert_manager.CERTIFICATES, WORKLOADS[0])
    steps = await delete_ours(installed, (*REGISTRATIONS, *policy_engine.KINDS, *running, *BINDINGS))
    steps += await revoke_grants(api, keep=set())  # before the finalizers, or a decorator could put them back
    for resource, finalizer in sorted(finalizers):
        if (step := await release_parents(installed, resource, finalizer, recorded=False)).size or steps:
            steps.append(step)
    for resource, tag in sorted(tags):
        if (step := await untag(installed, resource, tag, recorded=False)).size or steps:
            steps.append(step)
    steps += await delete_ca_maps(installed, keep=())
    if whole:
        steps += await delete_ours(installed, (*ROLES, *POLICIES, *extras.KINDS, SECRETS))
    else:
        for name in cert_manager.ALL_SECRETS:
            secret = await api.get(SECRETS.path(system_ns, name), accept=METADATA)
            if secret and is_ours(secret):
                steps.append(deletion(api, SECRETS, secret))
    leases = [obj async for obj in api.items(LEASES.path(system_ns), accept=METADATA_LIST)]
    prefixes = tuple(map(install.process_name, ("controller", "keeper", "decorator", "operator-")))
    steps += [deletion(api, LEASES, obj) for obj in leases if obj["metadata"]["name"].startswith(prefixes)]
    steps += await delete_shard_maps(installed, keep=())
    rendered_maps = [install.PUBLISHED_MAP, install.CONFIG_MAP] if whole else []
    for name in (install.FENCE_MAP, *rendered_maps, install.STATUS_MAP):
        if obj := await api.get(CONFIG_MAPS.path(system_ns, name), accept=METADATA):
            steps.append(deletion(api, CONFIG_MAPS, obj))
    if not whole:
        return steps
    namespace = await api.get(NAMESPACES.path(name=system_ns))
    meta = namespace["metadata"] if namespace else {}
    if namespace and install.LABELS.items() <= meta.get("labels", {}).items() and "deletionTimestamp" not in meta:
        if foreign := await anext(_foreign_objects(api, system_ns), None):
            steps.append(remark(f"keep Namespace {system_ns}: it holds {foreign}"))
        else:
            steps.append(deletion(api, NAMESPACES, namespace))
    return steps


async def _foreign_objects(api: Api, system_ns: str) -> AsyncIterator[str]:
    """What deleting the namespace would take along that neither nsgate nor Kubernetes put there."""
    groups = (await api.call("GET", "/apis"))["groups"]
    expected = {"serviceaccounts/default", "configmaps/kube-root-ca.crt", f"configmaps/{install.STATUS_MAP}"}
    for version in ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]:
        try:
            for entry in (await api.call("GET", "/api/v1" if version == "v1" else f"/apis/{version}"))["resources"]:
                if not entry["namespaced"] or not {"list", "delete"} <= {*entry["verbs"]} or entry["name"] == "events":
                    continue
                async for obj in api.items(Kind(version, "", entry["name"]).path(system_ns), accept=METADATA_LIST):
                    name = f"{entry['name']}/{obj['metadata']['name']}"
                    made = is_ours(obj) or obj["metadata"].get("ownerReferences") or name.startswith("leases/nsgate-")
                    if not made and name not in expected:
                        yield name
        except ApiError:
            yield f"an API that cannot be listed ({version})"
