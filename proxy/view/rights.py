"""Deciding in which way the proxy answers a cluster-wide read. `Reads` asks for lists, watches and `can-i`.

    as the caller    the request goes to the API server unchanged, and succeeds or fails by the caller's own rights
    tagged           the proxy reads under its own token, with the scope's label (its tag) as a selector
    merged           the proxy reads each served namespace under the caller's token, and every one must be readable
    where allowed    the same, but a namespace that answers 403 counts as empty

Namespace objects are merged too, but under the proxy's token. A *grant* is a ClusterRole that nsgate binds to the
operator's ServiceAccount (the *viewer*) in each of the scope's namespaces.
"""

import asyncio
from typing import Literal

from cachetools import TLRUCache, TTLCache

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import CLUSTER_ROLES, NAMESPACES, Kind
from nsgate.core.model.install import account_username
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.access import is_allowed, resource_attributes
from nsgate.proxy.clients import Client

Way = Literal["as the caller", "tagged", "merged", "where allowed"]

_ROLE_SECONDS = 10  # how long a ClusterRole's rules are remembered
_REQUEST_SECONDS = 10
_MAX_REMEMBERED = 4096
_REVIEWS_AT_ONCE = 8
_REVIEWS_PER_SECOND = 50  # on average, for a client that keeps asking for a kind that it may read nowhere


def is_read_as_proxy(way: Way, kind: Kind) -> bool:
    """Whether the API server is asked under the proxy's own token, and not the caller's."""
    return way == "tagged" or kind == NAMESPACES


class Rights:
    """Finds the way of a read from the scope's config and grants, and from access reviews of the caller."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._role_rules: TTLCache[str, list[Json]] = TTLCache(_MAX_REMEMBERED, _ROLE_SECONDS)
        # By client, verb and resource: the reads that are allowed in no served namespace. Each value is the seconds
        # for which that answer is remembered.
        self._refused: TLRUCache[tuple[ClientId, str, str], float] = TLRUCache(
            _MAX_REMEMBERED, lambda _question, seconds, now: now + seconds
        )

    async def way(self, scope: Scope, client: Client, caller: Api, verb: str, resource: str) -> Way:
        """Returns the way for a namespaced resource, or for Namespaces. `caller` has the caller's token."""
        if resource in scope.tagged:
            return "tagged"
        username = client.id.username
        is_listed = resource in scope.namespaced
        must_be_scoped = is_listed or username in scope.sharded  # even if the caller may read the whole cluster
        if not must_be_scoped and await _may(caller, verb, resource, ""):
            return "as the caller"
        if resource == NAMESPACES.resource or await self._is_granted(scope, username, verb, resource):
            return "merged"
        if is_listed and not client.served:  # there is no served namespace to ask about yet
            return "merged"
        if await self._may_anywhere(client, caller, verb, resource):
            return "merged" if is_listed else "where allowed"
        return "as the caller"

    async def _may_anywhere(self, client: Client, caller: Api, verb: str, resource: str) -> bool:
        """Whether the caller may read the resource in its own namespace, or in at least one served namespace."""
        question = client.id, verb, resource
        if await _may(caller, verb, resource, client.own_namespace):
            return True
        if question in self._refused:
            return False
        namespaces = sorted(client.served)
        for start in range(0, len(namespaces), _REVIEWS_AT_ONCE):
            batch = namespaces[start : start + _REVIEWS_AT_ONCE]
            answers = await asyncio.gather(*(_may(caller, verb, resource, namespace) for namespace in batch))
            if any(answers):
                return True
        self._refused[question] = len(namespaces) / _REVIEWS_PER_SECOND
        return False

    async def _is_granted(self, scope: Scope, username: str, verb: str, resource: str) -> bool:
        """Whether the ClusterRole of one of the viewer's grants allows the read."""
        for grant in scope.grants:
            if account_username(grant.service_account) == username:
                rules = await self._rules(grant.cluster_role)
                if any(_allows(rule, verb, resource) for rule in rules):
                    return True
        return False

    async def _rules(self, role: str) -> list[Json]:
        """Returns a ClusterRole's rules, which are empty if the role does not exist."""
        if rules := self._role_rules.get(role):
            return rules
        cluster_role = await self._api.get(CLUSTER_ROLES.path(name=role), seconds=_REQUEST_SECONDS) or {}
        found: list[Json] = cluster_role.get("rules") or []
        self._role_rules[role] = found  # with no rules, the role is read again the next time
        return found


def _allows(rule: Json, verb: str, resource: str) -> bool:
    """Whether an RBAC rule allows a verb on all objects of a resource."""
    plural, group = resources.split(resource)
    if rule.get("resourceNames"):
        return False
    for key, wanted in (("verbs", verb), ("apiGroups", group), ("resources", plural)):
        listed = rule.get(key, ())
        if wanted not in listed and "*" not in listed:
            return False
    return True


async def _may(caller: Api, verb: str, resource: str, namespace: str) -> bool:
    """Asks the API server whether the caller may do this in a namespace, or with "" in the whole cluster."""
    return await is_allowed(caller, resource_attributes(verb, resource, namespace), seconds=_REQUEST_SECONDS)
