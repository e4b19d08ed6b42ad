"""Writing the operator's namespace into the objects that name none.

The output has objects for several namespaces, and `kubectl apply -n` refuses those of any other. Once every object
names its own, the output is applied with no -n.
"""

from nsgate.core.kube import resources
from nsgate.deploy.adopt.identify.accounts import Accounts, namespace_of
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.manifest import Manifest


def without_namespace(manifests: list[Manifest], kinds: Kinds) -> list[Manifest]:
    """The objects that may need a namespace and name none. kubectl ignores one on a cluster-scoped object."""
    found = []
    for manifest in manifests:
        group = str(manifest.obj["apiVersion"]).rpartition("/")[0]
        plural = resources.plural_of(str(manifest.obj["kind"]))
        if not manifest.namespace and kinds.is_namespaced(plural, group):
            found.append(manifest)
    return found


def home_of(accounts: Accounts) -> str | None:
    """The namespace into which the manifests were meant to be applied, if only one can be meant."""
    workloads = [workload for workload in accounts.workloads if workload.account in accounts.adopted]
    unplaced = {workload.account for workload in workloads if not workload.manifest.namespace}
    homes = set(map(namespace_of, unplaced or accounts.running or accounts.adopted))
    return homes.pop() if len(homes) == 1 else None


def put_into(namespace: str, manifests: list[Manifest]) -> None:
    for manifest in manifests:
        manifest.whole()["metadata"]["namespace"] = namespace
