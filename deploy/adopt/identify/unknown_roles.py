"""Finds the roles of an account whose rules cannot all be told from the manifests.

Such a role may have a right that leads out of the scope (a route), so the report does not call its account confined.
Kubernetes' own well-known roles count as known. So do the roles that other programs aggregate to `view`, `edit` and
`admin`, which are meant for any tenant.
"""

from collections.abc import Iterable

from nsgate.core.base.yamlio import Json
from nsgate.core.model.grants import RBAC
from nsgate.deploy.adopt.identify.access import includes_account
from nsgate.deploy.adopt.identify.accounts import placed_subjects
from nsgate.deploy.adopt.identify.roles import (
    AUTHENTICATION_READER,
    EXCLUSION_LABEL_PREFIX,
    HARMLESS_ROLES,
    KNOWN_RULES,
    READER_ROLES,
    ClusterRoles,
    PartSelector,
    part_selectors,
)
from nsgate.deploy.adopt.manifest import Manifest, with_additions


def _role_with(labels: Json) -> Json:
    return {"metadata": {"labels": labels}}


_WELL_KNOWN_CLUSTER_ROLES = {*HARMLESS_ROLES, *READER_ROLES, *KNOWN_RULES}
# These stand for the parts that other programs add to Kubernetes' roles.
_PARTS_FOR_TENANTS = [_role_with({f"{RBAC}/aggregate-to-{level}": "true"}) for level in ("view", "edit", "admin")]
# These stand for Kubernetes' own parts of `edit` and `admin`, which can impersonate and are never in the input.
_KUBERNETES_PARTS_WITH_ROUTES = [
    _role_with({"kubernetes.io/bootstrapping": "rbac-defaults", f"{RBAC}/aggregate-to-{level}": "true"})
    for level in ("edit", "admin")
]


def unknown_roles(account: str, granted_roles: Iterable[str], manifests: list[Manifest]) -> list[str]:
    """Returns the unknown roles, such as "ClusterRole extra", among those that an account is granted or bound to."""
    roles = ClusterRoles(manifests)
    unknown = set()
    for name in granted_roles:
        if not _is_known("ClusterRole", name, roles.copies.get(name, []), roles):
            unknown.add(f"ClusterRole {name}")
    for binding in with_additions(manifests):
        if binding.kind not in ("RoleBinding", "ClusterRoleBinding") or binding.is_temporary:
            continue
        if not includes_account(placed_subjects(binding), account):
            continue
        if not _is_known(binding.role_kind, binding.role_name, roles.bound_by(binding), roles):
            unknown.add(f"{binding.role_kind} {binding.role_name}")
    return sorted(unknown)


def _is_known(kind: str, name: str, copies: list[Manifest], roles: ClusterRoles) -> bool:
    if copies:
        return all(_has_all_parts(role, roles) for role in copies)
    if kind == "Role":
        return name == AUTHENTICATION_READER
    return name in _WELL_KNOWN_CLUSTER_ROLES


def _has_all_parts(role: Manifest, roles: ClusterRoles, seen: tuple[str, ...] = ()) -> bool:
    """Whether all ClusterRoles that a role aggregates, directly or through other roles, are known."""
    if not role.obj.get("aggregationRule") or role.name in seen:
        return True
    if not all(_selects_known_parts(selector, role, roles) for selector in part_selectors(role.obj)):
        return False
    return all(_has_all_parts(part, roles, (*seen, role.name)) for part in roles.parts_of(role))


def _selects_known_parts(selector: PartSelector, role: Manifest, roles: ClusterRoles) -> bool:
    """Whether a selector matches a known role, and none of Kubernetes' own parts of `edit` and `admin`."""
    if any(selector.selects(part) for part in _KUBERNETES_PARTS_WITH_ROUTES):
        return False
    candidates = list(_PARTS_FOR_TENANTS)
    for name, copies in roles.copies.items():
        if name != role.name:
            candidates += [_as_shipped(part) for part in copies]
    return any(selector.selects(candidate) for candidate in candidates)


def _as_shipped(part: Manifest) -> Json:
    """Returns a part with its original labels, without those by which adoption excludes it from aggregated roles."""
    labels = {key: value for key, value in part.labels.items() if not str(key).startswith(EXCLUSION_LABEL_PREFIX)}
    return _role_with(labels)
