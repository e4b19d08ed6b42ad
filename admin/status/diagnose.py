"""What is wrong with an install, each with the way out."""

from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from nsgate.admin.prune import plan_old_policies, plan_strays
from nsgate.admin.reading.installed import is_held
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status import hazards, parts
from nsgate.admin.status.ca_trust import check_trust
from nsgate.admin.status.findings import Finding
from nsgate.certs.renew import certificates, secret_data
from nsgate.core.base.errors import Problem, first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import MERGE_PATCH, METADATA
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import ApiError, ObjectMissing
from nsgate.core.kube.kinds import CONFIG_MAPS, LEASES, REGISTRATIONS, SECRETS, built_in
from nsgate.core.kube.resources import join
from nsgate.core.model import install, needs, status
from nsgate.core.model.authorities import ca_bundles
from nsgate.core.model.grants import RBAC
from nsgate.core.runtime.access import is_allowed
from nsgate.core.runtime.registered import registered
from nsgate.deploy.render import policy_engine, rbac
from nsgate.deploy.render.manifests import processes
from nsgate.deploy.render.registrations import entries

_APPLY = "apply the output of `nsgate manifests` again"
_PERSISTS = "remove the cause; the keeper keeps trying"
_EXPIRING = timedelta(days=14)


async def diagnose(snapshot: Snapshot) -> list[Finding]:
    """A check that cannot be made is a finding too, and hides no other."""
    findings = [Finding(each, "mend or create that ConfigMap") for each in snapshot.broken]
    findings += [Finding(each, "correct the config") for each in snapshot.written.config.warnings()]
    checks: dict[str, Callable[[Snapshot], AsyncIterator[Finding]]] = {
        "the registrations": _registrations,
        "the webhook": _webhook,
        "the policies": _policies,
        "the certificate": _certificate,
        "who issues the certificates": parts.missing_certificates,
        "for parts that no scope uses": parts.unneeded_parts,
        "whether other clusters are served": parts.idle_clusters,
        "the finalizers on kinds that the keeper does not read": parts.unseen_finalizers,
        "which CAs the viewers trust": check_trust,
        "the Leases": _leaders,
        "the processes' rights": _rights,
        "the grants": _grants,
        "the resources": _resources,
        "the decorators' parents": _strays,
        "held changes": hazards.held_changes,
        "releases": hazards.unfinished_releases,
        "for leftovers": hazards.leftovers,
        "the workloads' selectors": hazards.selecting_tags,
    }
    for subject, check in checks.items():
        try:
            findings += [each async for each in check(snapshot)]
        except Problem as error:
            findings.append(Finding(f"cannot check {subject}: {error}", "run this as a cluster admin"))
    # The checks above have found these for themselves.
    reported = (each for each in snapshot.status.problems() if each.type not in ("Source", "NotServed"))
    return findings + [Finding(each.message, _APPLY if each.type == "Guard" else _PERSISTS) for each in reported]


async def certificate_expiry(snapshot: Snapshot) -> datetime | None:
    if not needs.needs_certificates(snapshot.config):
        return None
    secret = await snapshot.installed.api.get(SECRETS.path(snapshot.installed.system_ns, install.TLS_SECRET))
    found = certificates(secret_data(secret or {}).get("tls.crt", b""))
    return found[0].not_valid_after_utc if found else None


def _logs(process: str, snapshot: Snapshot) -> str:
    return f"see `kubectl logs -n {snapshot.installed.system_ns} deployment/{install.process_name(process)}`"


async def _registrations(snapshot: Snapshot) -> AsyncIterator[Finding]:
    if not needs.needs_webhook(snapshot.written.config):
        return
    for kind, wanted in zip(REGISTRATIONS, entries(snapshot.written.config, snapshot.installed.system_ns), strict=True):
        if not (stored_parts := await registered(snapshot.installed.api, kind)):
            yield Finding(f"the {kind.kind} is missing", _APPLY)
            continue
        found = [entry for part in stored_parts for entry in part.get("webhooks") or ()]
        if not all(ca_bundles(found)):
            fix = f"{_logs('keeper', snapshot)} or cert-manager; with certificates of your own, render with --ca-bundle"
            yield Finding(f"the {kind.kind} lacks a caBundle", fix)
        stored = {entry["name"]: entry for entry in reversed(found)}
        differing = [each["name"] for each in wanted if not _covers(stored.pop(each["name"], None), each)]
        if differing or stored or len(found) > len(wanted):
            fix = _APPLY + (", then run `nsgate prune`" if len(stored_parts) > 1 else "")
            yield Finding(f"the {kind.kind} no longer matches the config, in {first_few([*differing, *stored])}", fix)


def _covers(stored: Any, wanted: Any, key: str = "") -> bool:
    """The API server adds defaults, and some platforms add selector terms of their own."""
    if isinstance(wanted, dict):
        return isinstance(stored, dict) and all(
            _covers(stored.get(each), value, each) for each, value in wanted.items()
        )
    if key == "matchExpressions":
        return all(term in (stored or ()) for term in wanted)
    return bool(stored == wanted)


async def _dry_run(snapshot: Snapshot, changes: Json) -> Json:
    path = CONFIG_MAPS.path(snapshot.installed.system_ns, install.CONFIG_MAP)
    return await snapshot.installed.api.call(
        "PATCH", path, query={"dryRun": "All"}, body=changes, content_type=MERGE_PATCH
    )


