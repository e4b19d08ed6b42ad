"""Brings a parent's attachments in line with a hook's reply, by creating, updating, adopting and deleting them.

An attachment, in Metacontroller's words, is an object that the hook asks for and that the parent owns.
"""

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import digest
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.errors import ApiError, Conflict, Forbidden
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.owners import confirm_owner, is_deleting
from nsgate.decorator.attachments import (
    AttachmentType,
    WantedAttachment,
    is_adoptable,
    is_ready,
    parse_attachment,
    with_parent_as_owner,
)
from nsgate.decorator.changes import Change, plan_update
from nsgate.decorator.keys import ObjectKey, without_version
from nsgate.decorator.state import Sync

_MAX_NAMESPACES_NAMED = 5


async def update_attachments(
    sync: Sync, from_hook: list[Json], types: dict[str, AttachmentType], current: dict[ObjectKey, Json]
) -> None:
    """Makes the `current` attachments match those `from_hook`. If one write fails, the others are still made."""
    wanted = _parse_reply(sync, from_hook, types)
    is_reply_faulty = bool(sync.refusals)
    wanted = _keep_within_scope(sync, wanted)
    sync.depend_on(wanted)
    digests = sync.history.compared_digests
    sync.history.compared_digests = {key: digests[key] for key in digests if key in wanted}

    await _create_and_update(sync, wanted, current)
    # An invalid entry of the reply may have been meant for an existing attachment, so nothing is deleted then.
    if not is_reply_faulty:
        for key in sorted(current.keys() - wanted.keys()):
            await _delete(sync, key, current[key])


def adoption_of(sync: Sync, key: ObjectKey, kind: Kind, obj: Json) -> Change | None:
    """The change that makes an existing object the parent's attachment, or None if the parent may not adopt it."""
    if not is_adoptable(obj, sync.parent.obj, sync.decorator):
        return None
    adopted = with_parent_as_owner(obj, sync.parent.obj, sync.decorator)
    return Change("adopt", key, kind, stored=obj, wanted=adopted)


async def make_change(sync: Sync, change: Change) -> None:
    """Writes one change, or describes the change in a dry run."""
    if sync.diffs is not None:
        sync.diffs.append(change.diff())
        return
    # The parent's deletion may have begun since the hook was called. An update needs no such check, because it is a
    # Conflict if the garbage collector has touched the attachment.
    if change.verb not in ("update", "patch"):
        confirm_owner(sync.parent.obj, await sync.api.get(sync.parent.path, accept=METADATA))
    result = await change.write(sync.api)
    # The result goes into the cache at once. A hook that is not shown its own Secret may generate another.
    sync.cache.note_write(change.key, change.stored, result)


def _parse_reply(
    sync: Sync, from_hook: list[Json], types: dict[str, AttachmentType]
) -> dict[ObjectKey, WantedAttachment]:
    """The valid attachments of a reply. Each invalid one becomes a refusal."""
    wanted: dict[ObjectKey, WantedAttachment] = {}
    for obj in from_hook:
        try:
            attachment = parse_attachment(obj, sync.parent.obj, sync.parent.key.namespace, types, sync.decorator)
        except Problem as error:
            sync.refusals.append(str(error))
            continue
        if attachment.key in wanted:
            sync.refusals.append(f"{attachment.key} is in the reply twice; the first counts")
        else:
            wanted[attachment.key] = attachment
    return wanted


def _keep_within_scope(sync: Sync, wanted: dict[ObjectKey, WantedAttachment]) -> dict[ObjectKey, WantedAttachment]:
    """Refuses the attachments of a cluster-scoped parent that lie in namespaces which are not served."""
    allowed = sync.parent.namespaces
    outside = sorted({key.namespace for key in wanted if key.namespace not in allowed})
    if outside:
        names = ", ".join(outside[:_MAX_NAMESPACES_NAMED])
        sync.refusals.append(f"nothing is attached in {names}, outside scope {sync.decorator.scope}")
    return {key: attachment for key, attachment in wanted.items() if key.namespace in allowed}


async def _create_and_update(
    sync: Sync, wanted: dict[ObjectKey, WantedAttachment], current: dict[ObjectKey, Json]
) -> None:
    """Makes each change at once, except in a rolling update.

    A rolling update changes one attachment per sync, and only if none is missing and the up-to-date ones are ready.
    """
    rolling_changes = []
    may_continue_rolling = True
    for key, attachment in wanted.items():
        stored = current.get(key)
        rule = attachment.type.rule
        is_rolling = sync.decorator.controller.is_composite and rule.update_strategy.method.startswith("Rolling")
        try:
            change = await _plan(sync, attachment, stored)
        except ApiError as error:
            _note_failure(sync, key, error)
            continue
        if is_rolling and change and stored:
            rolling_changes.append(change)
            continue
        if is_rolling and not (stored and is_ready(stored, rule)):
            may_continue_rolling = False
        if change:
            await _try_change(sync, change)

    if sync.diffs is not None:  # a dry run shows the whole update
        for change in rolling_changes:
            await _try_change(sync, change)
    elif rolling_changes and may_continue_rolling:
        await _try_change(sync, rolling_changes[0])


async def _plan(sync: Sync, attachment: WantedAttachment, stored: Json | None) -> Change | None:
    """The change that one attachment needs, if any. `stored` is the parent's current attachment of that name."""
    kind = attachment.type.kind
    if kind is None:
        sync.refusals.append(f"{attachment.key} waits for its CRD")
        return None
    if stored is None:
        return _plan_new(sync, attachment, kind)
    if attachment.type.rule.update_strategy.method == "OnDelete" or is_deleting(stored):
        return None

    current_digest = digest(stored, attachment.obj)
    if sync.history.compared_digests.get(attachment.key) == current_digest:
        return None
    change = await plan_update(sync.api, attachment, kind, stored)
    if not change:
        sync.history.compared_digests[attachment.key] = current_digest
    return change


def _plan_new(sync: Sync, attachment: WantedAttachment, kind: Kind) -> Change | None:
    """The change for an attachment that the parent does not have yet: a creation, or the adoption of an orphan."""
    key = attachment.key
    existing = sync.cache.get(key)
    if not existing:
        may_create = sync.parent.namespaces[key.namespace]
        return Change("create", key, kind, wanted=attachment.obj) if may_create else None

    adoption = adoption_of(sync, key, kind, existing)
    if not adoption:
        sync.refusals.append(f"{key} exists and is someone else's; delete it, or attach another name")
    return None if is_deleting(sync.parent.obj) else adoption


async def _delete(sync: Sync, key: ObjectKey, stored: Json) -> None:
    kind = await sync.cache.kind(key.resource)
    if kind and not is_deleting(stored):
        await _try_change(sync, Change("delete", key, kind, stored=stored))


async def _try_change(sync: Sync, change: Change) -> None:
    try:
        await make_change(sync, change)
    except ApiError as error:
        _note_failure(sync, change.key, error)


def _note_failure(sync: Sync, key: ObjectKey, error: ApiError) -> None:
    if isinstance(error, Conflict):  # the cache was behind, which is not worth a report
        sync.needs_retry = True
        return
    cause = str(error.safe_to_show(without_version(key.resource)))
    if isinstance(error, Forbidden) and "not currently held" in str(error):  # RBAC's check against escalation
        fix = "list the role under bind" if key.resource.startswith("rolebindings.") else "set escalate: true"
        cause = f"it gives rights that the decorator lacks; {fix} in the decorator's config"
    sync.fail(f"cannot apply {key}: {cause}")
