"""From a resource name to the version that the API server serves now."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.logs import LogOnce
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.kinds import Kind

_MAX_ASKED = 4096


class NotServed(Problem):
    """The API server has no such namespaced, watchable resource, for now."""


class Discovery:
    """With `namespaced` false it finds cluster-scoped resources instead, and with None both."""

    def __init__(self, api: Api, *, namespaced: bool | None = True) -> None:
        self._api, self._namespaced = api, namespaced
        self._found: dict[str, Kind] = {}
        self._kinds: dict[tuple[str, str], Kind] = {}
        self._absent: dict[str, tuple[float, str]] = {}
        self.missing = LogOnce()  # shared by the many watches of one resource
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, resource: str) -> Kind:
        """However many ask at once, the server is asked once; about a missing resource, once a second.

        "resource@apiVersion" finds that version and no other.
        """
        if len(self._locks) > _MAX_ASKED:  # the proxy's callers choose the names
            self._locks.clear()
            self._absent.clear()
        async with self._locks[resource]:
            if resource not in self._found:
                until, reason = self._absent.get(resource, (0, ""))
                if time.monotonic() < until:
                    raise NotServed(reason)
                try:
                    self._found[resource] = await self._ask(resource)
                except NotServed as error:
                    self._absent[resource] = time.monotonic() + 1, str(error)
                    raise
                self.missing.forget(resource)
            return self._found[resource]

    async def find_kind(self, api_version: str, kind: str) -> Kind:
        if (api_version, kind) not in self._kinds:
            with suppress(NotFound):
                listing = await self._api.call("GET", Kind(api_version, "", "").path().rstrip("/"))
                for entry in (each for each in listing["resources"] if "/" not in each["name"] and each["namespaced"]):
                    self._kinds[api_version, entry["kind"]] = Kind(api_version, entry["kind"], entry["name"])
        if not (found := self._kinds.get((api_version, kind))):
            raise NotServed(f"{api_version} has no namespaced kind {quote(kind)}")
        return found

    def forget(self, resource: str) -> None:
        """To be called when the resource's path answers 404: its CRD has gone, or its version."""
        self._found.pop(resource, None)

    async def _ask(self, resource: str) -> Kind:
        resource, _, pinned = resource.partition("@")
        plural, group = resources.split(resource)
        reason = "is not served; its CRD is not installed yet"
        with suppress(NotFound):
            for version in [pinned] if pinned else await self._versions(group):
                listing = await self._api.call("GET", f"/apis/{version}" if group else "/api/v1")
                for entry in listing.get("resources") or ():
                    if entry["name"] != plural:
                        if "/" not in entry["name"] and plural == entry["kind"].lower():
                            reason = f"is a kind; write {quote(resources.join(entry['name'], group))}"
                    elif self._namespaced not in (None, entry["namespaced"]):
                        reason = "is cluster-scoped; a scope holds namespaced resources only"
                        reason = reason if self._namespaced else "is namespaced; remove parentScope: Cluster"
                    elif "watch" not in entry["verbs"]:
                        reason = "cannot be watched; remove it from the scope"
                    else:
                        return Kind(version, entry["kind"], plural)
        raise NotServed(f"{resource} {reason}")

    async def _versions(self, group: str) -> list[str]:
        if not group:
            return ["v1"]
        found = await self._api.call("GET", f"/apis/{group}")
        versions = [found["preferredVersion"], *found["versions"]]
        return list(dict.fromkeys(version["groupVersion"] for version in versions))
