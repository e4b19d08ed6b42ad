"""Splitting the ClusterRoles that are bound to an operator's accounts into a cluster-wide part and a granted part.

A chart may hold an object more than once, as a hook and as a template. Any copy can be the one that is applied, so
every copy is rewritten, and an account is taken to have the rules of them all.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.confine.close_routes import Closer
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import GRANTED_TO, account_of, granted_to, placed_subjects, subjects_of
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import Additions, hook_annotations, is_temporary, with_additions


@dataclass
class AccountRights:
    """The rules that one ServiceAccount keeps cluster-wide, and those that move into grants."""

    before: list[Json] = field(default_factory=list)  # the cluster-wide rules of the roles that were split
    kept: list[Json] = field(default_factory=list)
    grants: dict[str, list[Json] | None] = field(default_factory=dict)  # None for a role that is not in the input
    whole: list[str] = field(default_factory=list)  # the roles that stay bound cluster-wide as they are
    temporary: dict[str, list[Json]] = field(default_factory=dict)  # roles that only hooks give, with those hooks
    aggregated: set[str] = field(default_factory=set)  # the granted roles that may have parts outside the input

    @property
    def granted(self) -> list[Json]:
        return [rule for role_rules in self.grants.values() for rule in role_rules or ()]

    @property
    def foreign_roles(self) -> list[str]:
        """The granted roles that are not in the input."""
        return [name for name, role_rules in self.grants.items() if role_rules is None]


class Splitter:
    def __init__(self, manifests: list[Manifest], kinds: Kinds, closer: Closer, additions: Additions) -> None:
        self._manifests = manifests
        self._kinds = kinds
        self._closer = closer
        self._additions = additions
        self._roles = ClusterRoles(manifests)
        self._bindings = [
            manifest
            for manifest in manifests
            if manifest.kind in ("ClusterRoleBinding", "RoleBinding")
            and manifest.obj["roleRef"]["kind"] == "ClusterRole"
        ]

    def confine(self, accounts: Collection[str], keep_roles: Collection[str]) -> dict[str, AccountRights]:
        """Rewrites the manifests in place, and returns what each account is left with."""
        rights = {account: AccountRights() for account in sorted(accounts)}
        holders: dict[str, set[str]] = {}
        for binding in self._bindings:
            name = binding.obj["roleRef"]["name"]
            bound = rights.keys() & map(account_of, subjects_of(binding))
            if binding.kind != "ClusterRoleBinding" or not bound:
                continue
            copies = self._roles.copies.get(name, [])
            if name in (*keep_roles, *HARMLESS_ROLES):
                for account in bound:
                    rights[account].whole = sorted({*rights[account].whole, name})
            elif copies and not any(map(granted_to, copies)):
                holders.setdefault(name, set()).update(bound)
            else:
                self._grant_whole(binding, bound)
        # Splitting a role changes what another aggregates, so all rules are read first.
        originals = {name: list(map(self._roles.rules_of, self._roles.copies[name])) for name in holders}
        for name, holding in holders.items():
            kept = self._split(name, originals[name], holding)
            for account in holding:
                rights[account].before += [rule for role_rules in originals[name] for rule in role_rules]
                rights[account].kept += kept
        self._close_aggregated_grants(set(rights))
        self._note_grants(rights)
        for account in rights:
            self._set_aside_temporary_roles(account, rights[account])
        self._close_roles(set(rights))
        return rights

    def _set_aside_temporary_roles(self, account: str, rights: AccountRights) -> None:
        """A grant lasts, so a role that the account has only while a hook runs must not become one."""
        bindings = [
            binding
            for binding in self._bindings
            if binding.kind == "ClusterRoleBinding"
            and account in (*map(account_of, subjects_of(binding)), *granted_to(binding))
        ]
        lasting = {binding.obj["roleRef"]["name"] for binding in bindings if not is_temporary(binding)}
        for binding in bindings if lasting else ():
            role = binding.obj["roleRef"]["name"]
            for name in {role, f"{role}-granted"} if role not in lasting else ():
                if name in rights.grants or name in rights.temporary:
                    rights.grants.pop(name, None)
                    rights.temporary.setdefault(name, []).append(hook_annotations(binding))

    def _close_roles(self, accounts: set[str]) -> None:
        """Takes the routes out of each Role that only these accounts are bound to."""
        bindings: dict[tuple[str | None, str], list[Manifest]] = {}
        for binding in self._manifests:
            if binding.kind == "RoleBinding" and binding.obj["roleRef"]["kind"] == "Role":
                bindings.setdefault((binding.namespace, binding.obj["roleRef"]["name"]), []).append(binding)
        for role in self._manifests:
            bound = bindings.get((role.namespace, role.name), []) if role.kind == "Role" else []
            if bound and role.obj.get("rules") and not any(_others_in(binding, accounts) for binding in bound):
                role.obj["rules"] = self._closer.closed_within(role.obj["rules"])

    def _close_aggregated_grants(self, accounts: set[str]) -> None:
        roles = ClusterRoles(self._manifests)
        for copies in roles.copies.values():
            for role in copies:
                if role.obj.get("aggregationRule") and accounts & set(granted_to(role)):
                    close_parts(role, roles, self._closer, self._additions)

    def _grant_whole(self, binding: Manifest, accounts: set[str]) -> None:
        """The binding stays, without the accounts, so that applying it takes their rights away."""
        binding.obj["subjects"] = [subject for subject in subjects_of(binding) if account_of(subject) not in accounts]
        for holder in self._roles.copies.get(binding.obj["roleRef"]["name"], [binding]):
            holder.annotate(GRANTED_TO, " ".join(sorted({*accounts, *granted_to(holder)})))

    def _split(self, name: str, originals: list[list[Json]], accounts: set[str]) -> list[Json]:
        """Splits every copy of a role, and returns the rules that stay cluster-wide."""
        copies = self._roles.copies[name]
        halves = [rules.split(original, self._kinds) for original in originals]
        closed_halves = [self._closer.close(kept, moved) for kept, moved in halves]
        aggregates = any(role.obj.get("aggregationRule") not in (None, _aggregating(name)) for role in copies)
        needs_grant = aggregates or any(moved for _, moved in closed_halves)
        has_lost_routes = halves != closed_halves
        if needs_grant or has_lost_routes:
            others = self._other_subjects(name, accounts)
            for role, original, (kept, moved) in zip(copies, originals, closed_halves, strict=True):
                if has_lost_routes and (others or any("aggregate" in key for key in role.labels)):
                    self._add_unconfined_copy(role, original)
                if needs_grant:
                    self._add_granted_role(role, moved, accounts)
                self._keep_only(role, kept)
            self._rebind(name, accounts, needs_grant=needs_grant, has_lost_routes=has_lost_routes)
        return [rule for kept, _ in closed_halves for rule in kept]

    def _add_granted_role(self, role: Manifest, moved: list[Json], accounts: set[str]) -> None:
        """An aggregated role hands its aggregationRule on, so that what is aggregated later is granted too."""
        self._refuse_taken(role, "granted")
        aggregation = role.obj.get("aggregationRule")
        body = {"aggregationRule": aggregation} if aggregation else {"rules": moved}
        granted = self._additions.beside(role, "granted", body)
        granted.annotate(GRANTED_TO, " ".join(sorted(accounts)))

    def _add_unconfined_copy(self, role: Manifest, original: list[Json]) -> None:
        """Whoever else had the role, by a binding or by aggregation, keeps its routes by this copy."""
        self._refuse_taken(role, "whole")
        self._additions.beside(role, "whole", {"rules": [dict(rule) for rule in original]})

    def _refuse_taken(self, role: Manifest, suffix: str) -> None:
        if f"{role.name}-{suffix}" in self._roles.copies:
            raise Problem(
                f"ClusterRole {role.name}-{suffix} is in the input beside a {role.name} that still has to be split; "
                "adopt the original manifests"
            )

    def _keep_only(self, role: Manifest, kept: list[Json]) -> None:
        if not role.obj.get("aggregationRule"):
            role.obj["rules"] = kept
            return
        # Server-side apply would leave another manager's aggregationRule in place, unless it is replaced.
        aggregation = _aggregating(role.name)
        role.obj.pop("rules", None)
        role.obj["aggregationRule"] = aggregation
        if parts := self._roles.copies.get(f"{role.name}-cluster"):
            marked = aggregation["clusterRoleSelectors"][0]["matchLabels"].items()
            if not all(marked <= part.labels.items() for part in parts):
                self._refuse_taken(role, "cluster")
            for part in parts:
                part.obj["rules"] = kept
            return
        meta = {
            "name": f"{role.name}-cluster",
            "labels": aggregation["clusterRoleSelectors"][0]["matchLabels"],
            "annotations": hook_annotations(role),
        }
        role.followers.append(self._additions.new("ClusterRole", meta, {"rules": kept}))

    def _bindings_of(self, role: str) -> list[Manifest]:
        return [binding for binding in self._bindings if binding.obj["roleRef"]["name"] == role]

    def _other_subjects(self, role: str, accounts: set[str]) -> list[Json]:
        return [subject for binding in self._bindings_of(role) for subject in _others_in(binding, accounts)]

    def _rebind(self, role: str, accounts: set[str], *, needs_grant: bool, has_lost_routes: bool) -> None:
        """The role's other subjects lose nothing, and nor does a RoleBinding, but for the operator's routes."""
        for binding in self._bindings_of(role):
            others = _others_in(binding, accounts)
            subjects_by_suffix = {}
            if needs_grant:
                subjects_by_suffix["granted"] = subjects_of(binding) if binding.kind == "RoleBinding" else others
            if has_lost_routes:
                subjects_by_suffix["whole"] = others
            for suffix, subjects in subjects_by_suffix.items():
                if subjects:
                    reference = {**binding.obj["roleRef"], "name": f"{role}-{suffix}"}
                    copied = [dict(subject) for subject in subjects]
                    self._additions.beside(binding, suffix, {"roleRef": reference, "subjects": copied})

    def _note_grants(self, rights: dict[str, AccountRights]) -> None:
        """Reads the grants from the annotations, which this run or an earlier one has written."""
        roles = ClusterRoles(self._manifests)
        for manifest in with_additions(self._manifests):
            for account in rights.keys() & granted_to(manifest):
                grants = rights[account].grants
                if manifest.kind == "ClusterRole":
                    _, namespaced = rules.split(roles.rules_of(manifest), self._kinds)
                    grants[manifest.name] = rules.without_repeats([*(grants.get(manifest.name) or ()), *namespaced])
                    if manifest.obj.get("aggregationRule"):
                        rights[account].aggregated.add(manifest.name)
                elif manifest.kind == "ClusterRoleBinding":
                    grants[manifest.obj["roleRef"]["name"]] = None


def close_parts(role: Manifest, roles: ClusterRoles, closer: Closer, additions: Additions) -> None:
    """Has an aggregated role take closed rules in place of each part that opens a route. Others keep those parts."""
    mark = f"nsgate.dev/not-in-{_mark_of(role.name)}"
    replaced = [part for part in roles.parts_of(role) if closer.opens_within(roles.rules_of(part, (role.name,)))]
    if not replaced:
        return
    given_rules = [rule for part in replaced for rule in roles.rules_of(part, (role.name,))]
    for part in replaced:
        part.obj["metadata"]["labels"] = {**part.labels, mark: "true"}
    unmarked = {"key": mark, "operator": "DoesNotExist"}
    selectors = [
        {**selector, "matchExpressions": [*(selector.get("matchExpressions") or ()), unmarked]}
        for selector in role.obj["aggregationRule"]["clusterRoleSelectors"]
    ]
    role.obj["aggregationRule"] = {"clusterRoleSelectors": selectors}
    add_part(role, "closed", closer.closed_within(rules.without_repeats(given_rules)), additions)


def add_part(role: Manifest, suffix: str, part_rules: list[Json], additions: Additions) -> None:
    """Adds a part that only this aggregated role selects."""
    name = f"{role.name}-{suffix}"
    [selector] = _aggregating(name)["clusterRoleSelectors"]
    role.obj["aggregationRule"] = {
        "clusterRoleSelectors": [*role.obj["aggregationRule"]["clusterRoleSelectors"], selector]
    }
    meta = {"name": name, "labels": selector["matchLabels"], "annotations": hook_annotations(role)}
    role.followers.append(additions.new("ClusterRole", meta, {"rules": part_rules}))


def _others_in(binding: Manifest, accounts: set[str]) -> list[Json]:
    """The binding's subjects that are none of the accounts."""
    subjects = zip(subjects_of(binding), placed_subjects(binding), strict=True)
    return [subject for subject, placed in subjects if account_of(placed) not in accounts]


def _aggregating(role: str) -> Json:
    return {"clusterRoleSelectors": [{"matchLabels": {"nsgate.dev/aggregate-to": _mark_of(role)}}]}


def _mark_of(role: str) -> str:
    """What stands for a role in a label, which cannot hold every name."""
    return f"role-{hashlib.sha256(role.encode()).hexdigest()[:16]}"
