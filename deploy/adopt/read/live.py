"""Tells which of a cluster's objects belong to a running operator, and turns them into manifests.

For `nsgate adopt --deployment`, admin/adopt.py lists the cluster's objects and chooses among them with these functions.
"""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.adoptions import ADOPTION_LABEL, Choices
from nsgate.core.model.grants import scope_of
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import GRANTED_TO, account_of, groups_of_account
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.roles import part_selectors
from nsgate.deploy.adopt.manifest import Manifest

_KEPT_METADATA = ("name", "namespace", "labels", "annotations")
_GENERATED_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision")
_SPLIT_SUFFIXES = ("-granted", "-whole", "-cluster")  # of the roles that splitting a role adds

_RoleKey = tuple[str, str]  # the namespace, which is "" for a ClusterRole, and the name


@dataclass(frozen=True)
class LiveOperator:
    """An operator that runs in a cluster."""

    accounts: set[str]
    objects: list[Json]  # as the API server has them

    def manifests(self, discovered: Choices) -> list[Manifest]:
        """Returns the objects as a chart would hold them, ready to be adopted for the first time or again."""
        objects = [_without_server_fields(obj) for obj in self.objects]
        kinds = Kinds(map(Manifest, objects), discovered)
        return [Manifest(obj) for obj in _with_roles_rejoined(objects, kinds)]


def qualified_name(obj: Json) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def account_of_workload(workload: Json) -> str:
    name = workload["spec"]["template"]["spec"].get("serviceAccountName") or "default"
    return f"{workload['metadata']['namespace']}/{name}"


def rbac_of(accounts: Collection[str], roles: list[Json], bindings: list[Json]) -> list[Json]:
    """Returns the accounts' roles and bindings, and the other bindings to those roles, whose subjects keep them.

    The roles and bindings of the accounts' groups are included, for the report's verdict. Kubernetes' own roles and
    nsgate's grants are left out, so that adoption never changes them.
    """
    changeable = {_key_of_role(role): role for role in roles if not _is_kubernetes_own(role)}
    grants = [binding for binding in bindings if _is_grant(binding)]
    bindings = [binding for binding in bindings if not _is_grant(binding)]

    own_bindings = [binding for binding in bindings if not _accounts_in(binding).isdisjoint(accounts)]
    own_roles = _own_roles(accounts, own_bindings, changeable)
    unsplit_roles = {key for key in own_roles if not _granted_to(changeable[key])}
    _refuse_others_grants(grants, accounts, unsplit_roles)

    group_bindings = [binding for binding in bindings if _binds_a_group_of(binding, accounts)]
    group_roles = {_key_of_bound_role(binding) for binding in group_bindings} & changeable.keys()
    found_roles = own_roles | group_roles
    found_roles |= _aggregated_parts(found_roles, changeable)

    found = [changeable[key] for key in sorted(found_roles)]
    for binding in bindings:
        if binding in own_bindings or binding in group_bindings or _key_of_bound_role(binding) in own_roles:
            found.append(binding)
    return found


def _own_roles(accounts: Collection[str], own_bindings: list[Json], changeable: dict[_RoleKey, Json]) -> set[_RoleKey]:
    """Returns the roles that the accounts are bound to or granted, with what an earlier adoption split off those."""
    keys = {_key_of_bound_role(binding) for binding in own_bindings}
    keys |= {key for key, role in changeable.items() if not _granted_to(role).isdisjoint(accounts)}
    for namespace, name in list(keys):
        for suffix in _SPLIT_SUFFIXES:
            split_off = (namespace, name + suffix)
            if split_off in changeable and _is_added(changeable[split_off]):
                keys.add(split_off)
    return keys & changeable.keys()


def _is_grant(binding: Json) -> bool:
    return binding["kind"] == "RoleBinding" and scope_of(binding) is not None


def _binds_a_group_of(binding: Json, accounts: Collection[str]) -> bool:
    """Whether a binding names a group of the accounts. What Kubernetes or nsgate gives everyone does not count."""
    if _is_kubernetes_own(binding) or binding["metadata"]["name"] == install.PUBLISHED_MAP:
        return False
    named = {subject["name"] for subject in binding.get("subjects") or () if subject["kind"] == "Group"}
    return any(named.intersection(groups_of_account(account)) for account in accounts)


def _refuse_others_grants(grants: list[Json], accounts: Collection[str], unsplit_roles: Collection[_RoleKey]) -> None:
    """Refuses to split a role that a scope grants to another account.

    Only the keeper writes a grant, so adoption cannot bind that account to the part that is split off.
    """
    for grant in grants:
        if _key_of_bound_role(grant) in unsplit_roles and not _accounts_in(grant).issubset(accounts):
            raise Problem(
                f"scope {scope_of(grant)} grants ClusterRole {grant['roleRef']['name']} to another account, which "
                "would lose its rules; give that scope a copy of the role first"
            )


