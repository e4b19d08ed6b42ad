"""Binding an operator to a stand-in for a role that has a closed route, and that adoption cannot change.

Such a role is Kubernetes' own, or others are bound to it. A binding's role cannot change either, so the binding stays
without the operator's accounts, and a new one binds them to the stand-in.
"""

from collections.abc import Collection
from copy import deepcopy
from itertools import count

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.grants import RBAC, subject
from nsgate.deploy.adopt.confine.close_routes import Closer
from nsgate.deploy.adopt.confine.split_roles import add_part, close_parts
from nsgate.deploy.adopt.identify.accounts import GRANTED_TO, account_of, granted_to, placed_subjects, subjects_of
from nsgate.deploy.adopt.identify.roles import KNOWN_RULES, ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import Additions, hook_annotations, role_reference, with_additions


def _rule(group: str, names: str, verbs: Collection[str]) -> Json:
    return {"apiGroups": [group], "resources": names.split(), "verbs": list(verbs)}


_ALL = routes.READS + routes.WRITES
# What Kubernetes itself puts into `edit`, but for `impersonate`. The rest of what `view` reads is aggregated.
_EDIT = [
    _rule("", "configmaps events persistentvolumeclaims secrets serviceaccounts services services/proxy", _ALL),
    _rule("", "pods pods/attach pods/exec pods/portforward pods/proxy", _ALL),
    _rule("", "replicationcontrollers replicationcontrollers/scale", _ALL),
    _rule("", "pods/eviction serviceaccounts/token", ["create"]),
    _rule("", "namespaces", routes.READS),
    _rule("apps", "daemonsets deployments deployments/scale replicasets replicasets/scale", _ALL),
    _rule("apps", "statefulsets statefulsets/scale", _ALL),
    _rule("apps", "deployments/rollback", routes.WRITES),
    _rule("autoscaling", "horizontalpodautoscalers", _ALL),
    _rule("batch", "cronjobs jobs", _ALL),
    _rule("coordination.k8s.io", "leases", _ALL),
    _rule("extensions", "daemonsets deployments deployments/scale ingresses networkpolicies", _ALL),
    _rule("extensions", "replicasets replicasets/scale replicationcontrollers/scale", _ALL),
    _rule("extensions", "deployments/rollback", routes.WRITES),
    _rule("networking.k8s.io", "ingresses networkpolicies", _ALL),
    _rule("policy", "poddisruptionbudgets", _ALL),
    _rule("resource.k8s.io", "resourceclaims resourceclaimtemplates", _ALL),
]
_ADMIN = [
    *_EDIT,
    _rule("authorization.k8s.io", "localsubjectaccessreviews", ["create"]),
    _rule(RBAC, "rolebindings roles", _ALL),
]
_CLUSTER_ADMIN = [*KNOWN_RULES["cluster-admin"], {"nonResourceURLs": ["*"], "verbs": ["*"]}]
_NOT_KUBERNETES_OWN = {"key": "kubernetes.io/bootstrapping", "operator": "DoesNotExist"}


