"""Removes from RBAC rules the rights that lead out of a scope (routes), which core/model/routes.py lists.

A route is closed by removing its verbs, or by limiting them to the operator's own objects with `resourceNames`. What
RBAC cannot limit stays in the rules, and the admission policies of render/confinement.py limit it. No rule that comes
out gives more than went in.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.adoptions import ADOPTION_LABEL, Choices
from nsgate.core.model.routes import Closure, Route
from nsgate.deploy.adopt.identify.rules import Pair, SplitRules, pairs_of, with_pairs, without_repeats
from nsgate.deploy.adopt.manifest import Manifest

# These routes work even when only a RoleBinding gives them. They lead to a stronger account or to Namespace labels.
_ROUTES_IN_GRANTS = (routes.BIND, routes.ESCALATE, routes.IMPERSONATE)
_CLUSTER_RBAC = (routes.CLUSTER_ROLES, routes.CLUSTER_ROLE_BINDINGS)
# RBAC cannot take one verb away from "*", so "*" is spelled out. These further verbs then stay, as they open no route.
_SPECIAL_VERBS = {
    "use": ("securitycontextconstraints.security.openshift.io", "podsecuritypolicies.policy"),
    "sign": ("signers.certificates.k8s.io",),
    "attest": ("signers.certificates.k8s.io",),
}


class _Permission(NamedTuple):
    """Some verbs, and the objects that they are limited to. No names means all objects."""

    verbs: tuple[str, ...]
    names: tuple[str, ...]


@dataclass(frozen=True)
class RouteCloser:
    """Closes the routes that an adoption does not keep."""

    closed: list[Route]
    own_objects: dict[str, list[str]]  # by resource, the names of the objects in the input and of those in --owns

    @classmethod
    def for_operator(cls, manifests: Iterable[Manifest], choices: Choices) -> "RouteCloser":
        names: dict[str, set[str]] = {resource: set() for resource in (*routes.OWNABLE, routes.ROLES)}
        for manifest in manifests:
            resource = resources.join(resources.plural_of(manifest.kind), manifest.group)
            is_original = ADOPTION_LABEL not in manifest.labels
            if resource in names and manifest.name and is_original and not routes.is_nsgates(manifest.name):
                names[resource].add(manifest.name)
        for owned in choices.owns:
            resource, _, name = owned.partition("/")
            names[resource].add(name)
        own_objects = {resource: sorted(found) for resource, found in names.items()}
        return cls(routes.closed_routes(choices.keep_routes), own_objects)

    def close(self, given: SplitRules) -> SplitRules:
        """Returns a role's rules without the closed routes. Rules that open none come back as they are.

        The right to bind the operator's own roles moves into the grant, where it reaches only the members.
        """
        closed_by_rbac = [route for route in self.closed if route.closure is not Closure.POLICY]
        cluster_wide = []
        for rule in given.cluster_wide:
            cluster_wide += self._narrowed(rule, closed_by_rbac)

        closed_in_grants = [route for route in self.closed if route in _ROUTES_IN_GRANTS]
        namespaced = []
        for rule in given.namespaced:
            namespaced += self._narrowed(rule, closed_in_grants)
        if routes.BIND in self.closed:
            for rule in (*given.cluster_wide, *given.namespaced):
                namespaced += self._binding_own_roles(rule)

        if SplitRules(cluster_wide, namespaced) == given:
            return given
        return SplitRules(without_repeats(cluster_wide), without_repeats(namespaced))

    def close_within_namespace(self, rules: list[Json]) -> list[Json]:
        """Returns what stays of rules that a RoleBinding gives."""
        return self.close(SplitRules(cluster_wide=[], namespaced=rules)).namespaced

    def opens_within_namespace(self, rules: list[Json]) -> bool:
        """Whether rules that a RoleBinding gives open a route that is to be closed."""
        return bool(routes.unheld_within_a_namespace(rules, self.closed))

    def owned_objects(self, cluster_wide: Collection[Json]) -> dict[str, tuple[str, ...]]:
        """Returns, by resource, the names of the objects that a policy has to let an account with these rules write."""
        limited_to_names = [route for route in self.closed if route.closure is Closure.OWN_NAMES]
        owned = {}
        for resource in routes.NAMED_BY_POLICY:
            if not any(resource in route.resources for route in limited_to_names):
                continue
            names: set[str] = set()
            for rule in cluster_wide:
                if routes.verbs_given(rule, resource, routes.WRITES):
                    names.update(self._own_names(rule, resource))
            if names:
                owned[resource] = tuple(sorted(names))
        return owned

    def _narrowed(self, rule: Json, closed: list[Route]) -> list[Json]:
        """Returns the rules that give what one rule gives, except for these routes."""
        candidates = [route for route in closed if _has_verb_of(rule, route)]
        harmless_pairs = []
        pairs_by_permission: dict[_Permission, list[Pair]] = {}
        for pair in pairs_of(rule):
            opened = [route for route in candidates if _covers(pair, route.resources)]
            if not opened:
                harmless_pairs.append(pair)
                continue
            for permission in self._permissions_kept(rule, pair, opened):
                if permission.verbs:
                    pairs_by_permission.setdefault(permission, []).append(pair)
        if harmless_pairs == pairs_of(rule):
            return [rule]

        narrowed = with_pairs(rule, harmless_pairs)
        for permission, pairs in pairs_by_permission.items():
            limited = {**rule, "verbs": list(permission.verbs)}
            if permission.names:
                limited["resourceNames"] = list(permission.names)
            narrowed += with_pairs(limited, pairs)
        return narrowed

    def _permissions_kept(self, rule: Json, pair: Pair, opened: list[Route]) -> list[_Permission]:
        """Returns what the operator keeps of a rule for one group and resource. That pair opens the `opened` routes."""
        given_names = tuple(rule.get("resourceNames") or ())
        verbs = _spelled_out(rule["verbs"], pair)
        route_verbs: set[str] = set()
        for route in opened:
            route_verbs.update(route.verbs)
        harmless = tuple(verb for verb in verbs if verb not in route_verbs)

        group, resource_pattern = pair
        plural, _, subresource = resource_pattern.partition("/")
        resource = resources.join(plural, group)
        own_names = tuple(self._own_names(rule, resource))
        keeps_own_objects = any(route.closure is Closure.OWN_NAMES for route in opened)
        if not keeps_own_objects or not own_names:
            return [_Permission(harmless, given_names)]

        writes = [verb for verb in verbs if verb in routes.WRITES and verb != "deletecollection"]
        if own_names == given_names:
            remaining = tuple(verb for verb in verbs if verb in harmless or verb in writes)
            return [_Permission(remaining, given_names)]
        # RBAC cannot limit a POST to a name. So `create` stays for all names where a policy limits it.
        if "create" in writes and resource in routes.NAMED_BY_POLICY and not given_names and not subresource:
            writes.remove("create")
            harmless += ("create",)
        return [_Permission(harmless, given_names), _Permission(tuple(writes), own_names)]

    def _own_names(self, rule: Json, resource: str) -> list[str]:
        """Returns the names of the operator's own objects that a rule covers.

        An object that the rule names counts even if it is only made at run time. A ClusterRole or a binding counts only
        if it is in the input or in --owns.
        """
        own = self.own_objects.get(resource, [])
        named = rule.get("resourceNames")
        if not named:
            return own
        if resource in _CLUSTER_RBAC:
            return [name for name in named if name in own]
        return [name for name in named if name and not routes.is_nsgates(name)]

    def _binding_own_roles(self, rule: Json) -> list[Json]:
        """Returns what stays of a rule's `bind`: the right to bind the roles that it names, or the operator's own."""
        limited = []
        for resource in routes.BIND.resources:
            if not routes.verbs_given(rule, resource, routes.BIND.verbs):
                continue
            candidates = rule.get("resourceNames") or self.own_objects[resource]
            names = [name for name in candidates if name != "cluster-admin"]
            if names:
                plural, group = resources.split(resource)
                limited.append({"apiGroups": [group], "resources": [plural], "resourceNames": names, "verbs": ["bind"]})
        return limited


def _covers(pair: Pair, candidates: Iterable[str]) -> bool:
    """Whether one pair of a rule covers any of these resources."""
    group, pattern = pair
    if pattern.startswith("userextras/"):  # each extra is a subresource
        pattern = "userextras"
    return any(routes.pair_covers(group, pattern, resource) for resource in candidates)


def _has_verb_of(rule: Json, route: Route) -> bool:
    return any(verb == "*" or verb in route.verbs for verb in rule["verbs"])


def _spelled_out(verbs: list[str], pair: Pair) -> list[str]:
    """Returns a rule's verbs, with "*" replaced by every verb that means something for the pair."""
    if "*" not in verbs:
        return list(verbs)
    spelled = [*routes.READS, *routes.WRITES]
    for route in routes.ROUTES:
        if _covers(pair, route.resources):
            spelled += route.verbs
    spelled += [verb for verb, targets in _SPECIAL_VERBS.items() if _covers(pair, targets)]
    spelled += [verb for verb in verbs if verb != "*"]
    return list(dict.fromkeys(spelled))
