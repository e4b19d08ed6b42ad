"""The steps that `nsgate prune` and `nsgate uninstall` are made of.

Each is worked out from what is stored, and the record of a tag goes only after the tag. So a run that was cut
short can simply be repeated.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import for_each
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, METADATA, METADATA_LIST, Api
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import ApiError, Conflict, ObjectMissing
from nsgate.core.kube.kinds import CONFIG_MAPS, ROLE_BINDINGS, Kind, built_in
from nsgate.core.kube.metadata import relabel, remove_finalizer
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install, status
from nsgate.core.model.grants import RBAC, is_copy, scope_of
from nsgate.core.model.tags import Tag
from nsgate.core.runtime.revoke import revoke
from nsgate.deploy.render.objects import ADMISSION
from nsgate.deploy.render.rbac import CANARIES_ROLE, CLUSTERS_ROLE, RELATED_ROLE

Advance = Callable[[], None]

_AT_ONCE = 16
_TRIES = 10
WORKLOADS = (built_in("apps/v1", "Deployment"), built_in("policy/v1", "PodDisruptionBudget"), built_in("v1", "Service"))
BINDINGS = (built_in(f"{RBAC}/v1", "ClusterRoleBinding"), ROLE_BINDINGS)
ROLES = (built_in(f"{RBAC}/v1", "ClusterRole"), built_in(f"{RBAC}/v1", "Role"), built_in("v1", "ServiceAccount"))
POLICIES = (built_in(ADMISSION, "ValidatingAdmissionPolicyBinding"), built_in(ADMISSION, "ValidatingAdmissionPolicy"))
_ELSEWHERE = (RELATED_ROLE, CLUSTERS_ROLE, CANARIES_ROLE)
_OURS = {"labelSelector": ",".join(f"{key}={value}" for key, value in install.LABELS.items())}


@dataclass(frozen=True)
class Step:
    title: str
    size: int
    run: Callable[[Advance], Awaitable[None]]
    warning: str | None = None
    targets: frozenset[str] = frozenset()  # what it acts on, where the title holds a count or a name that may be reused


def remark(title: str) -> Step:
    """A step that says what is left alone."""

    async def nothing(_: Advance) -> None:
        pass

    return Step(title, 0, nothing)


def refuse_unshown(shown: list[Step], fresh: list[Step]) -> None:
    """The question may have stood while the cluster changed. Less than was shown is fine; more is not."""
    allowed = {each for step in shown for each in step.targets or [step.title]}
    if more := [step.title for step in fresh if not allowed.issuperset(step.targets or [step.title])]:
        raise Problem(f"nothing was changed: the plan would now also {more[0]}; run the command again")


async def refuse_other_namespace(installed: Installed) -> None:
    found = await installed.api.get(BINDINGS[0].path(name=install.process_name("keeper")))
    for subject in (found or {}).get("subjects") or ():
        if (system_ns := subject.get("namespace")) != installed.system_ns:
            raise Problem(
                f"nsgate is installed in {system_ns}, not {installed.system_ns}; pass --namespace {system_ns}"
            )


async def _change_latest(
    api: Api, path: str, listed: Json, change: Callable[[Json], Awaitable[None]], accept: str = METADATA
) -> None:
    """Changes a listed object, and reads it again whenever another writer was first.

    Controllers, and nsgate's own Pods as they end, go on writing during a step. An object that is gone needs no change.
    """
    latest: Json | None = listed
    for tries_left in reversed(range(_TRIES)):
        if not latest or latest["metadata"]["uid"] != listed["metadata"]["uid"]:
            return
        try:
            with suppress(ObjectMissing):
                await change(latest)
            return
        except Conflict:
            if not tries_left:
                raise
        latest = await api.get(path, accept=accept)


async def untag(installed: Installed, resource: str, tag: Tag, *, recorded: bool) -> Step:
    api, query = installed.api, {"labelSelector": str(tag)}
    kind, count, finalized = None, 0, 0
    with suppress(NotServed):
        kind = await Discovery(api).find(resource)
        async for obj in api.items(kind.path(), query, METADATA_LIST):
            count += 1
            finalized += bool(obj["metadata"].get("finalizers"))

    async def run(advance: Advance) -> None:
        if kind:
            await _remove_label(api, kind, tag, advance)
        if recorded:
            await installed.patch_status({status.tag_entry(resource, tag)[0]: None})

    warning = (
        "an operator that still selects by the tag takes them for deleted, and may delete their data; stop it first"
    )
    if finalized:
        warning += f". {finalized} of them hold finalizers, which it will no longer remove"
    title = f"remove the tag {tag} from {count} {resource}"
    return Step(title, count, run, warning if count else None, frozenset([f"{tag} {resource}"]))


async def _remove_label(api: Api, kind: Kind, tag: Tag, advance: Advance) -> None:
    """Repeats, since the API server takes a moment to stop calling a webhook whose registration has changed."""
    failures: dict[tuple[str, str], str] = {}

    async def remove(obj: Json) -> None:
        if not tag.is_on(obj["metadata"].get("labels") or {}):
            return
        meta = await relabel(api, kind, obj, {tag.key: None})
        if tag.is_on(meta.get("labels") or {}):
            failures[key_of(obj)] = "a webhook puts the tag back; apply the current manifests first"
        else:
            advance()

    async def one(obj: Json) -> None:
        try:
            await _change_latest(api, kind.path(*key_of(obj)), obj, remove)
        except ApiError as error:
            failures[key_of(obj)] = str(error)

    for pause in (0, 0.5, 2):
        await asyncio.sleep(pause)
        failures.clear()
        async for page in api.pages(kind.path(), {"labelSelector": str(tag)}, METADATA_LIST):
            await for_each(page.objects(), one, _AT_ONCE)
        if not failures:
            return
    (namespace, name), reason = next(iter(failures.items()))
    raise Problem(f"{len(failures)} {kind.resource} keep the tag, among them {namespace}/{name}: {reason}")


async def release_parents(
    installed: Installed, resource: str, finalizer: str, *, recorded: bool, spare: Collection[str] | None = None
) -> Step:
    api = installed.api

    async def find() -> list[tuple[str, Json]]:
        try:
            kind = await Discovery(api, namespaced=None).find(resource)
        except NotServed:
            return []
        everything = api.items(kind.path(), accept=METADATA_LIST)
        return [
            (kind.path(*key_of(obj)), obj)
            async for obj in everything
            if finalizer in obj["metadata"].get("finalizers", ())
            and next(filter(None, key_of(obj))) not in (spare or ())
        ]

    async def run(advance: Advance) -> None:
        async def one(parent: tuple[str, Json]) -> None:
            path, listed = parent
            await _change_latest(api, path, listed, lambda latest: remove_finalizer(api, path, latest, finalizer))
            advance()

        # A decorator that is going may still add its finalizer. One that stays may have a new member to serve.
        await for_each([each for each in await find() if spare is None or each[0] in paths], one, _AT_ONCE)
        if recorded:
            await installed.patch_status({status.finalizer_entry(resource, finalizer)[0]: None})

    paths = {path for path, _ in await find()}
    title = f"remove the finalizer {finalizer} from {len(paths)} {resource}, with no clean-up"
    targets = frozenset(f"{finalizer} {each}" for each in ([resource] if spare is None else paths))
    return Step(title, len(paths), run, targets=targets)


async def unwanted_grants(api: Api, keep: Collection[str]) -> list[Json]:
    """Of a copy, only the finalizer is ours."""
    return [
        obj
        async for obj in api.items(ROLE_BINDINGS.path())
        if key_of(obj)[1] not in keep
        and (scope_of(obj) or (is_copy(obj) and install.GRANT_FINALIZER in obj["metadata"].get("finalizers", ())))
    ]


async def revoke_grants(api: Api, keep: set[str], spare: Collection[tuple[str, str]] = ()) -> list[Step]:
    async def find() -> list[Json]:
        return [obj for obj in await unwanted_grants(api, keep) if key_of(obj) not in spare]

    async def run(advance: Advance) -> None:
        async def one(obj: Json) -> None:
            await _change_latest(api, ROLE_BINDINGS.path(*key_of(obj)), obj, partial(revoke, api), accept=JSON)
            advance()

        await for_each([obj for obj in await find() if key_of(obj)[1] in names], one, _AT_ONCE)

    found = await find()
    names = frozenset(key_of(obj)[1] for obj in found)
    scopes = ", ".join(sorted({name.split(":")[1] for name in names}))
    return (
        [Step(f"revoke {len(found)} RoleBindings, of scope {scopes}", len(found), run, targets=names)] if found else []
    )


async def delete_ours(installed: Installed, kinds: Iterable[Kind], keep: Iterable[tuple[str, ...]] = ()) -> list[Step]:
    steps, seen = [], set()
    for kind in kinds:
        for obj in await installed.list_if_served(kind, _OURS):
            if obj["metadata"]["uid"] in seen:  # under another version
                continue
            seen.add(obj["metadata"]["uid"])
            # Elsewhere, what has our label belongs to an install of `manifests --namespaced`.
            here = key_of(obj)[0] in ("", installed.system_ns) or key_of(obj)[1] in _ELSEWHERE
            if here and is_ours(obj) and (kind.kind, *key_of(obj)) not in keep:
                steps.append(deletion(installed.api, kind, obj))
    return steps


async def delete_ca_maps(installed: Installed, keep: Collection[str]) -> list[Step]:
    found = await installed.list_if_served(CONFIG_MAPS, {"fieldSelector": f"metadata.name={install.CA_MAP}"})
    return [deletion(installed.api, CONFIG_MAPS, obj) for obj in found if is_ours(obj) and key_of(obj)[0] not in keep]


async def delete_shard_maps(installed: Installed, keep: Collection[str]) -> list[Step]:
    found = installed.api.items(CONFIG_MAPS.path(installed.system_ns), _OURS, METADATA_LIST)
    return [
        deletion(installed.api, CONFIG_MAPS, obj)
        async for obj in found
        if (name := key_of(obj)[1]).startswith(install.SHARD_MAP_PREFIX) and name not in keep
    ]


def is_ours(obj: Json) -> bool:
    meta = obj["metadata"]
    return install.LABELS.items() <= meta.get("labels", {}).items() and key_of(obj)[1].startswith("nsgate")


def deletion(api: Api, kind: Kind, obj: Json) -> Step:
    async def run(_: Advance) -> None:
        await api.delete(kind.path(*key_of(obj)), obj["metadata"]["uid"])

    return Step(
        f"delete {kind.kind} {'/'.join(filter(None, key_of(obj)))}", 1, run, targets=frozenset([obj["metadata"]["uid"]])
    )
