"""Telling which of a cluster's objects belong to a running operator, and turning them into manifests."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.adoptions import ADOPTION_LABEL, Choices
from nsgate.core.model.grants import scope_of
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import GRANTED_TO, account_of, namespace_of
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.roles import part_selectors
from nsgate.deploy.adopt.manifest import Manifest

_KEPT_METADATA = ("name", "namespace", "labels", "annotations")
_BOOKKEEPING = ("kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision")
_ADDED_SUFFIXES = ("-granted", "-whole", "-cluster")

_RoleKey = tuple[str, str]  # the namespace, which is "" for a ClusterRole, and the name


@dataclass(frozen=True)
class LiveOperator:
    accounts: set[str]
    objects: list[Json]  # as the API server has them

    def manifests(self, discovered: Choices) -> list[Manifest]:
        """The objects without what the API server has added, and with each role that is to be split again whole."""
        objects = [_as_written(obj) for obj in self.objects]
        kinds = Kinds(map(Manifest, objects), discovered)
        return list(map(Manifest, _with_roles_rejoined(objects, kinds)))


def qualified_name(obj: Json) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def account_of_workload(workload: Json) -> str:
    name = workload["spec"]["template"]["spec"].get("serviceAccountName") or "default"
    return f"{workload['metadata']['namespace']}/{name}"


def rbac_of(accounts: Collection[str], roles: list[Json], bindings: list[Json]) -> list[Json]:
    """The accounts' roles and bindings, and every other binding to those roles, whose subjects must lose nothing.

    The bindings of the accounts' groups are there for the verdict. Kubernetes' own roles are left out, so that
    adoption never changes one. So are nsgate's grants.
    """
    changeable = {_key_of_role(role): role for role in roles if not _is_kubernetes_own(role)}
    grants = [binding for binding in bindings if _is_grant(binding)]
    bindings = [binding for binding in bindings if not _is_grant(binding)]
    own_bindings = [binding for binding in bindings if _holders_of(binding) & set(accounts)]
    wanted = {_key_of_bound_role(binding) for binding in own_bindings}
    wanted |= {key for key, role in changeable.items() if _granted_to(role) & set(accounts)}
    companions = {(namespace, name + suffix) for namespace, name in wanted for suffix in _ADDED_SUFFIXES}
    wanted |= {key for key in companions if _is_added(changeable.get(key))}
    wanted &= changeable.keys()
    _refuse_others_grants(grants, accounts, {key for key in wanted if not _granted_to(changeable[key])})

    by_group = [binding for binding in bindings if _binds_a_group_of(binding, accounts)]
    shown = wanted | ({_key_of_bound_role(binding) for binding in by_group} & changeable.keys())
    shown |= _parts_of([changeable[key] for key in shown], changeable)
    direct = [*own_bindings, *by_group]
    found_bindings = [binding for binding in bindings if binding in direct or _key_of_bound_role(binding) in wanted]
    return [*(changeable[key] for key in sorted(shown)), *found_bindings]


def _is_grant(binding: Json) -> bool:
    return binding["kind"] == "RoleBinding" and scope_of(binding) is not None


def _binds_a_group_of(binding: Json, accounts: Collection[str]) -> bool:
    """What Kubernetes itself gives every account is left out."""
    groups = {"system:authenticated", "system:serviceaccounts"}
    groups |= {f"system:serviceaccounts:{namespace_of(account)}" for account in accounts}
    named = {subject["name"] for subject in binding.get("subjects") or () if subject["kind"] == "Group"}
    is_nsgates = binding["metadata"]["name"] == install.PUBLISHED_MAP
    return bool(named & groups) and not _is_kubernetes_own(binding) and not is_nsgates


def _refuse_others_grants(grants: list[Json], accounts: Collection[str], unsplit: Collection[_RoleKey]) -> None:
    """The keeper alone writes a grant, so adoption cannot bind its account to the part that is split off."""
    for grant in grants:
        if _key_of_bound_role(grant) in unsplit and not _holders_of(grant) <= set(accounts):
            raise Problem(
                f"scope {scope_of(grant)} grants ClusterRole {grant['roleRef']['name']} to another account, which "
                "would lose its rules; give that scope a copy of the role first"
            )


def leads_to(service: Json, workloads: Iterable[Json]) -> bool:
    """Whether a Service selects the Pods of one of the workloads."""
    selector = service["spec"].get("selector") or {}
    neighbours = (obj for obj in workloads if obj["metadata"]["namespace"] == service["metadata"]["namespace"])
    pod_labels = (obj["spec"]["template"]["metadata"].get("labels") or {} for obj in neighbours)
    return bool(selector) and any(selector.items() <= labels.items() for labels in pod_labels)


def calls_any(obj: Json, services: Iterable[Json]) -> bool:
    """Whether a webhook registration or an APIService has the API server call one of the Services."""
    places = [entry["clientConfig"] for entry in obj.get("webhooks") or ()] or [obj.get("spec") or {}]
    called = {f"{place['service']['namespace']}/{place['service']['name']}" for place in places if place.get("service")}
    return any(qualified_name(service) in called for service in services)


def _is_kubernetes_own(role: Json) -> bool:
    meta = role["metadata"]
    return "kubernetes.io/bootstrapping" in (meta.get("labels") or {}) or meta["name"].startswith("system:")


def _is_added(obj: Json | None) -> bool:
    return obj is not None and ADOPTION_LABEL in (obj["metadata"].get("labels") or {})


def _key_of_role(role: Json) -> _RoleKey:
    return role["metadata"].get("namespace", ""), role["metadata"]["name"]


def _key_of_bound_role(binding: Json) -> _RoleKey:
    reference = binding["roleRef"]
    return binding["metadata"]["namespace"] if reference["kind"] == "Role" else "", reference["name"]


def _granted_to(obj: Json) -> set[str]:
    return set((obj["metadata"].get("annotations") or {}).get(GRANTED_TO, "").split())


def _holders_of(binding: Json) -> set[str | None]:
    """The accounts that a binding names, or named before an adoption."""
    home = {"namespace": binding["metadata"].get("namespace")}
    return {*(account_of({**home, **subject}) for subject in binding.get("subjects") or ()), *_granted_to(binding)}


def _parts_of(aggregates: list[Json], roles: dict[_RoleKey, Json]) -> set[_RoleKey]:
    """The ClusterRoles that these roles aggregate, directly or not."""
    found: set[_RoleKey] = set()
    while aggregates:
        for selector in part_selectors(aggregates.pop()):
            for key, role in roles.items():
                if not key[0] and key not in found and selector.selects(role):
                    found.add(key)
                    aggregates.append(role)
    return found


def _as_written(stored: Json) -> Json:
    obj = deepcopy({key: value for key, value in stored.items() if key != "status"})
    meta = obj["metadata"]
    meta["annotations"] = {key: value for key, value in meta.get("annotations", {}).items() if key not in _BOOKKEEPING}
    obj["metadata"] = {key: meta[key] for key in _KEPT_METADATA if meta.get(key)}
    if obj.get("aggregationRule"):
        obj.pop("rules", None)  # a controller writes them
    return obj


def _with_roles_rejoined(objects: list[Json], kinds: Kinds) -> list[Json]:
    """An upgrade or an edit may have given a split role namespaced rules again, so that it has to be split anew.

    It takes back the rules of its granted part, so that none is lost, and its added parts and their bindings go.
    """
    roles = {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == "ClusterRole"}
    stale = set()
    for name, role in roles.items():
        granted = roles.get(f"{name}-granted")
        _, namespaced = rules.split(role.get("rules") or [], kinds)
        if namespaced and granted and _is_added(granted) and "aggregationRule" not in granted:
            role["rules"] = rules.without_repeats([*role["rules"], *(granted.get("rules") or ())])
            stale |= {name + suffix for suffix in _ADDED_SUFFIXES}

    def is_stale(obj: Json) -> bool:
        role_name = obj["roleRef"]["name"] if "roleRef" in obj else obj["metadata"]["name"]
        return _is_added(obj) and role_name in stale

    return [obj for obj in objects if not is_stale(obj)]
