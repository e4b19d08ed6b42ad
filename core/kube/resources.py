"""Resource names, which nsgate writes as plural.group, and what is known of Kubernetes' built-in resources.

The config and the command line check their resource names here, as far as that can be done without a cluster. A bad
name raises a ValueError that says what to write instead.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nsgate.core.base.errors import closest, quote
from nsgate.core.kube.selector import SUBDOMAIN

# The built-in namespaced kinds that can be watched, by group, as Kind or Kind:short-name.
_KINDS = {
    "": "ConfigMap:cm Endpoints:ep Event:ev LimitRange:limits PersistentVolumeClaim:pvc Pod:po PodTemplate "
    "ReplicationController:rc ResourceQuota:quota Secret Service:svc ServiceAccount:sa",
    "apps": "ControllerRevision DaemonSet:ds Deployment:deploy ReplicaSet:rs StatefulSet:sts",
    "autoscaling": "HorizontalPodAutoscaler:hpa",
    "batch": "CronJob:cj Job",
    "coordination.k8s.io": "Lease",
    "discovery.k8s.io": "EndpointSlice",
    "networking.k8s.io": "Ingress:ing NetworkPolicy:netpol",
    "policy": "PodDisruptionBudget:pdb",
    "rbac.authorization.k8s.io": "Role RoleBinding",
    "resource.k8s.io": "ResourceClaim ResourceClaimTemplate",
    "storage.k8s.io": "CSIStorageCapacity",
}
# Built-in cluster-scoped resources, by group. A config that puts one of these into a scope is refused.
_REFUSED_CLUSTER_SCOPED = {
    "": "componentstatuses namespaces nodes persistentvolumes",
    "admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings "
    "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings "
    "validatingwebhookconfigurations",
    "apiextensions.k8s.io": "customresourcedefinitions",
    "apiregistration.k8s.io": "apiservices",
    "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
    "networking.k8s.io": "ingressclasses",
    "node.k8s.io": "runtimeclasses",
    "rbac.authorization.k8s.io": "clusterrolebindings clusterroles",
    "storage.k8s.io": "storageclasses",
}
# The other cluster-scoped built-ins. Only discovery reports these, as a stored config that names one must still load.
_OTHER_CLUSTER_SCOPED = {
    "": "groups users",
    "authentication.k8s.io": "selfsubjectreviews tokenreviews uids userextras",
    "authorization.k8s.io": "selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
    "certificates.k8s.io": "certificatesigningrequests clustertrustbundles signers",
    "metrics.k8s.io": "nodes",
    "networking.k8s.io": "ipaddresses servicecidrs",
    "resource.k8s.io": "deviceclasses resourceslices",
    "scheduling.k8s.io": "priorityclasses",
    "storage.k8s.io": "csidrivers csinodes volumeattachments volumeattributesclasses",
}
_VERSION = re.compile(r"v[0-9]+((alpha|beta)[0-9]+)?")


def split(resource: str) -> tuple[str, str]:
    """Returns a resource's plural and its group. The core group is the empty string."""
    plural, _, group = resource.partition(".")
    return plural, group


def join(plural: str, group: str) -> str:
    return f"{plural}.{group}" if group else plural


def plural_of(kind: str) -> str:
    """Returns a kind's plural by the rules of English. That is right for built-in kinds, and a guess for others."""
    word = kind.lower()
    if word == "endpoints":
        return word
    if word.endswith(("s", "x", "ch", "sh")):
        return word + "es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + "s"


class _BuiltIn(NamedTuple):
    """The words by which a user may refer to a built-in namespaced resource, all in lower case."""

    plural: str
    group: str
    kind: str
    short_name: str

    @property
    def resource(self) -> str:
        return join(self.plural, self.group)


def _read_built_ins() -> list[_BuiltIn]:
    built_ins = []
    for group, entries in _KINDS.items():
        for entry in entries.split():
            kind, _, short_name = entry.partition(":")
            built_ins.append(_BuiltIn(plural_of(kind), group, kind.lower(), short_name))
    return built_ins


def _names_in(plurals_by_group: dict[str, str]) -> frozenset[str]:
    names: set[str] = set()
    for group, plurals in plurals_by_group.items():
        names.update(join(plural, group) for plural in plurals.split())
    return frozenset(names)


