"""The answers of `nsgate status` and `explain`, as plain data."""

from contextlib import suppress

from nsgate.admin.explain.targets import find_target, in_no_scope
from nsgate.admin.reading.shards import ShardSet, read_shards, shard_problems
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status import hazards
from nsgate.admin.status.diagnose import certificate_expiry, diagnose
from nsgate.admin.status.findings import Finding
from nsgate.admin.status.viewers import viewers
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.kinds import CLUSTER_ROLES, NAMESPACES, ROLE_BINDINGS
from nsgate.core.model.drain import ways_on
from nsgate.core.model.grants import Binding, wanted_bindings
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import UNNAMED, Draining
from nsgate.core.runtime.blockers import Blockers
from nsgate.core.sharding.assignment import pod_of


async def status_report(snapshot: Snapshot) -> Json:
    findings, scopes, draining = await diagnose(snapshot), [], []
    for scope in snapshot.config.scopes:
        entries = snapshot.status.draining(scope.name)
        row: Json = {"scope": scope.name, "members": len(snapshot.members(scope)), "draining": len(entries)}
        try:
            counts = await snapshot.count(scope)
            scopes.append({**row, "tagged": counts["tagged"], "pending": counts["pending"]})
        except Problem as error:
            scopes.append({**row, "tagged": None, "pending": None})
            findings.append(
                Finding(f"cannot count the objects of scope {scope.name}: {error}", "run this as a cluster admin")
            )
        draining += [
            {
                "scope": scope.name,
                "namespace": name,
                "since": entry.since,
                "waitingFor": entry.waiting_for,
                "toGoOn": _ways_on(snapshot, scope, name, entry),
            }
            for name, entry in entries.items()
        ]
    expiry, clusters = None, []
    with suppress(Problem):  # `diagnose` has said that Secrets cannot be read
        expiry, clusters = await certificate_expiry(snapshot), await snapshot.installed.clusters(snapshot.config)
    findings += [
        Finding(f"cluster {each['name']}: {each['problem']}", "see docs/clusters.md")
        for each in clusters
        if each["problem"]
    ]
    terminating: list[Json] = []
    warnings: list[str] = []
    try:
        terminating, stuck = await hazards.stuck_namespaces(snapshot)
        findings, warnings = findings + stuck, [each async for each in hazards.warnings(snapshot)]
    except Problem as error:
        findings.append(Finding(f"cannot check for stuck namespaces: {error}", "run this as a cluster admin"))
    watching: list[Json] = []
    try:
        watching, absent, unconfined = await viewers(snapshot)
        findings, warnings = findings + absent, warnings + unconfined
    except Problem as error:
        findings.append(Finding(f"cannot check the viewers: {error}", "run this as a cluster admin"))
    shards: list[ShardSet] = []
    try:
        shards = await read_shards(snapshot.installed, snapshot.config)
        findings += shard_problems(shards)
    except Problem as error:
        findings.append(Finding(f"cannot check the shards: {error}", "run this as a cluster admin"))
    return {
        "scopes": scopes,
        "draining": draining,
        "terminating": terminating,
        "viewers": watching,
        "replicas": [row for each in shards for row in each.replicas()],
        "moves": [row for each in shards for row in each.moves()],
        "clusters": clusters,
        "warnings": warnings,
        "certificateExpires": expiry and expiry.isoformat(),
        "problems": [each._asdict() for each in findings],
    }


