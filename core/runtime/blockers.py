"""What a namespace that is leaving still waits for."""

from nsgate.core.kube.api import METADATA_LIST, Api
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import Forbidden, NotFound
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.model.config import Scope
from nsgate.core.model.grants import listed_finalizers, reader_binding
from nsgate.core.model.install import GRANT_FINALIZER
from nsgate.core.runtime.revoke import finalizers_on_namespace

_NAMED = 5  # how many objects the status names for one namespace


async def find_blockers(
    api: Api, discovery: Discovery, scope: Scope, namespace: str, *, terminating: bool, untagged: bool
) -> list[str]:
    """In a terminating namespace any object counts: it may yet get a finalizer, and the namespace cannot go
    before it anyway. With `untagged`, objects count that have lost their tag, but not those with another value."""
    blockers = [f"namespaces/{namespace}: {each}" for each in await finalizers_on_namespace(api, scope, namespace)]
    for resource in (*scope.tagged, *scope.namespaced):
        by_tag = resource in scope.tagged and not terminating
        query = {"labelSelector": str(scope.tag)} if by_tag and not untagged else {}
        try:
            kind = await discovery.find(resource)
            async for obj in api.items(kind.path(namespace), query, METADATA_LIST):
                meta = obj["metadata"]
                finalizers, labels = meta.get("finalizers") or [], meta.get("labels") or {}
                if by_tag and not (scope.tag.is_on(labels) or scope.tag.is_due(labels)):
                    continue
                if not terminating:
                    finalizers = listed_finalizers(scope, finalizers)
                if (terminating or finalizers) and GRANT_FINALIZER not in finalizers:
                    blockers.append(f"{resource}/{meta['name']}: {', '.join(finalizers[:3]) or 'deletion'}")
                if len(blockers) > _NAMED:
                    return [*blockers[:_NAMED], "and more"]
        except NotServed:
            continue
        except NotFound:
            discovery.forget(resource)
            raise
        except Forbidden:
            # Where nothing was ever granted, nothing can be waiting on a grant.
            if resource in scope.tagged or await api.get(ROLE_BINDINGS.path(namespace, reader_binding(scope.name))):
                raise
    return blockers
