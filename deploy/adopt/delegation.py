"""Whether an operator could get around the policies by another account, which they would not hold."""

from collections.abc import Collection, Iterable

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.deploy.adopt.accounts import Accounts, account_of, is_shared_namespace, namespace_of, placed_subjects
from nsgate.deploy.adopt.documents import Manifest
from nsgate.deploy.adopt.kinds import Kinds
from nsgate.deploy.adopt.roles import Rights
from nsgate.deploy.adopt.verdict import READERS, footholds_of, reach_of

_LEAD_TO_LABELS = (routes.NAMESPACE_LABELS, routes.BIND, routes.ESCALATE)


def companions(manifests: list[Manifest], accounts: Accounts) -> set[str]:
    """The accounts beside the operator's that only RoleBindings name, and that could relabel a namespace by those.

    The operator can run a Pod as such an account, so the policies have to hold it too.
    """
    homes = {namespace_of(account) for account in accounts.adopted if not is_shared_namespace(namespace_of(account))}
    subjects = [
        subject for binding in manifests if binding.kind == "RoleBinding" for subject in placed_subjects(binding)
    ]
    bound = set(filter(None, map(account_of, subjects))) - accounts.adopted - accounts.left_out
    found = set()
    for account in bound:
        given = [rule for foothold in footholds_of(account, manifests).values() for rule in foothold.rules]
        if namespace_of(account) in homes and _leads_to_labels(given):
            found.add(account)
    return found


def can_pass_on(held: Iterable[str], rights: dict[str, Rights], manifests: list[Manifest], kinds: Kinds) -> bool:
    """Whether the accounts could pass a closed route on by a Role or RoleBinding. An unread role may let them."""
    given: list[Json] = []
    for account in held:
        own = rights.get(account, Rights())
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
    return writes and _leads_to_labels(given)


def _leads_to_labels(given: Collection[Json]) -> bool:
    return any(route in _LEAD_TO_LABELS for route in routes.routes_in(given))
