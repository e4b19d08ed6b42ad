"""Finds which rules each ServiceAccount has, and by which bindings, as the API server's RBAC authorizer would."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nsgate.admin.audit.inventory import Inventory
from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.identify.accounts import account_of, namespace_of, placed_subjects
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES, ClusterRoles, PartSelector, part_selectors
from nsgate.deploy.adopt.manifest import Manifest

EVERYONE = "system:authenticated"
_AUTHENTICATION_READER = "extension-apiserver-authentication-reader"  # Kubernetes' Role for one ConfigMap


class RoleRules(NamedTuple):
    rules: list[Json]
    is_unread: bool  # whether the role, or a part of it, was not seen, so that it may have more rules


@dataclass(frozen=True)
class BoundRole:
    """A role that one binding gives to an account."""

    binding: Manifest
    group: str | None  # the group by which the binding includes the account, if it does not name the account
    rules: list[Json]  # all bindings of one role share this list
    is_unread: bool  # as in RoleRules

    @property
    def namespace(self) -> str | None:
        """The namespace in which the rules apply, or None for a ClusterRoleBinding."""
        return self.binding.namespace if self.binding.kind == "RoleBinding" else None

    @property
    def kind(self) -> str:
        """Either "Role" or "ClusterRole"."""
        return self.binding.role_kind

    @property
    def name(self) -> str:
        return self.binding.role_name


def rules_in(roles: Iterable[BoundRole]) -> list[Json]:
    """Collects the rules of some roles. A role that is bound in a thousand namespaces gives its rules once."""
    rule_lists = {id(role.rules): role.rules for role in roles}
    return [rule for rule_list in rule_lists.values() for rule in rule_list]


class Access:
    """An index of the inventory's bindings by subject, so that finding one account's roles scans no other bindings."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._cluster_roles = ClusterRoles(inventory.of_kind("ClusterRole"))
        self._cluster_role_rules: dict[str, RoleRules] = {}
        self._role_rules: dict[tuple[str | None, str], list[Json]] = {}
        for role in inventory.of_kind("Role"):
            self._role_rules.setdefault((role.namespace, role.name), []).extend(role.obj.get("rules") or ())
        self._by_account: defaultdict[str, list[BoundRole]] = defaultdict(list)
        self._by_group: defaultdict[str, list[BoundRole]] = defaultdict(list)
        for binding in inventory.of_kind("ClusterRoleBinding") + inventory.of_kind("RoleBinding"):
            self._index(binding)

    def roles_of(self, account: str) -> list[BoundRole]:
        """Returns the roles that are bound to an account by name, and then those bound to one of its groups."""
        roles = list(self._by_account.get(account, ()))
        for group in (EVERYONE, "system:serviceaccounts", f"system:serviceaccounts:{namespace_of(account)}"):
            roles += self._by_group.get(group, ())
        return roles

    def accounts_bound_cluster_wide(self) -> set[str]:
        """Returns the accounts that a ClusterRoleBinding names."""
        accounts = set()
        for account, roles in self._by_account.items():
            if any(not role.namespace for role in roles):
                accounts.add(account)
        return accounts

    def cluster_role(self, name: str) -> RoleRules:
        if name not in self._cluster_role_rules:
            self._cluster_role_rules[name] = self._read_cluster_role(name)
        return self._cluster_role_rules[name]

    def _read_cluster_role(self, name: str) -> RoleRules:
        copies = self._cluster_roles.copies.get(name, [])
        if not copies:
            return RoleRules([], is_unread=name not in HARMLESS_ROLES and self._may_exist_unseen("ClusterRole"))
        rules = self._cluster_roles.rules_by_name(name)
        for copy in copies:
            if copy.obj.get("aggregationRule"):  # an aggregated role that was saved from a cluster has its parts' rules
                rules += copy.obj.get("rules") or ()
        return RoleRules(rules, is_unread=any(map(self._lacks_parts, copies)))

    def _index(self, binding: Manifest) -> None:
        rules, is_unread = self._rules_given_by(binding)
        for subject in placed_subjects(binding):
            account = account_of(subject)
            if account:
                self._by_account[account].append(BoundRole(binding, None, rules, is_unread))
            elif subject["kind"] == "Group":
                self._by_group[subject["name"]].append(BoundRole(binding, subject["name"], rules, is_unread))

    def _rules_given_by(self, binding: Manifest) -> RoleRules:
        name = binding.role_name
        if binding.role_kind != "Role":
            return self.cluster_role(name)
        if (binding.namespace, name) in self._role_rules:
            return RoleRules(self._role_rules[binding.namespace, name], is_unread=False)
        return RoleRules([], is_unread=name != _AUTHENTICATION_READER and self._may_exist_unseen("Role"))

    def _may_exist_unseen(self, kind: str) -> bool:
        """Whether a role that the inventory lacks may still exist. Only a cluster's complete list rules that out."""
        return self._inventory.is_offline or kind in self._inventory.unread_kinds

    def _lacks_parts(self, role: Manifest) -> bool:
        """Whether an aggregated role with no stored rules has a selector that no other role in the input matches."""
        if role.obj.get("rules"):
            return False
        others: list[Manifest] = []
        for copies in self._cluster_roles.copies.values():
            others += [copy for copy in copies if copy is not role]
        return not all(_matches_any(selector, others) for selector in part_selectors(role.obj))


def _matches_any(selector: PartSelector, roles: list[Manifest]) -> bool:
    return any(selector.selects(role.obj) for role in roles)
