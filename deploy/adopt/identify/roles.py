"""Looking up the rules of the roles among some manifests."""

from pydantic import ValidationError

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.model.fields import LabelSelector
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import with_additions

# Kubernetes' own roles that have no namespaced rule and no route.
HARMLESS_ROLES = (
    "system:auth-delegator",
    "system:basic-user",
    "system:discovery",
    "system:public-info-viewer",
    "system:service-account-issuer-discovery",
)
# What some of Kubernetes' own roles give in every cluster, as far as adoption has to know it.
KNOWN_RULES: dict[str, list[Json]] = {
    "cluster-admin": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
    "admin": [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]}],
    "edit": [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]}],
}


class ClusterRoles:
    """The ClusterRoles among some manifests, by name."""

    def __init__(self, manifests: list[Manifest]) -> None:
        self.copies: dict[str, list[Manifest]] = {}
        self._roles: dict[tuple[str | None, str], list[Manifest]] = {}
        for manifest in with_additions(manifests):
            if manifest.kind == "ClusterRole":
                self.copies.setdefault(manifest.name, []).append(manifest)
            elif manifest.kind == "Role":
                self._roles.setdefault((manifest.namespace, manifest.name), []).append(manifest)

    def bound_by(self, binding: Manifest) -> list[Manifest]:
        """The copies of the Role or ClusterRole that a binding names."""
        kind, name = binding.obj["roleRef"]["kind"], binding.obj["roleRef"]["name"]
        return self._roles.get((binding.namespace, name), []) if kind == "Role" else self.copies.get(name, [])

    def rules_by_name(self, name: str) -> list[Json]:
        return [rule for role in self.copies.get(name, ()) for rule in self.rules_of(role)]

    def rules_of(self, role: Manifest, seen: tuple[str, ...] = ()) -> list[Json]:
        """The rules of one copy. Those of an aggregated role are the rules of its parts in the input."""
        if not role.obj.get("aggregationRule"):
            return role.obj.get("rules") or []
        seen = (*seen, role.name)
        return [rule for part in self.parts_of(role) if part.name not in seen for rule in self.rules_of(part, seen)]

    def parts_of(self, role: Manifest) -> list[Manifest]:
        """The other roles in the input that an aggregated role selects."""
        given = role.obj["aggregationRule"].get("clusterRoleSelectors") or ()
        try:
            selectors = [LabelSelector.model_validate(selector) for selector in given]
        except ValidationError:
            raise Problem(f"ClusterRole {role.name}: its aggregationRule has a selector that is not valid") from None
        found = []
        for name, copies in self.copies.items():
            for part in copies:
                labels = {key: str(value) for key, value in part.labels.items()}
                is_selected = any(all(term.matches(labels) for term in selector.terms) for selector in selectors)
                if is_selected and name != role.name:
                    found.append(part)
        return found
