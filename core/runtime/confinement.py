"""Checks whether an operator's ServiceAccount has regained cluster-wide rights that `nsgate adopt` took away.

Those are reading in every namespace, and the rights that lead out of the scope (routes). They come back when someone
applies the operator's original manifests again. The keeper checks this for a metric, and `nsgate status` reports the
details.
"""

from dataclasses import dataclass

from nsgate.core.kube.client.api import Api
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.access import is_allowed, resource_attributes

_MAX_KINDS = 10  # a role comes back with all its rules, so a few of its kinds are enough to show it
# These verbs are not checked, to save requests. A role that gives them is assumed to give a route's other verbs too.
_UNASKED_VERBS = ("list", "watch", "delete", "deletecollection")


@dataclass(frozen=True)
class Regained:
    """The namespaced kinds that an account can read everywhere, and the closed routes that are open to it."""

    kinds: list[str]
    routes: list[routes.Route]

    def __bool__(self) -> bool:
        return bool(self.kinds or self.routes)


async def may_everywhere(api: Api, account: str, verb: str, resource: str) -> bool:
    """Whether a ServiceAccount may use a verb on every object of a resource, in every namespace."""
    return await is_allowed(api, resource_attributes(verb, resource), account)


async def may_read_everywhere(api: Api, account: str, resource: str) -> bool:
    """Whether a ServiceAccount may list or get a resource in every namespace."""
    return await may_everywhere(api, account, "list", resource) or await may_everywhere(api, account, "get", resource)


async def regained(api: Api, scope: Scope, adoption: Adoption, account: str) -> Regained:
    """Asks the API server whether `account` has any of the rights that the adoption took away."""
    # Optional kinds are skipped: one may be cluster-scoped, or readable by everyone on this platform.
    required = [resource.name for resource in scope.resources if not resource.optional]
    asked = sorted({"secrets", *required[:_MAX_KINDS]})
    kinds = [kind for kind in asked if await may_read_everywhere(api, account, kind)]
    reopened = [route for route in adoption.closed_routes if await _is_open(api, account, route)]
    return Regained(kinds, reopened)


async def _is_open(api: Api, account: str, route: routes.Route) -> bool:
    """Whether the account has a right that opens the route in spite of nsgate's admission policies."""
    for resource in route.resources:
        for verb in routes.unheld_verbs(route, resource):
            if verb not in _UNASKED_VERBS and await may_everywhere(api, account, verb, resource):
                return True
    return False
