"""What an audit reads of nsgate's install: scopes' namespaces (members), and policies that block escapes (routes)."""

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
    """Compares the admission policies that nsgate's config calls for with those that are enforced."""

    def __init__(self, inventory: Inventory) -> None:
        policy_kind, binding_kind = POLICY_KINDS
        rendered = confinement_policies(inventory.config) if inventory.config else []
        self._wanted_specs = {obj["metadata"]["name"]: obj["spec"] for obj in rendered if obj["kind"] == policy_kind}
        # Each of nsgate's policies has a binding of the same name.
        denying = {binding.name for binding in inventory.of_kind(binding_kind) if _denies(binding.obj.get("spec"))}
        enforced = [policy for policy in inventory.of_kind(policy_kind) if policy.name in denying]
        self._enforced_specs = {policy.name: policy.obj.get("spec") for policy in enforced}
        self.were_read = inventory.unread_kinds.isdisjoint(POLICY_KINDS)  # false if policies could not be listed

    def missing_for(self, account: str) -> list[str]:
        """Names the policies that should apply to an account, and are absent, not enforced, or written for others."""
        wanted = [name for name, spec in self._wanted_specs.items() if _applies_to(account, spec)]
        return [name for name in wanted if not _applies_to(account, self._enforced_specs.get(name))]

    def routes_really_closed(self, account: str, adoption: Adoption) -> list[Route]:
        """Returns the routes that the adoption has closed, except those that depend on a missing policy."""
        unguarded_rules = []
        for name in self.missing_for(account):
            for rule in self._wanted_specs[name]["matchConstraints"]["resourceRules"]:
                unguarded_rules.append({**rule, "verbs": ["*"]})
        reopened = routes.routes_in(unguarded_rules)
        return [route for route in adoption.closed_routes if route not in reopened]


def _denies(binding_spec: object) -> bool:
    return isinstance(binding_spec, dict) and "Deny" in str(binding_spec.get("validationActions"))


def _applies_to(account: str, policy_spec: Json | None) -> bool:
    """Whether a policy's match conditions name the account. Its CEL is not evaluated."""
    if not isinstance(policy_spec, dict):
        return False
    return cel(install.account_username(account)) in str(policy_spec.get("matchConditions"))


def members_of_scopes(inventory: Inventory) -> dict[str, set[str]]:
    """Returns the member namespaces of each scope that has grants.

    Any namespace with one of the scope's grants counts. That includes those that are draining or on a live list.
    """
    members: defaultdict[str, set[str]] = defaultdict(set)
    for binding in inventory.of_kind("RoleBinding"):
        scope_name = grants.scope_of(binding.obj)
        if scope_name:
            members[scope_name].add(binding.namespace or "")
    for scope in inventory.scopes:
        for name, labels in inventory.namespaces.items():
            if scope.grants and is_member(scope, name, labels, inventory.system_ns):
                members[scope.name].add(name)
    return dict(members)


def privileged_members(inventory: Inventory, members: dict[str, set[str]]) -> list[PrivilegedMember]:
    """Returns the members in which Pod Security allows privileged Pods.

    That includes members with no level. They have the API server's default, which is unreadable and usually privileged.
    """
    found = []
    for name, labels in sorted(inventory.namespaces.items()):
        scopes = sorted(scope for scope, namespaces in members.items() if name in namespaces)
        level = labels.get(ENFORCE_LABEL)
        if scopes and level not in _SAFE_LEVELS:
            found.append(PrivilegedMember(name, level, scopes))
    return found
