"""Plans the steps that delete nsgate's own objects, such as its Deployments, roles and ConfigMaps."""

from collections.abc import Collection, Iterable

from nsgate.admin.reading.installed import Installed
from nsgate.admin.removal.steps import Advance, Step
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST, Api, Query
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.kinds import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CONFIG_MAPS,
    DEPLOYMENTS,
    ROLE_BINDINGS,
    SERVICE_ACCOUNTS,
    SERVICES,
    Kind,
    built_in,
)
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install
from nsgate.core.model.grants import RBAC
from nsgate.deploy.render.objects import ADMISSION
from nsgate.deploy.render.rbac import CANARIES_ROLE, CLUSTERS_ROLE, RELATED_ROLE

# The kinds in nsgate's manifests, in groups. Each group is in the order of deletion.
WORKLOADS = (DEPLOYMENTS, built_in("policy/v1", "PodDisruptionBudget"), SERVICES)
BINDINGS = (CLUSTER_ROLE_BINDINGS, ROLE_BINDINGS)
ROLES = (CLUSTER_ROLES, built_in(f"{RBAC}/v1", "Role"), SERVICE_ACCOUNTS)
POLICIES = (built_in(ADMISSION, "ValidatingAdmissionPolicyBinding"), built_in(ADMISSION, "ValidatingAdmissionPolicy"))

# The Roles and RoleBindings that an install may have outside its own namespace.
_NAMES_IN_OTHER_NAMESPACES = (RELATED_ROLE, CLUSTERS_ROLE, CANARIES_ROLE)
_WITH_OUR_LABELS = {"labelSelector": ",".join(f"{key}={value}" for key, value in install.LABELS.items())}


def has_our_labels(obj: Json) -> bool:
    labels: dict[str, str] = obj["metadata"].get("labels", {})
    return install.LABELS.items() <= labels.items()


def is_ours(obj: Json) -> bool:
    """Whether an object is part of nsgate's install, by both its labels and its name."""
    return has_our_labels(obj) and obj["metadata"]["name"].startswith("nsgate")


async def refuse_other_namespace(installed: Installed) -> None:
    """Raises a Problem if nsgate is installed in another namespace, so that its cluster-scoped objects are kept."""
    binding = await installed.api.get(CLUSTER_ROLE_BINDINGS.path(name=install.process_name("keeper"))) or {}
    for subject in binding.get("subjects") or ():
        actual = subject.get("namespace")
        if actual != installed.system_ns:
            raise Problem(f"nsgate is installed in {actual}, not {installed.system_ns}; pass --namespace {actual}")


def deletion(api: Api, kind: Kind, obj: Json) -> Step:
    """Returns the step that deletes an object. It goes by uid, and so never deletes a later object of the same name."""
    namespace, name = key_of(obj)
    uid = obj["metadata"]["uid"]

    async def run(_: Advance) -> None:
        await api.delete(kind.path(namespace, name), uid)

    full_name = f"{namespace}/{name}" if namespace else name
    return Step(f"delete {kind.kind} {full_name}", 1, run, targets=frozenset([uid]))


async def plan_deletions(
    installed: Installed, kinds: Iterable[Kind], keep: Collection[tuple[str, str, str]] = ()
) -> list[Step]:
    """Plans to delete nsgate's objects of these kinds. Those to `keep` are given as their kind, namespace and name."""
    steps = []
    seen_uids = set()
    for kind in kinds:
        for obj in await _list_if_served(installed.api, kind, _WITH_OUR_LABELS):
            if obj["metadata"]["uid"] in seen_uids:  # `kinds` may have one kind in two API versions
                continue
            seen_uids.add(obj["metadata"]["uid"])
            namespace, name = key_of(obj)
            # Anything else with nsgate's labels in another namespace belongs to an install of `manifests --namespaced`.
            is_of_this_install = namespace in ("", installed.system_ns) or name in _NAMES_IN_OTHER_NAMESPACES
            if is_of_this_install and is_ours(obj) and (kind.kind, namespace, name) not in keep:
                steps.append(deletion(installed.api, kind, obj))
    return steps


async def plan_ca_map_deletions(installed: Installed, keep_in: Collection[str] = ()) -> list[Step]:
    """Plans to delete the ConfigMaps with the proxy's CA, which the keeper publishes in the operators' namespaces."""
    query = {"fieldSelector": f"metadata.name={install.CA_MAP}"}
    steps = []
    for config_map in await _list_if_served(installed.api, CONFIG_MAPS, query):
        if is_ours(config_map) and config_map["metadata"]["namespace"] not in keep_in:
            steps.append(deletion(installed.api, CONFIG_MAPS, config_map))
    return steps


async def plan_shard_map_deletions(installed: Installed, keep_names: Collection[str] = ()) -> list[Step]:
    """Plans to delete the ConfigMaps in which sharded replicas record which namespaces they hold."""
    steps = []
    async for config_map in installed.api.items(CONFIG_MAPS.path(installed.system_ns), _WITH_OUR_LABELS, METADATA_LIST):
        name = config_map["metadata"]["name"]
        if name.startswith(install.SHARD_MAP_PREFIX) and name not in keep_names:
            steps.append(deletion(installed.api, CONFIG_MAPS, config_map))
    return steps


async def _list_if_served(api: Api, kind: Kind, query: Query) -> list[Json]:
    """Lists the metadata of a kind's objects in all namespaces. A kind that the cluster does not serve has none."""
    try:
        return [obj async for obj in api.items(kind.path(), query, METADATA_LIST)]
    except NotFound:
        return []
