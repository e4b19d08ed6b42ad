"""The steps of `nsgate prune` and `nsgate uninstall`.

Each plan is worked out from what is stored, and the record of a tag goes only after the tag. So a run that
was cut short can simply be repeated.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from nsgate.core import install, status
from nsgate.core.api import METADATA, METADATA_LIST, Api, ApiError
from nsgate.core.config import Config, Tag
from nsgate.core.discovery import Discovery, NotServed
from nsgate.core.documents import Json
from nsgate.core.errors import Problem
from nsgate.core.grants import RBAC, scope_of, wanted_bindings
from nsgate.core.kinds import (
    CONFIG_MAPS,
    LEASES,
    NAMESPACES,
    REGISTRATIONS,
    ROLE_BINDINGS,
    SECRETS,
    Kind,
    built_in,
)
from nsgate.core.mirror import key_of
from nsgate.core.relabel import relabel
from nsgate.core.revoke import remove_finalizer, revoke
from nsgate.core.tasks import for_each
from nsgate.deploy import engine
from nsgate.deploy.installed import Installed
from nsgate.deploy.objects import ADMISSION
from nsgate.deploy.rbac import RELATED_ROLE
from nsgate.deploy.render import render
from nsgate.deploy.survey import Survey

Advance = Callable[[], None]

_AT_ONCE = 16
_WORKLOADS = (
    built_in("apps/v1", "Deployment"),
    built_in("policy/v1", "PodDisruptionBudget"),
    built_in("v1", "Service"),
)
_BINDINGS = (built_in(f"{RBAC}/v1", "ClusterRoleBinding"), ROLE_BINDINGS)
_ROLES = (
    built_in(f"{RBAC}/v1", "ClusterRole"),
    built_in(f"{RBAC}/v1", "Role"),
    built_in("v1", "ServiceAccount"),
)
_POLICIES = (
    built_in(ADMISSION, "ValidatingAdmissionPolicyBinding"),
    built_in(ADMISSION, "ValidatingAdmissionPolicy"),
)
_CERT_MANAGER = (built_in("cert-manager.io/v1", "Certificate"), built_in("cert-manager.io/v1", "Issuer"))
_OURS = {"labelSelector": ",".join(f"{key}={value}" for key, value in install.LABELS.items())}


@dataclass(frozen=True)
class Step:
    title: str
    size: int
    run: Callable[[Advance], Awaitable[None]]
    warning: str | None = None


async def plan_prune(installed: Installed) -> list[Step]:
    await _refuse_other_home(installed)
    config, stored = await installed.config(), await installed.status()
    rendered = {(obj["kind"], *key_of(obj)) for obj in render(config, installed.home)}
    steps = await _delete(installed, engine.KINDS, keep=rendered)  # first, or they would put tags back
    for resource, tag in sorted(stored.tags() - status.tags_of(config)):
        steps.append(await _untag(installed, resource, tag, recorded=True))
    for resource, finalizer in sorted(stored.finalizers() - status.finalizers_of(config)):
        steps.append(await _release_parents(installed, resource, finalizer, recorded=True))
    steps += await plan_strays(await Survey.take(installed))
    wanted = {each.name for scope in config.scopes for each in wanted_bindings(scope, installed.home)}
    if status.GRANTED in stored.data:
        steps += await _revoke(installed.api, keep=wanted)
        if not wanted:
            forget = partial(installed.patch_status, {status.GRANTED: None})
            steps.append(Step("stop the keeper's watch on RoleBindings", 1, lambda _: forget()))
    if orphans := stored.orphans(config.by_name):
        drop = partial(installed.patch_status, dict.fromkeys(orphans))
        steps.append(Step("forget the drains of removed scopes", 1, lambda _: drop()))
    return steps + await _delete(installed, (*_WORKLOADS, *_BINDINGS, *_ROLES, *_POLICIES), keep=rendered)


async def plan_strays(survey: Survey, only: str | None = None) -> list[Step]:
    """Parents that keep a decorator's finalizer where it can no longer act, as after a drain was cut short."""
    installed, steps = survey.installed, []
    for scope in filter(survey.is_decided, survey.config.scopes):
        spare = {*survey.members(scope), *survey.status.held.get(scope.name, ())}
        spare |= survey.namespaces.keys() - {only} if only else set()
        for each in scope.decorators:
            for rule in each.controller.parents if each.finalizer else ():
                steps.append(
                    await _release_parents(installed, rule.name, str(each.finalizer), recorded=False, spare=spare)
                )
    return [step for step in steps if step.size]