def leads_to(service: Json, workloads: Iterable[Json]) -> bool:
    """Whether a Service selects the Pods of one of the workloads."""
    selector = service["spec"].get("selector")
    if not selector:
        return False
    for workload in workloads:
        if workload["metadata"]["namespace"] != service["metadata"]["namespace"]:
            continue
        pod_labels = workload["spec"]["template"]["metadata"].get("labels") or {}
        if selector.items() <= pod_labels.items():
            return True
    return False


def calls_any(obj: Json, services: Iterable[Json]) -> bool:
    """Whether a webhook registration or an APIService has the API server call one of the Services."""
    if obj.get("webhooks"):
        references = [webhook["clientConfig"].get("service") for webhook in obj["webhooks"]]
    else:
        spec = obj.get("spec") or {}
        references = [spec.get("service")]
    called = {f"{reference['namespace']}/{reference['name']}" for reference in references if reference}
    return any(qualified_name(service) in called for service in services)


def _is_kubernetes_own(obj: Json) -> bool:
    meta = obj["metadata"]
    return "kubernetes.io/bootstrapping" in (meta.get("labels") or {}) or meta["name"].startswith("system:")


def _is_added(obj: Json) -> bool:
    """Whether an adoption has added the object."""
    return ADOPTION_LABEL in (obj["metadata"].get("labels") or {})


def _key_of_role(role: Json) -> _RoleKey:
    return role["metadata"].get("namespace", ""), role["metadata"]["name"]


def _key_of_bound_role(binding: Json) -> _RoleKey:
    reference = binding["roleRef"]
    namespace = binding["metadata"]["namespace"] if reference["kind"] == "Role" else ""
    return namespace, reference["name"]


def _granted_to(obj: Json) -> set[str]:
    annotations = obj["metadata"].get("annotations") or {}
    return set(annotations.get(GRANTED_TO, "").split())


def _accounts_in(binding: Json) -> set[str | None]:
    """Returns the accounts that a binding names, or named before an adoption. Any other subject shows as None."""
    default = {"namespace": binding["metadata"].get("namespace")}
    named = {account_of({**default, **subject}) for subject in binding.get("subjects") or ()}
    return named | _granted_to(binding)


def _aggregated_parts(keys: set[_RoleKey], roles: dict[_RoleKey, Json]) -> set[_RoleKey]:
    """Returns the ClusterRoles that the roles with these keys aggregate, directly or through other roles."""
    cluster_roles = {key: role for key, role in roles.items() if role["kind"] == "ClusterRole"}
    parts: set[_RoleKey] = set()
    to_visit = list(keys)
    while to_visit:
        for selector in part_selectors(roles[to_visit.pop()]):
            selected = {key for key, role in cluster_roles.items() if selector.selects(role)}
            to_visit += selected - parts
            parts |= selected
    return parts


def _without_server_fields(stored: Json) -> Json:
    """Returns a copy of an object without what the API server, kubectl and Kubernetes' controllers have added."""
    obj = deepcopy({key: value for key, value in stored.items() if key != "status"})
    meta = obj["metadata"]
    for key in _GENERATED_ANNOTATIONS:
        meta.get("annotations", {}).pop(key, None)
    obj["metadata"] = {key: meta[key] for key in _KEPT_METADATA if meta.get(key)}
    if obj.get("aggregationRule"):
        obj.pop("rules", None)  # a controller copies these rules from the parts
    return obj


def _with_roles_rejoined(objects: list[Json], kinds: Kinds) -> list[Json]:
    """Undoes the split of each role to which an upgrade or an edit has given namespaced rules again.

    Such a role has to be split anew. It takes back the rules of its granted part, so that none is lost. The roles that
    the earlier split added are left out, and so are their bindings.
    """
    roles = {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == "ClusterRole"}
    stale_roles: set[str] = set()
    for name, role in roles.items():
        granted = roles.get(f"{name}-granted")
        if granted is None or not _is_added(granted) or "aggregationRule" in granted:
            continue
        if rules.split(role.get("rules") or [], kinds).namespaced:
            granted_rules = granted.get("rules") or ()
            role["rules"] = rules.without_repeats([*role["rules"], *granted_rules])
            stale_roles.update(name + suffix for suffix in _SPLIT_SUFFIXES)

    kept = []
    for obj in objects:
        role_name = obj["roleRef"]["name"] if "roleRef" in obj else obj["metadata"]["name"]
        is_stale = _is_added(obj) and role_name in stale_roles
        if not is_stale:
            kept.append(obj)
    return kept
