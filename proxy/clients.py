"""What the proxy remembers of each operator Pod, which it calls a client.

A *viewer* is an operator's ServiceAccount, and each Pod of a viewer is one client. The router looks up the `Client` for
each of a viewer's requests. The lists and watches in `view` record there what they have sent, and by that record the
*fence* refuses the Pod's writes in a namespace that the Pod has seen only in part.

A client is *served* the namespaces of its scope, or with shards only its own share of them. To *show a namespace anew*
is to send its objects again as MODIFIED, so that the operator repeats the writes that the fence has refused.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from weakref import WeakValueDictionary

from nsgate.core.base.tasks import Signal, with_timeout
from nsgate.core.kube.watch.store import version_number
from nsgate.core.model.proxy_reports import ClientId, ResumePoint, resource_of
from nsgate.proxy.fence.state import FenceState
from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.troubles import Troubles
from nsgate.proxy.fence.watch import WatchState
from nsgate.proxy.scopes import Scopes
from nsgate.proxy.sharding.viewers import ShardedViewers
from nsgate.proxy.view.order import OwnWrites
from nsgate.proxy.view.resume import Positions

TIMINGS = Timings()
_SILENT_SECONDS = 600  # a client that has not been heard for this long may be forgotten
_MAX_SILENT = 8  # for how many silent Pods of one viewer the watches are remembered


class Client:
    """One Pod of a viewer, with its fence, its troubles, its recent writes, and where its merged watches can resume.

    The Pod's open watches listen to three signals, each of which is sent a namespace:

    - `moved`: the namespace has joined or left what this Pod is served.
    - `retagged`: the keeper has begun or ended changing the tags in the namespace.
    - `show_anew`: the namespace's fence has lifted after refusing a write.
    """

    def __init__(
        self,
        client_id: ClientId,
        served: Callable[[], Set[str]],
        fence_changed: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.moved: Signal[str] = Signal()
        self.retagged: Signal[str] = Signal()
        self.show_anew: Signal[str] = Signal()
        self.id = client_id
        self.own_namespace = client_id.username.split(":")[2]  # of system:serviceaccount:NAMESPACE:NAME
        self.own_namespace_has_left = False  # the Pod was served its own namespace, and no longer is
        self.open_requests = 0
        self.fence = FenceState(clock, served, self._note_fence_change, TIMINGS, names_pod=bool(client_id.pod))
        self.troubles = Troubles(clock)
        self.positions = Positions(clock, names_pod=bool(client_id.pod))
        self.own_writes = OwnWrites()
        self._served = served
        self._fence_changed = fence_changed
        # By namespace, the event that `wait_for_change` waits on. An entry goes when its last waiter does.
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    @property
    def served(self) -> Set[str]:
        return self._served()

    def note_move(self, namespace: str) -> None:
        """Tells the fence, the troubles and the open watches that a namespace has joined or left what is served."""
        if namespace == self.own_namespace:
            self.own_namespace_has_left = namespace not in self.served
        self.fence.moved(namespace)
        self.troubles.moved(namespace)
        self.moved.send(namespace)

    def resume_points(self) -> list[ResumePoint]:
        """Returns what another proxy needs to go on with this Pod's merged watches, once they have ended here.

        Each point also names the Pod's own writes whose events the watch has not sent yet.
        """
        points = []
        for point in self.positions.resume_points():
            writes = self.own_writes.newest_versions(resource_of(point.key))
            if writes is None:  # A write is unanswered. An event could overtake it, so the Pod must list again.
                continue
            for namespace, (sent_version, _) in point.cursors.items():
                if writes.get(namespace, 0) > version_number(sent_version):
                    point.unsent_writes[namespace] = writes[namespace]
            points.append(point)
        return points

    def take_over(self, point: ResumePoint) -> None:
        """Records where a watch ended on a proxy that has stopped, so that the Pod can resume the watch here."""
        self.positions.take_over(point)
        for namespace, version in point.unsent_writes.items():
            self.own_writes.note_elsewhere(resource_of(point.key), namespace, version)

    async def wait_for_change(self, namespace: str, seconds: float) -> None:
        """Waits until this Pod's fence changes in the namespace, as when a watch syncs it, for `seconds` at most."""
        change = self._changes.setdefault(namespace, asyncio.Event())
        with suppress(TimeoutError):
            await with_timeout(change.wait(), seconds)

    async def wait_for_turn(self, watch: WatchState, namespace: str, longest: float) -> None:
        """Waits until a watch of a kind that is shown last may send a joining namespace, for `longest` seconds at most.

        The fence is told that the watch has deferred the namespace, so that writes there need not wait for this watch.
        """
        self.fence.deferred(watch, namespace)
        with suppress(TimeoutError):
            async with asyncio.timeout(longest):
                while namespace in self.served:
                    seconds = self.fence.seconds_until_turn(watch, namespace)
                    if not seconds:
                        break
                    await self.wait_for_change(namespace, min(seconds, longest))

    def _note_fence_change(self, namespace: str) -> None:
        """Reports a change of the fence, and ends each `wait_for_change` for the namespace. "" means all namespaces."""
        self._fence_changed()
        namespaces = [namespace] if namespace else list(self._changes)
        for name in namespaces:
            if change := self._changes.pop(name, None):
                change.set()


