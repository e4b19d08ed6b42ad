"""Which namespaces one read covers, and what it means when one of them cannot be read."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from nsgate.core.kube.client.api import METADATA_LIST, Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.model.install import account_username
from nsgate.core.model.scope import Scope
from nsgate.proxy.clients import Client
from nsgate.proxy.requests import Read
from nsgate.proxy.scopes import Scopes
from nsgate.proxy.view.joining import stage_of
from nsgate.proxy.view.rights import Way, is_read_as_proxy
from nsgate.proxy.view.upstream import Probe, Upstream, stays_local

STILL_TAGGING = "its objects are still being tagged"
_PROBED = 3  # namespaces that are tried for the present version


class Access(Enum):
    """What a 403 from a namespace means."""

    REQUIRED = auto()  # the client may have seen objects there, so leaving them out would be a lie
    AWAITED = auto()  # the namespace has joined, and is not in the view until it has its grant
    OPTIONAL = auto()  # the viewer has no right there, and is not meant to: it counts as empty


@dataclass
class View:
    """One list or watch of one client, with all that is needed to answer it. `own_api` has the proxy's token."""

    read: Read
    client: Client
    scopes: Scopes
    way: Way
    upstream: Upstream
    own_api: Api

    def __post_init__(self) -> None:
        self._scope = self.scopes.by_name[self.client.id.scope]

    @property
    def scope(self) -> Scope:
        """The scope as it is now, or as it last was."""
        self._scope = self.scopes.by_name.get(self._scope.name, self._scope)
        return self._scope

    @property
    def stage(self) -> int:
        return stage_of(self.scope, self.read.resource)

    @property
    def is_read_as_proxy(self) -> bool:
        return is_read_as_proxy(self.way, self.upstream.kind)

    def namespaces(self) -> list[str]:
        """In the API server's order."""
        covered = filter(self.covers, {*self.client.served, self.client.own_namespace})
        return sorted(covered, key=lambda name: name + "/")

    def covers(self, namespace: str) -> bool:
        return namespace in self.client.served or (namespace == self.client.own_namespace and not self.is_read_as_proxy)

    def is_granted_in(self, namespace: str) -> bool:
        """Whether the scope is what gives the right to this read there, and not a Role of the viewer's own."""
        return namespace in self.client.served and self.way != "where allowed"

    def is_tagged_in(self, namespace: str) -> bool:
        """Whether the namespace's objects have all the tags that this read needs."""
        return self.way != "tagged" or bool(self.scopes.backfilled(self.scope.name).get(namespace))

    def must_not_vanish(self, namespace: str) -> bool:
        """Whether objects of this kind that still live in a namespace that has left would be taken for deleted."""
        scope = self.scope
        has_left = namespace not in self.scopes.served(scope.name) and self.scopes.members.get(namespace) is not None
        return has_left and (
            self.read.resource in scope.drain_objects or scope.is_unlisted_custom_kind(self.read.resource)
        )

    def access(self, namespace: str, *, had_objects: bool) -> Access:
        client = self.client
        if namespace not in client.served:
            keeps_own = namespace == client.own_namespace and not client.own_namespace_has_left
            return Access.REQUIRED if had_objects and keeps_own else Access.OPTIONAL
        if self.is_read_as_proxy:
            return Access.REQUIRED
        was_granted = self.way == "merged" and self.scopes.was_granted(client.id.scope, namespace)
        found = self.scopes.members.get(namespace)
        if not found or found.terminating:  # its RoleBindings are being deleted, and only grants outlast that
            return Access.REQUIRED if was_granted and self._has_grant() else Access.OPTIONAL
        if had_objects or was_granted:
            return Access.REQUIRED
        return Access.AWAITED if self.way == "merged" else Access.OPTIONAL

    def is_required(self, namespace: str) -> bool:
        """Whether every proxy fails a list rather than leave the namespace out."""
        return self.access(namespace, had_objects=False) is Access.REQUIRED

    def synced_with(self, read: Iterable[str]) -> set[str]:
        """The served namespaces of which the client has all that it is to see, once it has `read`."""
        synced = set(filter(self.is_tagged_in, read))
        unread = self.client.served - synced
        return synced | {name for name in unread if self.access(name, had_objects=False) is Access.OPTIONAL}

    async def probe(self) -> Probe:
        """Asks for the present version. Raises if the API server refuses the request as such."""
        for namespace in self.namespaces()[:_PROBED]:
            try:
                return await self.upstream.probe(namespace)
            except ApiError as error:
                if not stays_local(error):
                    raise
        page = await self.own_api.page(NAMESPACES.path(), {"limit": 1}, METADATA_LIST)
        return Probe(page.version, [])

    def _has_grant(self) -> bool:
        return any(account_username(grant.service_account) == self.client.id.username for grant in self.scope.grants)
