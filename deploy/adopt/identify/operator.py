"""Finds the operator in a set of manifests. The later steps of an adoption all work on the resulting `Operator`."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from nsgate.core.model import routes
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.identify import namespaces
from nsgate.deploy.adopt.identify.access import namespace_access, rules_in
from nsgate.deploy.adopt.identify.accounts import (
    Accounts,
    account_of,
    complete_subjects,
    find_accounts,
    is_shared_namespace,
    namespace_of,
    placed_subjects,
    refuse_unbound,
    unshared_namespaces,
)
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.profile import Profile, choose_profile
from nsgate.deploy.adopt.manifest import Manifest, of_kind


@dataclass(frozen=True)
class Operator:
    """The operator that is being adopted, and the choices that apply to it."""

    manifests: list[Manifest]  # the steps change these in place
    accounts: Accounts
    kinds: Kinds
    choices: Choices
    system_ns: str  # the namespace of nsgate itself
    unplaced: list[Manifest]  # the objects that name no namespace, if the operator's namespace could not be told

    def keeps_own_namespace(self, account: str) -> bool:
        """Whether an account keeps all its granted rights in its own namespace.

        By default it does, except in default, in kube-*, and in nsgate's namespace, where it could act as nsgate.
        """
        if self.choices.own_namespace is not None:
            return self.choices.own_namespace
        namespace = namespace_of(account)
        return not is_shared_namespace(namespace) and namespace != self.system_ns

    def profile_for(self, viewers: Collection[str]) -> Profile | None:
        """Returns the chosen profile, or the profile that fits the images of the viewers' workloads."""
        pods = [workload.pod for workload in self.accounts.long_running_workloads(viewers)]
        return choose_profile(self.choices.profile, pods)


def identify_operator(manifests: list[Manifest], choices: Choices, flags: Choices, default_system_ns: str) -> Operator:
    """Finds the operator, and writes its namespace wherever the manifests lack one.

    `choices` combines this run's `flags` with the stored choices. Only the `flags` must fit the manifests, since a
    stored choice may be about an earlier version of the operator.
    """
    complete_subjects(manifests, choices.operator_namespace)
    refuse_unbound(flags, manifests)
    kinds = Kinds(manifests, choices)
    kinds.refuse_contradictions(flags)

    unplaced = namespaces.without_namespace(manifests, kinds)
    home = choices.operator_namespace or namespaces.home_of(find_accounts(manifests, choices))
    if home:
        namespaces.put_into(home, unplaced)
        unplaced = []

    accounts = find_accounts(manifests, choices)
    neighbours = _neighbours_with_a_route(accounts.adopted, manifests)
    if choices.accounts:
        accounts = replace(accounts, left_out=accounts.left_out | neighbours)
    else:
        accounts = replace(accounts, adopted=accounts.adopted | neighbours)

    system_ns = choices.namespace or default_system_ns
    return Operator(manifests, accounts, kinds, choices, system_ns=system_ns, unplaced=unplaced)


def _neighbours_with_a_route(adopted: set[str], manifests: list[Manifest]) -> set[str]:
    """Returns the other accounts in the operator's namespace to which RoleBindings give a route.

    The operator can run a Pod as such an account, so that account has to be confined too.
    """
    bound: set[str | None] = set()
    for binding in of_kind("RoleBinding", manifests):
        bound.update(account_of(subject) for subject in placed_subjects(binding))
    homes = unshared_namespaces(adopted)
    neighbours = set()
    for account in filter(None, bound - adopted):
        given = rules_in(namespace_access(account, manifests, with_hooks=True))
        has_route = any(route in routes.WITHIN_A_NAMESPACE for route in routes.routes_in(given))
        if has_route and namespace_of(account) in homes:
            neighbours.add(account)
    return neighbours
