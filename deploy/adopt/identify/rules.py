"""Reads RBAC rules: which kinds they cover, which of those are namespaced, and how to describe them to a person.

A rule covers every pair of one of its apiGroups and one of its resources, so most functions here work pair by pair.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.deploy.adopt.identify.kinds import Kinds

Pair = tuple[str, str]  # one of a rule's apiGroups, and one of its resources
Verbs = dict[str, set[str]]  # the verbs that are allowed, by resource or by "resource/subresource"

WRITING_VERBS = {"*", "create", "update", "patch"}
_MAX_GUESSED_GROUPS = 5  # in a rule with more apiGroups than this, only the known kinds count
_HOUSEKEEPING_PLURALS = ("events", "leases")
_USUAL_SUBRESOURCES = ("status", "finalizers")
# The cluster-scoped kinds whose subresources differ from the usual ones.
_SUBRESOURCES = {
    "certificatesigningrequests": (*_USUAL_SUBRESOURCES, "approval"),
    "namespaces": (*_USUAL_SUBRESOURCES, "finalize"),
    "nodes": (*_USUAL_SUBRESOURCES, "log", "metrics", "proxy", "stats"),
    **dict.fromkeys(("groups", "signers", "uids", "userextras", "users"), ()),
}


class SplitRules(NamedTuple):
    """A role's rules, divided into those that must stay cluster-wide and those that a grant can give."""

    cluster_wide: list[Json]
    namespaced: list[Json]


def pairs_of(rule: Json) -> list[Pair]:
    return list(product(groups_of(rule), rule.get("resources") or ()))


def groups_of(rule: Json) -> list[str]:
    return [group or "" for group in rule.get("apiGroups") or ()]


def with_pairs(rule: Json, pairs: Iterable[Pair]) -> list[Json]:
    """Returns rules that give what `rule` gives, for just these pairs.

    The groups of one resource stay in one rule, as together they tell which of the pairs can exist.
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
    distinct: list[Json] = []
    for rule in rules:
        if rule not in distinct:
            distinct.append(rule)
    return distinct


def split(rules: Iterable[Json], kinds: Kinds) -> SplitRules:
    """Divides rules by whether their kinds are namespaced, and notes in `kinds` each kind that is not known.

    A wildcard counts as namespaced, and stays cluster-wide only for the cluster-scoped kinds that are known.
    """
    cluster_wide: list[Json] = []
    namespaced: list[Json] = []
    for rule in rules:
        if rule.get("nonResourceURLs"):
            cluster_wide.append({"nonResourceURLs": rule["nonResourceURLs"], "verbs": rule["verbs"]})
        cluster_pairs, namespaced_pairs = _split_pairs(rule, kinds)
        without_urls = {key: value for key, value in rule.items() if key != "nonResourceURLs"}
        cluster_wide += with_pairs(without_urls, cluster_pairs)
        namespaced += with_pairs(without_urls, namespaced_pairs)
    return SplitRules(cluster_wide, namespaced)


def _split_pairs(rule: Json, kinds: Kinds) -> tuple[list[Pair], list[Pair]]:
    """Returns a rule's cluster-scoped pairs, and its namespaced pairs."""
    cluster_scoped: list[Pair] = []
    namespaced: list[Pair] = []
    for group, resource in pairs_of(rule):
        plural = resource.partition("/")[0]
        kinds.note_if_unknown(plural, group, groups_of(rule))
        if "*" in (group, plural):
            cluster_scoped += _cluster_scoped_pairs(group, resource, kinds)
            namespaced.append((group, resource))
        elif kinds.is_namespaced(plural, group):
            namespaced.append((group, resource))
        else:
            cluster_scoped.append((group, resource))
    return cluster_scoped, namespaced


