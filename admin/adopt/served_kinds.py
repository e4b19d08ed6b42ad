"""Asking a cluster's discovery which resources of some API groups are namespaced, for `nsgate adopt`."""

from collections.abc import Collection

from nsgate.core.base.errors import Problem
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import NotFound, Unavailable


async def served_kinds(api: Api, groups: Collection[str]) -> dict[str, bool]:
    """Whether each resource of these groups is namespaced. A group whose extension server is away tells nothing."""
    try:
        served_groups = (await api.call("GET", "/apis"))["groups"]
    except Problem as error:
        raise Problem(f"cannot ask discovery: {error}; without --discover and --kubeconfig, adopt is offline") from None
    found = {}
    for group in served_groups:
        if group["name"] not in groups:
            continue
        for version in group["versions"]:
            try:
                listing = await api.call("GET", f"/apis/{version['groupVersion']}")
            except (NotFound, Unavailable):
                continue
            for entry in listing.get("resources") or ():
                if "/" not in entry["name"]:
                    found[resources.join(entry["name"], group["name"])] = bool(entry["namespaced"])
    return found
