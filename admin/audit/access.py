"""Which rules each ServiceAccount has, and by which bindings, as the API server's RBAC authorizer finds them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from nsgate.admin.audit.inventory import Inventory
from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.identify.accounts import account_of, namespace_of, placed_subjects
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES, ClusterRoles, part_selectors
from nsgate.deploy.adopt.manifest import Manifest

EVERYONE = "system:authenticated"
_AUTHENTICATION_READER = "extension-apiserver-authentication-reader"  # Kubernetes' Role for one ConfigMap


@dataclass(frozen=True)
class Bound:
    """A role that one binding gives to an account."""

    binding: Manifest
    group: str | None  # the group by which the binding includes the account, if it does not name the account
    rules: list[Json]
    is_unread: bool  # the role, or a part of it, was not seen

    @property
    def namespace(self) -> str | None:
        """None for a ClusterRoleBinding."""
        return self.binding.namespace if self.binding.kind == "RoleBinding" else None

    @property
    def role_kind(self) -> str:
        return str(self.binding.obj["roleRef"]["kind"])

    @property
    def role(self) -> str:
        return str(self.binding.obj["roleRef"]["name"])


def rules_in(bounds: Iterable[Bound]) -> list[Json]:
    """A role that is bound in a thousand namespaces gives its rules once."""
    by_identity = {id(bound.rules): bound.rules for bound in bounds}
    return [rule for role_rules in by_identity.values() for rule in role_rules]


class Access:
    """The inventory's bindings by subject, so that the cost of one account does not grow with the cluster."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._cluster_roles = ClusterRoles(inventory.of_kind("ClusterRole"))
        self._cluster_rules: dict[str, tuple[list[Json], bool]] = {}
        self._role_rules: dict[tuple[str | None, str], list[Json]] = {}
        for role in inventory.of_kind("Role"):
            self._role_rules.setdefault((role.namespace, role.name), []).extend(role.obj.get("rules") or ())
        self._by_account: defaultdict[str, list[Bound]] = defaultdict(list)
        self._by_group: defaultdict[str, list[Bound]] = defaultdict(list)
        for binding in inventory.of_kind("ClusterRoleBinding") + inventory.of_kind("RoleBinding"):
            self._add(binding)

    def of(self, account: str) -> list[Bound]:
        groups = (EVERYONE, "system:serviceaccounts", f"system:serviceaccounts:{namespace_of(account)}")
        by_groups = [bound for group in groups for bound in self._by_group.get(group, ())]
        return self._by_account.get(account, []) + by_groups

    def named_cluster_wide(self) -> set[str]:
        """The accounts that a ClusterRoleBinding names."""
        return {account for account, bounds in self._by_account.items() if any(not b.namespace for b in bounds)}

    def cluster_role(self, name: str) -> tuple[list[Json], bool]:
        """A ClusterRole's rules, and whether it may have more."""
        if name not in self._cluster_rules:
            copies = self._cluster_roles.copies.get(name, [])
            rules = self._cluster_roles.rules_by_name(name)
            for copy in copies:
                if copy.obj.get("aggregationRule"):  # one that was saved from a cluster has its parts' rules
                    rules += copy.obj.get("rules") or ()
            is_missing = not copies and name not in HARMLESS_ROLES and self._may_exist_unseen("ClusterRole")
            self._cluster_rules[name] = rules, is_missing or any(map(self._lacks_parts, copies))
        return self._cluster_rules[name]

    def _add(self, binding: Manifest) -> None:
        rules, is_unread = self._role_of(binding)
        for subject in placed_subjects(binding):
            if account := account_of(subject):
                self._by_account[account].append(Bound(binding, None, rules, is_unread))
            elif subject["kind"] == "Group":
                self._by_group[subject["name"]].append(Bound(binding, subject["name"], rules, is_unread))

    def _role_of(self, binding: Manifest) -> tuple[list[Json], bool]:
        name = binding.obj["roleRef"]["name"]
        if binding.obj["roleRef"]["kind"] != "Role":
            return self.cluster_role(name)
        if (binding.namespace, name) in self._role_rules:
            return self._role_rules[binding.namespace, name], False
        return [], name != _AUTHENTICATION_READER and self._may_exist_unseen("Role")

    def _may_exist_unseen(self, kind: str) -> bool:
        """A role that a cluster does not list does not exist, and gives nothing."""
        return self._inventory.is_offline or kind in self._inventory.unread_kinds

    def _lacks_parts(self, role: Manifest) -> bool:
        """Whether an aggregated role has a selector that no role in the input matches."""
        if role.obj.get("rules"):
            return False
        parts = [part for copies in self._cluster_roles.copies.values() for part in copies if part is not role]
        for selector in part_selectors(role.obj):
            selected = [part for part in parts if selector.selects(part.obj)]
            if not selected:
                return True
        return False
