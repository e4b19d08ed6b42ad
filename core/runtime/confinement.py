"""Asking the API server whether an adopted account has cluster-wide rights that its adoption took away."""

from dataclasses import dataclass

from nsgate.core.kube.client.api import Api
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.access import is_allowed, resource_attributes

_MAX_KINDS = 10  # a role comes back whole, so a few of its kinds show it
_UNASKED_VERBS = ("list", "watch", "delete", "deletecollection")  # of a route, these come with its other verbs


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
    return await may_everywhere(api, account, "list", resource) or await may_everywhere(api, account, "get", resource)


async def regained(api: Api, scope: Scope, adoption: Adoption, account: str) -> Regained:
    # An optional kind may be cluster-scoped after all, or one that the platform lets everyone read.
    certain = [resource.name for resource in scope.resources if not resource.optional]
    asked = sorted({"secrets", *certain[:_MAX_KINDS]})
    kinds = [kind for kind in asked if await may_read_everywhere(api, account, kind)]
    reopened = [route for route in adoption.closed_routes if await _is_open(api, account, route)]
    return Regained(kinds, reopened)


async def _is_open(api: Api, account: str, route: routes.Route) -> bool:
    for resource in route.resources:
        for verb in routes.unheld_verbs(route, resource):
            if verb not in _UNASKED_VERBS and await may_everywhere(api, account, verb, resource):
                return True
    return False
