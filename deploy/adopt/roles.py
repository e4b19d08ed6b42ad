"""Taking the namespaced rules out of the ClusterRoles that are bound to an operator's accounts."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pydantic import ValidationError

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.model.fields import LabelSelector
from nsgate.core.model.grants import RBAC, subject
from nsgate.deploy.adopt import rules
from nsgate.deploy.adopt.documents import Manifest
from nsgate.deploy.adopt.kinds import Kinds

GRANTED_TO = "nsgate.dev/granted-to"  # on what adoption has moved, so that adopting again finds the same scope
_LEASES = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
_CLUSTER_ONLY = ("system:auth-delegator", "system:discovery", "system:service-account-issuer-discovery")


@dataclass
class Rights:
    """One account's."""

    grants: dict[str, list[Json] | None] = field(default_factory=dict)  # no rules, for a role that is not here
    kept: list[Json] = field(default_factory=list)
    whole: list[str] = field(default_factory=list)  # roles that stay bound cluster-wide as they are


def account_of(given: Json) -> str | None:
    if given["kind"] == "User" and given["name"].startswith("system:serviceaccount:"):
        return str(given["name"]).removeprefix("system:serviceaccount:").replace(":", "/")
    return f"{given.get('namespace') or ''}/{given['name']}" if given["kind"] == "ServiceAccount" else None


def bound_accounts(manifests: Iterable[Manifest]) -> set[str]:
    found: set[str | None] = set()
    for each in manifests:
        found.update(str(each.annotations.get(GRANTED_TO, "")).split())
        found.update(map(account_of, each.obj.get("subjects") or ()) if each.kind == "ClusterRoleBinding" else ())
    return {each for each in found if each}


