"""Refusing an operator's writes in a namespace that it has seen only in part (a fence), until that fence lifts.

`forward.writes` asks `Fence` before it sends a write on, and a merged watch calls `close` before a namespace vanishes.
The rules are in `FenceState`, of which each client, that is each operator Pod, has its own as `client.fence`. This
module adds what needs the outside: the other proxies, the API server and timers.

A fence has *lifted* when writes in the namespace pass again. If it had refused a write, the namespace is then *shown
anew*: the watches send its objects again as MODIFIED, because the operator may have given up.
"""

import asyncio
import time

from nsgate.core.model.names import DNS_LABEL
from nsgate.core.model.scope import Scope
from nsgate.proxy.clients import Client, Clients
from nsgate.proxy.fence.freshness import Freshness
from nsgate.proxy.fence.peers import Peers
from nsgate.proxy.fence.watch import WatchState
from nsgate.proxy.requests import WriteTarget
from nsgate.proxy.scopes import Scopes
from nsgate.proxy.view.encoding import metadata_of

_TICK_SECONDS = 0.5
_CONFIRM_SECONDS = 3.5  # a proxy that is alive writes its next report within this time
_CONFIRM_POLL_SECONDS = 0.05
_NOTICE_SECONDS = 0.3  # for the other proxies to read this proxy's report
_FETCH_SECONDS = 10  # for the API server to return one Namespace


class Fence:
    """Judges the writes of all this proxy's clients."""

    def __init__(self, scopes: Scopes, clients: Clients, peers: Peers) -> None:
        self._scopes = scopes
        self._clients = clients
        self._peers = peers

    def refusal(self, client: Client, target: WriteTarget) -> str | None:
        """Returns why a write must not pass now, or None if the write may pass."""
        namespace = target.namespace
        if namespace not in client.served:
            is_leaving = client.fence.is_watching and self._scopes.is_leaving(client.id.scope, namespace)
            return "it is leaving the scope" if is_leaving else None
        reason = client.fence.refusal(namespace) or self._lost_track(client)
        if reason:
            # A deletion need not be repeated: most are of children whose parent the operator has yet to be shown.
            client.troubles.write_refused(target.resource, namespace, must_be_repeated=not target.is_deletion)
        return reason

    async def refusal_of_create(self, client: Client, target: WriteTarget, body: bytes, sent_at: float) -> str | None:
        """Returns why a create must not pass, if it may repeat a create whose answer was lost. See `freshness`.

        A create that names its object always passes here, as the API server refuses a second object of that name.
        """
        freshness = client.fence.freshness(target.resource, sent_at)
        if freshness is Freshness.FRESH or metadata_of(body).name:
            return None
        while freshness is Freshness.UNCONFIRMED and time.monotonic() < sent_at + _CONFIRM_SECONDS:
            await asyncio.sleep(_CONFIRM_POLL_SECONDS)
            freshness = client.fence.freshness(target.resource, sent_at)
        if freshness is Freshness.FRESH:
            return None
        client.troubles.write_refused(target.resource, target.namespace, must_be_repeated=False)
        return f"your watch of {target.resource} was cut off, so an object with a generated name could be made twice"

    async def is_joining(self, scope: Scope, client: Client, namespace: str) -> bool:
        """Whether a namespace has opted in although this proxy does not serve it to the client.

        The keeper or another proxy may know of the opt-in first, so the API server is asked for the namespace's labels.
        """
        if namespace in client.served or not client.fence.is_watching or not DNS_LABEL.fullmatch(namespace):
            return False
        members = self._scopes.members
        live = await members.fetch(namespace, _FETCH_SECONDS)
        return live is not None and members.judge(scope, namespace, live.labels)

    async def close(self, client: Client, watch: WatchState, namespace: str) -> None:
        """Fences a namespace that is leaving, and gives the other proxies time to learn of that.

        On return the watch may let the namespace's objects vanish. This proxy then refuses the client's writes there,
        and so do the others, unless this proxy's report could not be written in time.
        """
        client.fence.lost(watch, namespace)
        self._scopes.note_leaving(client.id.scope, namespace)
        await self._peers.flush()
        await asyncio.sleep(_NOTICE_SECONDS)

    def note_forbidden(self, client: Client, what: str) -> None:
        """Records a request for which the client lacked the right, for `nsgate status`."""
        self._peers.note_forbidden(client, what)

    async def run(self) -> None:
        """Keeps forgetting the watches and clients that are gone, and showing anew where a fence has lifted."""
        await self._scopes.members.ready.wait()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for client in self._clients:
                client.fence.tick()
                if not self._lost_track(client):
                    self._show_lifted(client)
            self._clients.forget_silent()

    def _show_lifted(self, client: Client) -> None:
        """Tells the client's watches on all proxies to show anew each namespace whose fence has just lifted."""
        for namespace in client.troubles.take_lifted(client.fence.has_shown_all):
            client.show_anew.send(namespace)
            self._peers.note_lifted(client, namespace)

    def _lost_track(self, client: Client) -> str | None:
        """Returns why this proxy cannot judge the client's writes, or None if it can.

        A proxy that is cut off from the API server still knows what it has sent itself, but not what the other proxies
        have sent.
        """
        failure = self._scopes.members.namespaces.failure or self._peers.failure
        if failure and client.fence.is_watching and client.fence.rests_on_peers:
            return f"the proxy has lost track of changes ({failure})"
        return None
