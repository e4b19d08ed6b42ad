"""Changes what an aggregated ClusterRole holds, for `split_roles` and `substitute_roles`.

Kubernetes overwrites such a role's rules with those of its parts, which are the ClusterRoles that it selects by label.
So its rules cannot be edited. Adoption changes the selectors, and adds parts that no other role selects.
"""

import hashlib

from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.confine.close_routes import RouteCloser
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.roles import EXCLUSION_LABEL_PREFIX, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import NewObjects


def private_labels(name: str) -> Json:
    """Returns labels that are derived from a role's name, and that only a part which adoption adds has."""
    return {"nsgate.dev/aggregate-to": _label_text(name)}


def private_rule(name: str) -> Json:
    """Returns an aggregationRule that selects only the part with the `private_labels` of this name."""
    return {"clusterRoleSelectors": [{"matchLabels": private_labels(name)}]}


def close_parts(role: Manifest, roles: ClusterRoles, closer: RouteCloser, new_objects: NewObjects) -> None:
    """Makes an aggregated role select, in place of the parts that open a route, a copy of them without the routes.

    The part itself only gets a label, so other roles that aggregate the part lose nothing.
    """
    exclusion_label = EXCLUSION_LABEL_PREFIX + _label_text(role.name)
    excluded_parts = []
    excluded_rules = []
    for part in roles.parts_of(role):
        part_rules = roles.rules_of(part, seen=(role.name,))
        if closer.opens_within_namespace(part_rules):
            excluded_parts.append(part)
            excluded_rules += part_rules
    if not excluded_parts:
        return
    for part in excluded_parts:
        part.obj["metadata"]["labels"] = {**part.labels, exclusion_label: "true"}

    is_not_excluded = {"key": exclusion_label, "operator": "DoesNotExist"}
    selectors = []
    for selector in role.obj["aggregationRule"]["clusterRoleSelectors"]:
        expressions = selector.get("matchExpressions") or ()
        selectors.append({**selector, "matchExpressions": [*expressions, is_not_excluded]})
    role.obj["aggregationRule"] = {"clusterRoleSelectors": selectors}
    closed_rules = closer.close_within_namespace(rules.without_repeats(excluded_rules))
    add_part(role, "closed", closed_rules, new_objects)


def add_part(role: Manifest, suffix: str, part_rules: list[Json], new_objects: NewObjects) -> None:
    """Adds a part that only this aggregated role selects."""
    name = f"{role.name}-{suffix}"
    labels = private_labels(name)
    selectors = role.obj["aggregationRule"]["clusterRoleSelectors"]
    role.obj["aggregationRule"] = {"clusterRoleSelectors": [*selectors, {"matchLabels": labels}]}
    meta = {"name": name, "labels": labels, "annotations": role.hook_annotations}
    role.additions.append(new_objects.make("ClusterRole", meta, {"rules": part_rules}))


def _label_text(role_name: str) -> str:
    """Returns a hash of a role's name for use in a label, since not every role's name is valid there."""
    digest = hashlib.sha256(role_name.encode()).hexdigest()
    return f"role-{digest[:16]}"