_BUILT_INS = _read_built_ins()
BUILT_IN = frozenset(built_in.resource for built_in in _BUILT_INS)  # the namespaced resources that can be watched
_REFUSED_IN_SCOPES = _names_in(_REFUSED_CLUSTER_SCOPED)
CLUSTER_SCOPED = _REFUSED_IN_SCOPES | _names_in(_OTHER_CLUSTER_SCOPED)


def is_custom(name: str) -> bool:
    """Tells whether a namespaced resource comes from a CRD or an extension server, and not from Kubernetes itself."""
    _, group = split(name)
    return name not in BUILT_IN and group not in (*_KINDS, "events.k8s.io")


def is_cluster_scoped(name: str) -> bool:
    """Tells whether the config's checks treat a resource as cluster-scoped. They cover part of `CLUSTER_SCOPED`."""
    return name in _REFUSED_IN_SCOPES


def resource_name(text: str) -> str:
    """Checks the name of a namespaced resource, and returns it in lower case."""
    name = any_resource_name(text)
    mistake = version_mistake(name)
    if mistake:
        raise ValueError(mistake)
    return name


def version_mistake(name: str) -> str | None:
    """Returns the advice for a name whose custom group begins with a version, or None for any other name.

    Such a name is usually a mistake, but a few real groups begin that way, such as v1.edp.epam.com.
    """
    plural, group = split(name)
    version, rest = split(group)
    if not (_VERSION.fullmatch(version) and "." in rest):
        return None
    return (
        f"{quote(name)} names a version; write {quote(join(plural, rest))}, "
        f"or if the group is {group}, {{name: {name}, optional: true}}"
    )


def any_resource_name(text: str) -> str:
    """Does what `resource_name` does, but lets a custom group begin with what looks like a version."""
    name = text.lower()
    if name in BUILT_IN:
        return name
    if not SUBDOMAIN.fullmatch(name):
        raise ValueError(f'{quote(text)} is not a resource; write plural.group, such as "deployments.apps"')
    if is_cluster_scoped(name):
        raise ValueError(f"{quote(text)} is cluster-scoped; a scope holds namespaced resources only")
    plural, group = split(name)
    version, rest = split(group)
    if _VERSION.fullmatch(version) and rest in _KINDS:
        raise ValueError(f"{quote(text)} names a version; write {quote(join(plural, rest))}")
    _refuse_misnamed_built_in(text)
    if "." not in group:
        guess = closest(name, BUILT_IN)
        fix = f"did you mean {quote(guess)}?" if guess else 'write plural.group, as in "rayclusters.ray.io"'
        raise ValueError(f"{quote(text)} is not a built-in resource; {fix}")
    has_capitals = split(text)[0] != plural
    if has_capitals and not plural.endswith("s"):
        guess = join(plural_of(plural), group)
        raise ValueError(f"{quote(text)} is a kind; write its plural, probably {quote(guess)}")
    return name


def _refuse_misnamed_built_in(text: str) -> None:
    """Raises a ValueError if the text is a built-in resource's kind or short name, or its plural in a wrong group."""
    word, group = split(text.lower())
    for built_in in _BUILT_INS:
        # A custom resource's group always has a dot, so a group without a dot is meant as a built-in's.
        if "." in group and group != built_in.group:
            continue
        if word == built_in.plural:
            cause = "needs its right group"
        elif word == built_in.short_name:
            cause = "is a short name"
        elif word == built_in.kind:
            cause = "is a kind"
        else:
            continue
        raise ValueError(f"{quote(text)} {cause}; write {quote(built_in.resource)}")


def lookup(word: str, among: Iterable[str]) -> str | None:
    """Returns the resource in `among` that a word names, as in kubectl: by full name, plural, kind or short name."""
    head, wanted_group = split(word.lower())
    possible_plurals = {head, plural_of(head)}
    possible_plurals.update(built_in.plural for built_in in _BUILT_INS if built_in.short_name == head)
    for resource in sorted(among):
        plural, group = split(resource)
        if plural in possible_plurals and wanted_group in ("", group):
            return resource
    return None
