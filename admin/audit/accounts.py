"""The ServiceAccounts that an audit judges, each with its workloads, its roles and its operator's kinds."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from nsgate.admin.audit.access import EVERYONE, Access, Bound, rules_in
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
    name: str  # namespace/name
    workloads: list[Workload]
    is_in_use: bool
    bounds: list[Bound]
    scope: Scope | None  # the one that has adopted it
    is_rewritten: bool  # its roles carry the marks of `adopt`, whether or not the scope could be read
    granted: list[Json]  # the rules that the scope gives it in each member
    work: Work = field(default_factory=Work)

    @property
    def adoption(self) -> Adoption | None:
        return self.scope.adoption_of(self.name) if self.scope else None

    @property
    def is_adopted(self) -> bool:
        return self.scope is not None or self.is_rewritten

    def is_nsgates(self, system_ns: str) -> bool:
        """Whether it is named as one of nsgate's processes, and no other's role is bound to it cluster-wide."""
        namespace, _, name = self.name.partition("/")
        has_own_roles = all(routes.is_nsgates(bound.role) for bound in self.cluster_wide if not bound.group)
        return namespace == system_ns and routes.is_nsgates(name) and has_own_roles

    @property
    def cluster_wide(self) -> list[Bound]:
        return [bound for bound in self.bounds if not bound.namespace]

    @property
    def in_namespaces(self) -> list[Bound]:
        return [bound for bound in self.bounds if bound.namespace]


def accounts_in(inventory: Inventory, served: Collection[str] | None = None) -> list[Account]:
    """Those that a workload uses, and those that a ClusterRoleBinding names. `served` is as for `work_of`."""
    access = Access(inventory)
    workloads: defaultdict[str, list[Workload]] = defaultdict(list)
    for workload in inventory.workloads:
        workloads[workload.account].append(workload)
    moved_roles: defaultdict[str, list[str]] = defaultdict(list)
    for manifest in inventory.objects:
        for name in granted_to(manifest):
            is_binding = manifest.kind.endswith("Binding")
            moved_roles[name].append(manifest.obj["roleRef"]["name"] if is_binding else manifest.name)

    accounts = []
    for name in sorted(workloads.keys() | access.named_cluster_wide()):
        scopes = inventory.config.scopes if inventory.config else ()
        scope = next((scope for scope in scopes if scope.adoption_of(name)), None)
        roles = moved_roles[name]
        if scope:
            roles = [grant.cluster_role for grant in scope.grants if grant.service_account == name]
        account = Account(
            name=name,
            workloads=_outermost(workloads[name]),
            is_in_use=bool(workloads[name]) or not inventory.has_all_workloads,
            bounds=access.of(name),
            scope=scope,
            is_rewritten=bool(moved_roles[name]) and inventory.config is None,
            granted=[rule for role in roles for rule in access.cluster_role(role)[0]],
        )
        accounts.append(replace(account, work=_work(account, inventory, served)) if account.is_in_use else account)
    return accounts


def _outermost(workloads: list[Workload]) -> list[Workload]:
    """A Deployment stands for its ReplicaSets and Pods."""
    unowned = [workload for workload in workloads if not workload.is_owned]
    return sorted(unowned or workloads, key=lambda workload: (workload.kind, workload.name))


def _work(account: Account, inventory: Inventory, served: Collection[str] | None) -> Work:
    given = rules_in(bound for bound in account.bounds if bound.group != EVERYONE) + account.granted
    if not given:
        return Work()
    return work_of(given, inventory.kinds, _profile_of(account.workloads), served)


def can_be_on_demand(operator: list[Account], inventory: Inventory) -> bool:
    """Whether `adopt --on-demand` takes these accounts together. It goes by the rules that they have cluster-wide."""
    given = rules_in(bound for account in operator for bound in account.cluster_wide if not bound.group)
    verbs = rules.verbs_on(given, inventory.kinds, namespaced=True)
    profile = _profile_of([workload for account in operator for workload in account.workloads])
    has_own_kind = any(account.work.has_own_kind for account in operator)
    return has_own_kind and not drain.why_not_on_demand(drain.awaited_kinds(verbs, inventory.kinds, profile))


def _profile_of(workloads: list[Workload]) -> Profile | None:
    pods = [{"containers": [{"image": image} for image in workload.images]} for workload in workloads]
    return choose_profile(None, pods)
