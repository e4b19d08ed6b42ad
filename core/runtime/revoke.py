"""Finding and taking back the finalizers and RoleBindings that nsgate has placed."""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.api import METADATA, Api
from nsgate.core.kube.kinds import NAMESPACES, ROLE_BINDINGS
from nsgate.core.kube.metadata import remove_finalizer
from nsgate.core.kube.store import key_of
from nsgate.core.model.config import Scope
from nsgate.core.model.install import GRANT_FINALIZER


async def finalizers_on_namespace(api: Api, scope: Scope, namespace: str) -> list[str]:
    """Those of the scope's decorators, whose parent a Namespace can be."""
    found = scope.decorator_finalizers and await api.get(NAMESPACES.path(name=namespace), accept=METADATA)
    return sorted(scope.decorator_finalizers.intersection(found["metadata"].get("finalizers", ()))) if found else []


async def drop_finalizer(api: Api, binding: Json) -> None:
    await remove_finalizer(api, ROLE_BINDINGS.path(*key_of(binding)), binding, GRANT_FINALIZER)


async def revoke(api: Api, binding: Json) -> None:
    await drop_finalizer(api, binding)
    if "deletionTimestamp" not in binding["metadata"]:
        await api.delete(ROLE_BINDINGS.path(*key_of(binding)), binding["metadata"]["uid"])
