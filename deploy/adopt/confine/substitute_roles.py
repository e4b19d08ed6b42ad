"""Substitutes a copy for each role that has a right leading out of the scope (a route) and that adoption cannot edit.

Such a role is Kubernetes' own, or others are bound to it too. The role of a binding cannot change either. So the
binding stays, without the operator's accounts, and a new binding NAME-confined binds them to the substitute.
"""

from collections.abc import Collection
from copy import deepcopy

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.grants import RBAC, subject
from nsgate.deploy.adopt.confine.aggregation import add_part, close_parts
from nsgate.deploy.adopt.confine.close_routes import RouteCloser
from nsgate.deploy.adopt.identify.accounts import (
    account_of,
    granted_to,
    placed_subjects,
    set_granted_to,
    subjects_other_than,
)
from nsgate.deploy.adopt.identify.roles import KNOWN_RULES, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest, of_kind, with_additions
from nsgate.deploy.adopt.new_objects import NewObjects, role_reference


def _rule(group: str, resources: str, verbs: Collection[str]) -> Json:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": list(verbs)}


_ALL_VERBS = routes.READS + routes.WRITES
# The rules that Kubernetes puts into `edit`, without `impersonate`. What `view` reads is aggregated in addition.
_EDIT = [
    _rule("", "configmaps events persistentvolumeclaims secrets serviceaccounts services services/proxy", _ALL_VERBS),
    _rule("", "pods pods/attach pods/exec pods/portforward pods/proxy", _ALL_VERBS),
    _rule("", "replicationcontrollers replicationcontrollers/scale", _ALL_VERBS),
    _rule("", "pods/eviction serviceaccounts/token", ["create"]),
    _rule("", "namespaces", routes.READS),
    _rule("apps", "daemonsets deployments deployments/scale replicasets replicasets/scale", _ALL_VERBS),
    _rule("apps", "statefulsets statefulsets/scale", _ALL_VERBS),
    _rule("apps", "deployments/rollback", routes.WRITES),
    _rule("autoscaling", "horizontalpodautoscalers", _ALL_VERBS),
    _rule("batch", "cronjobs jobs", _ALL_VERBS),
    _rule("coordination.k8s.io", "leases", _ALL_VERBS),
    _rule("extensions", "daemonsets deployments deployments/scale ingresses networkpolicies", _ALL_VERBS),
    _rule("extensions", "replicasets replicasets/scale replicationcontrollers/scale", _ALL_VERBS),
    _rule("extensions", "deployments/rollback", routes.WRITES),
    _rule("networking.k8s.io", "ingresses networkpolicies", _ALL_VERBS),
    _rule("policy", "poddisruptionbudgets", _ALL_VERBS),
    _rule("resource.k8s.io", "resourceclaims resourceclaimtemplates", _ALL_VERBS),
]
_ADMIN = [
    *_EDIT,
    _rule("authorization.k8s.io", "localsubjectaccessreviews", ["create"]),
    _rule(RBAC, "rolebindings roles", _ALL_VERBS),
]
_CLUSTER_ADMIN = [*KNOWN_RULES["cluster-admin"], {"nonResourceURLs": ["*"], "verbs": ["*"]}]
_NOT_KUBERNETES_OWN = {"key": "kubernetes.io/bootstrapping", "operator": "DoesNotExist"}


