"""What an edit, a removal or another controller has left behind in the cluster."""

import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import Finding
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import NAMESPACES, ROLE_BINDINGS, built_in
from nsgate.core.kube.terminating import remains_of
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import brake, status
from nsgate.core.model.grants import is_copy, scope_of
from nsgate.core.model.install import GRANT_FINALIZER

_STUCK = timedelta(minutes=1)
_NAMED = 20  # namespaces whose objects are looked up, and workloads that get a finding of their own
_MUTABLE = (built_in("v1", "Service"), built_in("v1", "ReplicationController"))
_IMMUTABLE = (
    *(built_in("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    built_in("batch/v1", "Job"),
)


async def held_changes(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for name in snapshot.config.by_name:
        if (change := snapshot.status.change(name)) and change.held:
            yield Finding(
                f"scope {name}: the brake holds an edit by which {change}",
                f"undo it, or check it with `nsgate plan` and run `nsgate confirm {name}`",
            )


async def unfinished_releases(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for name in snapshot.config.by_name:
        if replacing := snapshot.status.replacing(name):
            yield Finding(
                f"scope {name}: the release of {replacing.namespace} is not finished, "
                "and until then the proxy turns the operator's Pods away",
                f"unless it is still running, run `nsgate release {name} {replacing.namespace}` again",
            )


async def warnings(snapshot: Snapshot) -> AsyncIterator[str]:
    """What may well be meant."""
    for name in snapshot.config.by_name:
        change = snapshot.status.change(name)
        if change and not change.held and time.time() < change.at + brake.NOTICE_SECONDS:
            yield f"scope {name}: by one edit at {datetime.fromtimestamp(change.at, UTC):%H:%M:%S} UTC, {change}"
    if copies := ["/".join(key_of(obj)) for obj in await _bindings(snapshot) if is_copy(obj)]:
        yield f"copies of grants give their rights whatever the label says, and are left alone: {first_few(copies)}"


async def _bindings(snapshot: Snapshot) -> list[Json]:
    if status.GRANTED not in snapshot.status.data:
        return []
    return [obj async for obj in snapshot.installed.api.items(ROLE_BINDINGS.path())]


async def leftovers(snapshot: Snapshot) -> AsyncIterator[Finding]:
    stored, config = snapshot.status, snapshot.config
    granted: dict[str, set[str]] = {key.partition(".")[2]: set() for key in stored.orphans(config.by_name)}
    for obj in await _bindings(snapshot):
        if (scope := scope_of(obj)) and scope not in config.by_name:
            granted.setdefault(scope, set()).add(key_of(obj)[0])
    for scope, namespaces in sorted(granted.items()):
        effects = [f"its grants stay in {first_few(namespaces)}, whatever their labels"] if namespaces else []
        if viewers := stored.former_viewers(scope):
            effects.append(f"its viewers are cut off: {first_few(viewers)}")
        if draining := stored.draining(scope):
            effects.append(f"drains stand still in {first_few(draining)}")
        if effects:
            yield Finding(f"scope {scope} was removed: {'; '.join(effects)}", "restore it, or run `nsgate prune`")
    if tags := [f"{tag} on {resource}" for resource, tag in stored.tags() - status.tags_of(config)]:
        yield Finding(f"tags that the config no longer has stay: {first_few(tags)}", "run `nsgate prune`")


async def selecting_tags(snapshot: Snapshot) -> AsyncIterator[Finding]:
    keys = {scope.tag.key for scope in snapshot.config.scopes if scope.tagged and not scope.tag.borrowed}
    found = []
    for kind in (*_IMMUTABLE, *_MUTABLE) if keys else ():
        async for obj in snapshot.installed.api.items(kind.path()):
            selector = obj["spec"].get("selector") or {}
            if kind in _IMMUTABLE:
                selector = selector.get("matchLabels") or {}
            owners = [each["kind"] for each in obj["metadata"].get("ownerReferences", ())]
            if (tags := keys & selector.keys()) and "Deployment" not in owners:
                found.append((kind, "/".join(key_of(obj)), first_few(tags)))
    for kind, name, tag in found[:_NAMED]:
        fix = "remove it from the selector" if kind in _MUTABLE else "delete it with --cascade=orphan, to be made anew"
        yield Finding(
            f"{kind.kind} {name} selects by the tag {tag}, and would lose its Pods at opt-out",
            f"{fix}; if a controller copies its parent's labels there, tell it to leave the tag out",
        )
    if found[_NAMED:]:
        yield Finding(f"{len(found) - _NAMED} more workloads select by a tag", "mend those above, and run this again")


async def stuck_namespaces(snapshot: Snapshot) -> tuple[list[Json], list[Finding]]:
    """Members, and namespaces with grants, that are being deleted and that something holds."""
    ours = {key_of(obj)[0] for obj in await _bindings(snapshot) if scope_of(obj)} if snapshot.terminating else set()
    ours.update(*(snapshot.members(scope) for scope in snapshot.config.scopes))
    rows: list[Json] = []
    stuck = []
    for name in sorted(ours.intersection(snapshot.terminating)):
        if not (namespace := await snapshot.installed.api.get(NAMESPACES.path(name=name))):
            continue
        since = namespace["metadata"]["deletionTimestamp"]
        if holders := await holding(snapshot, namespace, named=len(rows) < _NAMED):
            rows.append({"terminating": name, "since": since, "heldBy": holders})
            if datetime.now(UTC) - datetime.fromisoformat(since) > _STUCK:
                stuck.append(f"namespace {name} is stuck in Terminating, held by {'; '.join(holders)}")
    fix = "let the finalizer's operator run there, or clean up by hand and remove the finalizer"
    return rows, [Finding(each, fix) for each in stuck[:_NAMED]]


async def holding(snapshot: Snapshot, namespace: Json, *, named: bool = True) -> list[str]:
    """What keeps a namespace that is being deleted. Our grants count only if nothing else does."""
    name, remains = namespace["metadata"]["name"], remains_of(namespace)
    holders = [f"namespaces/{name}: {each}" for each in namespace["metadata"].get("finalizers", ())]
    if not remains:
        return holders
    finalizers = [each for each in remains.finalizers if each != GRANT_FINALIZER]
    objects = [
        f"{resource}/{meta['name']}: {', '.join(meta['finalizers'])}"
        for resource in (remains.resources if named and finalizers else ())
        async for meta in snapshot.objects(resource, name)
        if {*meta.get("finalizers", ())} - {GRANT_FINALIZER}
    ]
    return [*holders, *(objects[:5] or finalizers), *remains.failures] or remains.finalizers
