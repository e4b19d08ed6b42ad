"""The steps of one sync: collect a parent's attachments, call the hook, and act on the hook's reply.

Parent, attachment and hook are Metacontroller's words, which the package's docstring explains.
"""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.kube.owners import is_being_collected, is_deleting
from nsgate.core.model.metacontroller import Hook
from nsgate.decorator import protocol
from nsgate.decorator.attaching import adoption_of, make_change, update_attachments
from nsgate.decorator.attachments import DECORATOR_ANNOTATION, AttachmentType, is_attachment_of
from nsgate.decorator.keys import ObjectKey
from nsgate.decorator.parent_updates import add_finalizer, release_parent, update_parent
from nsgate.decorator.protocol import SyncReply
from nsgate.decorator.related import find_related
from nsgate.decorator.state import Sync


async def run_sync(sync: Sync) -> float | None:
    """Syncs or finalizes one parent. Returns the seconds after which the hook wants another call, if any."""
    parent = sync.parent
    types = await _attachment_types(sync)
    attachments = await _current_attachments(sync, types)
    if parent.is_selected:
        await add_finalizer(sync)

    hooks = sync.decorator.controller.spec.hooks
    hook = hooks.sync if parent.is_selected else hooks.finalize
    if hook:
        reply = await _call_hook(sync, hook, types, attachments)
    else:
        reply = SyncReply(finalized=True)  # with `onLeave: delete` there is no hook, and no attachment is wanted

    if not is_being_collected(parent.obj):  # otherwise the garbage collector deletes or orphans the attachments
        await update_attachments(sync, reply.wanted, types, attachments)
    await update_parent(sync, reply)
    if not parent.is_selected and reply.finalized and not sync.needs_retry:
        await release_parent(sync)
    return reply.resync_after_seconds


async def _attachment_types(sync: Sync) -> dict[str, AttachmentType]:
    """The types of attachments that the manifest declares, each under the "Kind.apiVersion" that hooks know it by."""
    types = {}
    for rule in sync.decorator.controller.children:
        kind = await sync.cache.kind(rule.pinned)
        kind_name = kind.kind if kind else protocol.guess_kind(rule, sync.decorator)
        types[f"{kind_name}.{rule.api_version}"] = AttachmentType(rule, kind)
    return types


async def _current_attachments(sync: Sync, types: dict[str, AttachmentType]) -> dict[ObjectKey, Json]:
    parent = sync.parent
    candidates = _cached_candidates(sync, types)
    sync.depend_on(candidates)
    if is_deleting(parent.obj):
        candidates = await _read_again(sync, candidates)
    if parent.kind == NAMESPACES and parent.is_selected:
        candidates |= await _adopt_orphans(sync, candidates)
    return {key: obj for key, obj in candidates.items() if is_attachment_of(obj, parent.obj, sync.decorator)}


def _cached_candidates(sync: Sync, types: dict[str, AttachmentType]) -> dict[ObjectKey, Json]:
    """The cached objects that may be the parent's attachments. Searching their JSON as text saves decoding the rest."""
    parent = sync.parent
    parent_uid = parent.obj["metadata"]["uid"].encode()
    annotation = DECORATOR_ANNOTATION.encode()
    # An orphan with the decorator's annotation can only have belonged to the Namespace that it is in.
    includes_orphans = parent.kind == NAMESPACES
    resources = [attachment_type.rule.pinned for attachment_type in types.values() if attachment_type.kind]

    candidates = {}
    for resource in resources:
        for namespace in parent.namespaces:
            for name, entry in sync.cache.entries(resource, namespace).items():
                text = entry.json()
                if parent_uid in text or (includes_orphans and annotation in text):
                    candidates[ObjectKey(resource, namespace, name)] = entry.decode()
    return candidates


async def _read_again(sync: Sync, cached: dict[ObjectKey, Json]) -> dict[ObjectKey, Json]:
    """Reads the objects from the API server, because the cache may not show yet that they have been orphaned."""
    current = {}
    for key in cached:
        kind = await sync.cache.kind(key.resource)
        if not kind:
            continue
        obj = await sync.api.get(kind.path(key.namespace, key.name))
        if obj:
            obj["metadata"].pop("managedFields", None)
            current[key] = obj
    return current


async def _adopt_orphans(sync: Sync, candidates: dict[ObjectKey, Json]) -> dict[ObjectKey, Json]:
    """Adopts this decorator's orphans, as after a restore, so that the hook is shown them. Returns their new form."""
    adopted = {}
    for key, obj in candidates.items():
        kind = await sync.cache.kind(key.resource)
        adoption = adoption_of(sync, key, kind, obj) if kind else None
        if adoption:
            await make_change(sync, adoption)
            assert adoption.wanted
            adopted[key] = adoption.wanted
    return adopted


async def _call_hook(
    sync: Sync, hook: Hook, types: dict[str, AttachmentType], attachments: dict[ObjectKey, Json]
) -> SyncReply:
    parent = sync.parent
    grouped = protocol.group_by_type(types, attachments.values(), parent.obj, hook)
    related = await find_related(sync, hook)
    request = protocol.sync_request(sync.decorator, parent.obj, grouped, related, finalizing=not parent.is_selected)
    hook_name = "sync" if parent.is_selected else "finalize"
    reply = await sync.hooks.call(hook_name, hook, request, SyncReply)
    return protocol.check_format(reply, sync.decorator)
