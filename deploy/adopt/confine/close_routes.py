"""Taking the routes of core/model/routes.py out of RBAC rules. No rule that comes out gives more than went in."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.adoptions import ADOPTION_LABEL, Choices
from nsgate.core.model.routes import Closure, Route
from nsgate.deploy.adopt.identify import rules as rbac
from nsgate.deploy.adopt.manifest import Manifest

# These routes lead out of a single namespace too, by a stronger account or by that Namespace's own labels.
ROUTES_IN_GRANTS = (routes.BIND, routes.ESCALATE, routes.IMPERSONATE)
_ROLE_OBJECTS = (routes.CLUSTER_ROLES, routes.CLUSTER_ROLE_BINDINGS)
# RBAC cannot take one verb away from "*", so that is spelled out. These verbs belong to no route.
_OTHER_VERBS = {
    "use": ("securitycontextconstraints.security.openshift.io", "podsecuritypolicies.policy"),
    "sign": ("signers.certificates.k8s.io",),
    "attest": ("signers.certificates.k8s.io",),
}


@dataclass(frozen=True)
class Closer:
    """Closes the routes that an adoption does not keep. `shipped` has the names of the operator's own objects."""

    closed: list[Route]
    shipped: dict[str, list[str]]

    @classmethod
    def of(cls, manifests: Iterable[Manifest], choices: Choices) -> "Closer":
        names: dict[str, set[str]] = {resource: set() for resource in (*routes.OWNABLE, routes.ROLES)}
        for manifest in manifests:
            group = str(manifest.obj["apiVersion"]).rpartition("/")[0]
            resource = resources.join(resources.plural_of(manifest.kind), group)
            is_original = ADOPTION_LABEL not in manifest.labels
            if resource in names and manifest.name and is_original and not routes.is_nsgates(manifest.name):
                names[resource].add(manifest.name)
        for resource, _, name in (given.partition("/") for given in choices.owns):
            names[resource].add(name)
        shipped = {resource: sorted(found) for resource, found in names.items()}
        return cls(routes.closed_routes(choices.keep_routes), shipped)

    def close(self, kept: list[Json], moved: list[Json]) -> tuple[list[Json], list[Json]]:
        """Takes and returns the cluster-wide rules and the granted ones.

        The right to bind the operator's own roles moves into the grant, where it reaches only the members.
        """
        cluster_wide = [route for route in self.closed if route.closure is not Closure.POLICY]
        in_grants = [route for route in self.closed if route in ROUTES_IN_GRANTS]
        new_kept = [narrow for rule in kept for narrow in self._narrowed(rule, cluster_wide)]
        new_moved = [narrow for rule in moved for narrow in self._narrowed(rule, in_grants)]
        if routes.BIND in self.closed:
            new_moved += [held for rule in (*kept, *moved) for held in self._binding_own_roles(rule)]
        if new_kept == kept and new_moved == moved:
            return kept, moved
        return rbac.without_repeats(new_kept), rbac.without_repeats(new_moved)

    def closed_within(self, rules: list[Json]) -> list[Json]:
        """What stays of rules that a RoleBinding gives."""
        return self.close([], rules)[1]

    def opens_within(self, rules: list[Json]) -> bool:
        """Whether rules that a RoleBinding gives open a closed route."""
        return bool(routes.unheld_within_a_namespace(rules, self.closed))

    def owned(self, cluster_wide: Collection[Json]) -> dict[str, list[str]]:
        """The objects that a policy has to let an account with these rules write, by resource."""
        found = {}
        for resource in routes.NAMED_BY_POLICY:
            if not any(resource in route.resources and route.closure is Closure.OWN_NAMES for route in self.closed):
                continue
            writing = [rule for rule in cluster_wide if routes.verbs_given(rule, resource, routes.WRITES)]
            if names := sorted({name for rule in writing for name in self._own_names(rule, resource)}):
                found[resource] = names
        return found

    def _narrowed(self, rule: Json, closed: list[Route]) -> list[Json]:
        untouched = []
        pairs_by_shape: dict[tuple[tuple[str, ...], tuple[str, ...]], list[rbac.Pair]] = {}
        for pair in rbac.pairs_of(rule):
            opened = [route for route in closed if _covers(pair, route.resources) and _has_verb_of(rule, route)]
            if not opened:
                untouched.append(pair)
                continue
            for verbs, names in self._what_stays(rule, pair, opened):
                if verbs:
                    pairs_by_shape.setdefault((tuple(verbs), tuple(names)), []).append(pair)
        if untouched == rbac.pairs_of(rule):
            return [rule]
        narrowed = rbac.with_pairs(rule, untouched)
        for (shape_verbs, shape_names), pairs in pairs_by_shape.items():
            only = {"resourceNames": list(shape_names)} if shape_names else {}
            narrowed += rbac.with_pairs({**rule, **only, "verbs": list(shape_verbs)}, pairs)
        return narrowed

    def _what_stays(self, rule: Json, pair: rbac.Pair, opened: list[Route]) -> list[tuple[list[str], list[str]]]:
        """The verbs that stay for one pair of a rule, in sets, each with the names that it is held to."""
        given_names = rule.get("resourceNames") or []
        verbs = _spelled_out(rule["verbs"], pair)
        harmless = [verb for verb in verbs if not any(verb in route.verbs for route in opened)]
        if not any(route.closure is Closure.OWN_NAMES for route in opened):
            return [(harmless, given_names)]
        group, pattern = pair
        plural, _, subresource = pattern.partition("/")
        resource = resources.join(plural, group)
        own_names = self._own_names(rule, resource)
        if not own_names:
            return [(harmless, given_names)]
        writes = [verb for verb in verbs if verb in routes.WRITES and verb != "deletecollection"]
        if own_names == given_names:
            return [([verb for verb in verbs if verb in harmless or verb in writes], given_names)]
        if "create" in writes and resource in routes.NAMED_BY_POLICY and not given_names and not subresource:
            writes.remove("create")
            harmless.append("create")
        return [(harmless, given_names), (writes, own_names)]

    def _own_names(self, rule: Json, resource: str) -> list[str]:
        """An object that a rule names is the operator's own, even if it is made at run time. A role has to ship."""
        shipped = self.shipped.get(resource, [])
        if not rule.get("resourceNames"):
            return shipped
        if resource in _ROLE_OBJECTS:
            return [name for name in rule["resourceNames"] if name in shipped]
        return [name for name in rule["resourceNames"] if name and not routes.is_nsgates(name)]

    def _binding_own_roles(self, rule: Json) -> list[Json]:
        held = []
        for resource in routes.BIND.resources:
            if not routes.verbs_given(rule, resource, routes.BIND.verbs):
                continue
            names = [name for name in rule.get("resourceNames") or self.shipped[resource] if name != "cluster-admin"]
            if names:
                plural, group = resources.split(resource)
                held.append({"apiGroups": [group], "resources": [plural], "resourceNames": names, "verbs": ["bind"]})
        return held


def _covers(pair: rbac.Pair, candidates: Iterable[str]) -> bool:
    group, pattern = pair
    if pattern.startswith("userextras/"):  # each extra is a subresource
        pattern = "userextras"
    return any(routes.pair_covers(group, pattern, resource) for resource in candidates)


def _has_verb_of(rule: Json, route: Route) -> bool:
    return any(verb == "*" or verb in route.verbs for verb in rule["verbs"])


def _spelled_out(verbs: list[str], pair: rbac.Pair) -> list[str]:
    """A rule's verbs, with "*" replaced by every verb that means something for the pair."""
    if "*" not in verbs:
        return list(verbs)
    spelled = [*routes.READS, *routes.WRITES]
    spelled += [verb for route in routes.ROUTES if _covers(pair, route.resources) for verb in route.verbs]
    spelled += [verb for verb, targets in _OTHER_VERBS.items() if _covers(pair, targets)]
    spelled += [verb for verb in verbs if verb != "*"]
    return list(dict.fromkeys(spelled))
