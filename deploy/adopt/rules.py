"""Sorting RBAC rules into those that stay cluster-wide and those that a grant can give."""

from collections.abc import Iterable, Iterator
from itertools import product

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.deploy.adopt.kinds import Kinds

_ROUTINE = ("events", "leases")
_WRITES = {"*", "create", "update", "patch"}


def _pairs(rule: Json) -> Iterator[tuple[str, str]]:
    return product((group or "" for group in rule.get("apiGroups") or ()), rule.get("resources") or ())


def split(rules: Iterable[Json], kinds: Kinds) -> tuple[list[Json], list[Json]]:
    """A wildcard goes into the grant, and stays cluster-wide only for the cluster-scoped kinds that are known."""
    kept: list[Json] = []
    moved: list[Json] = []
    for rule in rules:
        if rule.get("nonResourceURLs"):
            kept.append({"nonResourceURLs": rule["nonResourceURLs"], "verbs": rule["verbs"]})
        staying: list[tuple[str, str]] = []
        going: list[tuple[str, str]] = []
        for group, resource in _pairs(rule):
            plural, slash, part = resource.partition("/")
            if "*" in (group, plural):
                ends = ("", "/status", "/finalizers") if resource == "*" else (slash + part,)
                staying += [(g, p + end) for p, g in kinds.matching(plural, group, namespaced=False) for end in ends]
            (going if "*" in (group, plural) or kinds.is_namespaced(plural, group) else staying).append(
                (group, resource)
            )
        plain = {key: value for key, value in rule.items() if key != "nonResourceURLs"}
        for target, pairs in ((kept, staying), (moved, going)):
            target += [plain] if pairs and pairs == list(_pairs(rule)) else _regrouped(plain, pairs)
    return kept, moved


def _regrouped(rule: Json, pairs: Iterable[tuple[str, str]]) -> list[Json]:
    groups: dict[str, list[str]] = {}
    for group, resource in pairs:
        groups.setdefault(group, []).append(resource)
    return [{**rule, "apiGroups": [group], "resources": each} for group, each in groups.items()]


def housekeeping(rules: Iterable[Json]) -> list[Json]:
    """What an operator is likely to use in its own namespace: its Lease, Events, and objects that a rule names."""
    found = []
    for rule in rules:
        groups = {"events": ("", "events.k8s.io"), "leases": ("coordination.k8s.io",)}
        routine = [
            (g, r) for r in _ROUTINE for g in groups[r] if any(a in (g, "*") and b in (r, "*") for a, b in _pairs(rule))
        ]
        found += [rule] if rule.get("resourceNames") else _regrouped(rule, routine)
    return found


def verbs_on(rules: Iterable[Json], kinds: Kinds, *, namespaced: bool) -> dict[str, set[str]]:
    """By resource, or "resource/subresource". Rules for named objects are left out."""
    found: dict[str, set[str]] = {}
    for rule in (each for each in rules if not each.get("resourceNames")):
        for group, resource in _pairs(rule):
            plural, slash, part = resource.partition("/")
            exact = [(plural, group)] if kinds.known.get(resources.join(plural, group), True) == namespaced else []
            for each in kinds.matching(plural, group, namespaced=namespaced) if "*" in (group, plural) else exact:
                found.setdefault(resources.join(*each) + slash + part, set()).update(rule["verbs"])
    return found


def usable(verbs: dict[str, set[str]]) -> list[str]:
    """The kinds with a verb that a scope can list: no subresource, Event or Lease, and nothing that is not stored."""
    names = [name for name in sorted(verbs) if "/" not in name and resources.split(name)[0] not in _ROUTINE]
    names = [name for name in names if name in resources.BUILT_IN or "." in resources.split(name)[1]]
    return [name for name in names if not name.endswith((".metrics.k8s.io", ".authorization.k8s.io"))]


def managed(verbs: dict[str, set[str]]) -> list[str]:
    """The kinds that it watches and writes, and so may put finalizers on. Failing those, all that it has a right to."""
    names = usable(verbs)
    watched = [name for name in names if verbs[name] & {"*", "watch"}]
    return [name for name in watched if verbs[name] & _WRITES or f"{name}/status" in verbs] or watched or names


def own_groups(verbs: dict[str, set[str]], kinds: Kinds) -> list[str]:
    """Those that its manifests define, or whose status or finalizers it writes."""
    marked = (
        each.partition("/")[0] for each in verbs if each.endswith(("/status", "/finalizers")) and verbs[each] & _WRITES
    )
    groups = {resources.split(each)[1] for each in (*kinds.defined, *marked) if each not in resources.BUILT_IN}
    return sorted(each for each in groups if "." in each)


def describe(rules: Iterable[Json]) -> list[str]:
    """A line for each set of verbs."""
    found: dict[str, dict[str, None]] = {}
    for rule in rules:
        named = f" (only {', '.join(rule['resourceNames'])})" if rule.get("resourceNames") else ""
        targets = [
            resources.join(p, g) + s + part + named for g, r in _pairs(rule) for p, s, part in [r.partition("/")]
        ]
        found.setdefault(",".join(sorted(rule["verbs"])), {}).update(
            dict.fromkeys([*targets, *(rule.get("nonResourceURLs") or ())])
        )
    return [f"{verbs}: {', '.join(targets)}" for verbs, targets in found.items() if targets]
