"""`Kind`, which builds the API paths of one kind of object, and the built-in kinds that several packages use."""

from dataclasses import dataclass
from urllib.parse import quote

from nsgate.core.kube import resources


@dataclass(frozen=True)
class Kind:
    """One kind in one version, such as Kind("apps/v1", "Deployment", "deployments")."""

    api_version: str
    kind: str
    plural: str

    @property
    def resource(self) -> str:
        """The name that a config uses for this kind, such as "deployments.apps"."""
        group = self.api_version.rpartition("/")[0]
        return resources.join(self.plural, group)

    def path(self, namespace: str = "", name: str = "") -> str:
        """Returns the path of an object, or with no name of a collection. With no namespace it is cluster-wide."""
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(self.plural)
        if name:
            parts.append(quote(name, safe=""))
        return "/".join(parts)


def built_in(api_version: str, kind: str) -> Kind:
    """Returns one of Kubernetes' own kinds, whose plural needs no discovery."""
    return Kind(api_version, kind, resources.plural_of(kind))


NAMESPACES = built_in("v1", "Namespace")
CONFIG_MAPS = built_in("v1", "ConfigMap")
SECRETS = built_in("v1", "Secret")
PODS = built_in("v1", "Pod")
SERVICES = built_in("v1", "Service")
SERVICE_ACCOUNTS = built_in("v1", "ServiceAccount")
DEPLOYMENTS = built_in("apps/v1", "Deployment")
NETWORK_POLICIES = built_in("networking.k8s.io/v1", "NetworkPolicy")
LEASES = built_in("coordination.k8s.io/v1", "Lease")
ROLE_BINDINGS = built_in("rbac.authorization.k8s.io/v1", "RoleBinding")
CLUSTER_ROLE_BINDINGS = built_in("rbac.authorization.k8s.io/v1", "ClusterRoleBinding")
CLUSTER_ROLES = built_in("rbac.authorization.k8s.io/v1", "ClusterRole")
CRDS = built_in("apiextensions.k8s.io/v1", "CustomResourceDefinition")
# The two kinds that register admission webhooks.
REGISTRATIONS = (
    built_in("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    built_in("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
)
