"""The replicas of each sharded viewer: which are alive, and what each is shown and may write in."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal, Supervisor, together, wakings, with_timeout
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import lease_times
from nsgate.core.kube.kinds import LEASES
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model import install
from nsgate.core.model.canaries import Canary
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.model.scope import Viewer
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, pod_of
from nsgate.core.sharding.coordinator import ShardCoordinator
from nsgate.core.sharding.records import Liveness

log = logging.getLogger("nsgate")

_ABSENT_SECONDS = 2.5  # with no watch and no renewal; client-go renews every 2 s
_DEAD_SECONDS = 5.0  # from then until its Lease is deleted
_FORGOTTEN_SECONDS = 60.0


@dataclass
class Life:
    """What this proxy has seen of one replica."""

    watches: int = 0
    heard: float = 0  # when it last renewed its Lease, or closed a watch
    elects: bool = False
    leads_until: dict[str, float] = field(default_factory=dict)  # for each of its Leases
    needed: float = field(default_factory=time.monotonic)  # when it was last alive, or watching
    leases: dict[str, str] = field(default_factory=dict)  # path to uid

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.watches += 1
        try:
            yield
        finally:
            self.watches, self.heard = self.watches - 1, time.monotonic()

    def note_lease(self, stored: Json) -> None:
        """Records a Lease that the replica has just written."""
        now, spec, path = time.monotonic(), stored["spec"], LEASES.path(*key_of(stored))
        seconds = spec.get("leaseDurationSeconds", lease_times.DURATION) if spec.get("holderIdentity") else 0
        self.leads_until[path], self.leases[path] = now + seconds, stored["metadata"]["uid"]
        self.heard = self.needed = now

    def liveness(self) -> Liveness:
        now = time.monotonic()
        present = bool(self.watches) or now < self.heard + _ABSENT_SECONDS
        return Liveness(present, self.elects, now < max(self.leads_until.values(), default=0), dict(self.leases))


class ViewerShards(ShardCoordinator):
    """The viewer's own namespace goes with the cluster-scoped objects. `shown` is sent a Pod's uid and a namespace."""

    def __init__(self, process: Process, served: ServedNamespaces, scope: str, account: str) -> None:
        super().__init__(process, install.viewer_shards(scope, account), served, account.partition("/")[0])
        self.shown: Signal[str, str] = Signal()
        self._scope, self._username = scope, install.account_username(account)
        self._lives: dict[str, Life] = {}
        self._shares: dict[str, set[str]] = {}
        self.writes: set[asyncio.Task[Any]] = set()  # in flight
        self.moved.connect(self._show)

    def life(self, replica: str) -> Life:
        if replica not in self._lives:
            self._lives[replica] = Life()
        return self._lives[replica]

    def share(self, pod: str) -> Set[str]:
        return self._shares.get(pod, frozenset())

    def unit(self, namespace: str) -> str:
        return CLUSTER_SCOPED if namespace == self._home else namespace

    def elects_in(self, namespace: str) -> bool:
        """Whether a Lease there is for leader election, and not an object of a member's."""
        return namespace == "kube-system" or not self.is_shared(namespace)

    @property
    def led_until(self) -> float:
        return max((until for life in self._lives.values() for until in life.leads_until.values()), default=0)

    def is_shared(self, namespace: str) -> bool:
        """Whether it is among those that are shared out."""
        return namespace != self._home and (namespace in self._served.of(self._scope) or namespace in self.gate.held)

    def refusal(self, replica: str, namespace: str) -> str | None:
        """Why the replica must not write in the namespace now, or None if it may."""
        if self.gate.admits(unit := self.unit(namespace), replica, time.monotonic()):
            return None
        if (holder := self.gate.held.get(unit)) == replica:
            return "it is moving to another replica" if unit in self.gate.closing else "the proxy is out of touch"
        return f"that is the share of replica {pod_of(holder)}" if holder else "that is in no replica's share now"

    def namespaces(self) -> Iterable[str]:
        return self._served.of(self._scope) - {self._home}

    def canaries(self) -> Sequence[Canary]:
        scope = self._process.sources.config.by_name.get(self._scope)
        return viewer.canaries if scope and (viewer := scope.sharded.get(self._username)) else ()

    def liveness(self) -> dict[str, Liveness]:
        return {replica: life.liveness() for replica, life in self._lives.items()}

    async def admit_early(self, replica: str) -> None:
        """Counts a replica as alive that writes outside the members before it leads or watches, as some do at start."""
        if self.replicas and replica not in self.replicas:
            return
        self.life(replica).heard = time.monotonic()
        self.review()
        renewed = asyncio.Event()
        with self.renewed.connected(renewed.set), suppress(TimeoutError):
            async with asyncio.timeout(_ABSENT_SECONDS):
                async for _ in wakings(renewed):
                    if CLUSTER_SCOPED in self.gate.held:
                        break

    async def run(self) -> None:
        try:
            with self._served.moved.connected(lambda _, namespace: self._show_again(namespace)):
                await together(super().run(), self._tend())
        except asyncio.CancelledError:
            await self.sign_off()
            raise

    def _show_again(self, namespace: str) -> None:
        if holder := self.gate.held.get(self.unit(namespace)):
            self._show(holder, namespace)

    def _show(self, replica: str, namespace: str) -> None:
        namespace, pod = namespace or self._home, replica.partition("/")[2]
        due = self.gate.held.get(self.unit(namespace)) == replica and namespace in self._served.of(self._scope)
        if due != (namespace in self.share(pod)):
            (share := self._shares.setdefault(pod, set())).symmetric_difference_update([namespace])
            if not share:
                del self._shares[pod]
            self.shown.send(pod, namespace)

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(1)
            for write in self.writes if time.monotonic() > self.gate.until else ():
                write.cancel()  # the other gates will soon take this one for dead
            for replica, signs in (
                each for record in self._map.stored.records.values() for each in record.replicas.items()
            ):
                if signs.leases and replica not in self._lives:  # the proxy that knows this may go
                    self.life(replica).leases.update(signs.leases)
                if replica in self._lives:
                    self._lives[replica].elects |= signs.elects
            for replica, life in list(self._lives.items()):
                if life.watches or replica in self.replicas or self.failure:
                    life.needed = time.monotonic()
                elif time.monotonic() > life.needed + _DEAD_SECONDS:
                    await self._delete_leases(replica, life)

    async def _delete_leases(self, replica: str, life: Life) -> None:
        for path, uid in list(life.leases.items()):
            try:
                await with_timeout(self._process.api.delete(path, uid), 1)
            except (Problem, TimeoutError) as error:
                cause = str(error) or "the API server did not answer in time"
                self._log.say(f"cannot delete the Lease of {pod_of(replica)}: {cause}", "leases")
            else:
                if life.leases.get(path) == uid:
                    del life.leases[path]
        if time.monotonic() > max(life.needed, life.heard) + _FORGOTTEN_SECONDS and not life.watches:
            del self._lives[replica]


