"""Resource names (plural.group), checked as far as that can be done without a cluster."""

import re
from collections.abc import Iterable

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
# The built-in cluster-scoped resources, by group. A config that puts one of the first part into a scope is refused.
# The second part is left for discovery to report, because stored configs may name those and must still open.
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
    """The plural and the group."""
    plural, _, group = resource.partition(".")
    return plural, group


def join(plural: str, group: str) -> str:
    return f"{plural}.{group}" if group else plural


def plural_of(kind: str) -> str:
    word = kind.lower()
    if word == "endpoints":
        return word
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


_BUILT_IN = [
    (join(plural_of(kind), group), kind.lower(), short)
    for group, kinds in _KINDS.items()
    for kind, _, short in (entry.partition(":") for entry in kinds.split())
]
BUILT_IN = frozenset(resource for resource, _, _ in _BUILT_IN)


def _names_in(plurals_by_group: dict[str, str]) -> frozenset[str]:
    names: set[str] = set()
    for group, plurals in plurals_by_group.items():
        names.update(join(plural, group) for plural in plurals.split())
    return frozenset(names)


_REFUSED_IN_SCOPES = _names_in(_REFUSED_CLUSTER_SCOPED)
CLUSTER_SCOPED = _REFUSED_IN_SCOPES | _names_in(_OTHER_CLUSTER_SCOPED)


def is_custom(name: str) -> bool:
    """Whether a namespaced resource comes from a CRD or an extension server, and not from Kubernetes itself."""
    return name not in BUILT_IN and split(name)[1] not in (*_KINDS, "events.k8s.io")


def is_cluster_scoped(name: str) -> bool:
    """As far as is known without a cluster."""
    return name in _REFUSED_IN_SCOPES


def resource_name(text: str) -> str:
    """The name in lower case, or an error that says what to write in its place."""
    name = any_resource_name(text)
    if mistake := version_mistake(name):
        raise ValueError(mistake)
    return name


def version_mistake(name: str) -> str | None:
    """What to tell someone whose custom group begins with a version. A few real ones do, as v1.edp.epam.com."""
    plural, group = split(name)
    version, rest = split(group)
    if not (_VERSION.fullmatch(version) and "." in rest):
        return None
    return (
        f"{quote(name)} names a version; write {quote(join(plural, rest))}, "
        f"or if the group is {group}, {{name: {name}, optional: true}}"
    )


def any_resource_name(text: str) -> str:
    """As `resource_name`, but a custom group may begin with what looks like a version."""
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
    # A custom resource's group always has a dot, so one without is a built-in's, or a mistake.
    for resource, kind, short in _BUILT_IN:
        if "." not in group or group == split(resource)[1]:
            cause = {kind: "is a kind", short: "is a short name", split(resource)[0]: "needs its right group"}
            if plural in cause:
                raise ValueError(f"{quote(text)} {cause[plural]}; write {quote(resource)}")
    if "." not in group:
        guess = closest(name, BUILT_IN)
        fix = f"did you mean {quote(guess)}?" if guess else 'write plural.group, as in "rayclusters.ray.io"'
        raise ValueError(f"{quote(text)} is not a built-in resource; {fix}")
    if split(text)[0] != plural and not plural.endswith("s"):
        guess = join(plural_of(plural), group)
        raise ValueError(f"{quote(text)} is a kind; write its plural, probably {quote(guess)}")
    return name


def lookup(word: str, among: Iterable[str]) -> str | None:
    """The resource that kubectl would take a word for: its name, plural, kind or short name."""
    head, group = split(word.lower())
    plurals = {head, plural_of(head), *(split(resource)[0] for resource, _, short in _BUILT_IN if short == head)}
    return next((each for each in sorted(among) if split(each)[0] in plurals and group in ("", split(each)[1])), None)
