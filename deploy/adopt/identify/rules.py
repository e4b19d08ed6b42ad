"""Reading RBAC rules, and sorting them into those that stay cluster-wide and those that a grant can give."""

from collections.abc import Iterable
from itertools import product

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.deploy.adopt.identify.kinds import Kinds

Pair = tuple[str, str]  # one of a rule's apiGroups, and one of its resources
Verbs = dict[str, set[str]]  # by resource, or by "resource/subresource"

_MAX_GUESSED_GROUPS = 5
_ROUTINE = ("events", "leases")
WRITING_VERBS = {"*", "create", "update", "patch"}
_USUAL_SUBRESOURCES = ("status", "finalizers")
_SUBRESOURCES = {
    "certificatesigningrequests": (*_USUAL_SUBRESOURCES, "approval"),
    "namespaces": (*_USUAL_SUBRESOURCES, "finalize"),
    "nodes": (*_USUAL_SUBRESOURCES, "log", "metrics", "proxy", "stats"),
    **dict.fromkeys(("groups", "signers", "uids", "userextras", "users"), ()),
}


def pairs_of(rule: Json) -> list[Pair]:
    return list(product(groups_of(rule), rule.get("resources") or ()))


def groups_of(rule: Json) -> list[str]:
    return [group or "" for group in rule.get("apiGroups") or ()]


def with_pairs(rule: Json, pairs: Iterable[Pair]) -> list[Json]:
    """Rules that give what `rule` gives, for just these pairs.

    A resource's groups stay in one rule, as they tell which of its pairs can exist.
    """
    wanted = list(dict.fromkeys(pairs))
    if wanted and wanted == pairs_of(rule):
        return [rule]
    groups_by_resource: dict[str, list[str]] = {}
    for group, resource in wanted:
        groups_by_resource.setdefault(resource, []).append(group)
    resources_by_groups: dict[tuple[str, ...], list[str]] = {}
    for resource, groups in groups_by_resource.items():
        resources_by_groups.setdefault(tuple(groups), []).append(resource)
    return [{**rule, "apiGroups": list(groups), "resources": names} for groups, names in resources_by_groups.items()]


def without_repeats(rules: Iterable[Json]) -> list[Json]:
    found: list[Json] = []
    for rule in rules:
        if rule not in found:
            found.append(rule)
    return found


def split(rules: Iterable[Json], kinds: Kinds) -> tuple[list[Json], list[Json]]:
    """The rules that stay cluster-wide, and those that move into a grant.

    A wildcard goes into the grant, and stays cluster-wide only for the cluster-scoped kinds that are known.
    """
    kept: list[Json] = []
    moved: list[Json] = []
    for rule in rules:
        if rule.get("nonResourceURLs"):
            kept.append({"nonResourceURLs": rule["nonResourceURLs"], "verbs": rule["verbs"]})
        staying: list[Pair] = []
        going: list[Pair] = []
        for group, resource in pairs_of(rule):
            plural = resource.partition("/")[0]
            kinds.note_if_unknown(plural, group, groups_of(rule))
            if "*" in (group, plural):
                staying += _cluster_scoped_pairs(group, resource, kinds)
                going.append((group, resource))
            elif kinds.is_namespaced(plural, group):
                going.append((group, resource))
            else:
                staying.append((group, resource))
        on_resources = {key: value for key, value in rule.items() if key != "nonResourceURLs"}
        kept += with_pairs(on_resources, staying)
        moved += with_pairs(on_resources, going)
    return kept, moved


def _cluster_scoped_pairs(group: str, pattern: str, kinds: Kinds) -> list[Pair]:
    """The known cluster-scoped resources and subresources that a pair with a wildcard covers."""
    wanted_plural, _, wanted_subresource = pattern.partition("/")
    pairs = []
    for plural, found_group in kinds.matching(wanted_plural, group, namespaced=False):
        subresources = _SUBRESOURCES.get(plural, _USUAL_SUBRESOURCES)
        is_custom = resources.join(plural, found_group) in kinds.defined
        if not wanted_subresource:
            pairs.append((found_group, plural))
        elif wanted_plural != "*" or is_custom or wanted_subresource in subresources:
            pairs.append((found_group, f"{plural}/{wanted_subresource}"))
        if pattern == "*":
            pairs += [(found_group, f"{plural}/{subresource}") for subresource in subresources]
    return pairs


def verbs_on(rules: Iterable[Json], kinds: Kinds, *, namespaced: bool) -> Verbs:
    """What rules give on the namespaced kinds, or on the others. Rules for named objects are left out."""
    found: Verbs = {}
    for rule in rules:
        if rule.get("resourceNames"):
            continue
        for group, resource in pairs_of(rule):
            plural, slash, subresource = resource.partition("/")
            if "*" in (group, plural):
                covered = kinds.matching(plural, group, namespaced=namespaced)
            elif _is_likely(plural, group, groups_of(rule), kinds) and kinds.is_namespaced(plural, group) == namespaced:
                covered = [(plural, group)]
            else:
                covered = []
            for plural, found_group in covered:
                name = resources.join(plural, found_group) + slash + subresource
                found.setdefault(name, set()).update(rule["verbs"])
    return found


def _is_likely(plural: str, group: str, rule_groups: list[str], kinds: Kinds) -> bool:
    """A resource is in one of its rule's groups, so in a rule with many groups nearly every unknown pair is no kind."""
    if len(rule_groups) > _MAX_GUESSED_GROUPS:
        return resources.join(plural, group) in kinds.known
    return kinds.can_exist(plural, group, rule_groups)


def can_be_listed(name: str) -> bool:
    """Whether a scope can have this among its resources: a valid name, of a kind that is stored."""
    try:
        resources.any_resource_name(name)
    except ValueError:
        return False
    is_computed = name.endswith((".metrics.k8s.io", ".authorization.k8s.io")) and name not in resources.BUILT_IN
    return name == name.lower() and not is_computed


def usable(verbs: Verbs) -> list[str]:
    """The kinds that tell what an operator works on, which its Events and Leases do not."""
    return [name for name in sorted(verbs) if can_be_listed(name) and resources.split(name)[0] not in _ROUTINE]


def managed(verbs: Verbs) -> list[str]:
    """The kinds that an operator watches and writes. Failing those, all that it watches, or has a right to."""
    names = usable(verbs)
    watched = [name for name in names if verbs[name] & {"*", "watch"}]
    written = [name for name in watched if verbs[name] & WRITING_VERBS or f"{name}/status" in verbs]
    return written or watched or names


def describe(rules: Iterable[Json]) -> list[str]:
    """A line for each set of verbs."""
    targets_by_verbs: dict[str, list[str]] = {}
    for rule in rules:
        targets = targets_by_verbs.setdefault(",".join(sorted(rule["verbs"])), [])
        names = rule.get("resourceNames")
        only = f" (only {', '.join(names)})" if names else ""
        for group, resource in pairs_of(rule):
            plural, slash, subresource = resource.partition("/")
            targets.append(resources.join(plural, group) + slash + subresource + only)
        targets += rule.get("nonResourceURLs") or ()
    return [f"{verbs}: {', '.join(dict.fromkeys(targets))}" for verbs, targets in targets_by_verbs.items() if targets]
