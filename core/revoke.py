"""Taking back a finalizer, or one of the keeper's RoleBindings."""

from nsgate.core.api import Api
from nsgate.core.documents import Json
from nsgate.core.install import GRANT_FINALIZER
from nsgate.core.kinds import ROLE_BINDINGS
from nsgate.core.mirror import key_of


async def remove_finalizer(api: Api, path: str, obj: Json, finalizer: str) -> None:
    meta = obj["metadata"]
    if finalizer in meta.get("finalizers", ()):
        others = [each for each in meta["finalizers"] if each != finalizer]
        await api.patch(path, {"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": others}})


async def drop_finalizer(api: Api, binding: Json) -> None:
    await remove_finalizer(api, ROLE_BINDINGS.path(*key_of(binding)), binding, GRANT_FINALIZER)


async def revoke(api: Api, binding: Json) -> None:
    await drop_finalizer(api, binding)
    if "deletionTimestamp" not in binding["metadata"]:
        await api.delete(ROLE_BINDINGS.path(*key_of(binding)), binding["metadata"]["uid"])
