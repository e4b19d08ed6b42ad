"""Which cluster-wide reads a viewer gets from the proxy. Lists, watches and `kubectl auth can-i` all ask here."""

import asyncio
import time
from typing import Literal

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import CLUSTER_ROLES, NAMESPACES, Kind
from nsgate.core.model.install import account_username
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.access import is_allowed, resource_attributes
from nsgate.proxy.clients import Client

# A "merged" kind must be readable in every served namespace. One that is merged "where allowed" need not be.
Way = Literal["as the caller", "tagged", "merged", "where allowed"]

_ROLE_SECONDS = 10
_REVIEWS_AT_ONCE = 8
_REVIEWS_PER_SECOND = 50  # on average, for a client that keeps asking for a kind that it may read nowhere


def is_read_as_proxy(way: Way, kind: Kind) -> bool:
    """Whether the API server is asked under the proxy's own token, and not the caller's."""
    return way == "tagged" or kind == NAMESPACES


class Rights:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._roles: dict[str, tuple[float, list[Json]]] = {}
        self._refused_until: dict[tuple[ClientId, str, str], float] = {}

    async def way(self, scope: Scope, client: Client, caller: Api, verb: str, resource: str) -> Way:
        """For a resource that is namespaced, or for Namespaces."""
        if resource in scope.tagged:
            return "tagged"
        username, is_listed = client.id.username, resource in scope.namespaced
        if not is_listed and username not in scope.sharded and await _may(caller, verb, resource, ""):
            return "as the caller"
        if resource == NAMESPACES.resource or await self._is_granted(scope, username, verb, resource):
            return "merged"
        if is_listed and not client.served:
            return "merged"
        if await self._may_anywhere(client, caller, verb, resource):
            return "merged" if is_listed else "where allowed"
        return "as the caller"

    async def _may_anywhere(self, client: Client, caller: Api, verb: str, resource: str) -> bool:
        asked, now = (client.id, verb, resource), time.monotonic()
        self._refused_until = {key: until for key, until in self._refused_until.items() if now < until}
        if await _may(caller, verb, resource, client.own_namespace):
            return True
        if asked in self._refused_until:
            return False
        namespaces = sorted(client.served)
        for start in range(0, len(namespaces), _REVIEWS_AT_ONCE):
            batch = namespaces[start : start + _REVIEWS_AT_ONCE]
            if any(await asyncio.gather(*(_may(caller, verb, resource, namespace) for namespace in batch))):
                return True
        self._refused_until[asked] = time.monotonic() + len(namespaces) / _REVIEWS_PER_SECOND
        return False

    async def _is_granted(self, scope: Scope, username: str, verb: str, resource: str) -> bool:
        for grant in scope.grants:
            if account_username(grant.service_account) == username:
                rules = await self._rules(grant.cluster_role)
                if any(_allows(rule, verb, resource) for rule in rules):
                    return True
        return False

    async def _rules(self, role: str) -> list[Json]:
        until, rules = self._roles.get(role, (0, []))
        if time.monotonic() >= until:
            rules = (await self._api.get(CLUSTER_ROLES.path(name=role), seconds=10) or {}).get("rules") or []
            if rules:
                self._roles[role] = time.monotonic() + _ROLE_SECONDS, rules
        return rules


def _allows(rule: Json, verb: str, resource: str) -> bool:
    plural, group = resources.split(resource)
    asked = {"verbs": verb, "apiGroups": group, "resources": plural}
    return not rule.get("resourceNames") and all({"*", word} & {*rule.get(key, ())} for key, word in asked.items())


async def _may(caller: Api, verb: str, resource: str, namespace: str) -> bool:
    return await is_allowed(caller, resource_attributes(verb, resource, namespace), seconds=10)
