"""Builds the answer of `nsgate status`, in the form that `-o json` prints."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nsgate.admin.cluster import list_clusters
from nsgate.admin.reading.drains import advice_on_drain
from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.shards import read_shards
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status import leftovers, scopes, shards
from nsgate.admin.status.certificates import certificate_expiry
from nsgate.admin.status.diagnose import diagnose
from nsgate.admin.status.findings import RUN_AS_ADMIN, Finding
from nsgate.admin.status.viewers import check_viewers
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.model.scope import Scope


async def status_report(installed: Installed) -> Json:
    """Builds the report. A part that cannot be read stays empty, and the other parts are still filled in."""
    snapshot = await Snapshot.take(installed)
    findings = await diagnose(snapshot)
    report: Json = {
        "scopes": [],
        "draining": [],
        "terminating": [],
        "viewers": [],
        "replicas": [],
        "moves": [],
        "clusters": [],
        "warnings": [],
        "certificateExpires": None,
    }

    for scope in snapshot.config.scopes:
        report["scopes"].append(await _scope_row(snapshot, scope, findings))
        report["draining"] += _drain_rows(snapshot, scope)

    with suppress(Problem):  # if the certificate's Secret cannot be read, `diagnose` has already reported that
        expiry = await certificate_expiry(snapshot)
        report["certificateExpires"] = expiry.isoformat() if expiry else None

    try:
        report["clusters"] = await list_clusters(installed, snapshot.config)
    except Problem as error:
        if snapshot.config.clusters.enabled:
            findings.append(Finding(f"cannot list the other clusters: {error}", RUN_AS_ADMIN))
    for cluster in report["clusters"]:
        if cluster["problem"]:
            findings.append(
                Finding(f"cluster {cluster['name']}: {cluster['problem']}", "see docs/reference/clusters.md")
            )

    with _failure_as_finding("check for stuck namespaces", findings):
        report["terminating"], stuck = await leftovers.terminating_namespaces(snapshot)
        copies = await leftovers.copied_grants(snapshot)
        findings += stuck
        report["warnings"] += [*scopes.recent_large_changes(snapshot), *copies]

    with _failure_as_finding("check the viewers", findings):
        report["viewers"], viewer_findings, viewer_warnings = await check_viewers(snapshot)
        findings += viewer_findings
        report["warnings"] += viewer_warnings

    with _failure_as_finding("check the shards", findings):
        shard_sets = await read_shards(installed, snapshot.config)
        findings += shards.check_shards(shard_sets)
        for shard_set in shard_sets:
            report["replicas"] += shards.replica_rows(shard_set)
            report["moves"] += shards.move_rows(shard_set)

    report["problems"] = [finding._asdict() for finding in findings]
    return report


@contextmanager
def _failure_as_finding(task: str, findings: list[Finding]) -> Iterator[None]:
    """Ends the block at a Problem, such as a missing right, and adds that Problem to `findings`."""
    try:
        yield
    except Problem as error:
        findings.append(Finding(f"cannot {task}: {error}", RUN_AS_ADMIN))


async def _scope_row(snapshot: Snapshot, scope: Scope, findings: list[Finding]) -> Json:
    row: Json = {
        "scope": scope.name,
        "members": len(snapshot.members(scope)),
        "draining": len(snapshot.status.draining(scope.name)),
        "tagged": None,
        "pending": None,
    }
    with _failure_as_finding(f"count the objects of scope {scope.name}", findings):
        row["tagged"], row["pending"] = await snapshot.count_tags(scope)
    return row


def _drain_rows(snapshot: Snapshot, scope: Scope) -> Iterator[Json]:
    for namespace, drain in snapshot.status.draining(scope.name).items():
        yield {
            "scope": scope.name,
            "namespace": namespace,
            "since": drain.since,
            "waitingFor": drain.waiting_for,
            "toGoOn": advice_on_drain(snapshot, scope, namespace, drain),
        }
