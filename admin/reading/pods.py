"""The Pods in which a scope's viewers run, as `nsgate release` finds, checks and deletes them."""

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import ApiError, ObjectMissing
from nsgate.core.kube.kinds import built_in
from nsgate.core.kube.watch.store import key_of

_PODS = built_in("v1", "Pod")
_ENDED = ("Succeeded", "Failed")


async def pods_of(api: Api, account: str) -> list[Json]:
    """The Pods of a ServiceAccount, given as namespace/name, in which a process may be running."""
    namespace, _, name = account.partition("/")
    listing = api.items(_PODS.path(namespace), {"fieldSelector": f"spec.serviceAccountName={name}"})
    return [pod async for pod in listing if pod.get("status", {}).get("phase") not in _ENDED]


def title(pod: Json) -> str:
    return "/".join(key_of(pod))


def grace_seconds(pod: Json) -> float:
    return float(pod["spec"].get("terminationGracePeriodSeconds", 0))


async def check_replaceable(api: Api, pod: Json) -> None:
    """Raises a Problem unless the caller may delete the Pod, and a controller will then make another."""
    meta = pod["metadata"]
    if "deletionTimestamp" in meta:
        return
    if not any(owner.get("controller") for owner in meta.get("ownerReferences", ())):
        raise Problem(
            f"no controller would bring Pod {title(pod)} back. Delete it yourself, release with --operator-stopped, "
            "and then create it again"
        )
    try:
        await api.call("DELETE", _PODS.path(*key_of(pod)), body={"dryRun": ["All"]})
    except ObjectMissing:
        return
    except ApiError as error:
        raise Problem(f"you cannot delete Pod {title(pod)} ({error}). Run this as someone who can") from None


async def delete(api: Api, pod: Json) -> None:
    if "deletionTimestamp" not in pod["metadata"]:
        await api.delete(_PODS.path(*key_of(pod)), pod["metadata"]["uid"])
