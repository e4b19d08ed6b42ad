"""Checks for leftovers: nsgate's processes, labels (tags), RoleBindings (grants), finalizers and stuck namespaces."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.reading.terminating import deletion_blockers
from nsgate.admin.removal.finalizers import plan_stray_finalizers
from nsgate.admin.removal.objects import is_ours
from nsgate.admin.status.findings import RUN_PRUNE, Finding
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.kinds import CLUSTER_ROLE_BINDINGS, DEPLOYMENTS, NAMESPACES, REGISTRATIONS, ROLE_BINDINGS
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install, needs, status
from nsgate.core.model.grants import is_copy, scope_of
from nsgate.core.runtime.registered import registered
from nsgate.deploy.render.manifests import processes

_STUCK_AFTER = timedelta(minutes=1)
_MAX_DETAILED = 20  # how many terminating namespaces have their objects listed, and how many become Findings


async def check_unused_parts(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names nsgate's processes that the config no longer needs. `kubectl apply` leaves them running, with rights."""
    api = snapshot.installed.api
    config = snapshot.written.config
    unused = []
    for process in sorted({"controller", "decorator", "proxy", "webhook"} - set(processes(config))):
        name = install.process_name(process)
        for kind, namespace in ((DEPLOYMENTS, snapshot.installed.system_ns), (CLUSTER_ROLE_BINDINGS, "")):
            stored = await api.get(kind.path(namespace, name), accept=METADATA)
            if stored and is_ours(stored):
                unused.append(f"{kind.kind} {name}")
    if not needs.needs_webhook(config):
        for kind in REGISTRATIONS:
            unused += [f"{kind.kind} {obj['metadata']['name']}" for obj in await registered(api, kind) if is_ours(obj)]
    if unused:
        yield Finding(f"the install has parts that no scope uses: {', '.join(unused)}", RUN_PRUNE)


async def check_stray_finalizers(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for step in await plan_stray_finalizers(snapshot):
        problem = "parents outside a scope still hold a decorator's finalizer"
        yield Finding(problem, f"`nsgate prune` would {step.title}")


async def check_removed_scopes_and_tags(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Says what is left of the scopes and the tags that the config no longer has."""
    stored = snapshot.status
    config = snapshot.config
    # A key of the status that belongs to a scope has the form PREFIX.SCOPE.
    granted_in: dict[str, set[str]] = {key.partition(".")[2]: set() for key in stored.orphans(config.by_name)}
    for binding in await _role_bindings(snapshot):
        scope = scope_of(binding)
        if scope and scope not in config.by_name:
            granted_in.setdefault(scope, set()).add(binding["metadata"]["namespace"])

    for scope, namespaces in sorted(granted_in.items()):
        viewers = stored.former_viewers(scope)
        draining = stored.draining(scope)
        effects = []
        if namespaces:
            effects.append(f"its grants stay in {first_few(namespaces)}, whatever their labels")
        if viewers:
            effects.append(f"its viewers are cut off: {first_few(viewers)}")
        if draining:
            effects.append(f"drains stand still in {first_few(draining)}")
        if effects:
            yield Finding(f"scope {scope} was removed: {'; '.join(effects)}", f"restore it, or {RUN_PRUNE}")

    old_tags = [f"{tag} on {resource}" for resource, tag in stored.tags() - status.tags_of(config)]
    if old_tags:
        yield Finding(f"objects still have tags that the config no longer has: {first_few(old_tags)}", RUN_PRUNE)


async def copied_grants(snapshot: Snapshot) -> list[str]:
    """Returns a warning if someone has copied a grant into another namespace, as a restore from a backup does."""
    copies = ["/".join(key_of(binding)) for binding in await _role_bindings(snapshot) if is_copy(binding)]
    if not copies:
        return []
    return [f"copies of grants give their rights whatever the label says, and are left alone: {first_few(copies)}"]


async def terminating_namespaces(snapshot: Snapshot) -> tuple[list[Json], list[Finding]]:
    """Returns a row for each served namespace whose deletion is held up, and a Finding for each that is stuck."""
    if not snapshot.terminating:
        return [], []
    served = {binding["metadata"]["namespace"] for binding in await _role_bindings(snapshot) if scope_of(binding)}
    for scope in snapshot.config.scopes:
        served |= snapshot.members(scope)

    rows: list[Json] = []
    findings = []
    for name in sorted(served.intersection(snapshot.terminating)):
        namespace = await snapshot.installed.api.get(NAMESPACES.path(name=name))
        if not namespace:
            continue
        since = namespace["metadata"]["deletionTimestamp"]
        blockers = await deletion_blockers(snapshot, namespace, name_objects=len(rows) < _MAX_DETAILED)
        if not blockers:
            continue
        rows.append({"terminating": name, "since": since, "heldBy": blockers})
        if datetime.now(UTC) - datetime.fromisoformat(since) > _STUCK_AFTER:
            problem = f"namespace {name} is stuck in Terminating, held by {'; '.join(blockers)}"
            fix = "let the finalizer's operator run there, or clean up by hand and remove the finalizer"
            findings.append(Finding(problem, fix))
    return rows, findings[:_MAX_DETAILED]


async def _role_bindings(snapshot: Snapshot) -> list[Json]:
    """Lists all RoleBindings, unless the keeper has never made a grant."""
    if status.GRANTED not in snapshot.status.data:
        return []
    return [binding async for binding in snapshot.installed.api.items(ROLE_BINDINGS.path())]
