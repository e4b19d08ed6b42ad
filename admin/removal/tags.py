"""Plans the step that removes a tag, which is a scope's label, from all objects of one resource."""

import asyncio
from contextlib import suppress

from nsgate.admin.reading.installed import Installed
from nsgate.admin.removal.steps import PARALLEL_WRITES, Advance, Step, change_latest
from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import for_each
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST, Api
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.metadata import relabel
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import status
from nsgate.core.model.tags import Tag

# The API server takes a moment to stop calling a webhook whose registration has changed, so there are three rounds.
_SECONDS_BEFORE_ROUND = (0, 0.5, 2)


async def plan_untag(installed: Installed, resource: str, tag: Tag, *, drop_record: bool) -> Step:
    """Plans to remove the tag. With `drop_record`, the step then removes the keeper's record of it from the status."""
    api = installed.api
    kind = None
    count = with_finalizers = 0
    with suppress(NotServed):
        kind = await Discovery(api).find(resource)
        async for obj in api.items(kind.path(), {"labelSelector": str(tag)}, METADATA_LIST):
            count += 1
            if obj["metadata"].get("finalizers"):
                with_finalizers += 1

    async def run(advance: Advance) -> None:
        if kind:
            await _remove_tag(api, kind, tag, advance)
        if drop_record:
            record_key, _ = status.tag_entry(resource, tag)
            await installed.patch_status({record_key: None})

    title = f"remove the tag {tag} from {count} {resource}"
    warning = _warning(with_finalizers) if count else None
    return Step(title, count, run, warning, targets=frozenset([f"{tag} {resource}"]))


def _warning(with_finalizers: int) -> str:
    text = "an operator that still selects by the tag takes them for deleted, and may delete their data; stop it first"
    if with_finalizers:
        text += f". {with_finalizers} of them hold finalizers, which it will no longer remove"
    return text


async def _remove_tag(api: Api, kind: Kind, tag: Tag, advance: Advance) -> None:
    """Removes the tag from every object that has it. Raises a Problem if some still have it after the last round."""
    failures: dict[tuple[str, str], str] = {}

    async def untag(obj: Json) -> None:
        if not tag.is_on(obj["metadata"].get("labels") or {}):
            return
        stored_meta = await relabel(api, kind, obj, {tag.key: None})
        if tag.is_on(stored_meta.get("labels") or {}):
            failures[key_of(obj)] = "a webhook puts the tag back; apply the current manifests first"
        else:
            advance()

    async def try_to_untag(obj: Json) -> None:
        try:
            await change_latest(api, kind.path(*key_of(obj)), obj, untag)
        except ApiError as error:
            failures[key_of(obj)] = str(error)

    for pause in _SECONDS_BEFORE_ROUND:
        await asyncio.sleep(pause)
        failures.clear()
        async for page in api.pages(kind.path(), {"labelSelector": str(tag)}, METADATA_LIST):
            await for_each(page.objects(), try_to_untag, PARALLEL_WRITES)
        if not failures:
            return
    (namespace, name), reason = next(iter(failures.items()))
    raise Problem(f"{len(failures)} {kind.resource} keep the tag, among them {namespace}/{name}: {reason}")