async def explain(snapshot: Snapshot, namespace: str, target: str | None) -> list[Json]:
    snapshot.labels(namespace)
    scopes, meta, resource = list(snapshot.config.scopes), None, ""
    if target:
        known = {listed.name for scope in scopes for listed in scope.resources}
        target_found = await find_target(snapshot.discovery, snapshot.installed.api, namespace, target, known)
        if not target_found:
            return [in_no_scope(target)]
        resource, meta = target_found
        scopes = [scope for scope in scopes if resource in (*scope.tagged, *scope.namespaced)]
    rows, api, holders = [], snapshot.installed.api, []
    if namespace in snapshot.terminating and (found := await api.get(NAMESPACES.path(name=namespace))):
        holders = await hazards.holding(snapshot, found)
    shards = await read_shards(snapshot.installed, snapshot.config)
    for scope in scopes:
        why = snapshot.reasons_not_member(scope, namespace)
        member, draining = not why, snapshot.status.draining(scope.name).get(namespace)
        served = member or namespace in snapshot.status.held.get(scope.name, ())
        why = why or [f"the namespace {_rule(scope)}"]
        if snapshot.is_held_back(scope.name, namespace):
            why.append(f"an edit by which it {'leaves' if member else 'joins'} waits for `nsgate confirm {scope.name}`")
        if draining:
            waiting = await _waiting_for(snapshot, scope, namespace, draining)
            why.append(f"it is draining, and waits for {'; '.join(waiting) or 'the keeper'}")
            if ways := _ways_on(snapshot, scope, namespace, draining):
                why.append(f"to go on, {ways}")
        if holders and (member or served):
            why.append(f"it is being deleted, and is held by {'; '.join(holders)}")
        if meta and resource in scope.tagged:
            labels = meta.get("labels") or {}
            if scope.tag.is_on(labels):
                why.append(
                    f"the object has the tag {scope.tag}" + ("" if served else ", which the keeper has yet to remove")
                )
            elif served:
                due = scope.tag.is_missing_from(labels)
                why.append(
                    f"the object lacks the tag {scope.tag}" if due else f"its label {scope.tag.key} has another value"
                )
                served = False
            subject = f"{resource} {namespace}/{meta['name']}"
            why += [each.message for each in snapshot.status.problems() if each.subject == subject]
        for binding in wanted_bindings(scope, snapshot.installed.system_ns) if member else ():
            if not await snapshot.installed.api.get(ROLE_BINDINGS.path(namespace, binding.name)):
                why.append(
                    f"but its RoleBinding {binding.name} is missing: {await _cause(snapshot, namespace, binding)}"
                )
        for each in shards if served else ():
            if (holder := each.holders.get(namespace)) and (
                each.process != "proxy" or each.name.startswith(f"{scope.name}.")
            ):
                why.append(f"among the shards of {each.name} it is with {pod_of(holder)}")
        rows.append({"scope": scope.name, "served": served, "why": why})
    return rows


def _ways_on(snapshot: Snapshot, scope: Scope, namespace: str, entry: Draining) -> str | None:
    if not entry.waiting_for:
        return None
    return ways_on(scope, namespace, holds_objects=entry.holds_objects, terminating=namespace in snapshot.terminating)


async def _waiting_for(snapshot: Snapshot, scope: Scope, namespace: str, entry: Draining) -> list[str]:
    """What a drain waits for. Where the status had no room to name that, this looks for itself."""
    if entry.waiting_for != [UNNAMED]:
        return entry.waiting_for
    blockers = Blockers(snapshot.installed.api, snapshot.discovery, scope, namespace)
    if entry.holds_objects:
        return await blockers.own_objects(granted=True)
    return await blockers.clean_ups(terminating=namespace in snapshot.terminating, untagged=False)


async def _cause(snapshot: Snapshot, namespace: str, binding: Binding) -> str:
    if namespace in snapshot.terminating:
        return "none can be created in a namespace that is being deleted"
    if not await snapshot.installed.api.get(CLUSTER_ROLES.path(name=binding.role), accept=METADATA):
        return f"ClusterRole {binding.role} does not exist"
    reports = (each.message for each in snapshot.status.problems() if (each.type, each.subject) == ("Grant", namespace))
    return next(reports, "the keeper has yet to create it")


def _rule(scope: Scope) -> str:
    """What a member does, as the end of a sentence that begins with "the namespace"."""
    given = scope.namespaces
    parts = [
        ",".join(map(str, given.selector)),
        "namespaces.names" if given.names else "",
        f"the live list {given.from_config_map}" if given.from_config_map else "",
    ]
    facts = [f"matches {' and '.join(filter(None, parts))}"] if any(parts) else []
    if given.holding:
        facts.append(f"holds {given.held_kinds}, or did a moment ago")
    return ", and ".join(facts)