class RoleSubstituter:
    """Moves the operator's accounts from the roles that cannot be edited to substitutes, in one set of manifests."""

    def __init__(
        self, manifests: list[Manifest], accounts: set[str], closer: RouteCloser, new_objects: NewObjects
    ) -> None:
        self._manifests = manifests
        self._accounts = accounts
        self._closer = closer
        self._new_objects = new_objects
        self._taken_names = {manifest.name for manifest in manifests}

    def in_cluster_role_bindings(self, keep_roles: Collection[str]) -> None:
        """Replaces `cluster-admin`, `admin` and `edit` with copies."""
        # This runs first, so that `split_roles.py` then splits each copy into a cluster-wide and a namespaced part.
        in_input = ClusterRoles(self._manifests).copies
        for binding in of_kind("ClusterRoleBinding", self._manifests):
            name = binding.role_name
            if not self._accounts_in(binding) or name in in_input or name in keep_roles:
                continue
            if name == "cluster-admin" or self._closer.opens_within_namespace(KNOWN_RULES.get(name, [])):
                self._rebind(binding, self._spelled_out_role(binding))

    def in_role_bindings(self) -> None:
        """Closes the routes of the roles that RoleBindings still give the accounts. This runs after that split."""
        for binding in of_kind("RoleBinding", with_additions(self._manifests)):
            if not self._accounts_in(binding):
                continue
            substitute = self._closed_copy(binding)
            if substitute:
                self._rebind(binding, substitute)

    def _closed_copy(self, binding: Manifest) -> Manifest | None:
        """Returns a copy of a RoleBinding's role without the closed routes, or None if the role opens none of them."""
        roles = ClusterRoles(self._manifests)
        copies = roles.bound_by(binding)
        given_rules = roles.rules_of_all(copies)
        if not copies and binding.role_kind == "ClusterRole":
            given_rules = KNOWN_RULES.get(binding.role_name, [])
        if not self._closer.opens_within_namespace(given_rules):
            return None

        if not copies:
            role = self._spelled_out_role(binding)
        elif copies[-1].obj.get("aggregationRule"):
            role = self._new_role(binding, {"aggregationRule": deepcopy(copies[-1].obj["aggregationRule"])})
        else:
            role = self._new_role(binding, {"rules": deepcopy(given_rules)})

        if role.obj.get("aggregationRule"):
            close_parts(role, roles, self._closer, self._new_objects)
        else:
            on_resources = [rule for rule in role.obj["rules"] if rule.get("resources")]
            role.obj["rules"] = self._closer.close_within_namespace(on_resources)
        return role

    def _spelled_out_role(self, binding: Manifest) -> Manifest:
        """Returns a substitute for `cluster-admin`, `admin` or `edit`.

        The substitutes for the last two go on aggregating what other programs add to those roles.
        """
        if binding.role_name == "cluster-admin":
            return self._new_role(binding, {"rules": deepcopy(_CLUSTER_ADMIN)})
        is_admin = binding.role_name == "admin"
        levels = ("edit", "admin") if is_admin else ("edit",)
        selectors: list[Json] = [{"matchLabels": {f"{RBAC}/aggregate-to-view": "true"}}]
        for level in levels:
            labels = {f"{RBAC}/aggregate-to-{level}": "true"}
            selectors.append({"matchLabels": labels, "matchExpressions": [dict(_NOT_KUBERNETES_OWN)]})
        role = self._new_role(binding, {"aggregationRule": {"clusterRoleSelectors": selectors}})
        add_part(role, "built-in", deepcopy(_ADMIN if is_admin else _EDIT), self._new_objects)
        return role

    def _new_role(self, binding: Manifest, body: Json) -> Manifest:
        """Returns a role that is named after the binding, and has the binding's Helm or Argo CD hook annotations."""
        stem = binding.name
        namespace = None
        if binding.role_kind == "Role":
            namespace = binding.namespace
        elif binding.kind == "RoleBinding" and binding.namespace:
            stem = f"{binding.namespace}.{binding.name}"  # other namespaces may have a RoleBinding of this name
        meta = {"annotations": binding.hook_annotations, "name": self._unused_name(stem), "namespace": namespace}
        return self._new_objects.make(binding.role_kind, meta, body)

    def _unused_name(self, stem: str) -> str:
        name = f"{stem}-confined"
        number = 2
        while name in self._taken_names:
            name = f"{stem}-confined-{number}"
            number += 1
        return name

    def _accounts_in(self, binding: Manifest) -> set[str]:
        """Returns the adopted accounts that a binding names, or that an earlier adoption has taken out of it."""
        # Such an adoption left the role's routes open, and had nsgate bind the role in the scope's namespaces instead.
        named = filter(None, map(account_of, placed_subjects(binding)))
        return self._accounts & {*named, *granted_to(binding)}

    def _rebind(self, binding: Manifest, substitute: Manifest) -> None:
        """Moves the adopted accounts from a binding to a new binding of the substitute, and adds both new objects."""
        moved = self._accounts_in(binding)
        binding.obj["subjects"] = subjects_other_than(moved, binding)
        if granted_to(binding):
            set_granted_to(binding, set(granted_to(binding)) - moved)

        meta = {
            "name": self._unused_name(binding.name),
            "namespace": binding.namespace if binding.kind == "RoleBinding" else None,
            "labels": binding.labels,
            "annotations": binding.hook_annotations,
        }
        subjects = [subject(account) for account in sorted(moved)]
        body = {"roleRef": role_reference(substitute.kind, substitute.name), "subjects": subjects}
        added = [substitute, self._new_objects.make(binding.kind, meta, body)]
        if binding in self._manifests:
            # `split_roles.py` looks for bindings only in this list, and not among the additions.
            after = self._manifests.index(binding) + 1
            self._manifests[after:after] = added
        else:
            binding.additions += added
