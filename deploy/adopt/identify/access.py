"""Works out what an account can do, from the bindings and roles that the manifests have at the time of the call.

The report calls these functions on the finished output, so its verdict does not rely on the earlier steps being right.
The verdict depends on the account's routes, which are the rights that lead out of the scope.
"""

from dataclasses import dataclass, field

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.routes import Route
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import (
    account_of,
    accounts_named_by,
    groups_of_account,
    placed_subjects,
    subjects_of,
)
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES, KNOWN_RULES, READER_ROLES, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest, of_kind, with_additions

_WORKLOAD_RESOURCES = (
    "pods",
    "replicationcontrollers",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "daemonsets.apps",
    "jobs.batch",
    "cronjobs.batch",
)


@dataclass(frozen=True)
class ClusterAccess:
    """What ClusterRoleBindings give one account."""

    rules: list[Json]
    unread_roles: list[str]  # the bound roles that are not in the input
    routes: list[Route]
    has_namespaced_rules: bool

    @property
    def reads_all_secrets(self) -> bool:
        return routes.reads_all_secrets(self.rules) or "cluster-admin" in self.unread_roles

    @property
    def reaches_into_namespaces(self) -> bool:
        """Whether the account has rights to namespaced kinds everywhere, or a missing role that may give them."""
        return self.has_namespaced_rules or bool(self.unread_roles)


@dataclass
class NamespaceAccess:
    """What RoleBindings give one account in one namespace."""

    rules: list[Json] = field(default_factory=list)
    has_unread_role: bool = False  # whether a bound role is not in the input
    has_aggregated_role: bool = False

    @property
    def reaches_secrets(self) -> bool:
        """Whether the account may get at the namespace's Secrets. Whoever creates a Pod can mount any of them."""
        if self.has_unread_role or routes.reads_all_secrets(self.rules):
            return True
        return any(_creates_pods(rule) for rule in self.rules)


def cluster_access(account: str, manifests: list[Manifest], kinds: Kinds, held: list[Route]) -> ClusterAccess:
    """Returns an account's cluster-wide access. `held` are the routes that nsgate's policies close for the account."""
    roles = ClusterRoles(manifests)
    bindings = of_kind("ClusterRoleBinding", with_additions(manifests))
    role_names = {binding.role_name for binding in bindings if includes_account(subjects_of(binding), account)}
    given = []
    for name in sorted(role_names):
        given += roles.rules_by_name(name)
    return ClusterAccess(
        rules=rules.without_repeats(given),
        unread_roles=sorted(role_names - roles.copies.keys() - set(HARMLESS_ROLES)),
        routes=routes.routes_in(given, held),
        has_namespaced_rules=bool(rules.split(given, kinds).namespaced),
    )


def namespace_access(
    account: str, manifests: list[Manifest], *, with_hooks: bool = False
) -> dict[str, NamespaceAccess]:
    """Returns an account's access by namespace. `with_hooks` includes bindings that exist only during a hook."""
    roles = ClusterRoles(manifests)
    by_namespace: dict[str, NamespaceAccess] = {}
    for binding in of_kind("RoleBinding", with_additions(manifests)):
        if not binding.namespace or not includes_account(placed_subjects(binding), account):
            continue
        if binding.is_temporary and not with_hooks:
            continue
        access = by_namespace.setdefault(binding.namespace, NamespaceAccess())
        copies = roles.bound_by(binding)
        access.rules += roles.rules_of_all(copies)
        if any(role.obj.get("aggregationRule") for role in copies):
            access.has_aggregated_role = True
        if not copies and binding.role_name not in (*HARMLESS_ROLES, *READER_ROLES):
            access.rules += KNOWN_RULES.get(binding.role_name, [])
            access.has_unread_role = True
    return by_namespace


def rules_in(by_namespace: dict[str, NamespaceAccess]) -> list[Json]:
    """Returns the rules that an account has in any namespace."""
    given = []
    for access in by_namespace.values():
        given += access.rules
    return given


def routes_within_namespaces(account: str, manifests: list[Manifest]) -> list[Route]:
    """Returns the routes that an account has by its RoleBindings, and by its bindings to Kubernetes' own roles."""
    given = rules_in(namespace_access(account, manifests))
    for binding in of_kind("ClusterRoleBinding", manifests):
        if account in accounts_named_by(binding):
            given += KNOWN_RULES.get(binding.role_name, [])
    return routes.unheld_within_a_namespace(given, routes.CLOSABLE)


def _creates_pods(rule: Json) -> bool:
    return any(routes.verbs_given(rule, resource, ["create"]) for resource in _WORKLOAD_RESOURCES)


def includes_account(subjects: list[Json], account: str) -> bool:
    """Whether a binding's subjects name the account, or a group that the account is in."""
    for subject in subjects:
        if account_of(subject) == account:
            return True
        if subject["kind"] == "Group" and subject["name"] in groups_of_account(account):
            return True
    return False
