"""Checks on the parts that an install has only if its config needs them."""

from collections.abc import AsyncIterator

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.removal.steps import BINDINGS, WORKLOADS, is_ours
from nsgate.admin.status.findings import Finding
from nsgate.core.base.errors import first_few
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.kinds import CONFIG_MAPS, REGISTRATIONS, SECRETS
from nsgate.core.model import install, needs
from nsgate.core.model.grants import finalizer_globs, listed_finalizers
from nsgate.core.runtime.registered import registered
from nsgate.deploy.render import cert_manager
from nsgate.deploy.render.manifests import processes


async def unneeded_parts(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """`kubectl apply` removes nothing, so a part that is no longer rendered keeps its old image and its rights."""
    api, config = snapshot.installed.api, snapshot.written.config
    found = []
    for process in sorted({"controller", "webhook"} - set(processes(config))):
        name = install.process_name(process)
        for kind, namespace in ((WORKLOADS[0], snapshot.installed.system_ns), (BINDINGS[0], "")):
            stored = await api.get(kind.path(namespace, name), accept=METADATA)
            if stored and is_ours(stored):
                found.append(f"{kind.kind} {name}")
    if not needs.needs_webhook(config):
        for kind in REGISTRATIONS:
            found += [f"{kind.kind} {obj['metadata']['name']}" for obj in await registered(api, kind) if is_ours(obj)]
    if found:
        yield Finding(f"the install has parts that no scope uses: {', '.join(found)}", "run `nsgate prune`")


async def idle_clusters(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Only the controller serves other clusters."""
    config = snapshot.written.config
    if config.clusters.enabled and config.scopes and not needs.needs_controller(config):
        problem = "the config enables clusters, and the controller serves none of its scopes"
        yield Finding(problem, "give a scope `controller: true`, or remove `clusters`")


async def missing_certificates(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names a serving certificate that nobody issues, and the viewers' namespaces that have not been given its CA."""
    api, system_ns, config = snapshot.installed.api, snapshot.installed.system_ns, snapshot.written.config
    if not needs.needs_certificates(config):
        return
    if await _is_left_to_cert_manager(snapshot):
        way_out = f"{cert_manager.WAY_OUT}, and delete the Certificates and Issuers in {system_ns}"
        if reason := cert_manager.why_it_cannot_issue(config):
            yield Finding(reason, way_out)
        elif not await api.get(SECRETS.path(system_ns, install.TLS_SECRET), accept=METADATA):
            problem = f"cert-manager has not issued {install.TLS_SECRET}"
            yield Finding(problem, f"see that it runs and watches {system_ns}; an adopted one cannot, so {way_out}")
    lacking = []
    for namespace in config.viewer_namespaces:
        is_open = namespace in snapshot.namespaces and namespace not in snapshot.terminating
        if is_open and not await api.get(CONFIG_MAPS.path(namespace, install.CA_MAP), accept=METADATA):
            lacking.append(namespace)
    if lacking:
        yield Finding(
            f"ConfigMap {install.CA_MAP} is missing in {first_few(lacking)}, "
            "and an adopted operator's Pods wait for it",
            "see that the keeper runs; with certificates of your own, render with --ca-bundle",
        )


async def _is_left_to_cert_manager(snapshot: Snapshot) -> bool:
    path = cert_manager.CERTIFICATES.path(snapshot.installed.system_ns, install.TLS_SECRET)
    try:
        return bool(await snapshot.installed.api.get(path, accept=METADATA))
    except NotFound:  # cert-manager's CRDs are not installed
        return False


async def unseen_finalizers(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the objects that hold a listed finalizer although the keeper does not read their kind."""
    for scope in snapshot.config.scopes:
        if not finalizer_globs(scope):
            continue
        served = snapshot.members(scope).union(snapshot.status.held.get(scope.name, ()))
        for resource in needs.kinds_unread(scope):
            holders = []
            async for meta in snapshot.objects(resource):
                if meta["namespace"] in served and listed_finalizers(scope, meta.get("finalizers") or ()):
                    holders.append(f"{meta['namespace']}/{meta['name']}")
            if holders:
                yield Finding(
                    f"scope {scope.name}: an opt-out would not wait for the operator's finalizers on {resource}, "
                    f"which the keeper does not read: {first_few(holders)}",
                    f"give the entry {resource} under the scope's resources the key `finalizers: true`",
                )
