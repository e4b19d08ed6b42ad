"""Finds and takes back the finalizers and RoleBindings (grants) that nsgate has placed.

The keeper does this when a namespace leaves a scope, and `nsgate prune` and `nsgate uninstall` do it in bulk.
"""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA, Api
from nsgate.core.kube.kinds import NAMESPACES, ROLE_BINDINGS
from nsgate.core.kube.metadata import remove_finalizer
from nsgate.core.kube.terminating import remains_of
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.drain import may_hold_others_finalizers
from nsgate.core.model.grants import is_copy
from nsgate.core.model.install import GRANT_FINALIZER
from nsgate.core.model.scope import Scope


async def finalizers_on_namespace(api: Api, scope: Scope, namespace: str) -> list[str]:
    """The finalizers of the scope's decorators that are on the Namespace object, which can be a decorator's parent."""
    if not scope.decorator_finalizers:
        return []
    stored = await api.get(NAMESPACES.path(name=namespace), accept=METADATA)
    if not stored:
        return []
    return sorted(scope.decorator_finalizers.intersection(stored["metadata"].get("finalizers", ())))


async def is_still_needed(api: Api, binding: Json) -> bool:
    """Whether a grant must stay because its namespace is being deleted and may still hold an operator's finalizers.

    No RoleBinding can be made in such a namespace, so revoking the grant too early would leave the namespace stuck.
    """
    meta = binding["metadata"]
    if GRANT_FINALIZER not in meta.get("finalizers", ()):
        return False
    namespace = await api.get(NAMESPACES.path(name=meta["namespace"]))
    if not namespace or "deletionTimestamp" not in namespace["metadata"]:
        return False
    return may_hold_others_finalizers(remains_of(namespace))


async def drop_finalizer(api: Api, binding: Json) -> None:
    """Takes nsgate's finalizer off a RoleBinding."""
    await remove_finalizer(api, ROLE_BINDINGS.path(*key_of(binding)), binding, GRANT_FINALIZER)


async def revoke(api: Api, binding: Json) -> None:
    """Deletes a grant. A copy that someone else has made of a grant only loses nsgate's finalizer."""
    await drop_finalizer(api, binding)
    if "deletionTimestamp" not in binding["metadata"] and not is_copy(binding):
        await api.delete(ROLE_BINDINGS.path(*key_of(binding)), binding["metadata"]["uid"])
