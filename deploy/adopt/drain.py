"""The `drain` of an adopted scope: which objects and finalizers keep a namespace served after it opts out."""

from collections.abc import Collection, Iterator

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model.config import Scope
from nsgate.deploy.adopt import rules
from nsgate.deploy.adopt.kinds import Kinds

# Nearly every namespace has these, or Kubernetes derives them from other objects. An operator that has kinds of its
# own reads these on their behalf, and waiting for them would keep every namespace from leaving.
_COMMON = frozenset(
    {
        "configmaps",
        "controllerrevisions.apps",
        "csistoragecapacities.storage.k8s.io",
        "endpoints",
        "endpointslices.discovery.k8s.io",
        "limitranges",
        "pods",
        "replicasets.apps",
        "resourcequotas",
        "rolebindings.rbac.authorization.k8s.io",
        "roles.rbac.authorization.k8s.io",
        "secrets",
        "serviceaccounts",
    }
)


def own_kinds(verbs: dict[str, set[str]], kinds: Kinds) -> list[str]:
    """The kinds whose objects tell the operator what to do, so that it may undo its work when one vanishes.

    Those are its own custom kinds, and the kinds that it watches and does not create. Where nothing shows which custom
    kinds are its own, all that it watches count. A common kind counts only for an operator that has no other, such as
    one that mirrors Secrets.
    """
    groups = rules.own_groups(verbs, kinds)
    usable = rules.usable(verbs)
    watched = {name for name in usable if verbs[name] & {"*", "watch"}}
    custom = set(filter(resources.is_custom, usable))
    own = {name for name in custom if resources.split(name)[1] in groups} or custom & watched
    given = {name for name in watched if not verbs[name] & {"*", "create"}}
    if telling := own | (given - _COMMON):
        return sorted(telling)
    return sorted(watched or usable)


def derive(verbs: dict[str, set[str]], kinds: Kinds, named: Collection[str]) -> Json:
    """`named` are the kinds that the user has put into the scope with --namespaced."""
    unknown_to_roles = {name for name in named if name not in verbs and "*" not in name}
    objects = sorted({*own_kinds(verbs, kinds), *unknown_to_roles})
    finalizers = []
    for group in rules.own_groups(verbs, kinds):
        finalizers += [f"{group}/*", f"*.{group}", f"*.{group}/*"]
    if finalizers:
        return {"objects": objects, "finalizers": finalizers}
    return {"objects": objects}


def merged(before: Scope, written: Json, derived: Scope) -> Json:
    """The `drain` for a scope that the config already has. `written` is its `drain` as the file spells it.

    A kind that the user has taken out of `objects` stays out, and `objects: []` stays empty.
    """
    drain = dict(written)
    if derived.drain and derived.drain.finalizers:
        drain["finalizers"] = _joined(written.get("finalizers") or (), derived.drain.finalizers)
    chosen = written.get("objects")
    if chosen == []:
        return drain
    added = derived.drain_objects
    if chosen is not None and set(derived.viewers) <= set(before.viewers):
        considered = {resource.name for resource in before.resources}
        added = tuple(name for name in added if name not in considered)
    drain["objects"] = _joined(before.drain_objects, added)
    return drain


def _joined(first: Collection[str], second: Collection[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def report(scope: Scope) -> Iterator[str]:
    if scope.drain_objects:
        yield (
            f"A namespace that opts out stays served while it holds {', '.join(scope.drain_objects)} (drain.objects). "
            "Add any other kind whose deletion makes the operator delete something."
        )
    else:
        yield "A namespace that opts out waits for no object, and the operator sees them deleted (drain.objects)."
    if scope.drain and scope.drain.finalizers:
        yield f"Opt-out waits for the finalizers {', '.join(scope.drain.finalizers)}."
    else:
        yield "Opt-out waits for no finalizer."
