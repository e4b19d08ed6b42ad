"""Reading a running operator's objects from a cluster, as the input of `nsgate adopt --deployment`.

The objects are those that its chart would hold: the workloads, their accounts, the roles and bindings, and the CRDs,
registrations and Services that are its own. Every request is a GET, and none is for a Secret.
"""

from collections.abc import Collection, Iterable

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST, Api
from nsgate.core.kube.kinds import CLUSTER_ROLES, CRDS, REGISTRATIONS, ROLE_BINDINGS, Kind, built_in
from nsgate.core.model.grants import RBAC
from nsgate.core.model.names import DNS_LABEL
from nsgate.deploy.adopt.identify.accounts import namespace_of
from nsgate.deploy.adopt.identify.own_kinds import own_crds
from nsgate.deploy.adopt.read import live

_DEPLOYMENTS = built_in("apps/v1", "Deployment")
_WORKLOADS = (_DEPLOYMENTS, built_in("apps/v1", "StatefulSet"), built_in("apps/v1", "DaemonSet"))
_ACCOUNTS = built_in("v1", "ServiceAccount")
_SERVICES = built_in("v1", "Service")
_NETWORK_POLICIES = built_in("networking.k8s.io/v1", "NetworkPolicy")
_API_SERVICES = built_in("apiregistration.k8s.io/v1", "APIService")
_ROLES = built_in(f"{RBAC}/v1", "Role")
_CLUSTER_BINDINGS = built_in(f"{RBAC}/v1", "ClusterRoleBinding")


async def read_operator(api: Api, deployments: Collection[str]) -> live.LiveOperator:
    """Each of the `deployments` is written NAMESPACE/NAME."""
    accounts = {live.account_of_workload(await _find_deployment(api, given)) for given in deployments}
    homes = sorted({namespace_of(account) for account in accounts})
    # Any workload of these accounts would lose its rights, so all of them have to be pointed at the proxy.
    candidates = [workload for kind in _WORKLOADS for workload in await _list(api, kind, homes)]
    workloads = [workload for workload in candidates if live.account_of_workload(workload) in accounts]
    definitions = [obj for obj in await _list(api, _ACCOUNTS, homes) if live.qualified_name(obj) in accounts]

    roles = [*await _list(api, CLUSTER_ROLES), *await _list(api, _ROLES)]
    bindings = [*await _list(api, _CLUSTER_BINDINGS), *await _list(api, ROLE_BINDINGS)]
    rights = live.rbac_of(accounts, roles, bindings)

    services = [service for service in await _list(api, _SERVICES, homes) if live.leads_to(service, workloads)]
    callers = [obj for kind in (*REGISTRATIONS, _API_SERVICES) for obj in await _list(api, kind)]
    served = [obj for obj in callers if live.calls_any(obj, services)]
    crd_metadata = [obj["metadata"] async for obj in api.items(CRDS.path(), accept=METADATA_LIST)]
    crds = [await api.call("GET", CRDS.path(name=name)) for name in own_crds(crd_metadata, rights, workloads)]
    policies = await _list(api, _NETWORK_POLICIES, homes)
    return live.LiveOperator(accounts, [*crds, *definitions, *rights, *services, *policies, *workloads, *served])


async def _find_deployment(api: Api, given: str) -> Json:
    namespace, _, name = given.partition("/")
    if not DNS_LABEL.fullmatch(namespace) or not name or "/" in name:
        raise Problem(f"--deployment: {quote(given)} is not NAMESPACE/NAME")
    present = {deployment["metadata"]["name"]: deployment for deployment in await _list(api, _DEPLOYMENTS, [namespace])}
    if name not in present:
        guess = closest(name, present)
        advice = f"did you mean {quote(guess)}?" if guess else f"it has {', '.join(sorted(present)) or 'none'}"
        raise Problem(f"--deployment: namespace {namespace} has no Deployment {quote(name)}; {advice}")
    return present[name]


async def _list(api: Api, kind: Kind, namespaces: Iterable[str] = ("",)) -> list[Json]:
    """The items of a list lack their type, which a manifest needs."""
    typed = {"apiVersion": kind.api_version, "kind": kind.kind}
    return [{**typed, **obj} for namespace in namespaces async for obj in api.items(kind.path(namespace))]
