"""Tells an operator's own custom kinds from those that it only uses, such as ServiceMonitors.

An API group is the operator's own if the operator is the controller of a kind in it, which shows in the right to write
that kind's status or finalizers. `own_custom_kinds` applies that to manifests, for the drain and for `audit`.
`own_crds` applies it to a cluster, for `adopt --deployment`. A cluster holds every program's CRDs, and the operator may
go on writing each CRD that is taken for its own, so there the test skips the groups of Kubernetes and OpenShift.
"""

from collections.abc import Collection, Iterable

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds, is_platform_group, is_well_known_group
from nsgate.deploy.adopt.read.managers import release_of

_CONTROLLER_SUBRESOURCES = ("status", "finalizers")
_CHANGES = {"*", "update", "patch"}


def own_custom_kinds(names: Iterable[str], verbs: rules.Verbs, kinds: Kinds) -> list[str]:
    """Returns the custom kinds among `names` in whose API group the operator defines a CRD or controls a kind."""
    controlled = list(kinds.defined)
    for name, given in verbs.items():
        resource, _, subresource = name.partition("/")
        if subresource in _CONTROLLER_SUBRESOURCES and given & rules.WRITING_VERBS:
            controlled.append(resource)
    groups = {_group_of(name) for name in controlled if name not in resources.BUILT_IN}
    custom_groups = {group for group in groups if "." in group}
    return [name for name in names if resources.is_custom(name) and _group_of(name) in custom_groups]


def own_crds(crd_metadata: list[Json], rbac: list[Json], workloads: Iterable[Json]) -> list[str]:
    """Returns the names of the CRDs that Helm installed with the operator, or that are in a group it controls."""
    crd_names = {meta["name"] for meta in crd_metadata}
    controlled_groups = set()
    for role in rbac:
        for rule in role.get("rules") or ():
            controlled_groups |= _groups_controlled_by(rule, crd_names)
    # An operator that has a group of its own only uses a well-known group, even if it writes finalizers there.
    uncommon_groups = {group for group in controlled_groups if not is_well_known_group(group)}
    groups = uncommon_groups or controlled_groups
    releases = {release_of(workload["metadata"]) for workload in workloads} - {None}
    own = [meta["name"] for meta in crd_metadata if _group_of(meta["name"]) in groups or release_of(meta) in releases]
    return sorted(own)


def _groups_controlled_by(rule: Json, crd_names: Collection[str]) -> set[str]:
    """Returns the API groups in which a rule allows changing a kind's status or finalizers.

    Many operators have a wildcard on a well-known group, so only a wildcard on another group counts.
    """
    if _CHANGES.isdisjoint(rule["verbs"]):
        return set()
    groups = set()
    for group, resource in rules.pairs_of(rule):
        plural, _, subresource = resource.partition("/")
        if plural == "*":
            is_controlled = not is_well_known_group(group)
        else:
            is_controlled = subresource in _CONTROLLER_SUBRESOURCES and resources.join(plural, group) in crd_names
        if is_controlled and not is_platform_group(group):
            groups.add(group)
    return groups


def _group_of(resource: str) -> str:
    return resources.split(resource)[1]
