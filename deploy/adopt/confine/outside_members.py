"""Gives an adopted account the rights that it needs outside the scope's namespaces (members).

These rights are in its own namespace, kube-system and default. Each is cut out of rules that the account had in every
namespace, so none is new.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.core.model.grants import subject
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import accounts_named_by, granted_to
from nsgate.deploy.adopt.manifest import Manifest, of_kind, with_additions
from nsgate.deploy.adopt.new_objects import NewObjects, role_reference

_EVENTS = ("events", "events.events.k8s.io")
_LEASES = "leases.coordination.k8s.io"
_CLIENT_CA_CONFIG_MAP = "extension-apiserver-authentication"


@dataclass(frozen=True)
class OutsideMembers:
    """Adds Roles and RoleBindings at the end of the manifests, unless an earlier adoption has added them."""

    manifests: list[Manifest]
    new_objects: NewObjects

    def give_back(self, account: str, rights: AccountRights, *, keeps_own_namespace: bool) -> None:
        """Adds the Roles and RoleBindings for the rights that one account keeps outside the members."""
        namespace, name = account.split("/")
        granted = rights.known_granted
        if keeps_own_namespace:
            for role in sorted(rights.grants):
                self._bind_in_own_namespace(account, role, self._hooks_of_grants(account))
            for role, hooks in sorted(rights.hook_roles.items()):
                self._bind_in_own_namespace(account, role, hooks)
        else:
            self._add_role(account, f"{name}-own-namespace", namespace, _housekeeping(granted))

        # A server that checks its callers' certificates reads the cluster's client CAs in kube-system.
        client_cas = _cut_out(granted, "configmaps", routes.READS, _CLIENT_CA_CONFIG_MAP)
        self._add_role(account, f"{namespace}.{name}-client-cas", "kube-system", client_cas)

        # Clients post an Event about a cluster-scoped object to the namespace "default".
        events = []
        for resource in _EVENTS:
            events += _cut_out(granted, resource, ("create", "update", "patch"))
        self._add_role(account, f"{namespace}.{name}-events", "default", events)

    def _bind_in_own_namespace(self, account: str, cluster_role: str, hooks: list[Json]) -> None:
        namespace, name = account.split("/")
        meta = {"name": f"{name}-{cluster_role}", "namespace": namespace}
        body = {"roleRef": role_reference("ClusterRole", cluster_role), "subjects": [subject(account)]}
        self._add("RoleBinding", meta, body, hooks)

    def _add_role(self, account: str, name: str, namespace: str, role_rules: list[Json]) -> None:
        """Adds a Role and its binding to the account, unless there are no rules."""
        if not role_rules:
            return
        meta = {"name": name, "namespace": namespace}
        hooks = self._hooks_of_grants(account)
        self._add("Role", meta, {"rules": role_rules}, hooks)
        self._add("RoleBinding", meta, {"roleRef": role_reference("Role", name), "subjects": [subject(account)]}, hooks)

    def _hooks_of_grants(self, account: str) -> list[Json]:
        """Returns the hook annotations of the account's granted roles, which say when those roles are applied."""
        granted = [manifest for manifest in with_additions(self.manifests) if account in granted_to(manifest)]
        lasting = [manifest for manifest in granted if not manifest.is_temporary]
        return [manifest.hook_annotations for manifest in lasting or granted]

    def _add(self, kind: str, meta: Json, body: Json, hooks: Iterable[Json]) -> None:
        """Adds a copy of an object for each set of hook annotations. An empty set stands for a plain object."""
        for existing in of_kind(kind, with_additions(self.manifests)):
            if existing.namespace == meta["namespace"] and existing.name == meta["name"]:
                return
        for annotations in rules.without_repeats(hooks):
            addition = self.new_objects.make(kind, {**meta, "annotations": annotations}, body)
            self.manifests[-1].additions.append(addition)


def _housekeeping(granted: list[Json]) -> list[Json]:
    """Returns what an operator needs in order to run in a shared namespace: its Lease, Events and named objects."""
    needed = [rule for rule in granted if rule.get("resourceNames")]
    for resource in (*_EVENTS, _LEASES):
        needed += _cut_out(granted, resource, routes.READS + routes.WRITES)
    return needed


def _cut_out(granted: list[Json], resource: str, wanted_verbs: Sequence[str], name: str | None = None) -> list[Json]:
    """Returns a rule for the wanted verbs that the granted rules give on a resource, or on one named object of it.

    The list is empty if they give none of those verbs.
    """
    given_verbs: set[str] = set()
    for rule in granted:
        if not rule.get("resourceNames") or name in rule["resourceNames"]:
            given_verbs.update(routes.verbs_given(rule, resource, wanted_verbs))
    if not given_verbs:
        return []
    plural, group = resources.split(resource)
    cut = {"apiGroups": [group], "resources": [plural]}
    if name:
        cut["resourceNames"] = [name]
    cut["verbs"] = [verb for verb in wanted_verbs if verb in given_verbs]
    return [cut]


def allow_own_leases(manifests: list[Manifest], sharded_accounts: set[str]) -> None:
    """Lets sharded accounts use any Lease where their roles name Leases.

    Each Pod of a sharded operator gets a Lease with the Pod's name in it, which no rule can name in advance.
    """
    output = with_additions(manifests)
    for binding in of_kind("RoleBinding", output):
        if sharded_accounts.isdisjoint(accounts_named_by(binding)):
            continue
        role_namespace = binding.namespace if binding.role_kind == "Role" else None
        for role in of_kind(binding.role_kind, output):
            if role.namespace == role_namespace and role.name == binding.role_name:
                _widen_leases(role)


def _widen_leases(role: Manifest) -> None:
    given = role.load_fully().get("rules") or []
    missing = []
    for rule in given:
        if rule.get("resourceNames") and "leases" in (rule.get("resources") or ()):
            wider = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": rule["verbs"]}
            if wider not in given:
                missing.append(wider)
    if missing:
        role.obj["rules"] = [*given, *missing]
