"""Finds the rules of the Roles and ClusterRoles among some manifests, and lists what is known of Kubernetes' roles.

`adopt` and `audit` both read roles through this module, so that they agree on what an aggregated ClusterRole holds.
"""

from dataclasses import dataclass

from pydantic import ValidationError

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import Term
from nsgate.core.model.fields import LabelSelector
from nsgate.deploy.adopt.manifest import Manifest, with_additions

# Kubernetes' own roles that have no namespaced rule and no route.
HARMLESS_ROLES = (
    "system:auth-delegator",
    "system:basic-user",
    "system:discovery",
    "system:public-info-viewer",
    "system:service-account-issuer-discovery",
)
AUTHENTICATION_READER = "extension-apiserver-authentication-reader"  # Kubernetes' Role for one ConfigMap
# Kubernetes' own roles that read no Secret and have no route.
READER_ROLES = (AUTHENTICATION_READER, "view")
# What some of Kubernetes' own roles give in every cluster, as far as adoption has to know it.
KNOWN_RULES: dict[str, list[Json]] = {
    "cluster-admin": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
    "admin": [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]}],
    "edit": [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]}],
}
# Adoption puts a label with this prefix on a part that an aggregated role is to leave out.
EXCLUSION_LABEL_PREFIX = "nsgate.dev/not-in-"


@dataclass(frozen=True)
class PartSelector:
    """One selector of an aggregated ClusterRole. The ClusterRoles that it selects are that role's parts."""

    terms: tuple[Term, ...]

    def selects(self, cluster_role: Json) -> bool:
        given = cluster_role["metadata"].get("labels") or {}
        labels = {key: str(value) for key, value in given.items()}
        return all(term.matches(labels) for term in self.terms)


def part_selectors(cluster_role: Json) -> list[PartSelector]:
    """Returns the selectors of a ClusterRole's `aggregationRule`. A role that is not aggregated has none."""
    aggregation = cluster_role.get("aggregationRule") or {}
    given = aggregation.get("clusterRoleSelectors") or ()
    try:
        return [PartSelector(LabelSelector.model_validate(selector).terms) for selector in given]
    except ValidationError:
        name = cluster_role["metadata"]["name"]
        raise Problem(f"ClusterRole {name}: its aggregationRule has a selector that is not valid") from None


class ClusterRoles:
    """An index of the ClusterRoles among some manifests, which also finds the Role that a RoleBinding names.

    A chart may hold a role more than once, as a hook and as a template. `copies` has all copies, by the role's name.
    """

    def __init__(self, manifests: list[Manifest]) -> None:
        self.copies: dict[str, list[Manifest]] = {}
        self._namespaced_copies: dict[tuple[str | None, str], list[Manifest]] = {}
        for manifest in with_additions(manifests):
            if manifest.kind == "ClusterRole":
                self.copies.setdefault(manifest.name, []).append(manifest)
            elif manifest.kind == "Role":
                self._namespaced_copies.setdefault((manifest.namespace, manifest.name), []).append(manifest)

    def bound_by(self, binding: Manifest) -> list[Manifest]:
        """Returns the copies of the Role or ClusterRole that a binding names."""
        if binding.role_kind == "Role":
            return self._namespaced_copies.get((binding.namespace, binding.role_name), [])
        return self.copies.get(binding.role_name, [])

    def rules_by_name(self, name: str) -> list[Json]:
        """Returns the rules of all copies of a ClusterRole, in a new list."""
        return self.rules_of_all(self.copies.get(name, []))

    def rules_of_all(self, roles: list[Manifest]) -> list[Json]:
        rules = []
        for role in roles:
            rules += self.rules_of(role)
        return rules

    def rules_of(self, role: Manifest, seen: tuple[str, ...] = ()) -> list[Json]:
        """Returns the rules of one copy of a role. An aggregated role has the rules of its parts in the input.

        `seen` names the aggregated roles that led to this role, since roles may aggregate one another in a circle.
        """
        if not role.obj.get("aggregationRule"):
            return role.obj.get("rules") or []
        seen = (*seen, role.name)
        rules = []
        for part in self.parts_of(role):
            if part.name not in seen:
                rules += self.rules_of(part, seen)
        return rules

    def parts_of(self, role: Manifest) -> list[Manifest]:
        """Returns the other ClusterRoles in the input that an aggregated role selects."""
        selectors = part_selectors(role.obj)
        parts = []
        for name, copies in self.copies.items():
            if name == role.name:
                continue
            for candidate in copies:
                if any(selector.selects(candidate.obj) for selector in selectors):
                    parts.append(candidate)
        return parts