class ShardedViewers:
    """Follows the config. `shown` is sent a replica, and a namespace that it gains or loses."""

    def __init__(self, process: Process, served: ServedNamespaces) -> None:
        self.shown: Signal[ClientId, str] = Signal()
        self._process, self._served = process, served
        self._shards: dict[tuple[str, str], ViewerShards] = {}
        self._modes: dict[tuple[str, str], bool] = {}
        self._switched: dict[tuple[str, str], float] = {}
        self._running: Supervisor[ViewerShards] = Supervisor(ViewerShards.run)
        process.sources.changed.connect(self._configure)
        if process.sources.ready.is_set():
            self._configure()

    def of(self, client: ClientId) -> ViewerShards | None:
        return self._shards.get((client.scope, client.username))

    def served(self, client: ClientId) -> Set[str]:
        shards = self.of(client)
        return shards.share(client.pod) if shards else self._served.of(client.scope)

    def is_switching(self, client: ClientId) -> bool:
        """Until replicas that all led have lost their Lease, or every proxy knows that they all may."""
        return time.monotonic() < self._switched.get((client.scope, client.username), 0)

    async def run(self) -> None:
        await self._running.run()

    def _configure(self) -> None:
        scopes = self._process.sources.config.scopes
        viewers = {
            (it.name, install.account_username(each.service_account)): each
            for it in scopes
            for each in it.given_viewers
        }
        before, self._modes = self._modes, {key: each.sharded for key, each in viewers.items()}
        for key in (key for key, sharded in self._modes.items() if before.get(key, sharded) != sharded):
            self._switched[key] = max(
                time.monotonic() + lease_times.DURATION, self._shards[key].led_until if before[key] else 0
            )
        self._shards = {key: self._shards.get(key) or self._new(*key, it) for key, it in viewers.items() if it.sharded}
        self._running.want(self._shards.values())

    def _new(self, scope: str, username: str, viewer: Viewer) -> ViewerShards:
        shards = ViewerShards(self._process, self._served, scope, viewer.service_account)
        shards.shown.connect(lambda pod, namespace: self.shown.send(ClientId(scope, username, pod), namespace))
        return shards
