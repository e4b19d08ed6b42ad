"""Derives what an operator needs of its scope from the rights that have moved into RoleBindings (grants)."""

from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.kube import resources
from nsgate.deploy.adopt.configure import drain
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import Accounts
from nsgate.deploy.adopt.identify.operator import Operator
from nsgate.deploy.adopt.identify.profile import Profile


@dataclass(frozen=True)
class Needs:
    """The entries that one operator needs in its scope."""

    viewers: list[str]  # the ServiceAccounts that read through the proxy
    grants: dict[str, list[str]]  # the ClusterRoles of each account
    resources: list[str]
    optional: set[str]  # the resources that may not be installed
    finalized: set[str]  # the kinds, other than its own, on which the operator is known to put finalizers
    objects: list[str] | None  # drain.objects, or None if no rule, CRD, flag or profile gives a kind
    borrowed: set[str]  # those of `objects` that are another program's kinds, and make no namespace a member
    finalizers: list[str]  # drain.finalizers

    @property
    def has_no_grant(self) -> bool:
        """Whether the operator gets nothing in the members, so that the scope only records its closed routes."""
        return not any(self.grants.values())


def viewers_of(rights: dict[str, AccountRights], accounts: Accounts) -> list[str]:
    """Returns the accounts that read through the proxy. An account with no grant could read nothing there."""
    return [account for account in rights if rights[account].grants and account in accounts.running]


def derive_needs(operator: Operator, rights: dict[str, AccountRights], profile: Profile | None) -> Needs:
    kinds = operator.kinds
    viewers = viewers_of(rights, operator.accounts)
    # The viewers' rights tell what the operator works on. If there is no viewer, every account with a grant counts.
    working_accounts = viewers or [account for account in rights if rights[account].grants]
    working_rights = [rights[account] for account in working_accounts]
    granted_rules = []
    for account_rights in working_rights:
        granted_rules += account_rights.granted
    verbs = rules.verbs_on(granted_rules, kinds, namespaced=True)

    from_flags = [name for name in operator.choices.namespaced if kinds.known[name]]
    not_from_rules = [name for name in from_flags if name not in verbs]
    if any(_lacks_rules(account_rights) or account_rights.aggregated_roles for account_rights in working_rights):
        # Some rules may not be in the input, so the operator's CRDs stand in for them.
        not_from_rules += [name for name in kinds.defined if kinds.defined[name] and rules.can_be_listed(name)]

    awaited = drain.awaited_kinds(verbs, kinds, profile)
    waits_for_nothing = profile is not None and profile.objects == ()
    objects = [] if waits_for_nothing else sorted({*awaited, *not_from_rules})
    finalized = set(profile.finalizes) if profile else set()
    listed = sorted({*rules.managed_kinds(verbs), *from_flags, *not_from_rules, *objects, *finalized})
    if not listed:
        listed = _fallback_kinds(verbs, working_rights)

    surely_installed = {*resources.BUILT_IN, *kinds.defined}
    lasting_accounts = [account for account in rights if account in operator.accounts.lasting]
    return Needs(
        viewers=viewers,
        grants={account: sorted(rights[account].grants) for account in lasting_accounts},
        resources=listed,
        optional={name for name in listed if name not in surely_installed or resources.version_mistake(name)},
        finalized=finalized,
        objects=objects if objects or waits_for_nothing else None,
        borrowed=drain.borrowed_kinds(awaited, verbs, kinds, profile).difference(not_from_rules),
        finalizers=list(profile.finalizers) if profile else [],
    )


def _lacks_rules(rights: AccountRights) -> bool:
    """Whether a granted role is not in the input, or aggregates only parts that are not."""
    return not all(rights.grants.values())


def _fallback_kinds(verbs: rules.Verbs, working_rights: list[AccountRights]) -> list[str]:
    """Returns kinds for an operator that only posts Events or reads a few named objects, as a scope has to list one."""
    if any(_lacks_rules(rights) for rights in working_rights):
        raise Problem(
            "cannot tell which kinds the operator works on, as neither its ClusterRole nor a CRD is in the input; "
            "include its CRDs, or name the kinds with --namespaced"
        )
    without_subresources = {name.partition("/")[0] for name in verbs}
    return sorted(without_subresources & resources.BUILT_IN) or ["events"]
