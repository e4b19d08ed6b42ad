"""Changing the labels and finalizers of a stored object.

Each patch names the resourceVersion that the caller saw, so it raises Conflict if the object has changed since.
"""

from collections.abc import Mapping

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import MERGE_PATCH, METADATA, Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.store import key_of

# For labels this means the same as a merge patch, and costs the API server less. Only built-in kinds take it.
_STRATEGIC_PATCH = "application/strategic-merge-patch+json"


async def relabel(
    api: Api, kind: Kind, obj: Json, changes: Mapping[str, str | None], seconds: float | None = None
) -> Json:
    """Sets labels, removes those whose value is None, and returns the object's metadata as it is then stored."""
    try:
        patched = await api.call(
            "PATCH",
            kind.path(*key_of(obj)),
            body={"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], "labels": changes}},
            content_type=_STRATEGIC_PATCH if kind.resource in resources.BUILT_IN else MERGE_PATCH,
            accept=METADATA,
            seconds=seconds,
        )
    except ApiError as error:
        raise error.safe_to_show(kind.resource) from None
    meta: Json = patched["metadata"]
    return meta


async def remove_finalizer(api: Api, path: str, obj: Json, finalizer: str) -> None:
    """Removes one finalizer from the object at `path`, if the object has it."""
    meta = obj["metadata"]
    if finalizer in meta.get("finalizers", ()):
        others = [name for name in meta["finalizers"] if name != finalizer]
        await api.patch(path, {"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": others}})
