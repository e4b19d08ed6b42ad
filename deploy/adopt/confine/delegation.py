"""Tells whether an operator could get around nsgate's policies through another account.

Some of the operator's rights are limited only by admission policies, which apply only to the operator's own accounts.
If the operator can write a Role or RoleBinding, it can give such a right to another account, where nothing limits it.
Only such an operator gets further policies, which check the Roles and RoleBindings that it writes.
"""

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.identify.access import cluster_access, namespace_access, rules_in
from nsgate.deploy.adopt.identify.operator import Operator
from nsgate.deploy.adopt.identify.roles import READER_ROLES

_ROUTES_TO_NAMESPACE_LABELS = (routes.NAMESPACE_LABELS, routes.BIND, routes.ESCALATE)
_WRITES = ("create", "update", "patch")


def can_delegate(operator: Operator, rights: dict[str, AccountRights]) -> bool:
    """Whether the accounts could give a closed route to another account. If a role's rules are unknown, they could."""
    given: list[Json] = []
    for account, account_rights in rights.items():
        cluster = cluster_access(account, operator.manifests, operator.kinds, held=[])
        by_namespace = namespace_access(account, operator.manifests, with_hooks=True)
        unread_roles = {*cluster.unread_roles, *account_rights.missing_roles, *account_rights.aggregated_roles}
        if unread_roles - set(READER_ROLES):
            return True
        if any(access.has_unread_role or access.has_aggregated_role for access in by_namespace.values()):
            return True
        given += cluster.rules + account_rights.granted + rules_in(by_namespace)
    has_something_to_pass_on = any(route in _ROUTES_TO_NAMESPACE_LABELS for route in routes.routes_in(given))
    return has_something_to_pass_on and any(_writes_rbac(rule) for rule in given)


def _writes_rbac(rule: Json) -> bool:
    return any(routes.verbs_given(rule, resource, _WRITES) for resource in (routes.ROLES, routes.ROLE_BINDINGS))
