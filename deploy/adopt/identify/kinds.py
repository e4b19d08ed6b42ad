"""Tells which resources are namespaced, without a cluster. That decides whether a RoleBinding can give a rule.

The sources, from the strongest: Kubernetes' own kinds, the CRDs in the input, the flags, what `--discover` has stored,
and well_known.yaml. Each mapping in this module says of a resource whether it is namespaced.
"""

from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, load_yaml
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.manifest import Manifest

# Kubernetes' namespaced resources that rules name, and that `resources.BUILT_IN` lacks.
_ALSO_NAMESPACED = (
    "bindings",
    "events.events.k8s.io",
    "localsubjectaccessreviews.authorization.k8s.io",
    "pods.metrics.k8s.io",
)
_BUILT_IN = {
    **dict.fromkeys(resources.BUILT_IN, True),
    **dict.fromkeys(_ALSO_NAMESPACED, True),
    **dict.fromkeys(resources.CLUSTER_SCOPED, False),
}
_BUILT_IN_GROUPS = {resources.split(name)[1] for name in _BUILT_IN}


@cache
def _well_known_groups() -> Json:
    file = files("nsgate.deploy.adopt.identify").joinpath("well_known.yaml")
    [document] = load_yaml(file.read_bytes(), file.name)
    return dict(document.value)


@cache
def _well_known_kinds() -> dict[str, bool]:
    kinds = {}
    for group, entry in _well_known_groups().items():
        if entry.get("namespaced") != "*":
            for plural in entry.get("namespaced", ()):
                kinds[resources.join(plural, group)] = True
        for plural in entry.get("cluster", ()):
            kinds[resources.join(plural, group)] = False
    return kinds


def _is_all_namespaced(group: str) -> bool:
    """Whether well_known.yaml says `namespaced: "*"` of the group, by its name or by a pattern for its parent."""
    parent = group.partition(".")[2]
    entries = [_well_known_groups().get(key, {}) for key in (group, f"*.{parent}")]
    return any(entry.get("namespaced") == "*" for entry in entries)


def is_well_known_group(group: str) -> bool:
    """Whether many operators have rights in this group, as they have in Prometheus' or cert-manager's."""
    return group in _well_known_groups() or _is_all_namespaced(group)


def is_platform_group(group: str) -> bool:
    """Whether the group belongs to Kubernetes, OpenShift or OLM, and so to none of the operators that use it."""
    return f".{group}".endswith((".k8s.io", ".openshift.io", ".operators.coreos.com"))


def is_custom_group(group: str) -> bool:
    """Whether a CRD or an extension server can have this group."""
    return "." in group and "/" not in group and "*" not in group and group not in _BUILT_IN_GROUPS


def _defined_by_crds(manifests: Iterable[Manifest]) -> dict[str, bool]:
    """Returns the kinds of the CRDs. If two copies of a CRD disagree, the kind counts as namespaced."""
    kinds: dict[str, bool] = {}
    for manifest in manifests:
        if manifest.kind == "CustomResourceDefinition":
            spec = manifest.obj["spec"]
            name = resources.join(spec["names"]["plural"], spec["group"])
            kinds[name] = kinds.get(name, False) or spec["scope"] != "Cluster"
    return kinds


def _well_known_kinds_of_routes(route_names: Iterable[str]) -> dict[str, bool]:
    on_routes: set[str] = set()
    for name in route_names:
        on_routes.update(routes.BY_NAME[name].resources)
    return {name: is_namespaced for name, is_namespaced in _well_known_kinds().items() if name in on_routes}


class Kinds:
    """What is known of the kinds in one operator's manifests.

    `defined` has the kinds whose CRDs are in the input, and `known` has the kinds of all sources. Both say of each
    kind whether it is namespaced. `unknown` collects the kinds that rules name and no source knows.
    """

    def __init__(self, manifests: Iterable[Manifest], choices: Choices) -> None:
        self.defined = _defined_by_crds(manifests)
        discovered = {name: scope == "Namespaced" for name, scope in choices.discovered.items()}
        from_flags = dict.fromkeys(choices.cluster_scoped, False) | dict.fromkeys(choices.namespaced, True)
        # A well-known kind need not be installed. But a route that the user keeps would not work without its kinds.
        on_kept_routes = _well_known_kinds_of_routes(choices.keep_routes)
        self._installed = on_kept_routes | discovered | from_flags | self.defined | _BUILT_IN
        self.known = _well_known_kinds() | self._installed
        self.unknown: set[str] = set()
        self._known_groups = {resources.split(name)[1] for name in self.known}

    def refuse_contradictions(self, flags: Choices) -> None:
        """Refuses a flag that contradicts Kubernetes or a CRD in the input."""
        for name in flags.namespaced:
            is_namespaced = self.known[name]
            if not is_namespaced:
                raise Problem(f"--namespaced: {quote(name)} is cluster-scoped; remove the flag")
        for name in flags.cluster_scoped:
            is_namespaced = self.known[name]
            if is_namespaced:
                raise Problem(f"--cluster-scoped: {quote(name)} is namespaced; remove the flag")

    def is_namespaced(self, plural: str, group: str) -> bool:
        """Whether a kind is namespaced. An unknown kind counts as namespaced, which gives no right outside members."""
        return self.known.get(resources.join(plural, group), True)

    def can_exist(self, plural: str, group: str, rule_groups: Collection[str]) -> bool:
        """Whether one resource and one group of an RBAC rule can name a real kind together.

        A rule covers every pair of its groups and resources, and its author often meant only some of those pairs.
        """
        if resources.join(plural, group) in self.known:
            return True
        if not is_custom_group(group):
            return False
        if resources.join(resources.plural_of(plural), group) in self.known:
            return False  # the rule has a singular by mistake
        # If another of the rule's groups is known to have this plural, that group was probably meant.
        namesakes = [resources.join(plural, other) for other in rule_groups]
        if any(namesake in _BUILT_IN for namesake in namesakes):
            return False
        if group not in self._known_groups:
            return True
        return not any(namesake in self.known for namesake in namesakes)

    def note_if_unknown(self, plural: str, group: str, rule_groups: Collection[str]) -> None:
        """Adds one pair of a rule to `unknown`, if it may be a real kind and no source knows it."""
        name = resources.join(plural, group)
        if not is_custom_group(group) or name in self.known or _is_all_namespaced(group):
            return
        if plural == "*":
            if group not in self._known_groups:
                self.unknown.add(name)
        elif self.can_exist(plural, group, rule_groups):
            self.unknown.add(name)

    def matching(self, plural_pattern: str, group_pattern: str, *, namespaced: bool) -> list[tuple[str, str]]:
        """Returns the plural and the group of each known kind that a wildcard covers.

        A wildcard for both leaves the well-known kinds out, as nothing shows that the operator needs those.
        """
        covers_everything = plural_pattern == "*" and group_pattern == "*"
        candidates = self._installed if covers_everything else self.known
        matches = []
        for name in sorted(candidates):
            if candidates[name] != namespaced:
                continue
            plural, group = resources.split(name)
            if plural_pattern in ("*", plural) and group_pattern in ("*", group):
                matches.append((plural, group))
        return matches
