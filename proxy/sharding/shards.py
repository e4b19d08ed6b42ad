"""The shards of an operator's ServiceAccount (a viewer): which namespaces each replica is shown, and may write in.

`ShardCoordinator` agrees with the other proxies on which replica holds which namespace. This module tells the
coordinator which replicas are alive, and turns its decisions into what the views show and what `forward.writes`
refuses. docs/internals/shard-handover.md has the protocol.

    replica   one Pod of the viewer, named "POD_NAME/POD_UID"
    home      the operator's own namespace
    unit      what is assigned to one replica: a namespace, or CLUSTER_SCOPED, which includes the home
    share     the namespaces that one replica is shown
    gate      this proxy's record of the units in which it lets a replica write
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
_FORGOTTEN_SECONDS = 60.0  # from a replica's last sign of life until the replica is forgotten
_TIDY_SECONDS = 1  # between two rounds of `_keep_tidying`
_DELETE_SECONDS = 1  # for the API server to delete one Lease

ShareChanged = Callable[[ClientId, str], None]
"""A listener that is called with a replica, and a namespace that the replica has gained or lost."""


class ViewerShards(ShardCoordinator):
    """The shards of the ServiceAccount `account`, which is written NAMESPACE/NAME.

    The operator's own namespace is not shared out by itself. It goes with the cluster-scoped objects, to one replica.
    """

    def __init__(
        self, process: Process, served: ServedNamespaces, scope: str, account: str, share_changed: ShareChanged
    ) -> None:
        home = account.partition("/")[0]
        super().__init__(process, install.viewer_shards(scope, account), served, home)
        self.writes: set[asyncio.Task[Any]] = set()  # the replicas' writes that are in flight
        self._scope = scope
        self._username = install.account_username(account)
        self._share_changed = share_changed
        self._presences: defaultdict[str, Presence] = defaultdict(Presence)
        self._shares: dict[str, set[str]] = {}  # by the uid of a replica's Pod

    def presence(self, replica: str) -> Presence:
        """Returns a replica's signs of life, and starts a record of them if the replica is new."""
        return self._presences[replica]

    def share(self, pod_uid: str) -> Set[str]:
        """Returns the namespaces that a replica is shown."""
        return self._shares.get(pod_uid, frozenset())

    def unit(self, namespace: str) -> str:
        """Returns the name under which a namespace is assigned to a replica."""
        return CLUSTER_SCOPED if namespace == self._home else namespace

    def is_shared(self, namespace: str) -> bool:
        """Whether a namespace is shared out among the replicas: the scope serves it, or a replica still holds it."""
        if namespace == self._home:
            return False
        return namespace in self._served.of(self._scope) or namespace in self.gate.held

    def elects_in(self, namespace: str) -> bool:
        """Whether a Lease in this namespace is taken to be for leader election, and not for a tenant's own use."""
        return namespace == "kube-system" or not self.is_shared(namespace)

    @property
    def last_lease_ends_at(self) -> float:
        """The time until which any replica may believe that it leads."""
        return max((presence.last_lease_ends_at for presence in self._presences.values()), default=0)

    def refusal(self, replica: str, namespace: str) -> str | None:
        """Returns why the replica must not write in the namespace now, or None if the replica may."""
        unit = self.unit(namespace)
        if self.gate.admits(unit, replica, time.monotonic()):
            return None
        holder = self.gate.held.get(unit)
        if not holder:
            return "that is in no replica's share now"
        if holder != replica:
            return f"that is the share of replica {pod_of(holder)}"
        if unit in self.gate.closing:
            return "it is moving to another replica"
        return "the proxy has not been able to renew its claim on the share"

    async def admit_early(self, replica: str) -> None:
        """Counts a starting replica as present, and waits a moment until some replica holds the cluster-scoped objects.

        Some operators write such objects, or in their own namespace, before they lead or watch. If only other replicas
        are alive, this method does nothing.
        """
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

    # The methods that `ShardCoordinator` calls or lets a subclass extend

    def namespaces(self) -> Iterable[str]:
        return self._served.of(self._scope) - {self._home}

    def canaries(self) -> Sequence[Canary]:
        scope = self._process.sources.config.by_name.get(self._scope)
        viewer = scope.sharded.get(self._username) if scope else None
        return viewer.canaries if viewer else ()

    def liveness(self) -> dict[str, Liveness]:
        return {replica: presence.liveness() for replica, presence in self._presences.items()}

    async def run(self) -> None:
        """Keeps the shards up to date until it is cancelled, and then gives up this proxy's claims."""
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
        """Updates a replica's share. A namespace is in the share while the replica holds it and the scope serves it."""
        namespace = self._home if unit == CLUSTER_SCOPED else unit
        pod_uid = replica.partition("/")[2]
        is_held = self.gate.held.get(self.unit(namespace)) == replica
        is_shown = is_held and namespace in self._served.of(self._scope)
        was_shown = namespace in self.share(pod_uid)
        if is_shown == was_shown:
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
        """Cancels the writes in flight if this proxy's claims have run out, and cleans up after dead replicas."""
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            if time.monotonic() > self.gate.until:  # the other proxies will soon take this one for dead
                for write in self.writes:
                    write.cancel()
            self._learn_from_other_proxies()
            for replica, presence in list(self._presences.items()):
                # While the shards' ConfigMap cannot be written, this proxy cannot tell who is dead.
                may_be_alive = presence.watches or replica in self.replicas or self.failure
                if may_be_alive:
                    presence.alive_at = time.monotonic()
                elif time.monotonic() > presence.alive_at + _DEAD_SECONDS:
                    await self._clean_up_after(replica, presence)

    def _learn_from_other_proxies(self) -> None:
        """Copies a replica's Leases, and whether it elects, from the other proxies' records, which may vanish."""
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
                await with_timeout(self._process.api.delete(path, uid), _DELETE_SECONDS)
            except (Problem, TimeoutError) as error:
                cause = str(error) or "the API server did not answer in time"
                self._log.say(f"cannot delete the Lease of {pod_of(replica)}: {cause}", "leases")
            else:
                if presence.leases.get(path) == uid:  # the replica may have made a new Lease meanwhile
                    del presence.leases[path]
        last_sign_at = max(presence.alive_at, presence.heard_at)
        if time.monotonic() > last_sign_at + _FORGOTTEN_SECONDS and not presence.watches:
            del self._presences[replica]
