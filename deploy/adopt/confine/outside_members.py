"""The rights that an adopted account keeps outside the members: in its own namespace, and in two fixed places.

Each is cut out of rules that the account had in every namespace, so none is new.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.grants import subject
from nsgate.deploy.adopt.confine.split_roles import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import account_of, granted_to, is_shared_namespace, namespace_of, subjects_of
from nsgate.deploy.adopt.identify.roles import KNOWN_RULES
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import Additions, hook_annotations, is_temporary, role_reference, with_additions

_EVENTS = ("events", "events.events.k8s.io")
_LEASES = "leases.coordination.k8s.io"
_CLIENT_CAS = "extension-apiserver-authentication"


def keeps_own_namespace(account: str, chosen: bool | None, system_ns: str) -> bool:
    """Whether an account keeps all its granted rights in its own namespace. In nsgate's, it could act as nsgate."""
    namespace = namespace_of(account)
    if chosen is not None:
        return chosen
    return not is_shared_namespace(namespace) and namespace != system_ns


def _only(granted: Iterable[Json], resource: str, verbs: Iterable[str], name: str | None = None) -> list[Json]:
    """A rule for those of `verbs` that the granted rules give on a resource, or on one named object of it."""
    wanted = list(verbs)
    given: set[str] = set()
    for rule in granted:
        if not rule.get("resourceNames") or name in rule["resourceNames"]:
            given.update(routes.verbs_given(rule, resource, wanted))
    if not given:
        return []
    plural, group = resources.split(resource)
    only = {"resourceNames": [name]} if name else {}
    return [{"apiGroups": [group], "resources": [plural], **only, "verbs": [verb for verb in wanted if verb in given]}]


def _housekeeping(granted: list[Json]) -> list[Json]:
    """What an operator needs to run in a namespace that is not its alone: its Lease, Events and named objects."""
    needed = [rule for rule in granted if rule.get("resourceNames")]
    for resource in (*_EVENTS, _LEASES):
        needed += _only(granted, resource, routes.READS + routes.WRITES)
    return needed


@dataclass(frozen=True)
class Places:
    manifests: list[Manifest]
    additions: Additions

    def keep(self, account: str, rights: AccountRights, *, own_namespace: bool) -> None:
        namespace, name = account.split("/")
        granted = rights.granted + [rule for role in rights.foreign_roles for rule in KNOWN_RULES.get(role, ())]
        if own_namespace:
            for role in sorted(rights.grants):
                self._bind(account, role_reference("ClusterRole", role), f"{name}-{role}", namespace)
            for role, hooks in sorted(rights.temporary.items()):
                body = {"roleRef": role_reference("ClusterRole", role), "subjects": [subject(account)]}
                self._add_for(hooks, "RoleBinding", {"name": f"{name}-{role}", "namespace": namespace}, body)
        else:
            self._add_role(account, f"{name}-own-namespace", namespace, _housekeeping(granted))
        # A server that checks its callers' certificates reads the cluster's client CAs there.
        client_cas = _only(granted, "configmaps", routes.READS, _CLIENT_CAS)
        self._add_role(account, f"{namespace}.{name}-client-cas", "kube-system", client_cas)
        # Clients post an Event about a cluster-scoped object to the namespace "default".
        events = [rule for kind in _EVENTS for rule in _only(granted, kind, ("create", "update", "patch"))]
        self._add_role(account, f"{namespace}.{name}-events", "default", events)

    def _add_role(self, account: str, name: str, namespace: str, role_rules: list[Json]) -> None:
        if role_rules:
            self._add(account, "Role", {"name": name, "namespace": namespace}, {"rules": role_rules})
            self._bind(account, role_reference("Role", name), name, namespace)

    def _bind(self, account: str, role: Json, name: str, namespace: str) -> None:
        body = {"roleRef": role, "subjects": [subject(account)]}
        self._add(account, "RoleBinding", {"name": name, "namespace": namespace}, body)

    def _add(self, account: str, kind: str, meta: Json, body: Json) -> None:
        """Adds an object for each time at which the account's grants are applied."""
        holders = [manifest for manifest in with_additions(self.manifests) if account in granted_to(manifest)]
        lasting = [manifest for manifest in holders if not is_temporary(manifest)]
        self._add_for(map(hook_annotations, lasting or holders), kind, meta, body)

    def _add_for(self, times: Iterable[Json], kind: str, meta: Json, body: Json) -> None:
        """Adds an object with each set of hook annotations, unless an earlier run has."""
        identity = (kind, meta["namespace"], meta["name"])
        if any((found.kind, found.namespace, found.name) == identity for found in with_additions(self.manifests)):
            return
        for hooks in rules.without_repeats(times):
            self.manifests[-1].followers.append(self.additions.new(kind, {**meta, "annotations": hooks}, body))


def allow_own_leases(manifests: list[Manifest], accounts: set[str]) -> None:
    """A sharded replica's Lease has its Pod in its name, which a rule that names Leases does not cover."""
    output = with_additions(manifests)
    for binding in output:
        if binding.kind != "RoleBinding" or accounts.isdisjoint(map(account_of, subjects_of(binding))):
            continue
        reference = binding.obj["roleRef"]
        identity = (reference["kind"], binding.namespace if reference["kind"] == "Role" else None, reference["name"])
        for role in output:
            if (role.kind, role.namespace, role.name) == identity:
                _widen_leases(role)


def _widen_leases(role: Manifest) -> None:
    given = role.whole().get("rules") or []
    named = [rule for rule in given if rule.get("resourceNames") and "leases" in (rule.get("resources") or ())]
    wider = [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": rule["verbs"]} for rule in named]
    if missing := [rule for rule in wider if rule not in given]:
        role.obj["rules"] = [*given, *missing]
