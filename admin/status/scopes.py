"""The checks of `nsgate status` that compare each scope with the cluster.

They find missing roles, ServiceAccounts and resources, edits and releases that wait for a person, and objects that an
opt-out would harm.
"""

import time
from collections.abc import AsyncIterator, Iterator, Set
from datetime import UTC, datetime

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import Finding
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.kinds import CLUSTER_ROLES, SERVICE_ACCOUNTS, SERVICES, Kind, built_in
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import brake, needs
from nsgate.core.model.grants import finalizer_globs, listed_finalizers

_MAX_WORKLOAD_FINDINGS = 20
# The kinds that select Pods. The first two have a plain map as their selector, and the others have `matchLabels`.
_WITH_MUTABLE_SELECTOR = (SERVICES, built_in("v1", "ReplicationController"))
_WITH_IMMUTABLE_SELECTOR = (
    *(built_in("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    built_in("batch/v1", "Job"),
)


async def check_roles_and_accounts_exist(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the scopes' missing ClusterRoles and ServiceAccounts. Kubernetes binds missing ones without an error."""
    for scope in snapshot.config.scopes:
        paths = {}
        for grant in scope.grants:
            paths[f"ClusterRole {grant.cluster_role}"] = CLUSTER_ROLES.path(name=grant.cluster_role)
        granted_accounts = [grant.service_account for grant in scope.grants]
        for account in (*granted_accounts, *scope.viewers):
            paths[f"ServiceAccount {account}"] = SERVICE_ACCOUNTS.path(*account.split("/"))
        for title, path in paths.items():
            if not await snapshot.installed.api.get(path, accept=METADATA):
                problem = f"scope {scope.name} names {title}, which does not exist"
                yield Finding(problem, "create it, or correct the config")


async def check_resources_are_served(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for resource in sorted(snapshot.config.required):
        try:
            await snapshot.discovery.find(resource)
        except NotServed as error:
            yield Finding(str(error), "install its CRD, mark it `optional: true`, or correct the config")


async def check_held_changes(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for name in snapshot.config.by_name:
        change = snapshot.status.change(name)
        if change and change.held:
            yield Finding(
                f"scope {name}: the brake holds an edit by which {change}",
                f"undo it, or check it with `nsgate plan` and run `nsgate confirm {name}`",
            )


def recent_large_changes(snapshot: Snapshot) -> Iterator[str]:
    """Yields a warning for each recent edit that has moved much of a scope. It may be intended, so it is no error."""
    for name in snapshot.config.by_name:
        change = snapshot.status.change(name)
        if change and not change.held and time.time() < change.at + brake.NOTICE_SECONDS:
            yield f"scope {name}: by one edit at {datetime.fromtimestamp(change.at, UTC):%H:%M:%S} UTC, {change}"


async def check_unfinished_releases(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for name in snapshot.config.by_name:
        replacing = snapshot.status.replacing(name)
        if replacing:
            yield Finding(
                f"scope {name}: the release of {replacing.namespace} is not finished, "
                "and until then the proxy turns the operator's Pods away",
                f"unless it is still running, run `nsgate release {name} {replacing.namespace}` again",
            )


async def check_unseen_finalizers(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the objects whose finalizers a drain should wait for, but cannot, as the keeper does not read the kind."""
    for scope in snapshot.config.scopes:
        if not finalizer_globs(scope):
            continue
        served = snapshot.members(scope) | snapshot.recorded_namespaces(scope)
        for resource in needs.kinds_unread(scope):
            names = []
            async for meta in snapshot.list_metadata(resource):
                if meta["namespace"] in served and listed_finalizers(scope, meta.get("finalizers") or ()):
                    names.append(f"{meta['namespace']}/{meta['name']}")
            if names:
                yield Finding(
                    f"scope {scope.name}: an opt-out would not wait for the operator's finalizers on {resource}, "
                    f"which the keeper does not read: {first_few(names)}",
                    f"give the entry {resource} under the scope's resources the key `finalizers: true`",
                )


async def check_workload_selectors(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the workloads and Services that select Pods by a tag, as when an operator copies its object's labels."""
    tag_keys = {scope.tag.key for scope in snapshot.config.scopes if scope.tagged and not scope.tag.borrowed}
    if not tag_keys:
        return
    findings = []
    for kind in (*_WITH_IMMUTABLE_SELECTOR, *_WITH_MUTABLE_SELECTOR):
        async for workload in snapshot.installed.api.items(kind.path()):
            finding = _selector_finding(kind, workload, tag_keys)
            if finding:
                findings.append(finding)
    for finding in findings[:_MAX_WORKLOAD_FINDINGS]:
        yield finding
    unshown = len(findings) - _MAX_WORKLOAD_FINDINGS
    if unshown > 0:
        yield Finding(f"{unshown} more workloads select by a tag", "mend those above, and run this again")


def _selector_finding(kind: Kind, workload: Json, tag_keys: Set[str]) -> Finding | None:
    selector = workload["spec"].get("selector") or {}
    if kind in _WITH_MUTABLE_SELECTOR:
        fix = "remove it from the selector"
    else:
        selector = selector.get("matchLabels") or {}
        fix = "delete it with --cascade=orphan, to be made anew"
    selected_tags = tag_keys & selector.keys()
    owner_kinds = [owner["kind"] for owner in workload["metadata"].get("ownerReferences", ())]
    if not selected_tags or "Deployment" in owner_kinds:  # a Deployment's finding covers its ReplicaSets
        return None
    name = "/".join(key_of(workload))
    return Finding(
        f"{kind.kind} {name} selects by the tag {first_few(selected_tags)}, and would lose its Pods at opt-out",
        f"{fix}; if a controller copies its parent's labels there, tell it to leave the tag out",
    )
