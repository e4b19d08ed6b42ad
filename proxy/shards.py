"""The replicas of each sharded viewer: which are alive, and what each is shown and may write in."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal, Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import lease
from nsgate.core.kube.kinds import LEASES
from nsgate.core.kube.store import key_of
from nsgate.core.model import config, install
from nsgate.core.model.shards import CLUSTER_SCOPED, Canary, Signs, pod_of
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.runtime.shards import Shards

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
    leads_until: float = 0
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
        """It has written that."""
        now, spec = time.monotonic(), stored.get("spec") or {}
        self.leads_until = now + (spec.get("leaseDurationSeconds", lease.DURATION) if spec.get("holderIdentity") else 0)
        self.heard = self.needed = now
        if stored["kind"] == LEASES.kind:
            self.leases[LEASES.path(*key_of(stored))] = stored["metadata"]["uid"]


class ViewerShards(Shards):
    """The viewer's own namespace goes with the cluster-scoped objects. `shown` is sent a Pod's uid and a namespace."""

    def __init__(self, process: Process, served: ServedNamespaces, scope: str, account: str) -> None:
        super().__init__(process, install.viewer_shards(scope, account), served, account.partition("/")[0])
        self.shown: Signal[str, str] = Signal()
        self._scope, self._username = scope, install.account_username(account)
        self._lives: dict[str, Life] = {}
        self._shares: dict[str, set[str]] = {}
        self._backfilled: Set[str] | None = None
        self.moved.connect(self._show)

    def life(self, replica: str) -> Life:
        if replica not in self._lives:
            self._lives[replica] = Life()
        return self._lives[replica]

    def share(self, pod: str) -> Set[str]:
        return self._shares.get(pod, frozenset())

    def unit(self, namespace: str) -> str:
        return CLUSTER_SCOPED if namespace == self._home else namespace

    def is_shared(self, namespace: str) -> bool:
        """Whether it is among those that are shared out."""
        return namespace != self._home and (namespace in self._served.of(self._scope) or namespace in self.gate.held)

    def objection(self, replica: str, namespace: str) -> str | None:
        if self.gate.admits(unit := self.unit(namespace), replica, time.monotonic()):
            return None
        if (holder := self.gate.held.get(unit)) == replica:
            return "it is moving to another replica" if unit in self.gate.closing else "the proxy is out of touch"
        return f"that is the share of replica {pod_of(holder)}" if holder else "that is in no replica's share now"

    def namespaces(self) -> Iterable[str]:
        return filter(self._is_due, self._served.of(self._scope) - {self._home})

    def canaries(self) -> Sequence[Canary]:
        scope = self._process.sources.config.by_name.get(self._scope)
        return viewer.canaries if scope and (viewer := scope.sharded.get(self._username)) else ()

    def signs(self) -> dict[str, Signs]:
        now, lives = time.monotonic(), self._lives.items()
        return {
            replica: Signs(
                bool(life.watches) or now < life.heard + _ABSENT_SECONDS, life.elects, now < life.leads_until
            )
            for replica, life in lives
        }

    async def run(self) -> None:
        sources = self._process.sources
        try:
            with (
                self._served.moved.connected(
                    lambda scope, name: self._show_again(name) if scope == self._scope else None
                ),
                sources.status_changed.connected(self._note_backfills),
                sources.changed.connected(self._note_backfills),
            ):
                self._note_backfills()
                await together(super().run(), self._bury())
        finally:
            await self.sign_off()

    def _is_due(self, namespace: str) -> bool:
        return namespace in self._served.of(self._scope) and (self._backfilled is None or namespace in self._backfilled)

    def _note_backfills(self) -> None:
        """A namespace with tagged kinds is whole only once they all have their tags."""
        sources, before = self._process.sources, self._backfilled
        scope = sources.config.by_name.get(self._scope)
        done = sources.status.backfilled(scope).items() if scope and scope.tagged else None
        self._backfilled = None if done is None else {name for name, version in done if version}
        if self._backfilled != before:
            self.review()
            changed = (
                self._served.of(self._scope)
                if before is None or self._backfilled is None
                else before ^ self._backfilled
            )
            for namespace in list(changed):
                self._show_again(namespace)

    def _show_again(self, namespace: str) -> None:
        if holder := self.gate.held.get(self.unit(namespace)):
            self._show(holder, namespace)

    def _show(self, replica: str, namespace: str) -> None:
        namespace, pod = namespace or self._home, replica.partition("/")[2]
        due = self.gate.held.get(self.unit(namespace)) == replica and self._is_due(namespace)
        if due != (namespace in self.share(pod)):
            (share := self._shares.setdefault(pod, set())).symmetric_difference_update([namespace])
            if not share:
                del self._shares[pod]
            self.shown.send(pod, namespace)

    async def _bury(self) -> None:
        while True:
            await asyncio.sleep(1)
            for replica, life in list(self._lives.items()):
                now, records = time.monotonic(), self._map.stored.records.values()
                signs = [each.replicas[replica] for each in records if replica in each.replicas]
                life.elects |= any(each.elects for each in signs)  # the proxy that saw it may go
                if life.watches or replica in self.replicas or self.failure:
                    life.needed = now
                for path, uid in list(life.leases.items()) if now > life.needed + _DEAD_SECONDS else ():
                    try:
                        await self._process.api.delete(path, uid)
                        if life.leases.get(path) == uid:
                            del life.leases[path]
                    except Problem as error:
                        self._log.say(f"cannot delete the Lease of {pod_of(replica)}: {error}", "burying")
                if time.monotonic() > max(life.needed, life.heard) + _FORGOTTEN_SECONDS and not life.watches:
                    del self._lives[replica]


class ShardedViewers:
    """Follows the config. `shown` is sent the name of a `Viewer`, and a namespace that it gains or loses."""

    def __init__(self, process: Process, served: ServedNamespaces) -> None:
        self.shown: Signal[str, str] = Signal()
        self._process, self._served = process, served
        self._shards: dict[tuple[str, str], ViewerShards] = {}
        self._modes: dict[tuple[str, str], bool] = {}
        self._switched: dict[tuple[str, str], float] = {}
        self._running: Supervisor[ViewerShards] = Supervisor(ViewerShards.run)
        process.sources.changed.connect(self._configure)
        if process.sources.ready.is_set():
            self._configure()

    def of(self, scope: str, username: str) -> ViewerShards | None:
        return self._shards.get((scope, username))

    def served(self, scope: str, username: str, pod: str) -> Set[str]:
        return shards.share(pod) if (shards := self._shards.get((scope, username))) else self._served.of(scope)

    def is_switching(self, scope: str, username: str) -> bool:
        """Until replicas that all led have lost their Lease, or every proxy knows that they all may."""
        return time.monotonic() < self._switched.get((scope, username), 0)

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
            self._switched[key] = time.monotonic() + lease.DURATION
        self._shards = {key: self._shards.get(key) or self._new(*key, it) for key, it in viewers.items() if it.sharded}
        self._running.want(self._shards.values())

    def _new(self, scope: str, username: str, viewer: config.Viewer) -> ViewerShards:
        shards = ViewerShards(self._process, self._served, scope, viewer.service_account)
        shards.shown.connect(lambda pod, namespace: self.shown.send(f"{scope} {username} {pod}", namespace))
        return shards
