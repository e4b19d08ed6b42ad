"""Which namespaces one read covers, and what it means when one of them cannot be read.

`Reads` makes a `View` for each merged list, and for each watch that the proxy answers itself.

    viewer    the operator's ServiceAccount
    served    a namespace of the scope, or with shards of this Pod's share
    covered   a served namespace, or the viewer's own namespace if the read goes under the viewer's token
    way       how the read is answered: "tagged", "merged" or "where allowed", as `rights` explains
    grant     a RoleBinding that nsgate makes for the viewer in each of the scope's namespaces
    synced    a served namespace of which the client has all that it is to see
"""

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
from nsgate.proxy.view.upstream import Probe, Upstream, may_be_one_namespace_only

STILL_TAGGING = "its objects are still being tagged"
_MAX_PROBED = 3  # how many namespaces are asked for the present version, before the proxy asks under its own token


class Access(Enum):
    """What a 403 from a namespace means."""

    REQUIRED = auto()  # the client may have seen objects there, so leaving them out would be a lie
    AWAITED = auto()  # the namespace has joined, and is not in the view until it has its grant
    OPTIONAL = auto()  # the viewer is not meant to have a right there, so the namespace counts as empty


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
        """The scope as the config has it now, or as it last was if the config has dropped it."""
        self._scope = self.scopes.by_name.get(self._scope.name, self._scope)
        return self._scope

    @property
    def stage(self) -> int:
        """This kind's place in the order in which a joining namespace is shown. 0 means that it is sent at once."""
        return stage_of(self.scope, self.read.resource)

    @property
    def is_read_as_proxy(self) -> bool:
        return is_read_as_proxy(self.way, self.upstream.kind)

    def namespaces(self) -> list[str]:
        """Returns the covered namespaces in the API server's order, which is that of storage keys: NAMESPACE/NAME."""
        covered = filter(self.covers, {*self.client.served, self.client.own_namespace})
        return sorted(covered, key=lambda name: name + "/")

    def covers(self, namespace: str) -> bool:
        """Whether this read includes a namespace. The proxy's own token is used only for served namespaces."""
        if namespace in self.client.served:
            return True
        return namespace == self.client.own_namespace and not self.is_read_as_proxy

    def is_granted_in(self, namespace: str) -> bool:
        """Whether the right to this read in a namespace comes from the scope, and not from the viewer's own Role."""
        return namespace in self.client.served and self.way != "where allowed"

    def is_tagged_in(self, namespace: str) -> bool:
        """Whether the namespace's objects have all the tags that this read needs."""
        return self.way != "tagged" or bool(self.scopes.backfilled(self.scope.name).get(namespace))

    def must_not_vanish(self, namespace: str) -> bool:
        """Whether a namespace has left but still exists, and the operator would take this kind's objects for deleted.

        That applies to the kinds under `drain.objects`, and to a custom kind that the config does not list but that
        would belong under `drain.objects`.
        """
        scope = self.scope
        has_left = namespace not in self.scopes.served(scope.name) and self.scopes.members.get(namespace) is not None
        if not has_left:
            return False
        resource = self.read.resource
        return resource in scope.drain_objects or scope.is_unlisted_custom_kind(resource)

    def access(self, namespace: str, *, had_objects: bool) -> Access:
        """Returns what a 403 from a namespace means. `had_objects` says whether the client has objects from there."""
        client = self.client
        if namespace not in client.served:
            keeps_own = namespace == client.own_namespace and not client.own_namespace_has_left
            return Access.REQUIRED if had_objects and keeps_own else Access.OPTIONAL
        if self.is_read_as_proxy:
            return Access.REQUIRED
        was_granted = self.way == "merged" and self.scopes.was_granted(client.id.scope, namespace)
        found = self.scopes.members.get(namespace)
        if not found or found.terminating:  # the namespace's RoleBindings are being deleted, and only grants stay
            return Access.REQUIRED if was_granted and self._has_grant() else Access.OPTIONAL
        if had_objects or was_granted:
            return Access.REQUIRED
        return Access.AWAITED if self.way == "merged" else Access.OPTIONAL

    def is_required(self, namespace: str) -> bool:
        """Whether a 403 from the namespace fails a list on any proxy, even one that has sent the client nothing."""
        return self.access(namespace, had_objects=False) is Access.REQUIRED

    def synced_with(self, read: Iterable[str]) -> set[str]:
        """Returns the namespaces that are synced once the client has been sent those in `read`.

        Those are the namespaces in `read` that have their tags, and the served namespaces in which a 403 counts as
        empty.
        """
        synced = set(filter(self.is_tagged_in, read))
        unread = self.client.served - synced
        optional = {name for name in unread if self.access(name, had_objects=False) is Access.OPTIONAL}
        return synced | optional

    async def probe(self) -> Probe:
        """Asks the API server for its present version. Raises any error that concerns more than one namespace."""
        for namespace in self.namespaces()[:_MAX_PROBED]:
            try:
                return await self.upstream.probe(namespace)
            except ApiError as error:
                if not may_be_one_namespace_only(error):
                    raise
        page = await self.own_api.page(NAMESPACES.path(), {"limit": 1}, METADATA_LIST)
        return Probe(page.version, [])

    def _has_grant(self) -> bool:
        """Whether the scope has a grant for this viewer's account."""
        return any(account_username(grant.service_account) == self.client.id.username for grant in self.scope.grants)
