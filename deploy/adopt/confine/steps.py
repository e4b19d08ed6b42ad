"""Runs the parts of confining an operator in their order. `main.py` calls these two functions."""

from dataclasses import dataclass

from nsgate.core.base.errors import Problem, quote
from nsgate.core.model import routes
from nsgate.core.model.routes import Route
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.confine import webhooks
from nsgate.deploy.adopt.confine.close_routes import RouteCloser
from nsgate.deploy.adopt.confine.delegation import can_delegate
from nsgate.deploy.adopt.confine.outside_members import OutsideMembers, allow_own_leases
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.confine.split_roles import RoleSplitter
from nsgate.deploy.adopt.confine.substitute_roles import RoleSubstituter
from nsgate.deploy.adopt.identify.access import routes_within_namespaces
from nsgate.deploy.adopt.identify.operator import Operator
from nsgate.deploy.adopt.identify.roles import ClusterRoles
from nsgate.deploy.adopt.new_objects import NewObjects


@dataclass(frozen=True)
class Confinement:
    """The result of confining an operator. The keys of `rights` and `original_routes` are its accounts."""

    rights: dict[str, AccountRights]
    original_routes: dict[str, list[Route]]  # the rights in the input that lead out of the scope
    owned: dict[str, tuple[str, ...]]  # by resource, the cluster-scoped objects that a policy lets the operator write
    can_delegate: bool  # whether policies have to judge the Roles and RoleBindings that the operator writes


def confine(operator: Operator, new_objects: NewObjects, *, is_first_adoption: bool) -> Confinement:
    """Rewrites the operator's roles and bindings in place."""
    manifests = operator.manifests
    accounts = operator.accounts.adopted
    original_routes = {account: routes_within_namespaces(account, manifests) for account in accounts}
    closer = RouteCloser.for_operator(manifests, operator.choices)

    substituter = RoleSubstituter(manifests, accounts, closer, new_objects)
    substituter.in_cluster_role_bindings(operator.choices.keep_roles)
    splitter = RoleSplitter(manifests, operator.kinds, closer, new_objects)
    rights = splitter.split_all(accounts, operator.choices.keep_roles)
    if is_first_adoption:
        _refuse_nothing_to_do(rights)
    substituter.in_role_bindings()

    outside = OutsideMembers(manifests, new_objects)
    for account, account_rights in rights.items():
        outside.give_back(account, account_rights, keeps_own_namespace=operator.keeps_own_namespace(account))
        original_routes[account] += routes.routes_in(account_rights.original)
    owned = _owned_names(operator, rights, closer)
    return Confinement(rights, original_routes, owned, can_delegate(operator, rights))


def fit_to_scope(operator: Operator, scope: Scope) -> None:
    """Makes the changes that depend on the finished scope: those for sharding, and those of --webhooks."""
    sharded = operator.accounts.adopted & {viewer.service_account for viewer in scope.sharded.values()}
    if not operator.choices.shard_webhooks:
        webhooks.refuse_sharded_servers(operator.manifests, operator.accounts.long_running_workloads(sharded))
    allow_own_leases(operator.manifests, sharded)

    if operator.choices.webhooks:
        if not scope.namespaces.selector:
            raise Problem(f"--webhooks: scope {quote(scope.name)} has no selector to give them; pass --no-webhooks")
        for registration in webhooks.registrations_in(operator.manifests):
            webhooks.call_in_members_only(registration, scope.namespaces.selector)


def _refuse_nothing_to_do(rights: dict[str, AccountRights]) -> None:
    """Refuses an operator with no right to move and no route to close. It was probably rendered for one namespace."""
    for account_rights in rights.values():
        if account_rights.grants or routes.routes_in(account_rights.original):
            return
    raise Problem(
        "no workload's ServiceAccount has a ClusterRoleBinding to namespaced kinds, or a route; render the "
        "operator for all namespaces, and if its Deployment is not in the input, name the account with --account"
    )


def _owned_names(
    operator: Operator, rights: dict[str, AccountRights], closer: RouteCloser
) -> dict[str, tuple[str, ...]]:
    roles = ClusterRoles(operator.manifests)
    cluster_wide = []
    for account_rights in rights.values():
        cluster_wide += account_rights.cluster_wide
        for name in account_rights.unsplit_roles:
            cluster_wide += roles.rules_by_name(name)
    return closer.owned_objects(cluster_wide)
