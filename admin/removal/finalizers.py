"""Plans the steps that remove a decorator's or a controller's finalizer from objects, without running any clean-up.

Decorators and controllers are the operators that nsgate itself runs. A finalizer that no process will ever remove would
keep its object, and so its namespace, from being deleted.
"""

from collections.abc import Collection

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.removal.steps import PARALLEL_WRITES, Advance, Step, change_latest
from nsgate.core.base.tasks import for_each
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST, Api
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.metadata import remove_finalizer
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import status


async def plan_finalizer_removal(installed: Installed, resource: str, finalizer: str, *, drop_record: bool) -> Step:
    """Plans to remove a finalizer that nsgate will no longer use from all objects of a resource.

    With `drop_record`, the step ends by removing the keeper's record of the finalizer from the status.
    """
    api = installed.api

    async def run(advance: Advance) -> None:
        # The decorator may have added its finalizer to more objects since the plan was made.
        await _remove_from(api, await _find_parents(api, resource, finalizer), finalizer, advance)
        if drop_record:
            record_key, _ = status.finalizer_entry(resource, finalizer)
            await installed.patch_status({record_key: None})

    count = len(await _find_parents(api, resource, finalizer))
    return Step(_title(finalizer, count, resource), count, run, targets=frozenset([f"{finalizer} {resource}"]))


async def plan_stray_finalizers(snapshot: Snapshot, only_namespace: str | None = None) -> list[Step]:
    """Plans to remove decorators' finalizers outside their scopes, where a drain that was cut short has left them."""
    steps = []
    for scope in snapshot.config.scopes:
        if not snapshot.knows_members(scope):
            continue
        spared = snapshot.members(scope).union(snapshot.status.undrained(scope.name))
        if only_namespace:
            spared |= snapshot.namespaces.keys() - {only_namespace}
        for decorator in scope.decorators:
            if not decorator.finalizer or decorator.has_cluster_parents:
                continue
            for rule in decorator.controller.parents:
                steps.append(await _plan_strays(snapshot.installed.api, rule.name, decorator.finalizer, spared))
    return [step for step in steps if step.size]


async def _plan_strays(api: Api, resource: str, finalizer: str, spared: Collection[str]) -> Step:
    planned = set(await _find_parents(api, resource, finalizer, spared))

    async def run(advance: Advance) -> None:
        # This decorator keeps running. A parent that is new since the plan may be in a namespace that has just joined.
        parents = await _find_parents(api, resource, finalizer, spared)
        strays = {path: parent for path, parent in parents.items() if path in planned}
        await _remove_from(api, strays, finalizer, advance)

    targets = frozenset(f"{finalizer} {path}" for path in planned)
    return Step(_title(finalizer, len(planned), resource), len(planned), run, targets=targets)


def _title(finalizer: str, count: int, resource: str) -> str:
    return f"remove the finalizer {finalizer} from {count} {resource}, with no clean-up"


async def _find_parents(api: Api, resource: str, finalizer: str, spared: Collection[str] = ()) -> dict[str, Json]:
    """Returns the objects that have the finalizer, by path. Those in the `spared` namespaces are left out."""
    try:
        kind = await Discovery(api, namespaced=None).find(resource)
    except NotServed:
        return {}
    parents = {}
    async for obj in api.items(kind.path(), accept=METADATA_LIST):
        namespace, name = key_of(obj)
        is_spared = (namespace or name) in spared  # a Namespace can be a parent itself
        if finalizer in obj["metadata"].get("finalizers", ()) and not is_spared:
            parents[kind.path(namespace, name)] = obj
    return parents


async def _remove_from(api: Api, parents: dict[str, Json], finalizer: str, advance: Advance) -> None:
    async def remove(path: str) -> None:
        await change_latest(api, path, parents[path], lambda latest: remove_finalizer(api, path, latest, finalizer))
        advance()

    await for_each(list(parents), remove, PARALLEL_WRITES)
