"""Builds the report of a finished adoption. Each account is judged by the bindings and roles in the output."""

from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.routes import Route
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.confine.steps import Confinement
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.access import cluster_access, namespace_access, rules_in
from nsgate.deploy.adopt.identify.accounts import unshared_namespaces
from nsgate.deploy.adopt.identify.operator import Operator
from nsgate.deploy.adopt.identify.profile import Profile
from nsgate.deploy.adopt.identify.unknown_roles import unknown_roles
from nsgate.deploy.adopt.manifest import Manifest, of_kind
from nsgate.deploy.adopt.options import Options
from nsgate.deploy.adopt.report import warnings
from nsgate.deploy.adopt.report.model import AccountReport, Report


@dataclass(frozen=True)
class Result:
    """What the earlier steps of an adoption have produced."""

    operator: Operator
    confinement: Confinement
    adoption: Adoption
    scope: Scope
    profile: Profile | None


def build_report(result: Result, options: Options, notes: list[str]) -> Report:
    """Returns the report. `notes` are the warnings that the earlier steps have found."""
    operator = result.operator
    scope = result.scope
    # This is read before the accounts are judged, which adds the unknown kinds of the roles that were not split.
    unknown_kinds = sorted(operator.kinds.unknown)
    accounts = [*result.confinement.rights, *sorted(operator.accounts.left_out)]
    account_reports = [_judge_account(account, result) for account in accounts]
    managers = options.managers or ()

    all_warnings = [manager.warning() for manager in managers]
    all_warnings += warnings.on_unknown_roles(account_reports)
    all_warnings += warnings.on_unknown_kinds(unknown_kinds)
    all_warnings += warnings.on_accounts(operator, result.confinement.rights)
    all_warnings += warnings.on_bindings(operator)
    all_warnings += warnings.on_webhooks(operator)
    all_warnings += warnings.on_scope(operator, result.confinement.rights, scope)
    all_warnings += notes
    if result.profile:
        all_warnings += [note.removesuffix(".") for note in result.profile.notes]

    return Report(
        scope=scope.name,
        adoption=result.adoption.name,
        members=_describe_members(scope),
        on_demand=bool(scope.namespaces.holding),
        needs_label=bool(scope.namespaces.selector),
        from_cluster=options.managers is not None,
        managed_by=[manager.title for manager in managers],
        profile=result.profile.name if result.profile else None,
        accounts=account_reports,
        unknown_kinds=unknown_kinds,
        drain_objects=list(scope.drain_objects),
        drain_finalizers=list(scope.drain.finalizers) if scope.drain else [],
        warnings=list(dict.fromkeys(all_warnings)),
        config=str(options.config_out),
        uses_own_crds=_uses_own_crds(operator.manifests),
    )


def _judge_account(account: str, result: Result) -> AccountReport:
    operator = result.operator
    is_adopted = account in result.confinement.rights
    rights = result.confinement.rights.get(account, AccountRights())
    closed = result.adoption.closed_routes if is_adopted else []  # the policies apply only to adopted accounts
    cluster = cluster_access(account, operator.manifests, operator.kinds, held=closed)
    by_namespace = namespace_access(account, operator.manifests)

    rules_within_namespaces = rights.known_granted + rules_in(by_namespace)
    still_open = {*cluster.routes, *_routes_within_a_namespace(rules_within_namespaces, closed)}
    original_routes = result.confinement.original_routes.get(account, [])
    now_closed = [route for route in closed if route in original_routes and route not in still_open]

    with_secrets = {namespace for namespace, access in by_namespace.items() if access.reaches_secrets}
    secrets_elsewhere = sorted(with_secrets - unshared_namespaces([account]))
    unknown = unknown_roles(account, rights.grants, operator.manifests)
    may_get_out = cluster.reaches_into_namespaces or still_open or secrets_elsewhere or unknown
    return AccountReport(
        account=account,
        adopted=is_adopted,
        confined=not may_get_out,
        reads_all_secrets=cluster.reads_all_secrets,
        reaches_secrets_in=secrets_elsewhere,
        keeps_rights_everywhere=cluster.reaches_into_namespaces,
        unknown_roles=unknown,
        routes=[route.name for route in routes.ROUTES if route in still_open],
        closed_routes=[route.name for route in now_closed],
        own_namespace=is_adopted and operator.keeps_own_namespace(account),
        granted=_describe(rights.granted, rights.missing_roles),
        cluster_wide=_describe(cluster.rules, cluster.unread_roles),
    )


def _routes_within_a_namespace(given: list[Json], closed: list[Route]) -> list[Route]:
    """Returns the routes that rules open within one namespace: the kept ones, and those that no policy blocks."""
    opened = [route for route in routes.routes_in(given) if route in routes.WITHIN_A_NAMESPACE]
    kept = [route for route in opened if route not in closed]
    return kept + routes.unheld_within_a_namespace(given, closed)


def _describe(given: list[Json], roles_not_in_input: list[str]) -> list[str]:
    return rules.describe(given) + [f"all of ClusterRole {name}" for name in roles_not_in_input]


def _describe_members(scope: Scope) -> str:
    """Returns the end of the sentence "The members are the namespaces ..."."""
    namespaces = scope.namespaces
    conditions = []
    if namespaces.selector:
        conditions.append("with " + ",".join(map(str, namespaces.selector)))
    if namespaces.holding:
        conditions.append(f"that hold {namespaces.held_kinds}")
    return " ".join(conditions) or "that it names"


def _uses_own_crds(manifests: list[Manifest]) -> bool:
    """Whether the manifests hold a CRD and an object of its kind, which kubectl cannot create in one run."""
    defined = set()
    for crd in of_kind("CustomResourceDefinition", manifests):
        spec = crd.obj["spec"]
        defined.add((spec["group"], str(spec["names"].get("kind"))))
    return any((manifest.group, manifest.obj["kind"]) in defined for manifest in manifests)
