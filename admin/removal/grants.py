"""Plans the step that revokes grants, which are the RoleBindings that nsgate has made in a scope's namespaces."""

from collections.abc import Collection
from functools import partial

from nsgate.admin.removal.steps import PARALLEL_WRITES, Advance, Step, change_latest
from nsgate.core.base.tasks import for_each
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, Api
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install
from nsgate.core.model.grants import is_copy, scope_of
from nsgate.core.runtime.revoke import revoke


async def unwanted_grants(api: Api, wanted_names: Collection[str]) -> list[Json]:
    """Lists the grants whose names are not among `wanted_names`.

    A copy that someone has made of a grant is listed too if it has nsgate's finalizer. Revoking a copy removes only
    that finalizer.
    """
    unwanted = []
    async for binding in api.items(ROLE_BINDINGS.path()):
        meta = binding["metadata"]
        if meta["name"] in wanted_names:
            continue
        has_finalizer = install.GRANT_FINALIZER in meta.get("finalizers", ())
        if scope_of(binding) or (has_finalizer and is_copy(binding)):
            unwanted.append(binding)
    return unwanted


async def plan_revoke(
    api: Api, wanted_names: Collection[str] = (), spared: Collection[tuple[str, str]] = ()
) -> list[Step]:
    """Plans to revoke the unwanted grants, except the `spared` ones, each given as its namespace and name."""

    async def find() -> list[Json]:
        return [binding for binding in await unwanted_grants(api, wanted_names) if key_of(binding) not in spared]

    planned = await find()
    if not planned:
        return []
    names = frozenset(binding["metadata"]["name"] for binding in planned)

    async def run(advance: Advance) -> None:
        async def revoke_one(binding: Json) -> None:
            await change_latest(api, ROLE_BINDINGS.path(*key_of(binding)), binding, partial(revoke, api), accept=JSON)
            advance()

        # The keeper may have made the same grants in further namespaces since the plan was made.
        bindings = [binding for binding in await find() if binding["metadata"]["name"] in names]
        await for_each(bindings, revoke_one, PARALLEL_WRITES)

    scopes = sorted({name.split(":")[1] for name in names})  # a grant's name begins with "nsgate:SCOPE:"
    title = f"revoke {len(planned)} RoleBindings, of scope {', '.join(scopes)}"
    return [Step(title, len(planned), run, targets=names)]
