"""Which kinds' objects are an operator's work. Its rules tell, as they do for the drain that `adopt` writes."""

from collections.abc import Collection
from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.deploy.adopt import drain, rules
from nsgate.deploy.adopt.kinds import Kinds
from nsgate.deploy.adopt.profile import Profile

_CHANGES = {"*", "update", "patch"}


@dataclass(frozen=True)
class Work:
    """`kinds` is empty if nothing tells them."""

    kinds: tuple[str, ...] = ()

    @property
    def can_be_on_demand(self) -> bool:
        """Only custom kinds make members on demand, so work of another kind would be left unserved."""
        return bool(self.kinds) and all(map(resources.is_custom, self.kinds))


def work_of(given: list[Json], kinds: Kinds, profile: Profile | None, served: Collection[str] | None) -> Work:
    """`served` are the resources that the cluster has, or None if there is no cluster to ask."""
    # A right to everything says nothing of what an operator does.
    telling = [rule for rule in given if not ("*" in rules.groups_of(rule) and "*" in (rule.get("resources") or ()))]
    verbs = rules.verbs_on(telling, kinds, namespaced=True)
    if served is not None:
        verbs = {name: verbs[name] for name in verbs if name.partition("/")[0] in served}
    awaited = drain.awaited_kinds(verbs, kinds, profile)
    if profile and profile.objects:
        return Work(tuple(awaited))

    own = _own_custom_kinds(awaited, verbs, kinds)
    if not own and len(telling) < len(given):
        return Work(tuple(sorted(name for name, is_namespaced in kinds.defined.items() if is_namespaced)))
    if not own:
        return Work(tuple(awaited))
    built_in = [name for name in awaited if not resources.is_custom(name)]
    answered = [name for name in built_in if verbs.get(f"{name}/status", set()) & _CHANGES]  # such as Ingresses
    return Work(tuple(sorted(own + answered)))


def _own_custom_kinds(awaited: list[str], verbs: rules.Verbs, kinds: Kinds) -> list[str]:
    """Those in the operator's own API groups. Where no group is known to be its own, those that it changes."""
    custom = list(filter(resources.is_custom, awaited))
    groups = rules.own_groups(verbs, kinds)
    in_own_groups = [name for name in custom if resources.split(name)[1] in groups]
    return in_own_groups or [name for name in custom if verbs[name] & _CHANGES]
