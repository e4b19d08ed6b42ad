"""Whether each viewer is at work, by the proxy's reports, and whether it needs the proxy at all."""

import time

from nsgate.admin.findings import Finding, some
from nsgate.admin.snapshot import Snapshot
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.kinds import CONFIG_MAPS, built_in
from nsgate.core.model import install
from nsgate.core.model.config import Scope
from nsgate.core.model.reports import Report

_REVIEWS = built_in("authorization.k8s.io/v1", "SubjectAccessReview")
_FRESH_SECONDS = 30  # generous, as this compares two machines' clocks


async def viewers(snapshot: Snapshot) -> tuple[list[Json], list[Finding], list[str]]:
    """Rows, problems and warnings."""
    installed, since = snapshot.installed, time.time() - _FRESH_SECONDS
    stored = await installed.api.get(CONFIG_MAPS.path(installed.system_ns, install.FENCE_MAP)) or {}
    decoded = filter(None, map(Report.decode, stored.get("binaryData", {}).values()))
    reports = [each for each in decoded if each.at > since and not each.stopped]
    rows, findings, warnings = [], [], []
    for scope in snapshot.config.scopes:
        for account in scope.viewers:
            name = f"{scope.name} {install.account_username(account)}"
            pods = (viewed for each in reports for who, viewed in each.viewers.items() if who.startswith(f"{name} "))
            watches = sorted({key.split()[0] for pod in pods for key, left in pod.watches.items() if left is None})
            activity = [each.activity[name] for each in reports if name in each.activity]
            connected = bool(watches) or any(each.seen > since for each in activity)
            refused = sorted({what for each in activity for what in each.refused})
            everywhere = await _cluster_wide(snapshot, scope, account, watches)
            row = {"scope": scope.name, "viewer": account, "connected": connected, "watches": watches}
            rows.append({**row, "refused": refused, "clusterWide": everywhere})
            if not connected:
                fix = "see that its Pod and the proxy run, and that `nsgate adopt` has pointed it there"
                findings.append(Finding(f"scope {scope.name}: viewer {account} is not connected to the proxy", fix))
            if everywhere:
                warnings.append(f"viewer {account} can still read {some(everywhere)} in every namespace")
    return rows, findings, warnings


async def _cluster_wide(snapshot: Snapshot, scope: Scope, account: str, watches: list[str]) -> list[str]:
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{account.partition('/')[0]}"]
    found = []
    for resource in sorted({"secrets", *scope.tagged, *scope.namespaced, *watches} - {"namespaces"}):
        plural, group = resources.split(resource)
        for verb in ("list", "get"):
            asked = {"verb": verb, "group": group, "resource": plural}
            spec = {"user": install.account_username(account), "groups": groups, "resourceAttributes": asked}
            if (await snapshot.installed.api.call("POST", _REVIEWS.path(), body={"spec": spec}))["status"]["allowed"]:
                found.append(resource)
                break
    return found
