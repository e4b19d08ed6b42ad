"""What an operator can still do outside its scope, judged from the output's own bindings and roles."""

from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.routes import Route
from nsgate.deploy.adopt import rules
from nsgate.deploy.adopt.accounts import account_of, namespace_of, subjects_of
from nsgate.deploy.adopt.additions import with_additions
from nsgate.deploy.adopt.documents import Manifest
from nsgate.deploy.adopt.kinds import Kinds
from nsgate.deploy.adopt.roles import HARMLESS_ROLES, ClusterRoles


@dataclass(frozen=True)
class Reach:
    """What ClusterRoleBindings give one account."""

    rules: list[Json]
    unread_roles: list[str]  # bound, and not in the input
    routes: list[Route]
    has_namespaced_rules: bool

    @property
    def reads_all_secrets(self) -> bool:
        return routes.reads_all_secrets(self.rules) or "cluster-admin" in self.unread_roles

    @property
    def is_confined(self) -> bool:
        return not (self.routes or self.unread_roles or self.has_namespaced_rules)


def reach_of(account: str, manifests: list[Manifest], kinds: Kinds, held: list[Route]) -> Reach:
    """`held` are the routes that nsgate's policies close for the account."""
    roles = ClusterRoles(manifests)
    bound = {
        binding.obj["roleRef"]["name"]
        for binding in with_additions(manifests)
        if binding.kind == "ClusterRoleBinding" and any(_includes(subject, account) for subject in subjects_of(binding))
    }
    found = [rule for name in sorted(bound) for rule in roles.rules_by_name(name)]
    unread = sorted(bound - roles.copies.keys() - set(HARMLESS_ROLES))
    _, namespaced = rules.split(found, kinds)
    return Reach(rules.without_repeats(found), unread, routes.routes_in(found, held), bool(namespaced))


def _includes(subject: Json, account: str) -> bool:
    groups = ("system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace_of(account)}")
    return account_of(subject) == account or (subject["kind"] == "Group" and subject["name"] in groups)
