"""Chooses `drain.objects` for an adopted scope: the kinds whose objects keep a namespace served after it opts out.

That wait (the drain) is needed because an operator takes an object that vanishes from its view for a deleted one, and
may then delete what it made for that object. `audit` uses the same kinds to tell where an operator has work.
"""

from nsgate.core.kube import resources
from nsgate.core.model import routes
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.own_kinds import own_custom_kinds
from nsgate.deploy.adopt.identify.profile import Profile

# Nearly every namespace has these, or Kubernetes derives them from other objects. An operator that has kinds of its
# own reads these on their behalf, and waiting for them would keep every namespace from leaving.
_COMMON_KINDS = frozenset(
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


def awaited_kinds(verbs: rules.Verbs, kinds: Kinds, profile: Profile | None) -> list[str]:
    """Returns the operator's `drain.objects`. An object of these kinds holds a drain whatever its finalizers are."""
    if profile and profile.objects is not None:
        permitted = sorted(name for name in profile.objects if name in verbs)
        if permitted or not profile.objects:
            return permitted
    return _guess_from_rules(verbs, kinds)


def _guess_from_rules(verbs: rules.Verbs, kinds: Kinds) -> list[str]:
    """Returns the kinds whose objects tell the operator what to do, so that it may undo its work when one vanishes.

    Those are its own custom kinds, and the kinds that it watches and does not create. If nothing shows which custom
    kinds are its own, every custom kind that it watches counts. The `_COMMON_KINDS` count only for an operator that has
    no other kind, such as an operator that mirrors Secrets.
    """
    candidates = rules.work_kinds(verbs)
    watched = rules.watched_kinds(verbs)
    own = own_custom_kinds(candidates, verbs, kinds)
    if not own:
        own = [name for name in watched if resources.is_custom(name)]
    made_by_others = {name for name in watched if not verbs[name] & {"*", "create"}}
    request_kinds = set(own) | (made_by_others - _COMMON_KINDS)
    return sorted(request_kinds or watched or candidates)


def borrowed_kinds(awaited: list[str], verbs: rules.Verbs, kinds: Kinds, profile: Profile | None) -> set[str]:
    """Returns the other programs' custom kinds among `awaited` that the operator can only read.

    Such an object, a Certificate for example, is no request for this operator. It must not make its namespace a member
    on demand. Nothing counts as borrowed if the operator's own kinds are unknown, or if a profile names its kinds.
    """
    if profile and profile.objects:
        return set()
    custom = [name for name in awaited if resources.is_custom(name)]
    own = own_custom_kinds(custom, verbs, kinds)
    if not own:
        return set()
    return {name for name in custom if name not in own and verbs[name].issubset(routes.READS)}


def why_not_on_demand(awaited: list[str]) -> str | None:
    """Returns why an operator's `drain.objects` cannot decide which namespaces are members, or None if they can.

    Only a custom kind makes a namespace a member. So an operator that also acts on Ingresses would lose sight of a
    namespace that holds nothing else, and would take those Ingresses for deleted.
    """
    built_in = [name for name in awaited if not resources.is_custom(name)]
    if len(built_in) == len(awaited):
        return "the operator has no custom kind of its own in namespaces"
    if built_in:
        return f"the operator also acts on {', '.join(built_in)}, and would not see a namespace that holds only those"
    return None
