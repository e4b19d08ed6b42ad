"""Taking back one of the keeper's RoleBindings."""

from nsgate.core.api import Api
from nsgate.core.documents import Json
from nsgate.core.install import GRANT_FINALIZER
from nsgate.core.kinds import ROLE_BINDINGS
from nsgate.core.mirror import key_of


async def drop_finalizer(api: Api, binding: Json) -> None:
    meta = binding["metadata"]
    if GRANT_FINALIZER in meta.get("finalizers", ()):
        others = [each for each in meta["finalizers"] if each != GRANT_FINALIZER]
        changes = {"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": others}}
        await api.patch(ROLE_BINDINGS.path(*key_of(binding)), changes)


async def revoke(api: Api, binding: Json) -> None:
    await drop_finalizer(api, binding)
    if "deletionTimestamp" not in binding["metadata"]:
        await api.delete(ROLE_BINDINGS.path(*key_of(binding)), binding["metadata"]["uid"])
