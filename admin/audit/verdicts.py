"""Judges one ServiceAccount: its verdict, the facts behind that, and the bindings that a fix would have to change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nsgate.admin.audit.access import BoundRole, rules_in
from nsgate.admin.audit.accounts import Account
from nsgate.admin.audit.adoption import Policies
from nsgate.admin.audit.inventory import RBAC_KINDS, Inventory
from nsgate.admin.audit.reach import Reach, ReachOfRoles
from nsgate.admin.audit.results import AccountResult, Verdict
from nsgate.core.base.errors import first_few
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.routes import Route
from nsgate.deploy.adopt.identify.access import NamespaceAccess
from nsgate.deploy.adopt.identify.accounts import is_shared_namespace, namespace_of


@dataclass(frozen=True)
class Case:
    """An account's result, with the details from which `fixes` chooses its commands."""

    account: Account
    result: AccountResult
    excessive_roles: list[BoundRole]  # the cluster-wide roles that give the account too much
    needs_adopting: bool  # whether `adopt`, for the first time or again, would take something away
    lacks_policy: bool  # whether an admission policy that should restrict the account is missing
    roles_outside_members: list[BoundRole]  # the roles by which an adopted account reaches Secrets outside its scope
    reopening_roles: list[BoundRole]  # the roles that give back, within a namespace, a way out of the scope (a route)


class Judge:
    """Judges the accounts of one inventory. `members` holds the member namespaces of each scope."""

    def __init__(self, inventory: Inventory, members: dict[str, set[str]]) -> None:
        self._inventory = inventory
        self._members = members
        self._policies = Policies(inventory)
        self._reach = ReachOfRoles(inventory.kinds)

    def case_of(self, account: Account) -> Case:
        adoption = account.adoption
        closed = self._policies.routes_really_closed(account.name, adoption) if adoption else []
        excessive_roles = [role for role in account.cluster_wide_roles if self._reach.of([role], closed)]
        reach = self._reach.of(excessive_roles, closed)
        if adoption:
            reach.routes |= _routes_within_namespaces(account, adoption)
            reach.kinds -= _cluster_scoped_kinds(adoption)

        missing_policies = self._policies.missing_for(account.name) if self._policies.were_read else []
        reopening_roles = _reopening_roles(account)
        access_by_namespace = _access_by_namespace(account)
        outside_members = self._reached_outside_members(account, access_by_namespace)
        has_drifted = bool(missing_policies or reopening_roles) or self._has_regained_rights(account)
        namespaces_in_use, is_use_known = self._namespaces_in_use(account, reach)
        reads_secrets_in = [
            name for name, given in access_by_namespace.items() if routes.reads_all_secrets(given.rules)
        ]

        result = AccountResult(
            account=account.name,
            verdict=Verdict.DRIFTED if has_drifted else self._verdict(account, reach, outside_members),
            reads_all_secrets=reach.reads_all_secrets,
            routes=[route.name for route in routes.ROUTES if route in reach.routes],
            namespaces_in_use=namespaces_in_use,
            is_use_known=is_use_known,
            kinds=list(account.work.kinds),
            reads_secrets_in=sorted(reads_secrets_in),
            workloads=[f"{workload.kind}/{workload.name}" for workload in account.workloads],
            scope=account.scope.name if account.scope else None,
            bindings=sorted({role.binding.name for role in excessive_roles}),
            notes=list(_notes(account, reach, missing_policies, outside_members)),
        )
        return Case(
            account=account,
            result=result,
            excessive_roles=excessive_roles,
            needs_adopting=self._needs_adopting(account),
            lacks_policy=bool(missing_policies),
            roles_outside_members=[role for role in account.namespaced_roles if role.namespace in outside_members],
            reopening_roles=reopening_roles,
        )

    def _verdict(self, account: Account, reach: Reach, outside_members: list[str]) -> Verdict:
        """Returns the worst verdict that fits an account that has not drifted."""
        if reach.reads_all_secrets or reach.routes:
            return Verdict.EXPOSED
        if self._has_unread_rights(account):
            return Verdict.UNKNOWN
        if reach.kinds or outside_members:
            return Verdict.WIDE
        return Verdict.CONFINED if account.is_adopted else Verdict.LOCAL

    def _needs_adopting(self, account: Account) -> bool:
        """Whether the account's own bindings give more than an adoption with no --keep flags would leave."""
        if account.is_nsgates(self._inventory.system_ns):
            return False
        closed = list(routes.CLOSABLE) if account.is_adopted else []
        reach = self._reach.of(account.own_cluster_wide_roles, closed)
        adoption = account.adoption
        if adoption:
            if adoption.choices.keep_routes:
                return True
            reach.kinds -= _cluster_scoped_kinds(adoption)
        reach.routes.discard(routes.OWN_WEBHOOK)  # `adopt` cannot close that route
        return bool(reach)

    def _has_regained_rights(self, account: Account) -> bool:
        """Whether a ClusterRoleBinding gives an adopted account something that its adoption took away."""
        adoption = account.adoption
        if not adoption:
            return False
        roles = [role for role in account.cluster_wide_roles if role.name not in adoption.choices.keep_roles]
        reach = self._reach.of(roles, adoption.closed_routes)
        reach.kinds -= _cluster_scoped_kinds(adoption)
        reach.routes.intersection_update(adoption.closed_routes)
        return bool(reach)

    def _reached_outside_members(self, account: Account, access_by_namespace: dict[str, NamespaceAccess]) -> list[str]:
        """Returns the namespaces, other than members and its own, where an adopted account can get at Secrets."""
        if not account.is_adopted:
            return []
        own_namespace = namespace_of(account.name)
        allowed = set() if is_shared_namespace(own_namespace) else {own_namespace}
        for scope_name, members in self._members.items():
            # Without nsgate's config the account's scope is unknown, so the members of any scope pass.
            if account.scope is None or scope_name == account.scope.name:
                allowed |= members
        outside = access_by_namespace.keys() - allowed
        return sorted(name for name in outside if access_by_namespace[name].reaches_secrets)

    def _has_unread_rights(self, account: Account) -> bool:
        has_unread_kind = not self._inventory.unread_kinds.isdisjoint(RBAC_KINDS)
        return has_unread_kind or any(role.is_unread for role in account.roles)

    def _namespaces_in_use(self, account: Account, reach: Reach) -> tuple[list[str], bool]:
        """Returns the namespaces in which the account has work, and whether that list is known to be complete."""
        holders = self._inventory.holders
        kinds = account.work.kinds
        in_use: set[str] = set()
        for kind in kinds:
            in_use.update(holders.get(kind, ()))
        has_only_role_bindings = not (reach.kinds or reach.reads_all_secrets or account.is_adopted)
        if has_only_role_bindings:
            in_use &= {role.namespace for role in account.namespaced_roles}
        were_listed = self._inventory.is_offline or all(kind in holders for kind in kinds)
        is_complete = bool(kinds) and were_listed and not self._has_unread_rights(account)
        return sorted(in_use), is_complete


