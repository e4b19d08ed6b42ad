"""Whether the viewers' Pods trust the proxy, now and after the next change of its certificate.

An operator reads the CAs once, at start-up, and a wrong list shows only at its next connection. So the Pods' start
times are compared with the times at which the CAs were published in their namespace.
"""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import Finding
from nsgate.certs.chain import leads_to
from nsgate.certs.publication import Publication, publications, published_cas
from nsgate.certs.renew import certificates, secret_data
from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import CONFIG_MAPS, SECRETS, built_in
from nsgate.core.model import install

_PODS = built_in("v1", "Pod")
# How long the kubelet may take to bring a changed ConfigMap into a Pod that already exists.
_VOLUME_DELAY = timedelta(minutes=2)


async def check_trust(snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Names the Pods that must restart, and a serving certificate that no restart would make them trust."""
    api = snapshot.installed.api
    ca_maps = {}
    for namespace in snapshot.config.viewer_namespaces:
        if ca_map := await api.get(CONFIG_MAPS.path(namespace, install.CA_MAP)):
            ca_maps[namespace] = ca_map
    if not ca_maps:
        return

    accounts = {account for scope in snapshot.config.scopes for account in scope.viewers}
    for account in sorted(accounts):
        namespace, _, name = account.partition("/")
        if namespace in ca_maps:
            query = {"fieldSelector": f"spec.serviceAccountName={name}"}
            pods = [pod async for pod in api.items(_PODS.path(namespace), query)]
            if finding := restart_finding(account, pods, ca_maps[namespace]):
                yield finding

    secret = await api.get(SECRETS.path(snapshot.installed.system_ns, install.TLS_SECRET))
    if finding := issuer_finding(secret or {}, ca_maps):
        yield finding


def restart_finding(account: str, pods: Sequence[Json], ca_map: Json) -> Finding | None:
    """Names those of a viewer's Pods that may lack one of the CAs in `ca_map`."""
    published = publications(ca_map)
    outdated = [pod for pod in pods if any(_may_lack(pod, publication) for publication in published)]
    if not outdated:
        return None
    names = [pod["metadata"]["name"] for pod in outdated]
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


def _may_lack(pod: Json, publication: Publication) -> bool:
    """Whether a process in the Pod may have read the CAs before this one was among them."""
    status = pod.get("status") or {}
    if "deletionTimestamp" in pod["metadata"] or status.get("phase") in ("Succeeded", "Failed"):
        return False
    pod_started = datetime.fromisoformat(status.get("startTime") or pod["metadata"]["creationTimestamp"])
    if pod_started > publication.at:
        return False
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    if not containers or not _mounts_ca_map(pod):
        return True  # nothing shows that the Pod has read the CAs since
    in_volume = publication.at + _VOLUME_DELAY if publication.recorded else publication.at
    return any(started <= in_volume for started in _running_since(containers))


def _running_since(containers: Sequence[Json]) -> list[datetime]:
    """When each running container started. A container that is not running will read the CAs when it starts."""
    states = [container.get("state", {}).get("running", {}) for container in containers]
    return [datetime.fromisoformat(state["startedAt"]) for state in states if state.get("startedAt")]


def _mounts_ca_map(pod: Json) -> bool:
    sources = []
    for volume in pod["spec"].get("volumes") or ():
        sources.append(volume)
        sources += volume.get("projected", {}).get("sources") or ()
    return any(source.get("configMap", {}).get("name") == install.CA_MAP for source in sources)
