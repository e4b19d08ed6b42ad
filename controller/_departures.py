"""Tells whether an object that has vanished from the cache was deleted, or has only left the scope.

A `gone` handler may destroy what belongs to a deleted object, so the answer is "deleted" only if the API server
confirms it. The dispatcher asks here before it calls that handler.
"""

from dataclasses import dataclass

from nsgate.controller._context import Key
from nsgate.controller._handlers import Why
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import Forbidden, NotFound
from nsgate.core.kube.kinds import CRDS
from nsgate.core.runtime.scoped_cache import ScopedCache
from nsgate.core.runtime.served import Served


@dataclass(slots=True)
class KnownObject:
    """What a dispatcher remembers about an object, from the object's first call until it is reported as gone."""

    uid: str
    saw_deleted_event: bool = False
    why_gone: Why | None = None  # decided once, so that a failing gone handler is retried with the same reason
    last_change_accepted: bool = False  # whether the reconcile handler's `when` accepted the object's last change
    # For each resource and name that the handler has applied, a digest of the stored and the wanted object, taken when
    # they agreed. While the digest is the same, `ctx.apply` sends nothing. This is None until the first apply.
    applied_digests: dict[tuple[str, str], bytes] | None = None


async def find_why_gone(served: Served, cache: ScopedCache, key: Key, known: KnownObject) -> Why | None:
    """Why the object is no longer in the cache. None means that the cache may be behind, so ask again later.

    A watch sends DELETED also for an object that has merely lost its tag, so only a GET can tell.
    """
    if cache.is_stopped:
        return "left"
    try:
        kind = await served.discovery.find(key.resource)
        stored = await served.api.get(kind.path(key.namespace, key.name), accept=METADATA)
    except NotServed:
        return await _find_why_kind_is_gone(served, cache, key, known)
    except NotFound:  # the resource's path is missing; a missing object gives None instead
        served.discovery.forget(key.resource)
        return None
    except Forbidden:
        if cache.includes(key.namespace):
            raise
        # The grant has gone together with the namespace's membership.
        return "deleted" if served.is_deleted(key.namespace) else "left"

    if stored is None or stored["metadata"].get("uid", "") != known.uid:
        return "deleted"
    if cache.selects(stored) and cache.includes(key.namespace):
        return None
    return "left"


async def _find_why_kind_is_gone(served: Served, cache: ScopedCache, key: Key, known: KnownObject) -> Why | None:
    """Why an object is gone, when the API server no longer serves its kind.

    Deleting a CRD deletes its objects, but an API that is merely unavailable deletes nothing.
    """
    try:
        crd = await served.api.get(CRDS.path(name=key.resource), accept=METADATA)
    except Forbidden:
        return "left"
    if crd:
        return None if cache.includes(key.namespace) else "left"
    return "deleted" if known.saw_deleted_event else "left"
