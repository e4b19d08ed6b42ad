"""Checks the certificate of the webhook and the proxy, and whether the operators' Pods trust it.

An operator reads the proxy's CAs once, at start-up, and notices a missing CA only when it next connects. So the Pods'
start times are compared with the times at which the CAs were published in the Pods' namespace.
"""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

from kubernetes_asyncio.client import V1ContainerStatus, V1Pod

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.pods import running_pods
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import Finding, see_logs
from nsgate.certs.chain import leads_to
from nsgate.certs.publication import Publication, publications, published_cas
from nsgate.certs.renew import certificates
from nsgate.certs.secrets import secret_data
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.kinds import CONFIG_MAPS, SECRETS
from nsgate.core.model import install, needs
from nsgate.deploy.render import cert_manager

_EXPIRY_MARGIN = timedelta(days=14)
# How long the kubelet may take to bring a changed ConfigMap into a Pod that already exists.
_VOLUME_DELAY = timedelta(minutes=2)


async def certificate_expiry(snapshot: Snapshot) -> datetime | None:
    """Returns when the serving certificate expires, or None if the install needs none or has none yet."""
    if not needs.needs_certificates(snapshot.config):
        return None
    secret = await _read_tls_secret(snapshot.installed)
    chain = certificates(secret_data(secret).get("tls.crt", b""))
    return chain[0].not_valid_after_utc if chain else None


async def check_expiry(snapshot: Snapshot) -> AsyncIterator[Finding]:
    expiry = await certificate_expiry(snapshot)
    if expiry and expiry < datetime.now(UTC) + _EXPIRY_MARGIN:
        fix = f"it was not renewed; {see_logs('keeper', snapshot.installed.system_ns)}"
        yield Finding(f"the certificate is good only until {expiry:%Y-%m-%d}", fix)


