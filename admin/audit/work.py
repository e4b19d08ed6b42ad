"""Which kinds' objects are an operator's work. Its rules tell, as they do for the drain that `adopt` writes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.configure import drain
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds, is_platform_group
from nsgate.deploy.adopt.identify.own_kinds import own_custom_kinds
from nsgate.deploy.adopt.identify.profile import Profile

_CHANGES = {"*", "update", "patch"}


@dataclass(frozen=True)
class Work:
    kinds: tuple[str, ...] = ()  # empty if nothing tells them
    has_own_kind: bool = False


def work_of(given: list[Json], kinds: Kinds, profile: Profile | None, served: Collection[str] | None) -> Work:
    """`served` are the resources that the cluster has, or None if there is no cluster to ask."""
    # A right to everything says nothing of what an operator does.
    telling = [rule for rule in given if not ("*" in rules.groups_of(rule) and "*" in (rule.get("resources") or ()))]
    verbs = rules.verbs_on(telling, kinds, namespaced=True)
    if served is not None:
        verbs = {name: verbs[name] for name in verbs if name.partition("/")[0] in served}
    awaited = drain.awaited_kinds(verbs, kinds, profile)
    if profile and profile.objects:
        return Work(tuple(awaited), has_own_kind=bool(awaited))

    if custom := _custom_work(awaited, verbs, kinds):
        built_in = [name for name in awaited if not resources.is_custom(name)]
        answered = [name for name in built_in if verbs.get(f"{name}/status", set()) & _CHANGES]  # such as Ingresses
        return Work(tuple(sorted(custom + answered)), has_own_kind=True)
    if len(telling) < len(given):
        defined = sorted(name for name, is_namespaced in kinds.defined.items() if is_namespaced)
        return Work(tuple(defined), has_own_kind=bool(defined))
    return Work(tuple(awaited))


def _custom_work(awaited: list[str], verbs: rules.Verbs, kinds: Kinds) -> list[str]:
    """The custom kinds that an operator serves, or none if not one of them is its own."""
    custom = list(filter(resources.is_custom, awaited))
    in_own_groups = own_custom_kinds(custom, verbs, kinds)
    found = in_own_groups or [name for name in custom if verbs[name] & _CHANGES] or custom
    if kinds.defined:
        own = [name for name in found if name in kinds.defined]
    elif in_own_groups:
        own = [name for name in found if not (name in _well_known() and is_platform_group(resources.split(name)[1]))]
    else:
        own = [name for name in found if name not in _well_known()]
    return found if own else []


@cache
def _well_known() -> Collection[str]:
    """The kinds that many operators have rights to, such as ServiceMonitors and Routes."""
    return Kinds([], Choices()).known.keys()
