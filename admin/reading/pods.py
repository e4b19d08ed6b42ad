"""Finds the Pods in which an operator runs. `status` checks their start times, and `release` replaces them."""

from kubernetes_asyncio.client import V1Pod

from nsgate.admin.reading.installed import Installed


async def running_pods(installed: Installed, account: str) -> list[V1Pod]:
    """Lists the Pods of a ServiceAccount, given as namespace/name, in which a process may be running."""
    namespace, _, name = account.partition("/")
    selector = f"spec.serviceAccountName={name},status.phase!=Succeeded,status.phase!=Failed"
    listing = await installed.core.list_namespaced_pod(namespace, field_selector=selector)
    return listing.items


def pod_title(pod: V1Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