def _cluster_scoped_pairs(group_pattern: str, resource_pattern: str, kinds: Kinds) -> list[Pair]:
    """Returns the known cluster-scoped resources and subresources that a pair with a wildcard covers."""
    plural_pattern, _, wanted_subresource = resource_pattern.partition("/")
    pairs = []
    for plural, group in kinds.matching(plural_pattern, group_pattern, namespaced=False):
        subresources = _SUBRESOURCES.get(plural, _USUAL_SUBRESOURCES)
        has_crd = resources.join(plural, group) in kinds.defined  # and so may have any subresource
        if not wanted_subresource:
            pairs.append((group, plural))
        elif plural_pattern != "*" or has_crd or wanted_subresource in subresources:
            pairs.append((group, f"{plural}/{wanted_subresource}"))
        if resource_pattern == "*":
            pairs += [(group, f"{plural}/{subresource}") for subresource in subresources]
    return pairs


def verbs_on(rules: Iterable[Json], kinds: Kinds, *, namespaced: bool) -> Verbs:
    """Returns what rules allow on the namespaced kinds, or on the others. Rules for named objects are left out."""
    verbs: Verbs = {}
    for rule in rules:
        if rule.get("resourceNames"):
            continue
        for name in _resources_covered(rule, kinds, namespaced=namespaced):
            verbs.setdefault(name, set()).update(rule["verbs"])
    return verbs


def _resources_covered(rule: Json, kinds: Kinds, *, namespaced: bool) -> list[str]:
    """Returns the namespaced resources that a rule covers, or the others. A subresource follows after a slash."""
    names = []
    for group, resource in pairs_of(rule):
        plural, slash, subresource = resource.partition("/")
        if "*" in (group, plural):
            covered = kinds.matching(plural, group, namespaced=namespaced)
            names += [resources.join(*kind) + slash + subresource for kind in covered]
        elif _is_likely(plural, group, groups_of(rule), kinds) and kinds.is_namespaced(plural, group) == namespaced:
            names.append(resources.join(plural, group) + slash + subresource)
    return names


def _is_likely(plural: str, group: str, rule_groups: list[str], kinds: Kinds) -> bool:
    """Whether a pair is likely to be a real kind. In a rule with many groups, an unknown pair hardly ever is."""
    if len(rule_groups) > _MAX_GUESSED_GROUPS:
        return resources.join(plural, group) in kinds.known
    return kinds.can_exist(plural, group, rule_groups)


def can_be_listed(name: str) -> bool:
    """Whether a scope can have `name` among its resources: it must be a valid name, of a kind that is stored."""
    try:
        resources.any_resource_name(name)
    except ValueError:
        return False
    is_computed = name.endswith((".metrics.k8s.io", ".authorization.k8s.io")) and name not in resources.BUILT_IN
    return name == name.lower() and not is_computed


def work_kinds(verbs: Verbs) -> list[str]:
    """Returns the kinds that may be an operator's work. Its Events and Leases are only housekeeping."""
    listable = [name for name in sorted(verbs) if can_be_listed(name)]
    return [name for name in listable if resources.split(name)[0] not in _HOUSEKEEPING_PLURALS]


def watched_kinds(verbs: Verbs) -> list[str]:
    return [name for name in work_kinds(verbs) if verbs[name] & {"*", "watch"}]


def managed_kinds(verbs: Verbs) -> list[str]:
    """Returns the kinds that an operator watches and writes, or else those it watches, or else all its work kinds."""
    watched = watched_kinds(verbs)
    written = [name for name in watched if verbs[name] & WRITING_VERBS or f"{name}/status" in verbs]
    return written or watched or work_kinds(verbs)


def describe(rules: Iterable[Json]) -> list[str]:
    """Returns a line for each set of verbs, such as "get,list: pods, jobs.batch"."""
    targets_by_verbs: dict[str, list[str]] = {}
    for rule in rules:
        verbs = ",".join(sorted(rule["verbs"]))
        targets_by_verbs.setdefault(verbs, []).extend(_targets_of(rule))
    lines = []
    for verbs, targets in targets_by_verbs.items():
        if targets:
            lines.append(f"{verbs}: {', '.join(dict.fromkeys(targets))}")
    return lines


def _targets_of(rule: Json) -> list[str]:
    names = rule.get("resourceNames")
    only = f" (only {', '.join(names)})" if names else ""
    targets = []
    for group, resource in pairs_of(rule):
        plural, slash, subresource = resource.partition("/")
        targets.append(resources.join(plural, group) + slash + subresource + only)
    targets += rule.get("nonResourceURLs") or ()
    return targets
