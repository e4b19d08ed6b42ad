"""From a resource name to the version that the API server serves now."""

import asyncio
import time
from collections import defaultdict

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube import resources
from nsgate.core.kube.api import Api, ApiError
from nsgate.core.kube.kinds import Kind


class NotServed(Problem):
    """The API server has no such namespaced, watchable resource, for now."""


class Discovery:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._found: dict[str, Kind] = {}
        self._missing: dict[str, tuple[float, str]] = {}
        self._told: set[str] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, resource: str) -> Kind:
        """However many ask at once, the server is asked once; about a missing resource, once a second.

        "resource@apiVersion" finds that version and no other.
        """
        async with self._locks[resource]:
            if resource not in self._found:
                until, reason = self._missing.get(resource, (0, ""))
                if time.monotonic() < until:
                    raise NotServed(reason)
                try:
                    self._found[resource] = await self._ask(resource)
                except NotServed as error:
                    self._missing[resource] = time.monotonic() + 1, str(error)
                    raise
                self._told.discard(resource)
            return self._found[resource]

    def is_news(self, resource: str) -> bool:
        """True for the first of the many watches that find a resource missing."""
        told = resource in self._told
        self._told.add(resource)
        return not told

    def forget(self, resource: str) -> None:
        """To be called when the resource's path answers 404: its CRD has gone, or its version."""
        self._found.pop(resource, None)

    async def _ask(self, resource: str) -> Kind:
        resource, _, pinned = resource.partition("@")
        plural, group = resources.split(resource)
        reason = "is not served; nsgate waits for its CRD"
        try:
            for version in [pinned] if pinned else await self._versions(group):
                listing = await self._api.call("GET", f"/apis/{version}" if group else "/api/v1")
                for entry in listing.get("resources") or ():
                    if entry["name"] != plural:
                        if "/" not in entry["name"] and plural == entry["kind"].lower():
                            reason = f"is a kind; write {quote(resources.join(entry['name'], group))}"
                    elif not entry["namespaced"]:
                        reason = "is cluster-scoped; a scope holds namespaced resources only"
                    elif "watch" not in entry["verbs"]:
                        reason = "cannot be watched; remove it from the scope"
                    else:
                        return Kind(version, entry["kind"], plural)
        except ApiError as error:
            if error.status != 404:
                raise
        raise NotServed(f"{resource} {reason}")

    async def _versions(self, group: str) -> list[str]:
        if not group:
            return ["v1"]
        found = await self._api.call("GET", f"/apis/{group}")
        versions = [found["preferredVersion"], *found["versions"]]
        return list(dict.fromkeys(version["groupVersion"] for version in versions))