class StandIns:
    def __init__(self, manifests: list[Manifest], accounts: set[str], closer: Closer, additions: Additions) -> None:
        self._manifests = manifests
        self._accounts = accounts
        self._closer = closer
        self._additions = additions
        self._taken = {manifest.name for manifest in manifests}

    def replace_cluster_wide(self, keep_roles: Collection[str]) -> None:
        """Spells out Kubernetes' own roles, so that they are then split as the operator's are."""
        shipped = ClusterRoles(self._manifests).copies
        for binding in list(self._manifests):
            if binding.kind != "ClusterRoleBinding" or not self._accounts_in(binding):
                continue
            name = binding.obj["roleRef"]["name"]
            if name in shipped or name in keep_roles:
                continue
            if name == "cluster-admin" or self._closer.opens_within(KNOWN_RULES.get(name, [])):
                self._rebind(binding, self._for_known_role(binding))

    def replace_within_namespaces(self) -> None:
        """Closes the routes of the roles that RoleBindings still give the accounts, once the others are split."""
        for binding in with_additions(self._manifests):
            if binding.kind == "RoleBinding" and self._accounts_in(binding) and (role := self._closed_role(binding)):
                self._rebind(binding, role)

    def _closed_role(self, binding: Manifest) -> Manifest | None:
        """A stand-in for the role of a RoleBinding, if that opens a closed route."""
        roles = ClusterRoles(self._manifests)
        kind, name = binding.obj["roleRef"]["kind"], binding.obj["roleRef"]["name"]
        copies = roles.bound_by(binding)
        given = [rule for role in copies for rule in roles.rules_of(role)]
        if not copies and kind == "ClusterRole":
            given = KNOWN_RULES.get(name, [])
        if not self._closer.opens_within(given):
            return None
        if not copies:
            role = self._for_known_role(binding)
        elif aggregation := copies[-1].obj.get("aggregationRule"):
            role = self._new_role(binding, {"aggregationRule": deepcopy(aggregation)})
        else:
            role = self._new_role(binding, {"rules": deepcopy(given)})
        if role.obj.get("aggregationRule"):
            close_parts(role, roles, self._closer, self._additions)
        else:
            on_resources = [rule for rule in role.obj["rules"] if rule.get("resources")]
            role.obj["rules"] = self._closer.closed_within(on_resources)
        return role

    def _for_known_role(self, binding: Manifest) -> Manifest:
        """The stand-ins for `admin` and `edit` go on aggregating what other programs add to those roles."""
        name = binding.obj["roleRef"]["name"]
        if name == "cluster-admin":
            return self._new_role(binding, {"rules": deepcopy(_CLUSTER_ADMIN)})
        selectors: list[Json] = [{"matchLabels": {f"{RBAC}/aggregate-to-view": "true"}}]
        for level in ("edit", "admin") if name == "admin" else ("edit",):
            added = {f"{RBAC}/aggregate-to-{level}": "true"}
            selectors.append({"matchLabels": added, "matchExpressions": [dict(_NOT_KUBERNETES_OWN)]})
        role = self._new_role(binding, {"aggregationRule": {"clusterRoleSelectors": selectors}})
        add_part(role, "built-in", deepcopy(_ADMIN if name == "admin" else _EDIT), self._additions)
        return role

    def _new_role(self, binding: Manifest, body: Json) -> Manifest:
        """A stand-in is named after its binding, and exists when that does."""
        kind = binding.obj["roleRef"]["kind"]
        meta: Json = {"annotations": hook_annotations(binding)}
        if kind == "Role":
            meta |= {"name": self._unused(binding.name), "namespace": binding.namespace}
        elif binding.kind == "RoleBinding" and binding.namespace:
            meta |= {"name": self._unused(f"{binding.namespace}.{binding.name}")}
        else:
            meta |= {"name": self._unused(binding.name)}
        return self._additions.new(kind, meta, body)

    def _unused(self, stem: str) -> str:
        name, numbers = f"{stem}-confined", count(2)
        while name in self._taken:
            name = f"{stem}-confined-{next(numbers)}"
        return name

    def _accounts_in(self, binding: Manifest) -> set[str]:
        """An annotation names the accounts that had the role as a grant, while its routes were kept."""
        return self._accounts & {*filter(None, map(account_of, placed_subjects(binding))), *granted_to(binding)}

    def _rebind(self, binding: Manifest, role: Manifest) -> None:
        moved = self._accounts_in(binding)
        subjects = zip(subjects_of(binding), placed_subjects(binding), strict=True)
        binding.obj["subjects"] = [given for given, placed in subjects if account_of(placed) not in moved]
        if granted_to(binding):
            binding.annotate(GRANTED_TO, " ".join(sorted(set(granted_to(binding)) - moved)))
        meta = {
            "name": self._unused(binding.name),
            "namespace": binding.namespace if binding.kind == "RoleBinding" else None,
            "labels": binding.labels,
            "annotations": hook_annotations(binding),
        }
        body = {"roleRef": role_reference(role.kind, role.name), "subjects": list(map(subject, sorted(moved)))}
        added = [role, self._additions.new(binding.kind, meta, body)]
        if binding in self._manifests:
            after = self._manifests.index(binding) + 1
            self._manifests[after:after] = added
        else:
            binding.followers += added
