"""Finds what keeps a namespace from being deleted, for `status` and `explain`."""

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.terminating import remains_of
from nsgate.core.model.install import GRANT_FINALIZER

_MAX_OBJECTS_NAMED = 5


async def deletion_blockers(snapshot: Snapshot, namespace: Json, *, name_objects: bool = True) -> list[str]:
    """Describes the finalizers and failures that hold up a namespace that is being deleted.

    With `name_objects`, this names the first few objects that have those finalizers. The finalizer on nsgate's grants
    waits for all the others, so it is named only if nothing else is left.
    """
    name = namespace["metadata"]["name"]
    blockers = [f"namespaces/{name}: {finalizer}" for finalizer in namespace["metadata"].get("finalizers", ())]
    remains = remains_of(namespace)
    if not remains:
        return blockers

    others_finalizers = [finalizer for finalizer in remains.finalizers if finalizer != GRANT_FINALIZER]
    objects = []
    if name_objects and others_finalizers:
        for resource in remains.resources:
            async for meta in snapshot.list_metadata(resource, name):
                if set(meta.get("finalizers", ())) - {GRANT_FINALIZER}:
                    objects.append(f"{resource}/{meta['name']}: {', '.join(meta['finalizers'])}")
    blockers += objects[:_MAX_OBJECTS_NAMED] or others_finalizers
    blockers += remains.failures
    return blockers or remains.finalizers
