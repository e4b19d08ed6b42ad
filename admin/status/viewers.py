"""What `nsgate status` says of each viewer, which is an operator's ServiceAccount that reads through the proxy.

The facts come from the reports that the proxies keep in a ConfigMap, and from access reviews.
"""

import time
from typing import NamedTuple

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.confinement import check_confinement, stopped_by_routes
from nsgate.admin.status.findings import Finding
from nsgate.core.base.errors import first_few
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.proxy_reports import ClientId, ProxyReport, Trouble, resource_of, viewer_key
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.confinement import may_read_everywhere

_MAX_REPORT_AGE_SECONDS = 30  # generous, as this compares two machines' clocks
# For each type of trouble that a proxy reports: the words between the viewer and the trouble's detail, and the fix.
_TROUBLES = {
    "fenced": (
        "has its writes refused in",
        "remove the cause, or if a watch never comes back, delete the operator's Pod",
    ),
    "unreadable": ("cannot be shown", "remove the cause; until then the operator works from its cache"),
    "unrepeated": (
        "has not repeated a write that the fence refused, of",
        "check those objects, and restart the operator if it has given up on them",
    ),
    "stranded": ("is no longer told of changes to", "opt the namespace in again, or delete the operator's Pod"),
}


class _Observed(NamedTuple):
    """What all proxies together have seen of one viewer."""

    is_connected: bool
    watched: list[str]  # the resources that it watches
    refused: list[str]  # its requests that got a 403
    troubles: list[Trouble]


async def check_viewers(snapshot: Snapshot) -> tuple[list[Json], list[Finding], list[str]]:
    """Returns a row for each viewer, the problems, and the warnings."""
    oldest = time.time() - _MAX_REPORT_AGE_SECONDS
    reports = await _read_reports(snapshot.installed, oldest)
    findings, warnings = await check_confinement(snapshot)
    rows = []
    for scope in snapshot.config.scopes:
        for account in scope.viewers:
            observed = _observed(reports, viewer_key(scope.name, install.account_username(account)), oldest)
            cluster_wide = await _readable_everywhere(snapshot, scope, account, observed.watched)
            rows.append(
                {
                    "scope": scope.name,
                    "viewer": account,
                    "connected": observed.is_connected,
                    "watches": observed.watched,
                    "refused": observed.refused,
                    "clusterWide": cluster_wide,
                }
            )
            findings += _findings(snapshot, scope, account, observed)
            if cluster_wide and not scope.adoption_of(account):
                warnings.append(f"viewer {account} can still read {first_few(cluster_wide)} in every namespace")
    return rows, findings, warnings


async def _read_reports(installed: Installed, oldest: float) -> list[ProxyReport]:
    """Reads the reports of the proxies that are running."""
    config_map = await installed.config_map(install.FENCE_MAP)
    if not (config_map and config_map.binary_data):
        return []
    reports = map(ProxyReport.decode, config_map.binary_data.values())
    return [report for report in reports if report and report.at > oldest and not report.stopped]


def _observed(reports: list[ProxyReport], viewer: str, oldest: float) -> _Observed:
    watched: set[str] = set()
    refused: set[str] = set()
    troubles = []
    was_seen = False
    for report in reports:
        for client, watches in report.viewers.items():
            if ClientId.parse(client).viewer == viewer:
                watched.update(map(resource_of, watches.open))
        if viewer in report.activity:
            activity = report.activity[viewer]
            was_seen |= activity.seen > oldest
            refused.update(activity.refused)
        troubles += [trouble for trouble in report.troubles if trouble.viewer == viewer]
    return _Observed(was_seen or bool(watched), sorted(watched), sorted(refused), troubles)


def _findings(snapshot: Snapshot, scope: Scope, account: str, observed: _Observed) -> list[Finding]:
    subject = f"scope {scope.name}: viewer {account}"
    distinct = set()  # several proxies may report the same trouble
    for trouble in observed.troubles:
        words, fix = _TROUBLES[trouble.type]
        distinct.add(Finding(f"{subject} {words} {printable(trouble.detail)}", fix))
    findings = sorted(distinct)
    findings += stopped_by_routes(snapshot, scope, account, observed.refused)
    if not observed.is_connected:
        fix = "see that the operator's Pod and the proxy run, and that `nsgate adopt` has pointed the Pod at the proxy"
        findings.append(Finding(f"{subject} is not connected to the proxy", fix))
    unlisted = [resource for resource in observed.watched if scope.is_unlisted_custom_kind(resource)]
    if unlisted:
        problem = f"{subject} watches {first_few(unlisted)}, for which no drain waits"
        findings.append(Finding(problem, "add each to resources, or say what to wait for in drain.objects"))
    return findings


async def _readable_everywhere(snapshot: Snapshot, scope: Scope, account: str, watched: list[str]) -> list[str]:
    """Returns which of Secrets, the scope's resources and the `watched` ones the account can read cluster-wide."""
    candidates = sorted({"secrets", *scope.tagged, *scope.namespaced, *watched} - {"namespaces"})
    return [resource for resource in candidates if await may_read_everywhere(snapshot.installed.api, account, resource)]
