"""From an inventory to the audit: a verdict on each account, worst first. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from nsgate.admin.audit.access import EVERYONE, Bound, rules_in
from nsgate.admin.audit.accounts import Account
from nsgate.admin.audit.adoption import Policies, members_of_scopes, privileged_members
from nsgate.admin.audit.fixes import Case, add_fixes
from nsgate.admin.audit.inventory import RBAC_KINDS, Gap, Inventory
from nsgate.admin.audit.results import Audit, Finding, Unread, Verdict
from nsgate.core.base.errors import first_few
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.routes import Route
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.access import NamespaceAccess
from nsgate.deploy.adopt.identify.accounts import is_shared_namespace, namespace_of
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES

_BOOTSTRAPPED = "kubernetes.io/bootstrapping"  # the API server's label on the bindings that it makes
_RESERVED_PREFIXES = ("system:", "kubeadm:")


def judge(inventory: Inventory, accounts: list[Account]) -> Audit:
    members = members_of_scopes(inventory)
    judging = _Judge(inventory, members)
    audited: list[Case] = []
    apart: dict[str, list[Finding]] = {"kubernetes": [], "nsgate": [], "unused": []}
    gaps = set(inventory.gaps)
    for account in accounts:
        case = judging.case_of(account)
        if not (account.is_in_use or case.finding.is_exposed):
            continue
        if _is_kubernetes(account, inventory):
            apart["kubernetes"].append(case.finding)
        elif account.is_nsgates(inventory.system_ns) and not case.finding.reads_all_secrets:
            apart["nsgate"].append(case.finding)
        elif not account.is_in_use:
            apart["unused"].append(case.finding)
            if inventory.is_offline:
                effect = "It is exposed, and counts once a workload uses it."
                gaps.add(Gap(f"the workloads of {account.name}", "none is in the input", effect, hides_rights=True))
        else:
            audited.append(case)
            gaps.update(_roles_not_in_input(account) if inventory.is_offline else ())
    add_fixes(audited, inventory)
    return Audit(
        source=inventory.source,
        offline=inventory.is_offline,
        namespaces=inventory.namespace_count,
        complete=not any(gap.hides_rights for gap in gaps),
        accounts=sorted((case.finding for case in audited), key=_worst_first),
        kubernetes=apart["kubernetes"],
        nsgate=apart["nsgate"],
        unused=apart["unused"],
        privileged_members=privileged_members(inventory, members),
        unread=[Unread(gap.what, gap.reason, gap.effect) for gap in sorted(gaps)],
    )


def _worst_first(finding: Finding) -> tuple[int, bool, int, int, str]:
    """Among equals, the account with the least work has the most rights that it does not need."""
    rank = list(Verdict).index(finding.verdict)
    return rank, not finding.reads_all_secrets, -len(finding.routes), len(finding.namespaces_in_use), finding.account


def _is_kubernetes(account: Account, inventory: Inventory) -> bool:
    """Living in kube-system is not enough, as operators are installed there too. Manifests can claim any label."""
    if inventory.is_offline or namespace_of(account.name) != "kube-system":
        return False
    named = [bound for bound in account.cluster_wide if not bound.group and bound.role not in HARMLESS_ROLES]
    return bool(named) and all(
        _BOOTSTRAPPED in bound.binding.labels or bound.binding.name.startswith(_RESERVED_PREFIXES) for bound in named
    )


def _roles_not_in_input(account: Account) -> Iterator[Gap]:
    for bound in account.bounds:
        if bound.is_unread:
            effect = "Its accounts may have more rights than are shown."
            yield Gap(f"{bound.role_kind} {bound.role}", "its rules are not in the input", effect, hides_rights=True)


@dataclass
class _Reach:
    """What some ClusterRoleBindings give."""

    reads_all_secrets: bool = False
    routes: set[Route] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)  # the namespaced ones

    def __bool__(self) -> bool:
        return bool(self.reads_all_secrets or self.routes or self.kinds)


class _Judge:
    def __init__(self, inventory: Inventory, members: dict[str, set[str]]) -> None:
        self._inventory, self._members = inventory, members
        self._policies = Policies(inventory)
        self._reaches: dict[tuple[str, bool, tuple[Route, ...]], _Reach] = {}

    def case_of(self, account: Account) -> Case:
        adoption = account.adoption
        held = self._policies.held_routes(account.name, adoption) if adoption else []
        causes = [bound for bound in account.cluster_wide if self._reach(bound, held)]
        reach = self._reach_of_all(causes, held)
        if adoption:
            within = rules_in(account.in_namespaces) + account.granted
            kept = set(routes.WITHIN_A_NAMESPACE).difference(adoption.closed_routes)
            reach.routes.update(kept.intersection(routes.routes_in(within)))
            reach.routes.update(routes.unheld_within_a_namespace(within, adoption.closed_routes))
            reach.kinds -= _cluster_scoped(adoption)
        missing = self._policies.missing_for(account.name) if self._policies.were_read else []
        regained = self._regained(account)
        reopening = _reopening_roles(account)
        footholds = _footholds(account)
        outside = self._outside_members(account, footholds)

        if missing or regained or reopening:
            verdict = Verdict.DRIFTED
        elif reach.reads_all_secrets or reach.routes:
            verdict = Verdict.EXPOSED
        elif self._has_unread_rights(account):
            verdict = Verdict.UNKNOWN
        elif reach.kinds or outside:
            verdict = Verdict.WIDE
        else:
            verdict = Verdict.CONFINED if account.is_adopted else Verdict.LOCAL
        in_use, is_use_known = self._namespaces_in_use(account, is_wide=bool(reach.kinds or reach.reads_all_secrets))
        finding = Finding(
            account=account.name,
            verdict=verdict,
            reads_all_secrets=reach.reads_all_secrets,
            routes=[route.name for route in routes.ROUTES if route in reach.routes],
            namespaces_in_use=in_use,
            is_use_known=is_use_known,
            kinds=list(account.work.kinds),
            reads_secrets_in=sorted(name for name in footholds if routes.reads_all_secrets(footholds[name].rules)),
            workloads=[f"{workload.kind}/{workload.name}" for workload in account.workloads],
            scope=account.scope.name if account.scope else None,
            bindings=sorted({bound.binding.name for bound in causes}),
            notes=list(self._notes(account, reach, missing, outside)),
        )
        wrong_bindings = [bound for bound in account.in_namespaces if bound.namespace in outside]
        return Case(account, finding, causes, self._needs_adopting(account), bool(missing), wrong_bindings, reopening)

    def _needs_adopting(self, account: Account) -> bool:
        """Whether a binding that names the account gives more than an adoption that keeps nothing would leave."""
        if account.is_nsgates(self._inventory.system_ns):
            return False
        held = list(routes.CLOSABLE) if account.is_adopted else []
        reach = self._reach_of_all([bound for bound in account.cluster_wide if not bound.group], held)
        if adoption := account.adoption:
            if adoption.choices.keep_routes:
                return True
            reach.kinds -= _cluster_scoped(adoption)
        return bool(reach.reads_all_secrets or reach.kinds or reach.routes - {routes.OWN_WEBHOOK})

    def _reach(self, bound: Bound, held: list[Route]) -> _Reach:
        """What a platform lets every user read is no reason to call one account wide."""
        is_for_everyone = bound.group == EVERYONE
        key = bound.role, is_for_everyone, tuple(held)
        if key not in self._reaches:
            kinds = set() if is_for_everyone else self._namespaced_kinds(bound)
            opened = set(routes.routes_in(bound.rules, held))
            self._reaches[key] = _Reach(routes.reads_all_secrets(bound.rules), opened, kinds)
        return self._reaches[key]

    def _reach_of_all(self, bounds: list[Bound], held: list[Route]) -> _Reach:
        total = _Reach()
        for bound in bounds:
            reach = self._reach(bound, held)
            total.reads_all_secrets |= reach.reads_all_secrets
            total.routes |= reach.routes
            total.kinds |= reach.kinds
        return total

    def _namespaced_kinds(self, bound: Bound) -> set[str]:
        """A rule that names objects still gives them in every namespace."""
        unnamed = [{**rule, "resourceNames": None} for rule in bound.rules]
        verbs = rules.verbs_on(unnamed, self._inventory.kinds, namespaced=True)
        return {name.partition("/")[0] for name in verbs}

    def _regained(self, account: Account) -> list[Bound]:
        """The ClusterRoleBindings that give an adopted account what its adoption took away, and did not keep."""
        adoption = account.adoption
        if not adoption:
            return []
        found = []
        for bound in account.cluster_wide:
            if bound.role in adoption.choices.keep_roles:
                continue
            reach = self._reach(bound, adoption.closed_routes)
            kinds = reach.kinds - _cluster_scoped(adoption)
            if reach.reads_all_secrets or kinds or not reach.routes.isdisjoint(adoption.closed_routes):
                found.append(bound)
        return found

    def _outside_members(self, account: Account, footholds: dict[str, NamespaceAccess]) -> list[str]:
        """The namespaces, neither members nor its own, in which an adopted account reads Secrets or runs Pods."""
        if not account.is_adopted:
            return []
        home = namespace_of(account.name)
        allowed = {*(() if is_shared_namespace(home) else [home])}
        for scope, members in self._members.items():
            if account.scope is None or scope == account.scope.name:
                allowed |= members
        return sorted(name for name in footholds.keys() - allowed if footholds[name].reaches_secrets)

    def _has_unread_rights(self, account: Account) -> bool:
        has_unread_kind = not self._inventory.unread_kinds.isdisjoint(RBAC_KINDS)
        return has_unread_kind or any(bound.is_unread for bound in account.bounds)

    def _namespaces_in_use(self, account: Account, *, is_wide: bool) -> tuple[list[str], bool]:
        """Also says whether the list is whole. An account with only RoleBindings has work only where those are."""
        holders, kinds = self._inventory.holders, account.work.kinds
        found = {namespace for kind in kinds for namespace in holders.get(kind, ())}
        if not (is_wide or account.is_adopted):
            found &= {bound.namespace for bound in account.in_namespaces}
        were_listed = self._inventory.is_offline or all(kind in holders for kind in kinds)
        return sorted(found), bool(kinds) and were_listed and not self._has_unread_rights(account)

    def _notes(self, account: Account, reach: _Reach, missing: list[str], outside: list[str]) -> Iterator[str]:
        if reach.kinds and not reach.reads_all_secrets:
            yield f"It has rights in every namespace to {first_few(reach.kinds)}."
            if NamespaceAccess(rules_in(account.cluster_wide)).reaches_secrets:
                yield "It can run a Pod in any namespace, and so mount any Secret."
        if outside:
            yield f"It reads Secrets or runs Pods outside its members, by RoleBindings in {first_few(outside)}."
        if missing:
            yield f"The policy {' and the policy '.join(missing)} should hold it, and does not."
        if adoption := account.adoption:
            kept = [f"--keep-route {name}" for name in adoption.choices.keep_routes]
            kept += [f"--keep-role {name}" for name in adoption.choices.keep_roles]
            if kept:
                yield f"It was adopted with {' '.join(kept)}."
        elif account.is_rewritten and reach.routes:
            yield "It is adopted, but nsgate's config was not read, so the routes that policies close count as open."
        unread = {f"{bound.role_kind} {bound.role}" for bound in account.bounds if bound.is_unread and not bound.group}
        if unread:
            yield f"The rules of {first_few(unread)} were not read."


def _reopening_roles(account: Account) -> list[Bound]:
    """The roles by which a RoleBinding gives an adopted account a closed route again, each once."""
    closed = account.adoption.closed_routes if account.adoption else []
    by_rules = {id(bound.rules): bound for bound in account.in_namespaces if closed}
    return [bound for bound in by_rules.values() if routes.unheld_within_a_namespace(bound.rules, closed)]


def _cluster_scoped(adoption: Adoption) -> set[str]:
    """The kinds whose rules stayed cluster-wide because a flag or a cluster said that they are in no namespace."""
    discovered = {name for name, scope in adoption.choices.discovered.items() if scope == "Cluster"}
    return discovered | set(adoption.choices.cluster_scoped)


def _footholds(account: Account) -> dict[str, NamespaceAccess]:
    """What RoleBindings give the account, by namespace."""
    found: defaultdict[str, NamespaceAccess] = defaultdict(NamespaceAccess)
    for bound in account.in_namespaces:
        found[bound.namespace or ""].rules += bound.rules
    return dict(found)
