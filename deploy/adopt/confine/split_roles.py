"""Splits each ClusterRole that is bound to an operator's accounts into a cluster-wide part and a namespaced part.

The role NAME keeps only its cluster-scoped rules, so applying the output takes the other rights away. The namespaced
rules go into a new role NAME-granted, which nsgate binds in each of the scope's namespaces (a grant). Both lose the
rights that lead out of the scope (routes). Whoever else had the role loses nothing: they are bound to NAME-granted too,
and to a full copy NAME-whole if a route was closed.

A chart may hold an object more than once, as a hook and as a template. Any copy can be the one that is applied, so
every copy is rewritten, and an account is taken to have the rules of them all.
"""

from collections.abc import Collection

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.confine import aggregation
from nsgate.deploy.adopt.confine.close_routes import RouteCloser
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import (
    account_of,
    accounts_named_by,
    granted_to,
    set_granted_to,
    subjects_of,
    subjects_other_than,
)
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest, of_kind, with_additions
from nsgate.deploy.adopt.new_objects import NewObjects


class RoleSplitter:
    """Splits the roles in one set of manifests. It is used once, by calling `split_all`."""

    def __init__(self, manifests: list[Manifest], kinds: Kinds, closer: RouteCloser, new_objects: NewObjects) -> None:
        self._manifests = manifests
        self._kinds = kinds
        self._closer = closer
        self._new_objects = new_objects
        # These two hold what was there before the split, and not the objects that the split adds.
        self._given_roles = ClusterRoles(manifests)
        bindings = [manifest for manifest in manifests if manifest.kind in ("ClusterRoleBinding", "RoleBinding")]
        self._given_bindings = [binding for binding in bindings if binding.role_kind == "ClusterRole"]

    def split_all(self, accounts: set[str], keep_roles: Collection[str]) -> dict[str, AccountRights]:
        """Rewrites the manifests in place, and returns what each account is left with."""
        rights = {account: AccountRights() for account in sorted(accounts)}
        holders_by_role = self._choose_roles_to_split(rights, keep_roles)
        # Splitting a role changes what another role aggregates, so all rules are read first.
        originals_by_role = {name: self._rules_of_each_copy(name) for name in holders_by_role}
        for name, holders in holders_by_role.items():
            originals = originals_by_role[name]
            cluster_wide = self._split(name, originals, holders)
            for account in holders:
                rights[account].cluster_wide += cluster_wide
                for original in originals:
                    rights[account].original += original

        self._close_aggregated_grants(accounts)
        self._record_grants(rights)
        for account, account_rights in rights.items():
            self._set_aside_hook_roles(account, account_rights)
        self._close_own_roles(accounts)
        return rights

    def _choose_roles_to_split(
        self, rights: dict[str, AccountRights], keep_roles: Collection[str]
    ) -> dict[str, set[str]]:
        """Returns the roles to split, with their accounts. Each other bound role is kept, or granted as it is."""
        holders_by_role: dict[str, set[str]] = {}
        for binding in of_kind("ClusterRoleBinding", self._given_bindings):
            holders = rights.keys() & accounts_named_by(binding)
            if not holders:
                continue
            name = binding.role_name
            copies = self._given_roles.bound_by(binding)
            is_granted_already = any(granted_to(role) for role in copies)
            if name in keep_roles or name in HARMLESS_ROLES:
                for account in holders:
                    rights[account].unsplit_roles.add(name)
            elif not copies or is_granted_already:
                self._grant_unsplit(binding, holders)
            else:
                holders_by_role.setdefault(name, set()).update(holders)
        return holders_by_role

    def _grant_unsplit(self, binding: Manifest, accounts: set[str]) -> None:
        """Turns a binding into a grant of the same role, for a role that is not in the input or was split earlier.

        The binding stays, without the accounts, so that applying it takes their cluster-wide rights away.
        """
        binding.obj["subjects"] = [subject for subject in subjects_of(binding) if account_of(subject) not in accounts]
        for marked in self._given_roles.bound_by(binding) or [binding]:
            set_granted_to(marked, accounts.union(granted_to(marked)))

    def _rules_of_each_copy(self, name: str) -> list[list[Json]]:
        return [self._given_roles.rules_of(role) for role in self._given_roles.copies[name]]

    def _split(self, name: str, originals: list[list[Json]], accounts: set[str]) -> list[Json]:
        """Splits every copy of a role, whose rules are `originals`. Returns the rules that stay cluster-wide."""
        copies = self._given_roles.copies[name]
        with_routes = [rules.split(original, self._kinds) for original in originals]
        splits = [self._closer.close(split) for split in with_routes]
        has_lost_routes = splits != with_routes
        # A part that is aggregated later may have namespaced rules, unless the role selects only its own part.
        harmless_aggregations = (None, aggregation.private_rule(name))
        aggregates_others = any(role.obj.get("aggregationRule") not in harmless_aggregations for role in copies)
        needs_grant = aggregates_others or any(split.namespaced for split in splits)

        if needs_grant or has_lost_routes:
            bindings = [binding for binding in self._given_bindings if binding.role_name == name]
            has_other_subjects = any(subjects_other_than(accounts, binding) for binding in bindings)
            for role, original, split in zip(copies, originals, splits, strict=True):
                may_be_a_part = any("aggregate" in key for key in role.labels)
                if has_lost_routes and (has_other_subjects or may_be_a_part):
                    self._add_whole_copy(role, original)
                if needs_grant:
                    self._add_granted_role(role, split.namespaced, accounts)
                self._keep_only(role, split.cluster_wide)
            for binding in bindings:
                self._bind_to_new_roles(binding, accounts, has_grant=needs_grant, has_lost_routes=has_lost_routes)

        cluster_wide = []
        for split in splits:
            cluster_wide += split.cluster_wide
        return cluster_wide

    def _add_whole_copy(self, role: Manifest, original: list[Json]) -> None:
        """Adds NAME-whole, a copy with the routes, for the role's other subjects and the roles that aggregate it."""
        self._refuse_taken_name(role, "whole")
        self._new_objects.add_beside(role, "whole", {"rules": [dict(rule) for rule in original]})

    def _add_granted_role(self, role: Manifest, namespaced: list[Json], accounts: set[str]) -> None:
        """Adds NAME-granted. It takes over an aggregationRule, so that what is aggregated later is granted too."""
        self._refuse_taken_name(role, "granted")
        aggregation_rule = role.obj.get("aggregationRule")
        body = {"aggregationRule": aggregation_rule} if aggregation_rule else {"rules": namespaced}
        granted = self._new_objects.add_beside(role, "granted", body)
        set_granted_to(granted, accounts)

    def _keep_only(self, role: Manifest, cluster_wide: list[Json]) -> None:
        """Leaves a role with just these rules. An aggregated role gets them from its only part, NAME-cluster."""
        if not role.obj.get("aggregationRule"):
            role.obj["rules"] = cluster_wide
            return
        # Server-side apply would leave another manager's aggregationRule in place, unless it is replaced.
        role.obj.pop("rules", None)
        role.obj["aggregationRule"] = aggregation.private_rule(role.name)
        labels = aggregation.private_labels(role.name)
        name = f"{role.name}-cluster"
        earlier_parts = self._given_roles.copies.get(name, [])
        if not all(labels.items() <= part.labels.items() for part in earlier_parts):
            self._refuse_taken_name(role, "cluster")
        for part in earlier_parts:
            part.obj["rules"] = cluster_wide
        if not earlier_parts:
            meta = {"name": name, "labels": labels, "annotations": role.hook_annotations}
            role.additions.append(self._new_objects.make("ClusterRole", meta, {"rules": cluster_wide}))

    def _refuse_taken_name(self, role: Manifest, suffix: str) -> None:
        if f"{role.name}-{suffix}" in self._given_roles.copies:
            raise Problem(
                f"ClusterRole {role.name}-{suffix} is in the input beside a {role.name} that still has to be split; "
                "adopt the original manifests"
            )

    def _bind_to_new_roles(
        self, binding: Manifest, accounts: set[str], *, has_grant: bool, has_lost_routes: bool
    ) -> None:
        """Binds the other subjects of a split role's binding to NAME-granted and NAME-whole, so they lose nothing.

        A RoleBinding applies in only one namespace, so there the operator's accounts are bound to NAME-granted too.
        """
        others = subjects_other_than(accounts, binding)
        if has_grant:
            subjects = subjects_of(binding) if binding.kind == "RoleBinding" else others
            self._add_binding(binding, "granted", subjects)
        if has_lost_routes:
            self._add_binding(binding, "whole", others)

    def _add_binding(self, original: Manifest, suffix: str, subjects: list[Json]) -> None:
        if not subjects:
            return
        reference = {**original.obj["roleRef"], "name": f"{original.role_name}-{suffix}"}
        copied = [dict(subject) for subject in subjects]
        self._new_objects.add_beside(original, suffix, {"roleRef": reference, "subjects": copied})

    def _close_aggregated_grants(self, accounts: set[str]) -> None:
        """Takes the routes out of each granted role that has its rules from parts."""
        roles = ClusterRoles(self._manifests)
        for copies in roles.copies.values():
            for role in copies:
                if role.obj.get("aggregationRule") and accounts.intersection(granted_to(role)):
                    aggregation.close_parts(role, roles, self._closer, self._new_objects)

    def _record_grants(self, rights: dict[str, AccountRights]) -> None:
        """Reads the grants from the annotations, which this run or an earlier run has written."""
        roles = ClusterRoles(self._manifests)
        for manifest in with_additions(self._manifests):
            for account in rights.keys() & granted_to(manifest):
                grants = rights[account].grants
                if manifest.kind == "ClusterRoleBinding":
                    grants[manifest.role_name] = None
                elif manifest.kind == "ClusterRole":
                    of_other_copies = grants.get(manifest.name) or []
                    namespaced = rules.split(roles.rules_of(manifest), self._kinds).namespaced
                    grants[manifest.name] = rules.without_repeats(of_other_copies + namespaced)
                    if manifest.obj.get("aggregationRule"):
                        rights[account].aggregated_roles.add(manifest.name)

    def _set_aside_hook_roles(self, account: str, rights: AccountRights) -> None:
        """Moves the roles that the account has only during a hook from `grants` to `hook_roles`. Grants are lasting."""
        bindings = []
        for binding in of_kind("ClusterRoleBinding", self._given_bindings):
            if account in accounts_named_by(binding) or account in granted_to(binding):
                bindings.append(binding)
        lasting_roles = {binding.role_name for binding in bindings if not binding.is_temporary}
        if not lasting_roles:
            return
        for binding in bindings:
            if binding.role_name in lasting_roles:
                continue
            for name in (binding.role_name, f"{binding.role_name}-granted"):
                if name in rights.grants or name in rights.hook_roles:
                    rights.grants.pop(name, None)
                    rights.hook_roles.setdefault(name, []).append(binding.hook_annotations)

    def _close_own_roles(self, accounts: set[str]) -> None:
        """Takes the routes out of each namespaced Role that only these accounts are bound to."""
        bindings_by_role: dict[tuple[str | None, str], list[Manifest]] = {}
        for binding in of_kind("RoleBinding", self._manifests):
            if binding.role_kind == "Role":
                bindings_by_role.setdefault((binding.namespace, binding.role_name), []).append(binding)
        for role in of_kind("Role", self._manifests):
            bindings = bindings_by_role.get((role.namespace, role.name), [])
            is_shared = any(subjects_other_than(accounts, binding) for binding in bindings)
            if bindings and not is_shared and role.obj.get("rules"):
                role.obj["rules"] = self._closer.close_within_namespace(role.obj["rules"])
