"""Collects the ServiceAccounts that an audit judges, each with its workloads, its roles and the kinds it works on."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from nsgate.admin.audit.access import EVERYONE, Access, BoundRole, rules_in
from nsgate.admin.audit.inventory import Inventory, Workload
from nsgate.admin.audit.work import Work, work_of
from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.configure import drain
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import granted_to
from nsgate.deploy.adopt.identify.profile import Profile, choose_profile


@dataclass(frozen=True)
class Account:
    """One ServiceAccount, with all that the audit knows of it."""

    name: str  # namespace/name
    workloads: list[Workload]
    is_in_use: bool  # a workload uses it, or not all workloads could be read
    roles: list[BoundRole]
    scope: Scope | None  # the scope that has adopted the account
    is_adopted_without_config: bool  # its roles have `adopt`'s annotations, but nsgate's config was not read
    granted_rules: list[Json]  # what its scope gives the account in each member namespace
    work: Work = field(default_factory=Work)

    @property
    def adoption(self) -> Adoption | None:
        return self.scope.adoption_of(self.name) if self.scope else None

    @property
    def is_adopted(self) -> bool:
        return self.scope is not None or self.is_adopted_without_config

    @property
    def cluster_wide_roles(self) -> list[BoundRole]:
        return [role for role in self.roles if not role.namespace]

    @property
    def own_cluster_wide_roles(self) -> list[BoundRole]:
        """The cluster-wide roles whose bindings name the account, and not just one of its groups."""
        return [role for role in self.cluster_wide_roles if not role.group]

    @property
    def namespaced_roles(self) -> list[BoundRole]:
        return [role for role in self.roles if role.namespace]

    def is_nsgates(self, system_ns: str) -> bool:
        """Whether the account is named as one of nsgate's processes, and has only nsgate's roles cluster-wide."""
        namespace, _, name = self.name.partition("/")
        has_only_nsgates_roles = all(routes.is_nsgates(role.name) for role in self.own_cluster_wide_roles)
        return namespace == system_ns and routes.is_nsgates(name) and has_only_nsgates_roles


def accounts_in(inventory: Inventory, served: Collection[str] | None = None) -> list[Account]:
    """Returns the accounts that a workload uses, and those that a ClusterRoleBinding names.

    `served` are the resources that the cluster has, or None if there is no cluster to ask.
    """
    access = Access(inventory)
    marked_roles = _roles_marked_by_adopt(inventory)
    workloads: defaultdict[str, list[Workload]] = defaultdict(list)
    for workload in inventory.workloads:
        workloads[workload.account].append(workload)

    accounts = []
    for name in sorted(workloads.keys() | access.accounts_bound_cluster_wide()):
        scope = next((scope for scope in inventory.scopes if scope.adoption_of(name)), None)
        if scope:
            granted_roles = [grant.cluster_role for grant in scope.grants if grant.service_account == name]
        else:
            granted_roles = marked_roles[name]
        granted_rules = []
        for role in granted_roles:
            granted_rules += access.cluster_role(role).rules
        account = Account(
            name=name,
            workloads=_outermost(workloads[name]),
            is_in_use=bool(workloads[name]) or not inventory.has_all_workloads,
            roles=access.roles_of(name),
            scope=scope,
            is_adopted_without_config=bool(marked_roles[name]) and inventory.config is None,
            granted_rules=granted_rules,
        )
        if account.is_in_use:
            account = replace(account, work=_work_of_account(account, inventory, served))
        accounts.append(account)
    return accounts


def can_be_on_demand(operator: list[Account], inventory: Inventory) -> bool:
    """Whether `adopt --on-demand` would accept these accounts as one operator, by their cluster-wide rules."""
    if not any(account.work.has_own_kind for account in operator):
        return False
    roles: list[BoundRole] = []
    workloads: list[Workload] = []
    for account in operator:
        roles += account.own_cluster_wide_roles
        workloads += account.workloads
    verbs = rules.verbs_on(rules_in(roles), inventory.kinds, namespaced=True)
    awaited = drain.awaited_kinds(verbs, inventory.kinds, _profile_of(workloads))
    return not drain.why_not_on_demand(awaited)


def _roles_marked_by_adopt(inventory: Inventory) -> defaultdict[str, list[str]]:
    """Returns, by account, the ClusterRoles that `adopt` has annotated as granted in member namespaces only."""
    roles: defaultdict[str, list[str]] = defaultdict(list)
    for manifest in inventory.objects:
        for account in granted_to(manifest):
            is_binding = manifest.kind.endswith("Binding")
            roles[account].append(manifest.role_name if is_binding else manifest.name)
    return roles


def _outermost(workloads: list[Workload]) -> list[Workload]:
    """Leaves out owned workloads, such as a Deployment's ReplicaSets and Pods, unless the account has no others."""
    unowned = [workload for workload in workloads if not workload.is_owned]
    return sorted(unowned or workloads, key=lambda workload: (workload.kind, workload.name))


def _work_of_account(account: Account, inventory: Inventory, served: Collection[str] | None) -> Work:
    """Guesses which kinds the account works on, from all its rules except those that every user has."""
    own_roles = [role for role in account.roles if role.group != EVERYONE]
    own_rules = rules_in(own_roles) + account.granted_rules
    if not own_rules:
        return Work()
    return work_of(own_rules, inventory.kinds, _profile_of(account.workloads), served)


def _profile_of(workloads: list[Workload]) -> Profile | None:
    """Recognises a known operator by the images of its workloads."""
    pods = []
    for workload in workloads:
        pods.append({"containers": [{"image": image} for image in workload.images]})
    return choose_profile(None, pods)
