"""Builds RBAC rules, roles and bindings. `rbac.py` decides which of them an install has."""

from collections.abc import Iterable, Sequence

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import LEASES
from nsgate.core.model.grants import RBAC, subject
from nsgate.deploy.render.objects import manifest, plurals_by_group

READ = ("get", "list", "watch")


def rules(
    resources: Iterable[str], verbs: Sequence[str], names: Iterable[str] | None = None, subresource: str = ""
) -> list[Json]:
    """Returns a rule for each API group of the resources. With `names`, the rules cover only those objects."""
    limit: Json = {}
    if names is not None:
        limit["resourceNames"] = sorted(set(names))
        if not limit["resourceNames"]:
            return []  # to RBAC, no names would mean all objects
    suffix = f"/{subresource}" if subresource else ""
    found = []
    for group, plurals in plurals_by_group(resources).items():
        covered = [plural + suffix for plural in plurals]
        found.append({"apiGroups": [group], "resources": covered, **limit, "verbs": list(verbs)})
    return found


def lease_rules(names: Iterable[str]) -> list[Json]:
    """Returns the rules that a process needs to take and renew these Leases."""
    return rules([LEASES.resource], ("get", "create", "update"), names)


def role(name: str, namespace: str | None, allowed: list[Json]) -> Json:
    """Returns a Role, or without a namespace a ClusterRole."""
    kind = "Role" if namespace else "ClusterRole"
    return manifest(f"{RBAC}/v1", kind, name, namespace, rules=allowed)


def binding(name: str, namespace: str | None, holder: Json) -> Json:
    """Returns the binding of one subject to the `role` of the same name and namespace."""
    kind = "Role" if namespace else "ClusterRole"
    reference = {"apiGroup": RBAC, "kind": kind, "name": name}
    return manifest(f"{RBAC}/v1", f"{kind}Binding", name, namespace, roleRef=reference, subjects=[holder])


def bound_role(name: str, namespace: str | None, allowed: list[Json], account: str) -> list[Json]:
    """Returns a role, and its binding to a ServiceAccount that is written namespace/name."""
    return [role(name, namespace, allowed), binding(name, namespace, subject(account))]
