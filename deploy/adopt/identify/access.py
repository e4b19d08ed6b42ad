"""What an operator can still do outside its scope, judged from the output's own bindings and roles."""

from dataclasses import dataclass, field

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.routes import Route
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import account_of, namespace_of, placed_subjects, subjects_of
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES, KNOWN_RULES, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import is_temporary, with_additions

READERS = ("extension-apiserver-authentication-reader", "view")  # Kubernetes' own roles that read no Secret
_WORKLOADS = (
    "pods",
    "replicationcontrollers",
    *(f"{plural}.apps" for plural in ("deployments", "replicasets", "statefulsets", "daemonsets")),
    *(f"{plural}.batch" for plural in ("jobs", "cronjobs")),
)


@dataclass(frozen=True)
class Reach:
    """What ClusterRoleBindings give one account."""

    rules: list[Json]
    unread_roles: list[str]  # bound, and not in the input
    routes: list[Route]
    has_namespaced_rules: bool

    @property
    def reads_all_secrets(self) -> bool:
        return routes.reads_all_secrets(self.rules) or "cluster-admin" in self.unread_roles

    @property
    def is_confined(self) -> bool:
        return not (self.routes or self.unread_roles or self.has_namespaced_rules)


def reach_of(account: str, manifests: list[Manifest], kinds: Kinds, held: list[Route]) -> Reach:
    """`held` are the routes that nsgate's policies close for the account."""
    roles = ClusterRoles(manifests)
    bound = {
        binding.obj["roleRef"]["name"]
        for binding in with_additions(manifests)
        if binding.kind == "ClusterRoleBinding" and any(_includes(subject, account) for subject in subjects_of(binding))
    }
    found = [rule for name in sorted(bound) for rule in roles.rules_by_name(name)]
    unread = sorted(bound - roles.copies.keys() - set(HARMLESS_ROLES))
    _, namespaced = rules.split(found, kinds)
    return Reach(rules.without_repeats(found), unread, routes.routes_in(found, held), bool(namespaced))


@dataclass
class NamespaceAccess:
    """What RoleBindings give one account in one namespace."""

    rules: list[Json] = field(default_factory=list)
    has_unread_role: bool = False
    has_aggregated_role: bool = False

    @property
    def reaches_secrets(self) -> bool:
        """Whoever creates a Pod can mount any Secret beside it."""
        creates_pods = any(routes.verbs_given(rule, kind, ["create"]) for rule in self.rules for kind in _WORKLOADS)
        return self.has_unread_role or creates_pods or routes.reads_all_secrets(self.rules)


def footholds_of(account: str, manifests: list[Manifest], *, with_hooks: bool = False) -> dict[str, NamespaceAccess]:
    """By namespace. What an account has only while a hook runs is left out, unless `with_hooks`."""
    output, cluster_roles = with_additions(manifests), ClusterRoles(manifests)
    found: dict[str, NamespaceAccess] = {}
    for binding in output:
        if binding.kind != "RoleBinding" or not binding.namespace or (is_temporary(binding) and not with_hooks):
            continue
        if not any(_includes(subject, account) for subject in placed_subjects(binding)):
            continue
        name, copies = binding.obj["roleRef"]["name"], cluster_roles.bound_by(binding)
        foothold = found.setdefault(binding.namespace, NamespaceAccess())
        foothold.rules += [rule for role in copies for rule in cluster_roles.rules_of(role)]
        foothold.has_aggregated_role |= any(role.obj.get("aggregationRule") for role in copies)
        if not copies and name not in (*HARMLESS_ROLES, *READERS):
            foothold.rules += KNOWN_RULES.get(name, [])
            foothold.has_unread_role = True
    return found


def routes_within_namespaces(account: str, manifests: list[Manifest]) -> list[Route]:
    """The routes that an account has by its RoleBindings, and by its bindings to Kubernetes' own roles."""
    given = [rule for foothold in footholds_of(account, manifests).values() for rule in foothold.rules]
    for binding in manifests:
        if binding.kind == "ClusterRoleBinding" and account in map(account_of, subjects_of(binding)):
            given += KNOWN_RULES.get(binding.obj["roleRef"]["name"], [])
    return routes.unheld_within_a_namespace(given, routes.CLOSABLE)


def _includes(subject: Json, account: str) -> bool:
    groups = ("system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace_of(account)}")
    return account_of(subject) == account or (subject["kind"] == "Group" and subject["name"] in groups)