class Clients:
    """Holds every client of this proxy, and tells each client of the changes in its scope.

    `fence_changed` is set whenever the fence of any client has changed. `Peers` then reports to the other proxies.
    """

    def __init__(self, scopes: Scopes, sharded: ShardedViewers) -> None:
        self.fence_changed = asyncio.Event()
        self._scopes = scopes
        self._sharded = sharded
        self._clients: dict[ClientId, Client] = {}
        scopes.moved.connect(self._note_move)
        scopes.retagged.connect(self._note_retagging)
        sharded.share_changed.connect(self._note_share)

    def __iter__(self) -> Iterator[Client]:
        return iter(list(self._clients.values()))

    def find(self, client_id: ClientId) -> Client | None:
        return self._clients.get(client_id)

    def get(self, client_id: ClientId) -> Client:
        """Returns the client with this id, and creates the client if it is new."""
        if client_id not in self._clients:
            client = Client(client_id, lambda: self._sharded.served(client_id), self.fence_changed.set)
            self._clients[client_id] = client
        return self._clients[client_id]

    def forget_silent(self) -> None:
        """Forgets the clients with no open request that have long been silent, or that are no longer viewers.

        Nothing tells the proxy that a Pod is gone, and a silent Pod that had watches may come back with its caches. So
        of each viewer's silent Pods with watches, the few that were heard last are kept.
        """
        with_watches: defaultdict[str, list[Client]] = defaultdict(list)
        for client in self:
            client.positions.expire()
            is_viewer = self._scopes.is_viewer(client.id)
            was_heard_lately = time.monotonic() < client.fence.contact.heard_at + _SILENT_SECONDS
            if client.open_requests or (is_viewer and was_heard_lately):
                continue
            if is_viewer and client.fence.is_watching:
                client.positions.shrink()
                with_watches[client.id.viewer].append(client)
            else:
                del self._clients[client.id]
        for clients in with_watches.values():
            clients.sort(key=lambda client: (client.fence.contact.heard_at, client.id))
            for client in clients[:-_MAX_SILENT]:
                del self._clients[client.id]

    def _note_move(self, scope: str, namespace: str) -> None:
        for client in self:
            if client.id.scope == scope:
                client.note_move(namespace)

    def _note_retagging(self, scope: str, namespace: str) -> None:
        for client in self:
            if client.id.scope == scope:
                client.fence.retagged(namespace, self._scopes.by_name[scope].tagged)
                client.retagged.send(namespace)

    def _note_share(self, client_id: ClientId, namespace: str) -> None:
        if client := self.find(client_id):
            client.note_move(namespace)