async def plan_uninstall(installed: Installed, config: Config | None) -> list[Step]:
    """`config` stands in for records that are already gone."""
    api, home, stored = installed.api, installed.home, await installed.status()
    await _refuse_other_home(installed)
    configs = [config] if config else []
    with suppress(Problem):
        configs.append(await installed.config())
    tags = stored.tags().union(*map(status.tags_of, configs))
    # First whatever would put things back, or take their removal for an opt-out. A Pod outlives its
    # Deployment by some seconds, so its rights go too.
    steps = await _delete(installed, (*REGISTRATIONS, *engine.KINDS, *_CERT_MANAGER, *_WORKLOADS, *_BINDINGS))
    for resource, tag in sorted(tags):
        if (step := await _untag(installed, resource, tag, recorded=False)).size or steps:
            steps.append(step)
    steps += await _revoke(api, keep=set())  # before the finalizers, or a decorator could put them back
    for resource, finalizer in sorted(stored.finalizers().union(*map(status.finalizers_of, configs))):
        if (step := await _release_parents(installed, resource, finalizer, recorded=False)).size or steps:
            steps.append(step)
    steps += await _delete(installed, (*_ROLES, *_POLICIES, SECRETS))
    leases = [obj async for obj in api.items(LEASES.path(home), accept=METADATA_LIST)]
    prefixes = tuple(map(install.process_name, ("controller", "keeper", "decorator")))
    steps += [_deletion(api, LEASES, obj) for obj in leases if obj["metadata"]["name"].startswith(prefixes)]
    for name in (install.CONFIG_MAP, install.STATUS_MAP):
        if obj := await api.get(CONFIG_MAPS.path(home, name), accept=METADATA):
            steps.append(_deletion(api, CONFIG_MAPS, obj))
    namespace = await api.get(NAMESPACES.path(name=home))
    meta = namespace["metadata"] if namespace else {}
    if namespace and install.LABELS.items() <= meta.get("labels", {}).items() and "deletionTimestamp" not in meta:
        if foreign := await anext(_foreign_objects(api, home), None):
            steps.append(Step(f"keep Namespace {home}: it holds {foreign}", 0, _nothing))
        else:
            steps.append(_deletion(api, NAMESPACES, namespace))
    return steps


async def _nothing(_: Advance) -> None:
    pass


async def _refuse_other_home(installed: Installed) -> None:
    found = await installed.api.get(_BINDINGS[0].path(name=install.process_name("keeper")))
    for subject in (found or {}).get("subjects") or ():
        if (home := subject.get("namespace")) != installed.home:
            raise Problem(f"nsgate is installed in {home}, not {installed.home}; pass --namespace {home}")


async def _untag(installed: Installed, resource: str, tag: Tag, *, recorded: bool) -> Step:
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

    warning = f"{finalized} of them hold finalizers, which an operator that selects the tag will no longer remove"
    return Step(f"remove the tag {tag} from {count} {resource}", count, run, warning if finalized else None)


async def _remove_label(api: Api, kind: Kind, tag: Tag, advance: Advance) -> None:
    """Repeats, since the API server takes a moment to stop calling a webhook whose registration has changed."""
    failures: dict[tuple[str, str], str] = {}

    async def untag(obj: Json) -> None:
        try:
            labels = await relabel(api, kind, obj, {tag.key: None})
        except ApiError as error:
            if not error.object_missing:
                failures[key_of(obj)] = str(error)
            return
        if tag.is_on(labels):
            failures[key_of(obj)] = "a webhook puts the tag back; apply the current manifests first"
        else:
            advance()

    for pause in (0, 0.5, 2):
        await asyncio.sleep(pause)
        failures.clear()
        async for page in api.pages(kind.path(), {"labelSelector": str(tag)}, METADATA_LIST):
            await for_each(page.objects(), untag, _AT_ONCE)
        if not failures:
            return
    (namespace, name), reason = next(iter(failures.items()))
    raise Problem(f"{len(failures)} {kind.resource} keep the tag, among them {namespace}/{name}: {reason}")


