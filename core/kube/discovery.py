"""Finding the kind and the version under which the API server serves a resource now.

A config names resources as plural.group, with no version. Watchers and writers ask a `Discovery` for the `Kind`.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from cachetools import TTLCache

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.kinds import Kind

_MAX_RESOURCES = 4096  # The proxy's callers choose the names, so what is kept for each name needs a limit.
_NOT_SERVED_SECONDS = 1  # how long a "not served" answer is remembered


class NotServed(Problem):
    """The API server does not serve the resource now, or the resource cannot be watched or has the wrong API scope."""


class Discovery:
    """Looks up namespaced resources, and remembers the answers.

    With `namespaced` False it looks up cluster-scoped resources instead, and with None both.
    """

    def __init__(self, api: Api, *, namespaced: bool | None = True) -> None:
        self.missing = LogOnce()  # lets the many watchers of a resource log only once that it is not served
        self._api = api
        self._namespaced = namespaced
        self._by_resource: dict[str, Kind] = {}
        self._by_type: dict[tuple[str, str], Kind] = {}  # by apiVersion and kind
        self._why_not_served: TTLCache[str, str] = TTLCache(_MAX_RESOURCES, _NOT_SERVED_SECONDS)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, resource: str) -> Kind:
        """Returns a resource's kind in its preferred version. "resource@apiVersion" finds that version and no other.

        Concurrent callers share one lookup. A resource that is not served is looked up at most once a second.
        """
        if len(self._locks) > _MAX_RESOURCES:
            self._locks.clear()
        async with self._locks[resource]:
            if resource in self._by_resource:
                return self._by_resource[resource]
            reason = self._why_not_served.get(resource)
            if reason:
                raise NotServed(reason)
            try:
                kind = await self._ask_server(resource)
            except NotServed as error:
                self._why_not_served[resource] = str(error)
                raise
            self._by_resource[resource] = kind
            self.missing.forget(resource)
            return kind

    async def find_kind(self, api_version: str, kind: str) -> Kind:
        """Returns the namespaced kind that a manifest's apiVersion and kind stand for."""
        if (api_version, kind) not in self._by_type:
            with suppress(NotFound):
                await self._learn_kinds(api_version)
        found = self._by_type.get((api_version, kind))
        if not found:
            raise NotServed(f"{api_version} has no namespaced kind {quote(kind)}")
        return found

    def forget(self, resource: str) -> None:
        """Makes the next `find` ask again. Call it when the resource's path answers 404, as its CRD may have gone."""
        self._by_resource.pop(resource, None)

    async def _learn_kinds(self, api_version: str) -> None:
        prefix = "/apis" if "/" in api_version else "/api"
        listing = await self._api.call("GET", f"{prefix}/{api_version}")
        for entry in listing["resources"]:
            if not _is_subresource(entry) and entry["namespaced"]:
                self._by_type[api_version, entry["kind"]] = Kind(api_version, entry["kind"], entry["name"])

    async def _ask_server(self, wanted: str) -> Kind:
        """Returns the kind in the first version that serves it, or raises NotServed with the most helpful reason."""
        resource, _, pinned_version = wanted.partition("@")
        plural, group = resources.split(resource)
        reason = "is not served; its CRD is not installed yet"
        with suppress(NotFound):
            versions = [pinned_version] if pinned_version else await self._versions_of(group)
            for version in versions:
                listing = await self._api.call("GET", f"/apis/{version}" if group else "/api/v1")
                for entry in listing.get("resources") or ():
                    if entry["name"] == plural:
                        obstacle = self._why_unusable(entry)
                        if not obstacle:
                            return Kind(version, entry["kind"], plural)
                        reason = obstacle
                    elif not _is_subresource(entry) and entry["kind"].lower() == plural:
                        reason = f"is a kind; write {quote(resources.join(entry['name'], group))}"
        raise NotServed(f"{resource} {reason}")

    def _why_unusable(self, entry: Json) -> str | None:
        """Says what is wrong with a resource that discovery lists, or returns None if it can be used."""
        if self._namespaced is True and not entry["namespaced"]:
            return "is cluster-scoped; a scope holds namespaced resources only"
        if self._namespaced is False and entry["namespaced"]:
            return "is namespaced; remove parentScope: Cluster"
        if "watch" not in entry["verbs"]:
            return "cannot be watched; remove it from the scope"
        return None

    async def _versions_of(self, group: str) -> list[str]:
        """Returns a group's apiVersions, with the preferred one first."""
        if not group:
            return ["v1"]
        found = await self._api.call("GET", f"/apis/{group}")
        versions = [found["preferredVersion"], *found["versions"]]
        return list(dict.fromkeys(version["groupVersion"] for version in versions))


def _is_subresource(entry: Json) -> bool:
    return "/" in entry["name"]
