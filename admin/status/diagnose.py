"""The list of the checks that `nsgate status` runs, and the loop that runs them."""

from collections.abc import AsyncIterator, Callable

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status import admission, certificates, leftovers, processes, scopes
from nsgate.admin.status.findings import APPLY_MANIFESTS, RUN_AS_ADMIN, Finding
from nsgate.core.base.errors import Problem

# Each key completes the sentence "cannot check ...".
_CHECKS: dict[str, Callable[[Snapshot], AsyncIterator[Finding]]] = {
    "the webhook registrations": admission.check_registrations,
    "the webhook": admission.check_webhook_answers,
    "the admission policies": admission.check_policies,
    "the certificate": certificates.check_expiry,
    "who issues the certificates": certificates.check_issued_and_published,
    "for parts that no scope uses": leftovers.check_unused_parts,
    "whether other clusters are served": processes.check_clusters_are_served,
    "the finalizers on kinds that the keeper does not read": scopes.check_unseen_finalizers,
    "which CAs the operators trust": certificates.check_trust,
    "the Leases": processes.check_leaders,
    "the processes' rights": processes.check_rights,
    "the grants": scopes.check_roles_and_accounts_exist,
    "the resources": scopes.check_resources_are_served,
    "the decorators' parents": leftovers.check_stray_finalizers,
    "held changes": scopes.check_held_changes,
    "releases": scopes.check_unfinished_releases,
    "for leftovers": leftovers.check_removed_scopes_and_tags,
    "the workloads' selectors": scopes.check_workload_selectors,
}
# The keeper's problems of these types are left out, because the command finds the same problems itself.
_SKIPPED_PROBLEM_TYPES = ("Source", "NotServed")


async def diagnose(snapshot: Snapshot) -> list[Finding]:
    """Runs every check, and adds the problems that the keeper reports. A check that cannot run becomes a Finding."""
    findings = [Finding(error, "mend or create that ConfigMap") for error in snapshot.source_errors]
    findings += [Finding(warning, "correct the config") for warning in snapshot.written.config.warnings()]
    for subject, check in _CHECKS.items():
        try:
            findings += [finding async for finding in check(snapshot)]
        except Problem as error:
            findings.append(Finding(f"cannot check {subject}: {error}", RUN_AS_ADMIN))
    for report in snapshot.status.problems():
        if report.type not in _SKIPPED_PROBLEM_TYPES:
            fix = APPLY_MANIFESTS if report.type == "Guard" else "remove the cause; the keeper keeps trying"
            findings.append(Finding(report.message, fix))
    return findings
