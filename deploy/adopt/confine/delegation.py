"""Whether an operator could get around the policies by another account, which they would not hold."""

from dataclasses import replace

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.confine.split_roles import AccountRights
from nsgate.deploy.adopt.identify.access import READERS, footholds_of, reach_of
from nsgate.deploy.adopt.identify.accounts import (
    Accounts,
    account_of,
    is_shared_namespace,
    namespace_of,
    placed_subjects,
)
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.manifest import Manifest

_LEAD_TO_LABELS = (routes.NAMESPACE_LABELS, routes.BIND, routes.ESCALATE)


def with_companions(accounts: Accounts, manifests: list[Manifest], choices: Choices) -> Accounts:
    """Adds the accounts in the operator's namespace that only RoleBindings name, if those give them a route.

    The operator can run a Pod as such an account, so that has to be confined too.
    """
    homes = {namespace_of(account) for account in accounts.adopted if not is_shared_namespace(namespace_of(account))}
    bindings = [manifest for manifest in manifests if manifest.kind == "RoleBinding"]
    bound = {account_of(subject) for binding in bindings for subject in placed_subjects(binding)}
    companions = set()
    for account in filter(None, bound - accounts.adopted):
        footholds = footholds_of(account, manifests, with_hooks=True).values()
        found = routes.routes_in([rule for foothold in footholds for rule in foothold.rules])
        if namespace_of(account) in homes and any(route in routes.WITHIN_A_NAMESPACE for route in found):
            companions.add(account)
    if choices.accounts:
        return replace(accounts, left_out=accounts.left_out | companions)
    return replace(accounts, adopted=accounts.adopted | companions)


def can_pass_on(rights: dict[str, AccountRights], manifests: list[Manifest], kinds: Kinds) -> bool:
    """Whether the accounts could pass a closed route on by a Role or RoleBinding. An unread role may let them."""
    given: list[Json] = []
    for account, own in rights.items():
        reach = reach_of(account, manifests, kinds, held=[])
        footholds = footholds_of(account, manifests, with_hooks=True).values()
        unread = {*reach.unread_roles, *own.foreign_roles, *own.aggregated} - set(READERS)
        if unread or any(foothold.has_unread_role or foothold.has_aggregated_role for foothold in footholds):
            return True
        given += reach.rules + own.granted + [rule for foothold in footholds for rule in foothold.rules]
    targets = (routes.ROLES, routes.ROLE_BINDINGS)
    writes = any(
        routes.verbs_given(rule, target, ("create", "update", "patch")) for rule in given for target in targets
    )
    return writes and any(route in _LEAD_TO_LABELS for route in routes.routes_in(given))