async def check_issued_and_published(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names a serving certificate that nobody issues, and the operators' namespaces that have not been given its CA."""
    api = snapshot.installed.api
    system_ns = snapshot.installed.system_ns
    config = snapshot.written.config
    if not needs.needs_certificates(config):
        return
    if await _is_left_to_cert_manager(snapshot.installed):
        way_out = f"{cert_manager.WAY_OUT}, and delete the Certificates and Issuers in {system_ns}"
        obstacle = cert_manager.why_it_cannot_issue(config)
        if obstacle:
            yield Finding(obstacle, way_out)
        elif not await api.get(SECRETS.path(system_ns, install.TLS_SECRET), accept=METADATA):
            problem = f"cert-manager has not issued {install.TLS_SECRET}"
            yield Finding(problem, f"see that it runs and watches {system_ns}; an adopted one cannot, so {way_out}")

    lacking = []
    for namespace in config.viewer_namespaces:
        is_active = namespace in snapshot.namespaces and namespace not in snapshot.terminating
        if is_active and not await api.get(CONFIG_MAPS.path(namespace, install.CA_MAP), accept=METADATA):
            lacking.append(namespace)
    if lacking:
        yield Finding(
            f"ConfigMap {install.CA_MAP} is missing in {first_few(lacking)}, "
            "and an adopted operator's Pods wait for it",
            "see that the keeper runs; with certificates of your own, render with --ca-bundle",
        )


async def check_trust(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the Pods that must restart, and a serving certificate that no restart would make them trust."""
    installed = snapshot.installed
    ca_maps = {}
    for namespace in snapshot.config.viewer_namespaces:
        ca_map = await installed.api.get(CONFIG_MAPS.path(namespace, install.CA_MAP))
        if ca_map:
            ca_maps[namespace] = ca_map
    if not ca_maps:
        return

    findings = []
    accounts = {account for scope in snapshot.config.scopes for account in scope.viewers}
    for account in sorted(accounts):
        namespace = account.partition("/")[0]
        if namespace in ca_maps:
            findings.append(restart_finding(account, await running_pods(installed, account), ca_maps[namespace]))
    findings.append(issuer_finding(await _read_tls_secret(installed), ca_maps))
    for finding in filter(None, findings):
        yield finding


def restart_finding(account: str, pods: Sequence[V1Pod], ca_map: Json) -> Finding | None:
    """Names those of an operator's running Pods that may lack one of the CAs in `ca_map`."""
    published = publications(ca_map)
    outdated = [pod for pod in pods if _may_lack_any(pod, published)]
    if not outdated:
        return None
    names = [pod.metadata.name for pod in outdated]
    changed = max(publication.at for publication in published)
    problem = (
        f"viewer {account} has Pods that started before the proxy's CA changed on {changed:%Y-%m-%d at %H:%M} UTC, "
        f"and that cannot connect once the proxy uses the new CA: {first_few(names)}"
    )
    fix = f"replace them, as with `kubectl rollout restart -n {account.partition('/')[0]} deployment/NAME`"
    if not all(map(_mounts_ca_map, outdated)):
        fix = f"if their kubeconfig embeds the CA, write it again with `nsgate kubeconfig`; then {fix}"
    return Finding(problem, fix)


def issuer_finding(secret: Json, ca_maps: dict[str, Json]) -> Finding | None:
    """Names the namespaces whose ConfigMap lacks the CA behind the serving certificate in `secret`."""
    chain = certificates(secret_data(secret).get("tls.crt", b""))
    if not chain:
        return None
    lacking = []
    for namespace, ca_map in ca_maps.items():
        if not any(leads_to(chain, ca) for ca in published_cas(ca_map)):
            lacking.append(namespace)
    if not lacking:
        return None
    return Finding(
        f"ConfigMap {install.CA_MAP} lacks the CA of the certificate in {install.TLS_SECRET}, in {first_few(lacking)}",
        f"with cert-manager, delete {install.TLS_SECRET} to have it issued again; with certificates of your own, "
        "add their CA to --ca-bundle; otherwise see that the keeper runs",
    )


async def _read_tls_secret(installed: Installed) -> Json:
    return await installed.api.get(SECRETS.path(installed.system_ns, install.TLS_SECRET)) or {}


async def _is_left_to_cert_manager(installed: Installed) -> bool:
    path = cert_manager.CERTIFICATES.path(installed.system_ns, install.TLS_SECRET)
    try:
        return bool(await installed.api.get(path, accept=METADATA))
    except NotFound:  # cert-manager's CRDs are not installed
        return False


def _may_lack_any(pod: V1Pod, published: Sequence[Publication]) -> bool:
    return not pod.metadata.deletion_timestamp and any(_may_lack(pod, publication) for publication in published)


def _may_lack(pod: V1Pod, publication: Publication) -> bool:
    """Whether a process in the Pod may have read the CAs before this CA was among them."""
    pod_started = pod.status.start_time or pod.metadata.creation_timestamp
    if pod_started > publication.at:
        return False
    containers = [*(pod.status.init_container_statuses or ()), *(pod.status.container_statuses or ())]
    if not containers or not _mounts_ca_map(pod):
        return True  # nothing shows that the Pod has read the CAs since
    reached_volume = publication.at + _VOLUME_DELAY if publication.recorded else publication.at
    return any(_runs_since_before(container, reached_volume) for container in containers)


def _runs_since_before(container: V1ContainerStatus, moment: datetime) -> bool:
    """Whether a container has been running since `moment` or earlier. A stopped one reads the CAs when it starts."""
    running = container.state and container.state.running
    return bool(running and running.started_at and running.started_at <= moment)


def _mounts_ca_map(pod: V1Pod) -> bool:
    """Whether the Pod has the ConfigMap with the CAs as a volume, or as a source of a projected volume."""
    for volume in pod.spec.volumes or ():
        if volume.config_map and volume.config_map.name == install.CA_MAP:
            return True
        projections = volume.projected.sources if volume.projected else None
        for projection in projections or ():
            if projection.config_map and projection.config_map.name == install.CA_MAP:
                return True
    return False
