"""Asks a cluster for all the resources that it serves, for `audit`, `adopt`, `uninstall` and `manifests`.

This uses aggregated discovery, which takes two requests for any number of CRDs, and needs no right to read them.
kubernetes_asyncio has no API for that. A process that needs only a few resources uses `core.kube.discovery`.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, Api
from nsgate.core.kube.kinds import Kind
from nsgate.deploy.render import policy_engine

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass(frozen=True)
class ServedResource:
    """One resource in one API version."""

    kind: Kind
    group: str
    is_namespaced: bool
    verbs: frozenset[str]


@dataclass
class Served:
    """All resources that a cluster serves."""

    resources: list[ServedResource] = field(default_factory=list)  # a group's preferred version comes first
    stale_versions: list[str] = field(default_factory=list)  # the apiVersions whose extension server does not answer

    def namespaced_by_resource(self, groups: Collection[str]) -> dict[str, bool]:
        """Says of each resource in these API groups whether it is namespaced.

        Leaves out stale versions, and entries with no verb, which exist only as the parent of a subresource.
        """
        return {
            served.kind.resource: served.is_namespaced
            for served in self.resources
            if served.verbs and served.group in groups and served.kind.api_version not in self.stale_versions
        }

    def namespaced_kinds(self, *verbs: str) -> dict[str, Kind]:
        """Returns the namespaced resources that support all of `verbs`, each in its most preferred version."""
        kinds: dict[str, Kind] = {}
        for served in self.resources:
            if served.is_namespaced and served.verbs.issuperset(verbs):
                kinds.setdefault(served.kind.resource, served.kind)
        return kinds


def cluster_title(api: Api) -> str:
    """Names the cluster for a message, by its kubeconfig context and its address."""
    context = api.kubeconfig.context
    return f"context {quote(context)} at {api.host}" if context else api.host


async def read_served(api: Api) -> Served:
    served = Served()
    for path in ("/api", "/apis"):
        listing = await api.call("GET", path, accept=f"{_AGGREGATED},{JSON}")
        if listing.get("kind") != "APIGroupDiscoveryList":
            raise Problem(f"{cluster_title(api)} has no aggregated discovery; nsgate needs Kubernetes 1.30 or newer")
        for group in listing["items"]:
            for version in group.get("versions") or ():
                _add_version(served, group["metadata"].get("name", ""), version)
    return served


def _add_version(served: Served, group: str, version: Json) -> None:
    api_version = f"{group}/{version['version']}" if group else version["version"]
    if version.get("freshness") == "Stale":
        served.stale_versions.append(api_version)
    for entry in version.get("resources") or ():
        kind = Kind(api_version, "", entry["resource"])
        verbs = frozenset(entry.get("verbs") or ())
        served.resources.append(ServedResource(kind, group, entry["scope"] == "Namespaced", verbs))


async def served_policy_version(api: Api) -> str:
    """Returns the newest API version in which the cluster serves MutatingAdmissionPolicies."""
    served = await read_served(api)
    offered = {(resource.kind.api_version, resource.kind.plural) for resource in served.resources}
    for version in policy_engine.VERSIONS:
        if (f"admissionregistration.k8s.io/{version}", "mutatingadmissionpolicies") in offered:
            return version
    raise Problem(
        f"{cluster_title(api)} has no MutatingAdmissionPolicies; use engine: webhook, or before Kubernetes 1.36 "
        f"start the API server with {' '.join(policy_engine.FLAGS)}"
    )
