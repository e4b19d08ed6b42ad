"""Changing the labels and finalizers of a stored object."""

from collections.abc import Mapping

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import MERGE_PATCH, METADATA, Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.store import key_of

_STRATEGIC = "application/strategic-merge-patch+json"  # means the same for labels, and costs the API server less


async def relabel(
    api: Api, kind: Kind, obj: Json, changes: Mapping[str, str | None], seconds: float | None = None
) -> Json:
    """Returns the stored metadata. None removes a label. An object that has since changed is a Conflict."""
    try:
        patched = await api.call(
            "PATCH",
            kind.path(*key_of(obj)),
            body={"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], "labels": changes}},
            content_type=_STRATEGIC if kind.resource in resources.BUILT_IN else MERGE_PATCH,
            accept=METADATA,
            seconds=seconds,
        )
    except ApiError as error:
        raise error.about(kind.resource) from None
    meta: Json = patched["metadata"]
    return meta


async def remove_finalizer(api: Api, path: str, obj: Json, finalizer: str) -> None:
    meta = obj["metadata"]
    if finalizer in meta.get("finalizers", ()):
        others = [each for each in meta["finalizers"] if each != finalizer]
        await api.patch(path, {"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": others}})
