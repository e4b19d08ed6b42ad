"""Guesses from an operator's RBAC rules which kinds it works on. An audit counts the namespaces that hold such objects.

The guess starts from the kinds that `nsgate adopt` would make a leaving namespace wait for (its drain), and narrows
them to the operator's own.
"""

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

_CHANGING_VERBS = {"*", "update", "patch"}


@dataclass(frozen=True)
class Work:
    """The resources that one operator works on."""

    kinds: tuple[str, ...] = ()  # empty if the rules do not tell
    has_own_kind: bool = False  # whether one of the kinds is a custom kind that belongs to this operator


def work_of(given_rules: list[Json], kinds: Kinds, profile: Profile | None, served: Collection[str] | None) -> Work:
    """Guesses an operator's Work. `served` are the resources that the cluster has, or None if there is no cluster."""
    specific_rules = [rule for rule in given_rules if not _allows_everything(rule)]
    verbs = rules.verbs_on(specific_rules, kinds, namespaced=True)
    if served is not None:
        verbs = {name: verbs[name] for name in verbs if name.partition("/")[0] in served}
    awaited = drain.awaited_kinds(verbs, kinds, profile)
    if profile and profile.objects:
        return Work(tuple(awaited), has_own_kind=bool(awaited))

    custom = _custom_work(awaited, verbs, kinds)
    if custom:
        # A built-in kind then counts only if the operator writes its status, as an Ingress controller does.
        built_in = [name for name in awaited if not resources.is_custom(name)]
        with_status = [name for name in built_in if verbs.get(f"{name}/status", set()) & _CHANGING_VERBS]
        return Work(tuple(sorted(custom + with_status)), has_own_kind=True)
    if len(specific_rules) < len(given_rules):
        # The operator may do everything, so only the CRDs in its manifests show what it works on.
        defined = sorted(name for name, is_namespaced in kinds.defined.items() if is_namespaced)
        return Work(tuple(defined), has_own_kind=bool(defined))
    return Work(tuple(awaited))


def _allows_everything(rule: Json) -> bool:
    """Whether a rule covers all resources in all API groups. Such a rule says nothing of what an operator does."""
    return "*" in rules.groups_of(rule) and "*" in (rule.get("resources") or ())


def _custom_work(awaited: list[str], verbs: rules.Verbs, kinds: Kinds) -> list[str]:
    """Returns the custom kinds that an operator serves, or none at all if every one of them is another program's."""
    custom = [name for name in awaited if resources.is_custom(name)]
    in_own_groups = own_custom_kinds(custom, verbs, kinds)
    changed = [name for name in custom if verbs[name] & _CHANGING_VERBS]
    candidates = in_own_groups or changed or custom
    if kinds.defined:
        has_own = any(name in kinds.defined for name in candidates)
    elif in_own_groups:
        has_own = not all(map(_is_platform_kind, candidates))
    else:
        has_own = any(name not in _well_known_kinds() for name in candidates)
    return candidates if has_own else []


def _is_platform_kind(resource: str) -> bool:
    """Whether a custom kind comes with Kubernetes or OpenShift, as Routes do."""
    _, group = resources.split(resource)
    return resource in _well_known_kinds() and is_platform_group(group)


@cache
def _well_known_kinds() -> Collection[str]:
    """Returns the kinds that many operators have rights to, such as ServiceMonitors and Routes."""
    return Kinds([], Choices()).known.keys()