class Roles:
    def __init__(
        self, manifests: list[Manifest], kinds: Kinds, accounts: Collection[str], keep: Collection[str]
    ) -> None:
        self.rights = {account: Rights() for account in sorted(accounts)}
        self._manifests, self._kinds, self._keep = manifests, kinds, (*keep, *_CLUSTER_ONLY)
        self._roles = {each.name: each for each in manifests if each.kind == "ClusterRole"}
        self._bindings = [each for each in manifests if each.kind in ("ClusterRoleBinding", "RoleBinding")]

    def confine(self) -> None:
        holders: dict[str, list[str]] = {}
        for binding in (each for each in self._bindings if each.kind == "ClusterRoleBinding"):
            name, subjects = binding.obj["roleRef"]["name"], binding.obj.get("subjects") or []
            ours = [account for each in subjects if (account := account_of(each)) in self.rights and account]
            if name in self._keep:
                for account in ours:
                    self.rights[account].whole.append(name)
            elif name in self._roles and GRANTED_TO not in self._roles[name].annotations:
                holders.setdefault(name, []).extend(ours)
            elif ours:  # it stays, without them, so that applying it takes their rights away
                binding.obj["subjects"] = [each for each in subjects if account_of(each) not in ours]
                holder = self._roles.get(name, binding)
                holder.annotate(
                    GRANTED_TO, " ".join(sorted({*ours, *str(holder.annotations.get(GRANTED_TO, "")).split()}))
                )
        before = {name: self._rules_of(self._roles[name]) for name in holders}
        for name, accounts in ((name, sorted({*each})) for name, each in holders.items() if each):
            kept, moved = rules.split(before[name], self._kinds)
            if moved or self._roles[name].obj.get("aggregationRule") not in (None, _aggregating(name)):
                self._move(self._roles[name], kept, moved, accounts)
            for account in accounts:
                self.rights[account].kept += kept
        for each in (each for top in self._manifests for each in (top, *top.followers)):
            for account in self.rights.keys() & str(each.annotations.get(GRANTED_TO, "")).split():
                role = each if each.kind == "ClusterRole" else None
                found = rules.split(self._rules_of(role), self._kinds)[1] if role else None
                self.rights[account].grants[role.name if role else each.obj["roleRef"]["name"]] = found

    def _rules_of(self, role: Manifest, seen: tuple[str, ...] = ()) -> list[Json]:
        if not (aggregation := role.obj.get("aggregationRule")):
            return role.obj.get("rules") or []
        try:
            selectors = [
                LabelSelector.model_validate(each).terms for each in aggregation.get("clusterRoleSelectors") or ()
            ]
        except ValidationError:
            raise Problem(f"ClusterRole {role.name}: its aggregationRule has a selector that is not valid") from None
        return [
            rule
            for name, other in self._roles.items()
            if name not in (*seen, role.name)
            if any(all(term.matches(_labels(other)) for term in terms) for terms in selectors)
            for rule in self._rules_of(other, (*seen, role.name))
        ]

    def _move(self, role: Manifest, kept: list[Json], moved: list[Json], accounts: list[str]) -> None:
        """An aggregated role hands its aggregationRule on, so what is aggregated later is granted too."""
        name = f"{role.name}-granted"
        if name in self._roles:
            raise Problem(
                f"ClusterRole {name} is in the input beside a {role.name} that still has namespaced rules; "
                "adopt the original manifests"
            )
        aggregation = role.obj.pop("aggregationRule", None)
        new = _new("ClusterRole", name, role, **({"aggregationRule": aggregation} if aggregation else {"rules": moved}))
        new.annotate(GRANTED_TO, " ".join(accounts))
        role.obj["rules"] = kept
        role.followers.append(new)
        if aggregation:  # server-side apply would leave another manager's rule in place, unless it is replaced
            del role.obj["rules"]
            role.obj["aggregationRule"] = _aggregating(role.name)
            role.followers.append(part := _new("ClusterRole", f"{role.name}-cluster", None, rules=kept))
            part.obj["metadata"]["labels"] = _aggregating(role.name)["clusterRoleSelectors"][0]["matchLabels"]
        for binding in (each for each in self._bindings if each.obj["roleRef"]["kind"] == "ClusterRole"):
            everywhere = binding.kind == "ClusterRoleBinding"
            others = [
                each for each in binding.obj.get("subjects") or () if not (everywhere and account_of(each) in accounts)
            ]
            if binding.obj["roleRef"]["name"] == role.name and others:  # these lose nothing
                reference = {**binding.obj["roleRef"], "name": name}
                binding.followers.append(
                    _new(binding.kind, f"{binding.name}-granted", binding, roleRef=reference, subjects=others)
                )

    def keep_at_home(self, *, everything: bool) -> None:
        """Gives each account, in its own namespace, its grants or the part that an operator needs to run."""
        present = {(each.kind, each.obj["metadata"].get("namespace"), each.name) for each in self._manifests}
        for account, rights in self.rights.items():
            namespace, name = account.split("/")
            own, needed = (
                f"{name}-own-namespace",
                rules.housekeeping(r for each in rights.grants.values() for r in each or ()),
            )
            wanted = [("ClusterRole", each, f"{name}-{each}") for each in sorted(rights.grants)] if everything else []
            new = [_new("Role", own, None, namespace, rules=needed)] if needed and not everything else []
            for kind, role, title in wanted + [("Role", own, own)] * len(new):
                reference = {"apiGroup": RBAC, "kind": kind, "name": role}
                new.append(_new("RoleBinding", title, None, namespace, roleRef=reference, subjects=[subject(account)]))
            self._manifests[-1].followers += [each for each in new if (each.kind, namespace, each.name) not in present]

    def allow_own_leases(self) -> None:
        """A replica's Lease has its Pod in its name, which a rule that names Leases does not cover."""
        everything = [each for top in self._manifests for each in (top, *top.followers)]
        known = {(each.kind, each.obj["metadata"].get("namespace"), each.name): each for each in everything}
        for binding in (each for each in everything if each.kind == "RoleBinding"):
            kind, name = binding.obj["roleRef"]["kind"], binding.obj["roleRef"]["name"]
            role = known.get((kind, binding.obj["metadata"].get("namespace") if kind == "Role" else None, name))
            if role and self.rights.keys() & map(account_of, binding.obj.get("subjects") or ()):
                given = role.obj.get("rules") or []
                named = (each for each in given if each.get("resourceNames") and "leases" in each.get("resources", ()))
                wider = [{**_LEASES, "verbs": each["verbs"]} for each in named]
                if missing := [each for each in wider if each not in given]:
                    role.obj["rules"] = [*given, *missing]


def _aggregating(role: str) -> Json:
    mark = hashlib.sha256(role.encode()).hexdigest()[:16]
    return {"clusterRoleSelectors": [{"matchLabels": {"nsgate.dev/aggregate-to": f"role-{mark}"}}]}


def _labels(manifest: Manifest) -> dict[str, str]:
    return {key: str(value) for key, value in (manifest.obj["metadata"].get("labels") or {}).items()}


def _new(kind: str, name: str, like: Manifest | None, namespace: str | None = None, **body: object) -> Manifest:
    meta = like.obj["metadata"] if like else {"namespace": namespace}
    kept = {key: meta[key] for key in ("namespace", "labels") if meta.get(key)}
    return Manifest({"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {"name": name, **kept}, **body})
