"""The answers of `nsgate status`, `explain` and `plan`, as plain data."""

from collections import defaultdict
from contextlib import suppress

from nsgate.core import resources
from nsgate.core.api import METADATA
from nsgate.core.config import Scope
from nsgate.core.documents import Json
from nsgate.core.errors import Problem, quote
from nsgate.core.grants import listed_finalizers, scope_of, wanted_bindings
from nsgate.core.kinds import NAMESPACES, ROLE_BINDINGS
from nsgate.core.mirror import key_of
from nsgate.core.status import tags_of
from nsgate.deploy.diagnose import Finding, certificate_expiry, diagnose
from nsgate.deploy.survey import Survey


async def status_report(survey: Survey) -> Json:
    findings, scopes, draining = await diagnose(survey), [], []
    for scope in survey.config.scopes:
        entries = survey.status.draining(scope.name)
        row: Json = {"scope": scope.name, "members": len(survey.members(scope)), "draining": len(entries)}
        try:
            counts = await survey.count(scope)
            scopes.append({**row, "tagged": counts["tagged"], "pending": counts["pending"]})
        except Problem as error:
            scopes.append({**row, "tagged": None, "pending": None})
            findings.append(
                Finding(f"cannot count the objects of scope {scope.name}: {error}", "run this as a cluster admin")
            )
        draining += [
            {"scope": scope.name, "namespace": name, "since": entry.since, "waitingFor": entry.waiting_for}
            for name, entry in entries.items()
        ]
    expiry, clusters = None, []
    with suppress(Problem):  # `diagnose` has said that Secrets cannot be read
        expiry, clusters = await certificate_expiry(survey), await survey.installed.clusters(survey.config)
    findings += [
        Finding(f"cluster {each['name']}: {each['problem']}", "see docs/clusters.md")
        for each in clusters
        if each["problem"]
    ]
    return {
        "scopes": scopes,
        "draining": draining,
        "clusters": clusters,
        "certificateExpires": expiry and expiry.isoformat(),
        "problems": [each._asdict() for each in findings],
    }


async def explain(survey: Survey, namespace: str, target: str | None) -> list[Json]:
    survey.labels(namespace)
    scopes, meta, resource = list(survey.config.scopes), None, ""
    if target:
        word, _, name = target.partition("/")
        if not name:
            raise Problem(f"{quote(target)} is not KIND/NAME")
        known = {each.name for scope in scopes for each in scope.resources}
        if not (resource := resources.lookup(word, known) or ""):
            return [{"scope": None, "served": False, "why": [f"no scope lists {word} among its resources"]}]
        kind = await survey.discovery.find(resource)
        if not (obj := await survey.installed.api.get(kind.path(namespace, name), accept=METADATA)):
            raise Problem(f"there is no {resource} {quote(name)} in namespace {namespace}")
        scopes, meta = [scope for scope in scopes if resource in (*scope.tagged, *scope.namespaced)], obj["metadata"]
    rows = []
    for scope in scopes:
        why = survey.objections(scope, namespace)
        member, draining = not why, survey.status.draining(scope.name).get(namespace)
        served = member or namespace in survey.status.held.get(scope.name, ())
        why = why or [f"the namespace matches {_rule(scope)}"]
        if draining:
            why.append(f"it is draining, and waits for {'; '.join(draining.waiting_for) or 'the keeper'}")
        if meta and resource in scope.tagged:
            labels = meta.get("labels") or {}
            if scope.tag.is_on(labels):
                why.append(
                    f"the object has the tag {scope.tag}" + ("" if served else ", which the keeper has yet to remove")
                )
            elif served:
                due = scope.tag.is_due(labels)
                why.append(
                    f"the object lacks the tag {scope.tag}" if due else f"its label {scope.tag.key} has another value"
                )
                served = False
            why += [each for each in survey.status.problems() if f" {resource} {namespace}/{meta['name']}:" in each]
        for binding in wanted_bindings(scope, survey.installed.home) if member else ():
            if not await survey.installed.api.get(ROLE_BINDINGS.path(namespace, binding.name)):
                why.append(f"but its RoleBinding {binding.name} is missing; see `nsgate status`")
        rows.append({"scope": scope.name, "served": served, "why": why})
    return rows


def _rule(scope: Scope) -> str:
    given = scope.namespaces
    parts = [",".join(map(str, given.selector)), given.names and "namespaces.names"]
    return " and ".join(
        str(each) for each in (*parts, given.from_config_map and f"the live list {given.from_config_map}") if each
    )


async def plan(now: Survey, then: Survey) -> list[Json]:
    """What the keeper would do to get from what is stored to `then`."""
    found: defaultdict[tuple[str, str, str, str], int] = defaultdict(int)
    bindings = {key_of(obj): scope_of(obj) async for obj in now.installed.api.items(ROLE_BINDINGS.path())}
    for scope in filter(then.is_decided, then.config.scopes):
        members, before = then.members(scope), now.config.by_name.get(scope.name)
        leaving = {*(now.members(before) if before else ()), *now.status.held.get(scope.name, ())} - members
        draining: set[str] = set()
        actions: list[tuple[str, str, str]] = []
        for resource in (*scope.tagged, *scope.namespaced):
            tagged = resource in scope.tagged
            for place in [""] if tagged else sorted(leaving):
                async for meta in then.objects(resource, place):
                    where, finalizers, labels = (
                        meta["namespace"],
                        meta.get("finalizers") or [],
                        meta.get("labels") or {},
                    )
                    if tagged and (correction := scope.tag.correction(labels, member=where in members, held=False)):
                        actions.append((correction, where, resource))
                    if where in leaving and (not tagged or scope.tag.is_on(labels)):
                        waited = listed_finalizers(scope, finalizers)
                        draining.update([where] if waited else ())
                        actions += [
                            ("wait for" if each in waited else "strand", where, f"{each} on {resource}")
                            for each in finalizers
                        ]
        ours = scope.decorator_finalizers
        for where in sorted(leaving) if ours else ():
            found_there = await now.installed.api.get(NAMESPACES.path(name=where), accept=METADATA) or {"metadata": {}}
            for each in ours.intersection(found_there["metadata"].get("finalizers", ())):
                draining.add(where)
                actions.append(("wait for", where, f"{each} on namespaces"))
        wanted = {(name, each.name) for each in wanted_bindings(scope, now.installed.home) for name in members}
        stored = {key for key, owner in bindings.items() if owner == scope.name}
        actions += [("grant", *key) for key in wanted - stored] + [("revoke", *key) for key in stored - wanted]
        for action, where, what in actions:
            later = " after the drain" if where in draining and action in ("untag", "revoke") else ""
            found[scope.name, where, action + later, what] += 1
    for scope in now.config.scopes:
        for resource in scope.tagged:
            if (resource, scope.tag) not in tags_of(then.config):
                async for meta in now.objects(resource):
                    if scope.tag.is_on(meta.get("labels") or {}):
                        found[scope.name, meta["namespace"], "untag at prune", resource] += 1
                        for each in meta.get("finalizers") or ():
                            found[scope.name, meta["namespace"], "strand", f"{each} on {resource}"] += 1
    for (where, name), owner in bindings.items():
        if owner in now.config.by_name.keys() - then.config.by_name.keys():
            found[str(owner), where, "revoke at prune", name] += 1
    columns = ("scope", "namespace", "action", "what", "count")
    return [dict(zip(columns, (*key, count), strict=True)) for key, count in sorted(found.items())]
