"""The part of `nsgate adopt` that reads a cluster. All rewriting happens offline, in `deploy.adopt`.

For `--deployment`, `read_operator` collects the objects that the operator's chart would hold: its workloads, their
ServiceAccounts, roles and bindings, and its own CRDs, webhook registrations and Services. Every request is a GET, and
none is for a Secret. The objects stay plain JSON, as typed models would drop the fields of a newer server.
"""

from collections.abc import Collection, Iterable

from nsgate.admin.reading.served import Served, read_served
from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST, Api
from nsgate.core.kube.kinds import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CRDS,
    DEPLOYMENTS,
    NETWORK_POLICIES,
    REGISTRATIONS,
    ROLE_BINDINGS,
    SERVICE_ACCOUNTS,
    SERVICES,
    Kind,
    built_in,
)
from nsgate.core.model.grants import RBAC
from nsgate.core.model.names import DNS_LABEL
from nsgate.deploy.adopt.identify.accounts import namespace_of
from nsgate.deploy.adopt.identify.own_kinds import own_crds
from nsgate.deploy.adopt.read import live

_WORKLOADS = (DEPLOYMENTS, built_in("apps/v1", "StatefulSet"), built_in("apps/v1", "DaemonSet"))
_API_SERVICES = built_in("apiregistration.k8s.io/v1", "APIService")
_ROLES = built_in(f"{RBAC}/v1", "Role")


async def ask_discovery(api: Api) -> Served:
    """Reads what the cluster serves, for `--discover`."""
    try:
        return await read_served(api)
    except Problem as error:
        raise Problem(f"cannot ask discovery: {error}; without --discover and --kubeconfig, adopt is offline") from None


async def read_operator(api: Api, deployments: Collection[str]) -> live.LiveOperator:
    """Reads the operator that runs as these Deployments, each of which is written NAMESPACE/NAME."""
    accounts = set()
    for reference in deployments:
        accounts.add(live.account_of_workload(await _find_deployment(api, reference)))
    namespaces = sorted({namespace_of(account) for account in accounts})

    # Any workload of these accounts would lose its rights, so all of them have to be pointed at the proxy.
    all_workloads = await _list(api, _WORKLOADS, namespaces)
    workloads = [workload for workload in all_workloads if live.account_of_workload(workload) in accounts]
    all_accounts = await _list(api, [SERVICE_ACCOUNTS], namespaces)
    account_objects = [account for account in all_accounts if live.qualified_name(account) in accounts]

    all_roles = await _list(api, [CLUSTER_ROLES, _ROLES])
    all_bindings = await _list(api, [CLUSTER_ROLE_BINDINGS, ROLE_BINDINGS])
    rbac = live.rbac_of(accounts, all_roles, all_bindings)

    all_services = await _list(api, [SERVICES], namespaces)
    services = [service for service in all_services if live.leads_to(service, workloads)]
    all_registrations = await _list(api, [*REGISTRATIONS, _API_SERVICES])
    registrations = [registration for registration in all_registrations if live.calls_any(registration, services)]

    # CRDs are large, so only the operator's own are read in full.
    crd_metadata = [crd["metadata"] async for crd in api.items(CRDS.path(), accept=METADATA_LIST)]
    crds = [await api.call("GET", CRDS.path(name=name)) for name in own_crds(crd_metadata, rbac, workloads)]
    policies = await _list(api, [NETWORK_POLICIES], namespaces)
    objects = [*crds, *account_objects, *rbac, *services, *policies, *workloads, *registrations]
    return live.LiveOperator(accounts, objects)


async def _find_deployment(api: Api, reference: str) -> Json:
    namespace, _, name = reference.partition("/")
    if not DNS_LABEL.fullmatch(namespace) or not name or "/" in name:
        raise Problem(f"--deployment: {quote(reference)} is not NAMESPACE/NAME")
    deployments = await _list(api, [DEPLOYMENTS], [namespace])
    by_name = {deployment["metadata"]["name"]: deployment for deployment in deployments}
    if name not in by_name:
        guess = closest(name, by_name)
        advice = f"did you mean {quote(guess)}?" if guess else f"it has {', '.join(sorted(by_name)) or 'none'}"
        raise Problem(f"--deployment: namespace {namespace} has no Deployment {quote(name)}; {advice}")
    return by_name[name]


async def _list(api: Api, kinds: Iterable[Kind], namespaces: Collection[str] = ("",)) -> list[Json]:
    """Lists objects, by default in all namespaces, and adds the apiVersion and kind that the items of a list lack."""
    manifests = []
    for kind in kinds:
        for namespace in namespaces:
            async for obj in api.items(kind.path(namespace)):
                manifests.append({"apiVersion": kind.api_version, "kind": kind.kind, **obj})
    return manifests
