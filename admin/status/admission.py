"""Checks that objects get their scope's label (tag) as they are written, from the webhook or admission policies."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from kubernetes_asyncio.client import V1ConfigMap

from nsgate.admin.prune import plan_old_policies
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import APPLY_MANIFESTS, RUN_PRUNE, Finding, see_logs
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import ApiError, ObjectMissing
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.model import install, needs
from nsgate.core.model.authorities import ca_bundles
from nsgate.core.runtime.registered import registered
from nsgate.deploy.render import policy_engine
from nsgate.deploy.render.registrations import entries


async def check_registrations(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Compares the stored webhook registrations with those that the config calls for."""
    config = snapshot.written.config
    system_ns = snapshot.installed.system_ns
    if not needs.needs_webhook(config):
        return
    for kind, wanted in zip(REGISTRATIONS, entries(config, system_ns), strict=True):
        parts = await registered(snapshot.installed.api, kind)  # a large registration is split into several objects
        if not parts:
            yield Finding(f"the {kind.kind} is missing", APPLY_MANIFESTS)
            continue
        stored: list[Json] = []
        for part in parts:
            stored += part.get("webhooks") or ()
        if not all(ca_bundles(stored)):
            logs = see_logs("keeper", system_ns)
            fix = f"{logs} or cert-manager; with certificates of your own, render with --ca-bundle"
            yield Finding(f"the {kind.kind} lacks a caBundle", fix)
        differing = _differing_entries(stored, wanted)
        if differing:
            fix = f"{APPLY_MANIFESTS}, then {RUN_PRUNE}" if len(parts) > 1 else APPLY_MANIFESTS
            yield Finding(f"the {kind.kind} no longer matches the config, in {first_few(differing)}", fix)


def _differing_entries(stored: list[Json], wanted: list[Json]) -> list[str]:
    """Names the webhook entries that are missing, changed, stored twice, or stored although they are not wanted."""
    unmatched = {entry["name"]: entry for entry in reversed(stored)}  # of two with one name, the first counts
    differing = []
    for entry in wanted:
        if not _includes(unmatched.pop(entry["name"], None), entry):
            differing.append(entry["name"])
    copies = Counter(entry["name"] for entry in stored)
    repeated = [name for name, count in copies.items() if count > 1]
    return list(dict.fromkeys([*differing, *unmatched, *repeated]))


def _includes(stored: Any, wanted: Any, key: str = "") -> bool:
    """Whether a stored value has all that is wanted. It may have more: defaults, or a platform's own selector terms."""
    if isinstance(wanted, dict):
        if not isinstance(stored, dict):
            return False
        return all(_includes(stored.get(name), value, name) for name, value in wanted.items())
    if key == "matchExpressions":
        return all(term in (stored or ()) for term in wanted)
    return bool(stored == wanted)


async def check_webhook_answers(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Tests that the API server reaches the webhook, with a dry run of a broken config that the webhook must refuse."""
    if not needs.needs_webhook(snapshot.written.config):
        return
    try:
        await _patch_config_as_dry_run(snapshot, {"data": {install.CONFIG_KEY: "nsgate status was here"}})
    except ApiError as error:
        was_refused_by_webhook = "config.nsgate.dev" in str(error)
        if was_refused_by_webhook or isinstance(error, ObjectMissing):
            return
        raise
    logs = see_logs("webhook", snapshot.installed.system_ns)
    fix = f"{logs}, and let the control plane reach its port {install.TLS_PORT}"
    yield Finding("the API server gets no answer from the webhook", fix)


async def check_policies(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Looks for MutatingAdmissionPolicies that should be gone, and tests that the API server runs the current ones."""
    if await plan_old_policies(snapshot.installed, snapshot.config):
        yield Finding("MutatingAdmissionPolicies of an earlier config are still tagging", RUN_PRUNE)
    if not any(scope.engine == "policy" and scope.tagged for scope in snapshot.config.scopes):
        return
    # One of nsgate's policies changes the value of this label. An API server may accept policies and ignore them.
    result = await _patch_config_as_dry_run(snapshot, {"metadata": {"labels": {policy_engine.PROBE: "asked"}}})
    if result.metadata.labels[policy_engine.PROBE] == "asked":
        flags = " ".join(policy_engine.FLAGS)
        fix = (
            f"before Kubernetes 1.36, start kube-apiserver with {flags}; or use engine: webhook; then {APPLY_MANIFESTS}"
        )
        yield Finding("the API server does not run nsgate's MutatingAdmissionPolicies", fix)


async def _patch_config_as_dry_run(snapshot: Snapshot, patch: Json) -> V1ConfigMap:
    installed = snapshot.installed
    return await installed.core.patch_namespaced_config_map(
        install.CONFIG_MAP, installed.system_ns, patch, dry_run="All"
    )
