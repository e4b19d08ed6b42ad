"""Which resources are namespaced, by Kubernetes itself, the manifests, the flags, discovery and well_known.yaml."""

from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, load_yaml
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.manifest import Manifest

_ALSO_NAMESPACED = (
    "bindings",
    "events.events.k8s.io",
    "localsubjectaccessreviews.authorization.k8s.io",
    "pods.metrics.k8s.io",
)
_BUILT_IN = dict.fromkeys((*resources.BUILT_IN, *_ALSO_NAMESPACED), True) | dict.fromkeys(
    resources.CLUSTER_SCOPED, False
)
_BUILT_IN_GROUPS = {resources.split(name)[1] for name in _BUILT_IN}


@cache
def _well_known_groups() -> Json:
    [document] = load_yaml(
        files("nsgate.deploy.adopt.identify").joinpath("well_known.yaml").read_bytes(), "well_known.yaml"
    )
    return dict(document.value)


@cache
def _well_known() -> dict[str, bool]:
    found: dict[str, bool] = {}
    for group, entry in _well_known_groups().items():
        if entry.get("namespaced") != "*":
            found |= {resources.join(plural, group): True for plural in entry.get("namespaced", ())}
        found |= {resources.join(plural, group): False for plural in entry.get("cluster", ())}
    return found


def _is_all_namespaced(group: str) -> bool:
    spellings = (group, f"*.{group.partition('.')[2]}")
    return any(_well_known_groups().get(spelling, {}).get("namespaced") == "*" for spelling in spellings)


def is_well_known_group(group: str) -> bool:
    """Whether many operators have rights in this group, as they have in Prometheus' or cert-manager's."""
    return group in _well_known_groups() or _is_all_namespaced(group)


def is_platform_group(group: str) -> bool:
    """Whether the group belongs to Kubernetes, OpenShift or OLM, and so to none of the operators that use it."""
    return f".{group}".endswith((".k8s.io", ".openshift.io", ".operators.coreos.com"))


def is_custom_group(group: str) -> bool:
    """Whether a CRD or an extension server can have this group."""
    return "." in group and "/" not in group and "*" not in group and group not in _BUILT_IN_GROUPS


class Kinds:
    """Each mapping says of a resource whether it is namespaced."""

    def __init__(self, manifests: Iterable[Manifest], choices: Choices) -> None:
        self.defined: dict[str, bool] = {}
        for manifest in manifests:
            if manifest.kind == "CustomResourceDefinition":
                spec = manifest.obj["spec"]
                name = resources.join(spec["names"]["plural"], spec["group"])
                self.defined[name] = self.defined.get(name, False) or spec["scope"] != "Cluster"
        discovered = {name: scope == "Namespaced" for name, scope in choices.discovered.items()}
        told = dict.fromkeys(choices.cluster_scoped, False) | dict.fromkeys(choices.namespaced, True)
        on_kept_routes = {name for route in choices.keep_routes for name in routes.BY_NAME[route].resources}
        needed = {name: is_namespaced for name, is_namespaced in _well_known().items() if name in on_kept_routes}
        self._present = needed | discovered | told | self.defined | _BUILT_IN
        self.known = _well_known() | self._present
        self.unknown: set[str] = set()
        self._groups = {resources.split(name)[1] for name in self.known}

    def refuse_contradictions(self, flags: Choices) -> None:
        """No flag can overrule Kubernetes or a CRD in the input."""
        for name in flags.namespaced:
            if not self.known[name]:
                raise Problem(f"--namespaced: {quote(name)} is cluster-scoped; remove the flag")
        for name in flags.cluster_scoped:
            if self.known[name]:
                raise Problem(f"--cluster-scoped: {quote(name)} is namespaced; remove the flag")

    def is_namespaced(self, plural: str, group: str) -> bool:
        """A kind that is not known counts as namespaced, which gives no right outside the members."""
        return self.known.get(resources.join(plural, group), True)

    def can_exist(self, plural: str, group: str, rule_groups: Collection[str]) -> bool:
        """A rule covers every pair of its groups and resources, and its author often meant only some of them."""
        if resources.join(plural, group) in self.known:
            return True
        if not is_custom_group(group):
            return False
        if resources.join(resources.plural_of(plural), group) in self.known:
            return False  # the rule has a singular by mistake
        siblings = [resources.join(plural, other) for other in rule_groups]
        if any(sibling in _BUILT_IN for sibling in siblings):
            return False
        return group not in self._groups or not any(sibling in self.known for sibling in siblings)

    def note_if_unknown(self, plural: str, group: str, rule_groups: Collection[str]) -> None:
        name = resources.join(plural, group)
        if not is_custom_group(group) or name in self.known or _is_all_namespaced(group):
            return
        is_unknown = group not in self._groups if plural == "*" else self.can_exist(plural, group, rule_groups)
        if is_unknown:
            self.unknown.add(name)

    def matching(self, plural: str, group: str, *, namespaced: bool) -> list[tuple[str, str]]:
        """The known plurals and groups that a wildcard covers. A full wildcard leaves the well-known kinds out."""
        candidates = self._present if group == "*" and plural == "*" else self.known
        found = [resources.split(name) for name in sorted(candidates) if candidates[name] == namespaced]
        return [pair for pair in found if plural in ("*", pair[0]) and group in ("*", pair[1])]
