"""The `drain` of an adopted scope: which objects keep a namespace served after it opts out."""

from nsgate.core.kube import resources
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.own_kinds import own_custom_kinds
from nsgate.deploy.adopt.identify.profile import Profile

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


def own_kinds(verbs: rules.Verbs, kinds: Kinds) -> list[str]:
    """The kinds whose objects tell the operator what to do, so that it may undo its work when one vanishes.

    Those are its own custom kinds, and the kinds that it watches and does not create. Where nothing shows which custom
    kinds are its own, all that it watches count. A common kind counts only for an operator that has no other, such as
    one that mirrors Secrets.
    """
    usable = rules.usable(verbs)
    watched = {name for name in usable if verbs[name] & {"*", "watch"}}
    custom = set(filter(resources.is_custom, usable))
    own = set(own_custom_kinds(usable, verbs, kinds)) or custom & watched
    given = {name for name in watched if not verbs[name] & {"*", "create"}}
    if telling := own | (given - _COMMON):
        return sorted(telling)
    return sorted(watched or usable)


def awaited_kinds(verbs: rules.Verbs, kinds: Kinds, profile: Profile | None) -> list[str]:
    """The operator's `drain.objects`. An object of these kinds holds a drain whatever its finalizers are called."""
    if profile and profile.objects is not None:
        permitted = sorted(name for name in profile.objects if name in verbs)
        if permitted or not profile.objects:
            return permitted
    return own_kinds(verbs, kinds)


def why_not_on_demand(awaited: list[str]) -> str | None:
    """Why an operator's `drain.objects` cannot make its members, or None if they can.

    Only a custom kind makes a member. An operator that loses sight of a namespace with nothing but Ingresses takes
    those for deleted.
    """
    built_in = [name for name in awaited if not resources.is_custom(name)]
    if len(built_in) == len(awaited):
        return "the operator has no custom kind of its own in namespaces"
    if built_in:
        return f"the operator also acts on {', '.join(built_in)}, and would not see a namespace that holds only those"
    return None
