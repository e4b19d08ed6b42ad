"""Checks that nsgate's own processes are running, and that they have the rights that the config needs."""

from collections.abc import AsyncIterator, Iterator

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import APPLY_MANIFESTS, Finding, see_logs
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import install, needs, status
from nsgate.core.model.config import Config
from nsgate.core.runtime.access import is_allowed
from nsgate.deploy.render import rbac
from nsgate.deploy.render.manifests import processes

_WITHOUT_LEADER = ("webhook", "proxy")


async def check_leaders(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the processes that have no leader, and passes on the problems that leaders have noted on their Leases."""
    leases = await snapshot.installed.held_leases()
    lease_names = [lease.metadata.name for lease in leases]
    for process in processes(snapshot.config):
        if process in _WITHOUT_LEADER or snapshot.config.sharding(process).sharded:
            continue
        if not any(_is_lease_of(process, name) for name in lease_names):
            yield Finding(f"no {process} is leading", see_logs(process, snapshot.installed.system_ns))

    for lease in leases:
        fix = "remove the cause"
        if _is_lease_of("keeper", lease.metadata.name):
            fix += "; until then drains do not end, and this report is stale"
        annotations = lease.metadata.annotations or {}
        for note in annotations.get(status.LEASE_NOTES, "").splitlines():
            yield Finding(f"{lease.metadata.name}: {note}", fix)


def _is_lease_of(process: str, lease_name: str) -> bool:
    """Whether a Lease belongs to a process. The controller may have one for each scope, with the scope as a suffix."""
    if process == "controller":
        return lease_name.startswith(install.process_name(process))
    return lease_name == install.process_name(process)


async def check_rights(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Asks the API server whether each process has every right that `nsgate manifests` would give it now."""
    config = snapshot.written.config
    system_ns = snapshot.installed.system_ns
    for process in processes(config):
        account = install.account(process, system_ns)
        missing = []
        for role in _roles_of(process, config, system_ns):
            for right in _rights_in(role):
                if not await is_allowed(snapshot.installed.api, right, account):
                    missing.append(f"{right['verb']} {resources.join(right['resource'], right['group'])}")
        if missing:
            yield Finding(f"the {process} may not {', '.join(missing)}", APPLY_MANIFESTS)


def _roles_of(process: str, config: Config, system_ns: str) -> list[Json]:
    """Renders a process's roles. The keeper's rights to certificates are left out, as they depend on the issuer."""
    roles = rbac.cluster_rights(process, config, system_ns, issuing=False)
    roles += rbac.system_rights(process, config, system_ns, issuing=False)
    if process == "keeper":
        roles += [role for role in rbac.grant_rights(config, system_ns) if role["metadata"]["name"] == rbac.GRANTS_ROLE]
    if process == "controller":
        roles += rbac.cluster_secret_rights(config, system_ns)
    return roles


def _rights_in(role: Json) -> Iterator[Json]:
    """Yields each pair of a verb and a resource in a role. Of a rule's `resourceNames`, only the last is used."""
    namespace = role["metadata"].get("namespace")
    for rule in role.get("rules", ()):
        group = rule["apiGroups"][0]
        name = rule["resourceNames"][-1] if "resourceNames" in rule else None
        for resource in rule["resources"]:
            for verb in rule["verbs"]:
                yield {"group": group, "resource": resource, "verb": verb, "namespace": namespace, "name": name}


async def check_clusters_are_served(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Reports a config that enables remote clusters and has no controller, which is the process that serves them."""
    config = snapshot.written.config
    if config.clusters.enabled and config.scopes and not needs.needs_controller(config):
        problem = "the config enables clusters, and the controller serves none of its scopes"
        yield Finding(problem, "give a scope `controller: true`, or remove `clusters`")