async def _release_parents(
    installed: Installed, resource: str, finalizer: str, *, recorded: bool, spare: Collection[str] = ()
) -> Step:
    api = installed.api

    async def find() -> list[tuple[str, Json]]:
        try:
            kind = NAMESPACES if resource == NAMESPACES.resource else await Discovery(api).find(resource)
        except NotServed:
            return []
        everything = api.items(kind.path(), accept=METADATA_LIST)
        return [
            (kind.path(*key_of(obj)), obj)
            async for obj in everything
            if finalizer in obj["metadata"].get("finalizers", ()) and next(filter(None, key_of(obj))) not in spare
        ]

    async def run(advance: Advance) -> None:
        async def one(parent: tuple[str, Json]) -> None:
            await remove_finalizer(api, *parent, finalizer)
            advance()

        await for_each(await find(), one, _AT_ONCE)
        if recorded:
            await installed.patch_status({status.finalizer_entry(resource, finalizer)[0]: None})

    count = len(await find())
    return Step(f"remove the finalizer {finalizer} from {count} {resource}, and leave their attachments", count, run)


async def _revoke(api: Api, keep: set[str]) -> list[Step]:
    async def find() -> list[Json]:
        everything = api.items(ROLE_BINDINGS.path())
        return [obj async for obj in everything if scope_of(obj) and obj["metadata"]["name"] not in keep]

    async def run(advance: Advance) -> None:
        async def one(obj: Json) -> None:
            try:
                await revoke(api, obj)
            except ApiError as error:
                if not error.object_missing:
                    raise
            advance()

        await for_each(await find(), one, _AT_ONCE)

    found = await find()
    scopes = ", ".join(sorted({scope_of(obj) or "" for obj in found}))
    return [Step(f"revoke {len(found)} RoleBindings, of scope {scopes}", len(found), run)] if found else []


async def _delete(installed: Installed, kinds: Iterable[Kind], keep: Iterable[tuple[str, ...]] = ()) -> list[Step]:
    steps, seen = [], set()
    for kind in kinds:
        for obj in await installed.list_if_served(kind, _OURS):
            if obj["metadata"]["uid"] in seen:  # under another version
                continue
            seen.add(obj["metadata"]["uid"])
            # Elsewhere, what has our label belongs to an install of `manifests --namespaced`.
            here = key_of(obj)[0] in ("", installed.home) or key_of(obj)[1] == RELATED_ROLE
            if here and _is_ours(obj) and (kind.kind, *key_of(obj)) not in keep:
                steps.append(_deletion(installed.api, kind, obj))
    return steps


def _is_ours(obj: Json) -> bool:
    meta = obj["metadata"]
    return install.LABELS.items() <= meta.get("labels", {}).items() and key_of(obj)[1].startswith("nsgate")


def _deletion(api: Api, kind: Kind, obj: Json) -> Step:
    async def run(_: Advance) -> None:
        await api.delete(kind.path(*key_of(obj)), obj["metadata"]["uid"])

    return Step(f"delete {kind.kind} {'/'.join(filter(None, key_of(obj)))}", 1, run)


async def _foreign_objects(api: Api, home: str) -> AsyncIterator[str]:
    """What deleting the namespace would take along that neither nsgate nor Kubernetes put there."""
    groups = (await api.call("GET", "/apis"))["groups"]
    expected = {"serviceaccounts/default", "configmaps/kube-root-ca.crt", f"configmaps/{install.STATUS_MAP}"}
    for version in ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]:
        try:
            for entry in (await api.call("GET", "/api/v1" if version == "v1" else f"/apis/{version}"))["resources"]:
                if not entry["namespaced"] or not {"list", "delete"} <= {*entry["verbs"]} or entry["name"] == "events":
                    continue
                async for obj in api.items(Kind(version, "", entry["name"]).path(home), accept=METADATA_LIST):
                    name = f"{entry['name']}/{obj['metadata']['name']}"
                    made = _is_ours(obj) or obj["metadata"].get("ownerReferences") or name.startswith("leases/nsgate-")
                    if not made and name not in expected:
                        yield name
        except ApiError:
            yield f"an API that cannot be listed ({version})"
