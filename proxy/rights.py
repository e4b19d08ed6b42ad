"""Which cluster-wide reads a viewer gets from the proxy. Lists, watches and `kubectl auth can-i` all ask here."""

import time
from itertools import islice
from typing import Literal

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.api import Api
from nsgate.core.kube.kinds import CLUSTER_ROLES, NAMESPACES, built_in
from nsgate.core.model.config import Scope
from nsgate.core.model.install import account_username
from nsgate.proxy.viewers import Viewer

ACCESS_REVIEWS = built_in("authorization.k8s.io/v1", "SelfSubjectAccessReview")
# "merged" is due in every served namespace, so a refusal there is a hole. "where allowed" is not.
Way = Literal["as the caller", "tagged", "merged", "where allowed"]

_ROLE_SECONDS = 10
_SAMPLE = 3  # members that are asked about a kind that no grant covers


class Rights:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._roles: dict[str, tuple[float, list[Json]]] = {}

    async def way(self, scope: Scope, viewer: Viewer, caller: Api, verb: str, resource: str) -> Way:
        """For a resource that is namespaced, or for Namespaces."""
        if resource in scope.tagged:
            return "tagged"
        listed = resource in scope.namespaced
        if not listed and viewer.username not in scope.sharded and await _may(caller, verb, resource, ""):
            return "as the caller"
        if resource == NAMESPACES.resource or await self._is_granted(scope, viewer.username, verb, resource):
            return "merged"
        if listed and not viewer.served:
            return "merged"
        for namespace in [viewer.namespace, *islice(viewer.served, _SAMPLE)]:
            if await _may(caller, verb, resource, namespace):
                return "merged" if listed else "where allowed"
        return "as the caller"

    async def _is_granted(self, scope: Scope, username: str, verb: str, resource: str) -> bool:
        plural, group = resources.split(resource)
        asked = {"verbs": verb, "apiGroups": group, "resources": plural}
        roles = (each.cluster_role for each in scope.grants if account_username(each.service_account) == username)
        return any(
            not rule.get("resourceNames") and all({"*", word} & {*rule.get(key, ())} for key, word in asked.items())
            for rule in [rule for role in roles for rule in await self._rules(role)]
        )

    async def _rules(self, role: str) -> list[Json]:
        until, rules = self._roles.get(role, (0, []))
        if time.monotonic() >= until:
            rules = (await self._api.get(CLUSTER_ROLES.path(name=role), seconds=10) or {}).get("rules") or []
            if rules:
                self._roles[role] = time.monotonic() + _ROLE_SECONDS, rules
        return rules


async def _may(caller: Api, verb: str, resource: str, namespace: str) -> bool:
    plural, group = resources.split(resource)
    spec = {"resourceAttributes": {"verb": verb, "group": group, "resource": plural, "namespace": namespace}}
    review = await caller.call("POST", ACCESS_REVIEWS.path(), body={"spec": spec}, seconds=10)
    return bool(review["status"]["allowed"])
