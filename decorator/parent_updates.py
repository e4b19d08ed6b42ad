"""The writes to the parent itself during a sync: its finalizer, and the labels, annotations and status of a reply.

A parent, in Metacontroller's words, is the object that a hook is called for. In a dry run, each write becomes a diff.
"""

from nsgate.core.base.errors import quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON_PATCH
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.metadata import remove_finalizer
from nsgate.decorator.diffs import describe_diff
from nsgate.decorator.protocol import SyncReply
from nsgate.decorator.state import Sync


async def add_finalizer(sync: Sync) -> None:
    """Adds the decorator's finalizer to the parent, if the decorator has one."""
    finalizer = sync.decorator.finalizer
    finalizers = sync.parent.obj["metadata"].get("finalizers", [])
    if finalizer and finalizer not in finalizers:
        await _patch_metadata(sync, {"finalizers": [*finalizers, finalizer]})


async def release_parent(sync: Sync) -> None:
    """Removes the decorator's finalizer from a parent that has been finalized."""
    finalizer = sync.decorator.finalizer
    if not finalizer:
        return
    if sync.diffs is not None:
        sync.diffs.append(f"# release {sync.parent.key}")
        return
    await remove_finalizer(sync.api, sync.parent.path, sync.parent.obj, finalizer)


async def update_parent(sync: Sync, reply: SyncReply) -> None:
    """Writes the reply's labels, annotations and status, as far as the decorator's `writeParent` allows."""
    # Patching an annotation may raise the generation, but the hook has observed the generation from before.
    generation = sync.parent.obj["metadata"].get("generation")
    changes = {}
    for field, given in (("labels", reply.labels), ("annotations", reply.annotations)):
        allowed = _allowed_changes(sync, field, given or {})
        if allowed:
            changes[field] = allowed
    if changes:
        await _patch_metadata(sync, changes)

    status = reply.status
    if sync.decorator.controller.is_composite:
        status = {**(status or {}), "observedGeneration": _observed_generation(sync, generation)}
    if "status" in sync.decorator.writable and status is not None and status != sync.parent.obj.get("status"):
        await _replace_status(sync, status)


def _allowed_changes(sync: Sync, field: str, given: dict[str, str | None]) -> dict[str, str | None]:
    """The labels or annotations of a reply that differ from the parent's and may be written. Others are refused."""
    current = sync.parent.obj["metadata"].get(field, {})
    changes = {name: value for name, value in given.items() if current.get(name) != value}
    if field == "labels":
        for name in sorted(changes.keys() & sync.parent.membership_labels):
            sync.refusals.append(f"the label {quote(name)} decides membership, so no hook may change it")
            del changes[name]
    if changes and field not in sync.decorator.writable:
        sync.refusals.append(f"the parent's {field} are not written; add {field} to the decorator's writeParent")
        return {}
    return changes


def _observed_generation(sync: Sync, generation: int | None) -> object:
    """The `observedGeneration` for a CompositeController's parent.

    In a kind with no status subresource, writing the status raises the generation. Reporting that new generation would
    need another write, without end, so the stored value is kept in that case.
    """
    if generation == sync.history.own_generation:
        stored_status = sync.parent.obj.get("status") or {}
        return stored_status.get("observedGeneration")
    return generation


async def _patch_metadata(sync: Sync, changes: Json) -> None:
    parent = sync.parent
    if sync.diffs is not None:
        sync.diffs.append(_metadata_diff(sync, changes))
        return
    version = parent.obj["metadata"]["resourceVersion"]
    parent.obj = await sync.api.patch(parent.path, {"metadata": {**changes, "resourceVersion": version}})


def _metadata_diff(sync: Sync, changes: Json) -> str:
    """Describes a patch of the metadata, with only the fields that the patch touches."""
    parent = sync.parent
    before: Json = {}
    after: Json = {}
    for field, value in changes.items():
        current = parent.obj["metadata"].get(field)
        if isinstance(value, dict):  # labels and annotations are merged
            before[field] = current or {}
            after[field] = before[field] | value
        else:  # the list of finalizers is replaced
            before[field] = current or []
            after[field] = value
    kind = parent.kind.kind
    return describe_diff(f"update {parent.key}", {"kind": kind, "metadata": before}, {"kind": kind, "metadata": after})


async def _replace_status(sync: Sync, status: Json) -> None:
    parent = sync.parent
    if sync.diffs is not None:
        # A diff leaves out any field that is called "status", so this field has another name.
        before: Json = {"metadata": {}, "parentStatus": parent.obj.get("status")}
        after = {"metadata": {}, "parentStatus": status}
        sync.diffs.append(describe_diff(f"update the status of {parent.key}", before, after))
        return

    patch = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": parent.obj["metadata"]["resourceVersion"]},
        {"op": "add", "path": "/status", "value": status},
    ]
    try:
        parent.obj = await sync.api.call("PATCH", f"{parent.path}/status", body=patch, content_type=JSON_PATCH)
    except NotFound:  # the kind has no status subresource
        parent.obj = await sync.api.call("PATCH", parent.path, body=patch, content_type=JSON_PATCH)
        sync.history.own_generation = parent.obj["metadata"].get("generation", 0)
