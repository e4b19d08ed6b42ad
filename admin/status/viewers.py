"""Whether each viewer is at work, by the proxy's reports, and whether it needs the proxy at all."""

import time

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.confinement import check_confinement, stopped_by_routes
from nsgate.admin.status.findings import Finding
from nsgate.core.base.errors import first_few
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install
from nsgate.core.model.proxy_reports import ClientId, ProxyReport, Trouble, resource_of, viewer_key
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.confinement import may_read_everywhere

_FRESH_SECONDS = 30  # generous, as this compares two machines' clocks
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


async def viewers(snapshot: Snapshot) -> tuple[list[Json], list[Finding], list[str]]:
    """Rows, problems and warnings."""
    installed, since = snapshot.installed, time.time() - _FRESH_SECONDS
    stored = await installed.api.get(CONFIG_MAPS.path(installed.system_ns, install.FENCE_MAP)) or {}
    decoded = filter(None, map(ProxyReport.decode, stored.get("binaryData", {}).values()))
    reports = [report for report in decoded if report.at > since and not report.stopped]
    rows = []
    findings, warnings = await check_confinement(snapshot)
    for scope in snapshot.config.scopes:
        for account in scope.viewers:
            name = viewer_key(scope.name, install.account_username(account))
            watches = _open_watches(reports, name)
            activities = [report.activity[name] for report in reports if name in report.activity]
            connected = bool(watches) or any(activity.seen > since for activity in activities)
            refused = sorted({what for activity in activities for what in activity.refused})
            troubles = (trouble for report in reports for trouble in report.troubles if trouble.viewer == name)
            findings += sorted({_finding(scope, account, trouble) for trouble in troubles})
            findings += stopped_by_routes(snapshot, scope, account, refused)
            everywhere = await _cluster_wide(snapshot, scope, account, watches)
            row = {"scope": scope.name, "viewer": account, "connected": connected, "watches": watches}
            rows.append({**row, "refused": refused, "clusterWide": everywhere})
            if not connected:
                fix = "see that its Pod and the proxy run, and that `nsgate adopt` has pointed it there"
                findings.append(Finding(f"scope {scope.name}: viewer {account} is not connected to the proxy", fix))
            if forgotten := list(filter(scope.is_unlisted_custom_kind, watches)):
                problem = (
                    f"scope {scope.name}: viewer {account} watches {first_few(forgotten)}, for which no drain waits"
                )
                findings.append(Finding(problem, "add each to resources, or say what to wait for in drain.objects"))
            if everywhere and not scope.adoption_of(account):
                warnings.append(f"viewer {account} can still read {first_few(everywhere)} in every namespace")
    return rows, findings, warnings


def _open_watches(reports: list[ProxyReport], viewer: str) -> list[str]:
    """The resources that any Pod of the viewer is watching."""
    found: set[str] = set()
    for report in reports:
        for name, watches in report.viewers.items():
            if ClientId.parse(name).viewer == viewer:
                found.update(map(resource_of, watches.open))
    return sorted(found)


def _finding(scope: Scope, account: str, trouble: Trouble) -> Finding:
    what, fix = _TROUBLES[trouble.type]
    return Finding(f"scope {scope.name}: viewer {account} {what} {printable(trouble.detail)}", fix)


async def _cluster_wide(snapshot: Snapshot, scope: Scope, account: str, watches: list[str]) -> list[str]:
    asked = sorted({"secrets", *scope.tagged, *scope.namespaced, *watches} - {"namespaces"})
    return [resource for resource in asked if await may_read_everywhere(snapshot.installed.api, account, resource)]
