"""Which resources are namespaced, as far as the manifests, the flags and Kubernetes itself say."""

from collections.abc import Iterable

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube import resources
from nsgate.deploy.adopt.documents import Manifest

_CLUSTER_SCOPED = {
    "": "componentstatuses groups namespaces nodes persistentvolumes users",
    "admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings "
    "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings "
    "validatingwebhookconfigurations",
    "apiextensions.k8s.io": "customresourcedefinitions",
    "apiregistration.k8s.io": "apiservices",
    "authentication.k8s.io": "selfsubjectreviews tokenreviews uids userextras",
    "authorization.k8s.io": "selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
    "certificates.k8s.io": "certificatesigningrequests clustertrustbundles signers",
    "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
    "metrics.k8s.io": "nodes",
    "networking.k8s.io": "ingressclasses ipaddresses servicecidrs",
    "node.k8s.io": "runtimeclasses",
    "rbac.authorization.k8s.io": "clusterrolebindings clusterroles",
    "resource.k8s.io": "deviceclasses resourceslices",
    "scheduling.k8s.io": "priorityclasses",
    "storage.k8s.io": "csidrivers csinodes storageclasses volumeattachments volumeattributesclasses",
}
_ALSO_NAMESPACED = (
    "bindings",
    "events.events.k8s.io",
    "localsubjectaccessreviews.authorization.k8s.io",
    "pods.metrics.k8s.io",
)


class Kinds:
    def __init__(self, manifests: Iterable[Manifest], namespaced: Iterable[str], cluster_scoped: Iterable[str]) -> None:
        specs = [each.obj["spec"] for each in manifests if each.kind == "CustomResourceDefinition"]
        self.defined = {
            resources.join(each["names"]["plural"], each["group"]): each["scope"] != "Cluster" for each in specs
        }
        self.known = dict.fromkeys((*resources.BUILT_IN, *_ALSO_NAMESPACED), True) | self.defined
        self.known |= {
            resources.join(each, group): False for group, text in _CLUSTER_SCOPED.items() for each in text.split()
        }
        for flag, names, verdict in (("--namespaced", namespaced, True), ("--cluster-scoped", cluster_scoped, False)):
            for name in (each.strip().lower() for given in names for each in given.split(",")):
                if self.known.setdefault(name, verdict) != verdict:
                    raise Problem(f"{flag}: {quote(name)} is {'cluster-scoped' if verdict else 'namespaced'}")
        self.unknown: set[str] = set()

    def is_namespaced(self, plural: str, group: str) -> bool:
        """One that is not known counts as namespaced, which gives no right outside the members."""
        name = resources.join(plural, group)
        if name not in self.known and "." in group:
            self.unknown.add(name)
        return self.known.get(name, True)

    def matching(self, plural: str, group: str, *, namespaced: bool) -> list[tuple[str, str]]:
        """The known plurals and groups that a wildcard covers."""
        found = [resources.split(name) for name, each in sorted(self.known.items()) if each == namespaced]
        if group != "*" and "." in group and all(resources.split(each)[1] != group for each in self.known):
            self.unknown.add(resources.join(plural, group))
        return [each for each in found if plural in ("*", each[0]) and group in ("*", each[1])]
