"""What an operator needs of its scope, derived from the rights that have moved into grants."""

from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.configure import drain
from nsgate.deploy.adopt.confine.split_roles import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import Accounts
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.profile import Profile


@dataclass(frozen=True)
class Needs:
    viewers: list[str]
    grants: dict[str, list[str]]  # the ClusterRoles of each account
    resources: list[str]
    optional: set[str]  # those resources that may not be installed
    finalized: set[str]  # others' kinds on which the operator is known to put finalizers
    objects: list[str] | None  # for drain.objects; None if nothing tells which
    finalizers: list[str]

    @property
    def is_idle(self) -> bool:
        """Whether the operator gets nothing in the members, so that the scope only records its closed routes."""
        return not any(self.grants.values())


def refuse_nothing_to_do(rights: dict[str, AccountRights]) -> None:
    """An operator with no right to move and no route to close was most likely rendered for one namespace."""
    if not any(given.grants or routes.routes_in(given.before) for given in rights.values()):
        raise Problem(
            "no workload's ServiceAccount has a ClusterRoleBinding to namespaced kinds, or a route; render the "
            "operator for all namespaces, and if its Deployment is not in the input, name the account with --account"
        )


def viewers_of(rights: dict[str, AccountRights], accounts: Accounts) -> list[str]:
    """The accounts that read through the proxy. One with no grant could read nothing there."""
    return [account for account in rights if rights[account].grants and account in accounts.running]


def derive_needs(
    rights: dict[str, AccountRights], accounts: Accounts, kinds: Kinds, choices: Choices, profile: Profile | None
) -> Needs:
    viewers = viewers_of(rights, accounts)
    workers = [rights[account] for account in viewers] or [given for given in rights.values() if given.grants]
    verbs = rules.verbs_on((rule for worker in workers for rule in worker.granted), kinds, namespaced=True)
    named = [name for name in choices.namespaced if kinds.known[name]]
    unseen = [name for name in named if name not in verbs]
    if _has_unread_rules(workers) or any(worker.aggregated for worker in workers):  # its CRDs tell in their place
        unseen += [name for name, is_namespaced in kinds.defined.items() if is_namespaced and rules.can_be_listed(name)]

    awaited = drain.awaited_kinds(verbs, kinds, profile)
    waits_for_nothing = profile is not None and profile.objects == ()
    objects = [] if waits_for_nothing else sorted({*awaited, *unseen})
    finalized = set(profile.finalizes) if profile else set()
    listed = sorted({*rules.managed(verbs), *named, *unseen, *objects, *finalized}) or _any_kinds(verbs, workers)
    certain = {*resources.BUILT_IN, *kinds.defined}
    return Needs(
        viewers=viewers,
        grants={account: sorted(rights[account].grants) for account in rights if account in accounts.lasting},
        resources=listed,
        optional={name for name in listed if name not in certain or resources.version_mistake(name)},
        finalized=finalized,
        objects=objects if objects or waits_for_nothing else None,
        finalizers=list(profile.finalizers) if profile else [],
    )


def _has_unread_rules(workers: list[AccountRights]) -> bool:
    """Whether a granted role is not in the input, or aggregates only parts that are not."""
    return any(not role_rules for worker in workers for role_rules in worker.grants.values())


def _any_kinds(verbs: rules.Verbs, workers: list[AccountRights]) -> list[str]:
    """A scope has to list a kind, even for an operator that only posts Events or reads a few named objects."""
    if _has_unread_rules(workers):
        raise Problem(
            "cannot tell which kinds the operator works on, as neither its ClusterRole nor a CRD is in the input; "
            "include its CRDs, or name the kinds with --namespaced"
        )
    parents = {name.partition("/")[0] for name in verbs}
    return sorted(parents & resources.BUILT_IN) or ["events"]
