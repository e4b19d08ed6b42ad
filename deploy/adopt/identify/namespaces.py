"""Writes the operator's namespace into the objects that name none.

The output has objects for several namespaces, and `kubectl apply -n` refuses those of any other namespace. Once every
object names its own, the output can be applied with no -n.
"""

from nsgate.core.kube import resources
from nsgate.deploy.adopt.identify.accounts import Accounts, namespace_of
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.manifest import Manifest


def without_namespace(manifests: list[Manifest], kinds: Kinds) -> list[Manifest]:
    """Returns the objects that may need a namespace and name none.

    An unknown kind is included, as kubectl ignores the namespace of a cluster-scoped object.
    """
    found = []
    for manifest in manifests:
        plural = resources.plural_of(str(manifest.obj["kind"]))
        if not manifest.namespace and kinds.is_namespaced(plural, manifest.group):
            found.append(manifest)
    return found


def home_of(accounts: Accounts) -> str | None:
    """Returns the namespace into which the manifests were meant to be applied, if only one can be meant."""
    used_by_unplaced = {workload.account for workload in accounts.workloads if not workload.manifest.namespace}
    # The best evidence is the account of a workload that names no namespace itself.
    evidence = (used_by_unplaced & accounts.adopted) or accounts.running or accounts.adopted
    homes = {namespace_of(account) for account in evidence}
    return homes.pop() if len(homes) == 1 else None


def put_into(namespace: str, manifests: list[Manifest]) -> None:
    for manifest in manifests:
        manifest.load_fully()["metadata"]["namespace"] = namespace
