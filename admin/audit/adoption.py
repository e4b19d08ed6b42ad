"""What nsgate's install holds in place for an audit: its policies, and the members of its scopes."""

from collections import defaultdict

from nsgate.admin.audit.inventory import POLICY_KINDS, Inventory
from nsgate.admin.audit.results import PrivilegedMember
from nsgate.core.base.yamlio import Json
from nsgate.core.model import grants, install, routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.membership import cel, is_member
from nsgate.core.model.routes import Route
from nsgate.deploy.render.confinement import confinement_policies

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
_SAFE_LEVELS = ("baseline", "restricted")


class Policies:
    """The admission policies that the config calls for, beside those that are there."""

    def __init__(self, inventory: Inventory) -> None:
        policy_kind, binding_kind = POLICY_KINDS
        rendered = confinement_policies(inventory.config) if inventory.config else []
        self._wanted = {obj["metadata"]["name"]: obj["spec"] for obj in rendered if obj["kind"] == policy_kind}
        denying = [binding for binding in inventory.of_kind(binding_kind) if _denies(binding.obj.get("spec"))]
        enforced = {binding.name for binding in denying}
        policies = [policy for policy in inventory.of_kind(policy_kind) if policy.name in enforced]
        self._enforced = {policy.name: policy.obj.get("spec") for policy in policies}
        self.were_read = inventory.unread_kinds.isdisjoint(POLICY_KINDS)

    def missing_for(self, account: str) -> list[str]:
        """The policies that should hold an account, and are absent, not enforced, or written for other accounts."""
        wanted = [name for name, spec in self._wanted.items() if _applies_to(account, spec)]
        return [name for name in wanted if not _applies_to(account, self._enforced.get(name))]

    def held_routes(self, account: str, adoption: Adoption) -> list[Route]:
        """The closed routes, less those that a missing policy was to hold."""
        specs = [self._wanted[name] for name in self.missing_for(account)]
        unguarded = [{**rule, "verbs": ["*"]} for spec in specs for rule in spec["matchConstraints"]["resourceRules"]]
        opened = routes.routes_in(unguarded)
        return [route for route in adoption.closed_routes if route not in opened]


def _denies(binding: object) -> bool:
    return isinstance(binding, dict) and "Deny" in str(binding.get("validationActions"))


def _applies_to(account: str, policy: Json | None) -> bool:
    return isinstance(policy, dict) and cel(install.account_username(account)) in str(policy.get("matchConditions"))


def members_of_scopes(inventory: Inventory) -> dict[str, set[str]]:
    """By scope. A namespace that has a scope's grant counts too, as one that drains or is on a live list has."""
    members: defaultdict[str, set[str]] = defaultdict(set)
    for binding in inventory.of_kind("RoleBinding"):
        if scope_name := grants.scope_of(binding.obj):
            members[scope_name].add(binding.namespace or "")
    for scope in inventory.config.scopes if inventory.config else ():
        for name, labels in inventory.namespaces.items():
            if scope.grants and is_member(scope, name, labels, inventory.system_ns):
                members[scope.name].add(name)
    return dict(members)


def privileged_members(inventory: Inventory, members: dict[str, set[str]]) -> list[PrivilegedMember]:
    """A namespace with no level has the API server's default, which cannot be read and is privileged unless set."""
    found = []
    for name, labels in sorted(inventory.namespaces.items()):
        scopes = sorted(scope for scope, namespaces in members.items() if name in namespaces)
        if scopes and labels.get(ENFORCE_LABEL) not in _SAFE_LEVELS:
            found.append(PrivilegedMember(name, labels.get(ENFORCE_LABEL), scopes))
    return found