async def _webhook(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Goes the way of a real write: a webhook that the API server can reach refuses a broken config."""
    if not needs.needs_webhook(snapshot.written.config):
        return
    try:
        await _dry_run(snapshot, {"data": {install.CONFIG_KEY: "nsgate status was here"}})
    except ApiError as error:
        if "config.nsgate.dev" in str(error) or isinstance(error, ObjectMissing):
            return
        raise
    fix = f"{_logs('webhook', snapshot)}, and let the control plane reach its port {install.TLS_PORT}"
    yield Finding("the API server gets no answer from the webhook", fix)


async def _policies(snapshot: Snapshot) -> AsyncIterator[Finding]:
    if await plan_old_policies(snapshot.installed, snapshot.config):
        yield Finding("MutatingAdmissionPolicies of an earlier config are still tagging", "run `nsgate prune`")
    if any(scope.engine == "policy" and scope.tagged for scope in snapshot.config.scopes):
        probed = await _dry_run(snapshot, {"metadata": {"labels": {policy_engine.PROBE: "asked"}}})
        if probed["metadata"]["labels"][policy_engine.PROBE] == "asked":
            fix = f"before 1.36, start it with {' '.join(policy_engine.FLAGS)}; or use engine: webhook; then {_APPLY}"
            yield Finding("the API server does not run nsgate's MutatingAdmissionPolicies", fix)


async def _certificate(snapshot: Snapshot) -> AsyncIterator[Finding]:
    expiry = await certificate_expiry(snapshot)
    if expiry and expiry < datetime.now(UTC) + _EXPIRING:
        yield Finding(
            f"the certificate is good only until {expiry:%Y-%m-%d}", f"it was not renewed; {_logs('keeper', snapshot)}"
        )


async def _leaders(snapshot: Snapshot) -> AsyncIterator[Finding]:
    live = [
        lease["metadata"]
        async for lease in snapshot.installed.api.items(LEASES.path(snapshot.installed.system_ns))
        if is_held(lease)
    ]
    for process in (each for each in processes(snapshot.config) if each not in ("webhook", "proxy")):
        name = install.process_name(process)
        if not snapshot.config.sharding(process).sharded and not any(
            meta["name"] == name or (process == "controller" and meta["name"].startswith(name)) for meta in live
        ):
            yield Finding(f"no {process} is leading", _logs(process, snapshot))
    for meta in live:
        stale = "; until then drains do not end, and this report is stale" if meta["name"] == "nsgate-keeper" else ""
        for line in meta.get("annotations", {}).get(status.LEASE_NOTES, "").splitlines():
            yield Finding(f"{meta['name']}: {line}", f"remove the cause{stale}")


async def _rights(snapshot: Snapshot) -> AsyncIterator[Finding]:
    api, system_ns, config = snapshot.installed.api, snapshot.installed.system_ns, snapshot.written.config
    for process in processes(config):
        # The keeper's rights to certificates are left out, as they depend on who issues those.
        roles = rbac.cluster_rights(process, config, system_ns, False) + rbac.system_rights(
            process, config, system_ns, False
        )
        if process == "keeper":
            roles += [
                each for each in rbac.grant_rights(config, system_ns) if each["metadata"]["name"] == rbac.GRANTS_ROLE
            ]
        if process == "controller":
            roles += rbac.cluster_secret_rights(config, system_ns)
        missing = []
        for role in roles:
            for rule in role.get("rules", ()):
                for resource in rule["resources"]:
                    for verb in rule["verbs"]:
                        asked = {"group": rule["apiGroups"][0], "resource": resource, "verb": verb}
                        asked |= {
                            "namespace": role["metadata"].get("namespace"),
                            "name": rule.get("resourceNames", [None])[-1],
                        }
                        if not await is_allowed(api, asked, install.account(process, system_ns)):
                            missing.append(f"{verb} {join(resource, asked['group'])}")
        if missing:
            yield Finding(f"the {process} may not {', '.join(missing)}", _APPLY)


async def _grants(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Kubernetes accepts a binding whose role or subject does not exist."""
    roles, accounts = built_in(f"{RBAC}/v1", "ClusterRole"), built_in("v1", "ServiceAccount")
    for scope in snapshot.config.scopes:
        named = {f"ClusterRole {each.cluster_role}": roles.path(name=each.cluster_role) for each in scope.grants}
        for account in (*(each.service_account for each in scope.grants), *scope.viewers):
            named[f"ServiceAccount {account}"] = accounts.path(*account.split("/"))
        for title, path in named.items():
            if not await snapshot.installed.api.get(path, accept=METADATA):
                yield Finding(
                    f"scope {scope.name} names {title}, which does not exist", "create it, or correct the config"
                )


async def _strays(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for step in await plan_strays(snapshot):
        yield Finding(
            "parents outside a scope still hold a decorator's finalizer", f"`nsgate prune` would {step.title}"
        )


async def _resources(snapshot: Snapshot) -> AsyncIterator[Finding]:
    for resource in sorted(snapshot.config.required):
        try:
            await snapshot.discovery.find(resource)
        except NotServed as error:
            yield Finding(str(error), "install its CRD, mark it `optional: true`, or correct the config")
