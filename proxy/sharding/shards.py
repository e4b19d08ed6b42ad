"""The shards of one viewer: which namespaces each of its replicas is shown, and may write in.

`ShardCoordinator` agrees with the other proxies on who holds which namespace. This module tells it which replicas are
alive, and turns its decisions into views and refusals. A replica is named "POD_NAME/POD_UID".
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from typing import Any

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import together, wakings, with_timeout
from nsgate.core.model import install
from nsgate.core.model.canaries import Canary
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, pod_of
from nsgate.core.sharding.coordinator import ShardCoordinator
from nsgate.core.sharding.records import Liveness
from nsgate.proxy.sharding.presence import ABSENT_SECONDS, Presence

_DEAD_SECONDS = 5.0  # from when a replica was last alive until its Leases are deleted
_FORGOTTEN_SECONDS = 60.0

ShareChanged = Callable[[ClientId, str], None]
"""Is called with a replica, and a namespace that the replica has gained or lost."""


class ViewerShards(ShardCoordinator):
    """The shards of the ServiceAccount `account`, which is written NAMESPACE/NAME.

    The operator's own namespace is not shared out by itself. It goes with the cluster-scoped objects, to one replica.
    """

    def __init__(
        self, process: Process, served: ServedNamespaces, scope: str, account: str, share_changed: ShareChanged
    ) -> None:
        super().__init__(process, install.viewer_shards(scope, account), served, account.partition("/")[0])
        self.writes: set[asyncio.Task[Any]] = set()  # those that are in flight
        self._scope, self._username = scope, install.account_username(account)
        self._share_changed = share_changed
        self._presences: defaultdict[str, Presence] = defaultdict(Presence)
        self._shares: dict[str, set[str]] = {}  # by the uid of a replica's Pod

    def presence(self, replica: str) -> Presence:
        return self._presences[replica]

    def share(self, pod_uid: str) -> Set[str]:
        """The namespaces that a replica is shown."""
        return self._shares.get(pod_uid, frozenset())

    def unit(self, namespace: str) -> str:
        """The name under which a namespace is assigned to a replica."""
        return CLUSTER_SCOPED if namespace == self._home else namespace

    def is_shared(self, namespace: str) -> bool:
        """Whether a namespace is among those that are shared out."""
        return namespace != self._home and (namespace in self._served.of(self._scope) or namespace in self.gate.held)

    def elects_in(self, namespace: str) -> bool:
        """Whether a Lease in this namespace is for leader election, and not an object of a member's."""
        return namespace == "kube-system" or not self.is_shared(namespace)

    @property
    def last_lease_ends_at(self) -> float:
        """Until when any replica may believe that it leads."""
        return max((presence.last_lease_ends_at for presence in self._presences.values()), default=0)

    def refusal(self, replica: str, namespace: str) -> str | None:
        """Why the replica must not write in the namespace now, or None if it may."""
        unit = self.unit(namespace)
        if self.gate.admits(unit, replica, time.monotonic()):
            return None
        holder = self.gate.held.get(unit)
        if not holder:
            return "that is in no replica's share now"
        if holder != replica:
            return f"that is the share of replica {pod_of(holder)}"
        return "it is moving to another replica" if unit in self.gate.closing else "the proxy is out of touch"

    async def admit_early(self, replica: str) -> None:
        """Counts a replica as alive that writes outside the members before it leads or watches, as some do at start."""
        if self.replicas and replica not in self.replicas:
            return
        self.presence(replica).heard_at = time.monotonic()
        self.review()
        renewed = asyncio.Event()
        with self.renewed.connected(renewed.set), suppress(TimeoutError):
            async with asyncio.timeout(ABSENT_SECONDS):
                async for _ in wakings(renewed):
                    if CLUSTER_SCOPED in self.gate.held:
                        break

    # What the coordinator asks

    def namespaces(self) -> Iterable[str]:
        return self._served.of(self._scope) - {self._home}

    def canaries(self) -> Sequence[Canary]:
        scope = self._process.sources.config.by_name.get(self._scope)
        viewer = scope.sharded.get(self._username) if scope else None
        return viewer.canaries if viewer else ()

    def liveness(self) -> dict[str, Liveness]:
        return {replica: presence.liveness() for replica, presence in self._presences.items()}

    async def run(self) -> None:
        try:
            with self._served.moved.connected(self._note_join_or_leave):
                await together(super().run(), self._keep_tidying())
        except asyncio.CancelledError:
            await self.sign_off()
            raise

    def _note_join_or_leave(self, _scope: str, namespace: str) -> None:
        if holder := self.gate.held.get(self.unit(namespace)):
            self.note_move(holder, namespace)

    def note_move(self, replica: str, unit: str) -> None:
        """Shows a namespace to a replica while the replica holds it and the scope serves it."""
        namespace = self._home if unit == CLUSTER_SCOPED else unit
        pod_uid = replica.partition("/")[2]
        is_held = self.gate.held.get(self.unit(namespace)) == replica
        is_shown = is_held and namespace in self._served.of(self._scope)
        if is_shown == (namespace in self.share(pod_uid)):
            return
        share = self._shares.setdefault(pod_uid, set())
        if is_shown:
            share.add(namespace)
        else:
            share.remove(namespace)
        if not share:
            del self._shares[pod_uid]
        self._share_changed(ClientId(self._scope, self._username, pod_uid), namespace)

    async def _keep_tidying(self) -> None:
        while True:
            await asyncio.sleep(1)
            if time.monotonic() > self.gate.until:  # the other proxies will soon take this one for dead
                for write in self.writes:
                    write.cancel()
            self._learn_from_other_proxies()
            for replica, presence in list(self._presences.items()):
                if presence.watches or replica in self.replicas or self.failure:
                    presence.alive_at = time.monotonic()
                elif time.monotonic() > presence.alive_at + _DEAD_SECONDS:
                    await self._clean_up_after(replica, presence)

    def _learn_from_other_proxies(self) -> None:
        """Copies what only another proxy knows of a replica, as that proxy may go."""
        for record in self._map.stored.records.values():
            for replica, liveness in record.replicas.items():
                if liveness.leases and replica not in self._presences:
                    self.presence(replica).leases.update(liveness.leases)
                if replica in self._presences:
                    self.presence(replica).elects |= liveness.elects

    async def _clean_up_after(self, replica: str, presence: Presence) -> None:
        """Deletes a dead replica's Leases, and later forgets the replica."""
        for path, uid in list(presence.leases.items()):
            try:
                await with_timeout(self._process.api.delete(path, uid), 1)
            except (Problem, TimeoutError) as error:
                cause = str(error) or "the API server did not answer in time"
                self._log.say(f"cannot delete the Lease of {pod_of(replica)}: {cause}", "leases")
            else:
                if presence.leases.get(path) == uid:
                    del presence.leases[path]
        last_sign_at = max(presence.alive_at, presence.heard_at)
        if time.monotonic() > last_sign_at + _FORGOTTEN_SECONDS and not presence.watches:
            del self._presences[replica]