def _notes(account: Account, reach: Reach, missing_policies: list[str], outside_members: list[str]) -> Iterator[str]:
    """Yields the sentences that explain a verdict. They are printed under the account, and call it "it"."""
    if reach.kinds and not reach.reads_all_secrets:
        yield f"It has rights in every namespace to {first_few(reach.kinds)}."
        if NamespaceAccess(rules_in(account.cluster_wide_roles)).reaches_secrets:
            yield "It can run a Pod in any namespace, and so mount any Secret."
    if outside_members:
        yield f"It reads Secrets or runs Pods outside its members, by RoleBindings in {first_few(outside_members)}."
    if missing_policies:
        yield f"The policy {' and the policy '.join(missing_policies)} should hold it, and does not."

    adoption = account.adoption
    if adoption:
        flags = [f"--keep-route {name}" for name in adoption.choices.keep_routes]
        flags += [f"--keep-role {name}" for name in adoption.choices.keep_roles]
        if flags:
            yield f"It was adopted with {' '.join(flags)}."
    elif account.is_adopted_without_config and reach.routes:
        yield "It is adopted, but nsgate's config was not read, so the routes that policies close count as open."

    unread = {f"{role.kind} {role.name}" for role in account.roles if role.is_unread and not role.group}
    if unread:
        yield f"The rules of {first_few(unread)} were not read."


def _routes_within_namespaces(account: Account, adoption: Adoption) -> set[Route]:
    """Returns the routes that an adopted account has by RoleBindings and grants, whether it kept or regained them."""
    rules = rules_in(account.namespaced_roles) + account.granted_rules
    kept = set(routes.WITHIN_A_NAMESPACE).difference(adoption.closed_routes)
    kept_and_given = kept.intersection(routes.routes_in(rules))
    return kept_and_given.union(routes.unheld_within_a_namespace(rules, adoption.closed_routes))


def _reopening_roles(account: Account) -> list[BoundRole]:
    """Returns the roles by which a RoleBinding gives an adopted account a closed route again, each role once."""
    closed = account.adoption.closed_routes if account.adoption else []
    if not closed:
        return []
    distinct = {id(role.rules): role for role in account.namespaced_roles}
    return [role for role in distinct.values() if routes.unheld_within_a_namespace(role.rules, closed)]


def _cluster_scoped_kinds(adoption: Adoption) -> set[str]:
    """Returns the kinds whose rules stayed cluster-wide because a flag or discovery said they are cluster-scoped."""
    discovered = {name for name, scope in adoption.choices.discovered.items() if scope == "Cluster"}
    return discovered | set(adoption.choices.cluster_scoped)


def _access_by_namespace(account: Account) -> dict[str, NamespaceAccess]:
    """Collects the rules that RoleBindings give the account, by namespace."""
    access: defaultdict[str, NamespaceAccess] = defaultdict(NamespaceAccess)
    for role in account.namespaced_roles:
        access[role.namespace or ""].rules += role.rules
    return dict(access)
