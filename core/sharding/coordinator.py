"""One gate at work: it assigns namespaces to the live replicas, and stores its claims on them."""

import asyncio
import math
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import Signal, Supervisor, together, with_timeout
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.kinds import built_in
from nsgate.core.kube.lease_times import RETRY
from nsgate.core.kube.selector import Labels
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.canaries import Canary
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, assign, pod_of
from nsgate.core.sharding.claims import ClaimMap
from nsgate.core.sharding.handover import Gate
from nsgate.core.sharding.records import GateRecord, Liveness, live_replicas
from nsgate.core.sharding.reports import ShardReports

LINGER_SECONDS = 2.0  # for a write that nobody waits for any more to land, or be dropped
_TICK_SECONDS = 0.25
_PAUSE_SECONDS = 0.02


class ShardCoordinator(ABC):
    """`home` is the namespace of the Pods. `moved` is sent a replica and a namespace that it gains or loses."""

    def __init__(self, process: Process, name: str, served: ServedNamespaces, home: str) -> None:
        self.moved: Signal[str, str] = Signal()
        self.renewed: Signal[[]] = Signal()
        self.ready = asyncio.Event()  # the first claims are stored
        self.gate = Gate(uuid.uuid4().hex[:12])
        self.replicas: list[str] = []
        self.failure: Problem | None = None
        self._process, self._served, self._home, self._name = process, served, home, name
        self._map = ClaimMap(process.api, process.system_ns, name)
        self._reports = ShardReports(process.api, name)
        self._pods: Store[Labels] = Store(lambda obj: obj["metadata"].get("labels") or {})
        self._pod_watch: Supervisor[None] = Supervisor(self._watch_pods)
        self._wanted: dict[str, str] | None = None
        self._assigned_to: list[str] = []
        self._busy: Counter[str] = Counter()
        self._wake, self._log = asyncio.Event(), LogOnce()
        self._written, self._stopping = -math.inf, False
        self._map.changed.connect(self._wake.set)
        self._pods.settled.connect(self.review)

    @abstractmethod
    def namespaces(self) -> Iterable[str]: ...

    @abstractmethod
    def canaries(self) -> Sequence[Canary]: ...

    @abstractmethod
    def liveness(self) -> dict[str, Liveness]: ...

    def problems(self) -> list[str]:
        return []

    def claimable(self, assigned: dict[str, str]) -> dict[str, str]:
        return assigned

    def review(self, *_: object) -> None:
        """Something that the assignment rests on has changed."""
        self._wanted = None
        self._wake.set()

    @contextmanager
    def writing(self, namespace: str) -> Iterator[None]:
        """Keeps a namespace from moving on."""
        self._busy[namespace] += 1
        try:
            yield
        except asyncio.CancelledError:
            self.keep_busy(namespace)
            raise
        finally:
            self._done(namespace)

    def keep_busy(self, namespace: str) -> None:
        """For a write whose outcome is not known."""
        self._busy[namespace] += 1
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self._done, namespace)

    def _done(self, namespace: str) -> None:
        self._busy[namespace] -= 1
        if not self._busy[namespace]:
            del self._busy[namespace]
            if namespace in self.gate.closing:
                self._wake.set()

    async def run(self) -> None:
        members = self._served.members
        with (
            self._served.moved.connected(self.review),
            members.reviewed.connected(self.review),
            members.namespaces.updated.connected(lambda *_: self.review() if self.canaries() else None),
        ):
            await together(self._map.run(), self._pod_watch.run(), self._reports.run(), self._keep())

    async def sign_off(self) -> None:
        """After `run`. What is still being written stays claimed, until the others give this gate up."""
        self._stopping, self.gate.until = True, -math.inf
        self.review()
        with suppress(Problem, TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS + 1):
                while self.gate.name in self._map.stored.records:
                    with suppress(Conflict):
                        await self._step()
                        if not self.gate.held:
                            break
                    await self._wait()

    async def _watch_pods(self, _: None) -> None:
        await Watcher(
            self._process.api, Target(built_in("v1", "Pod"), self._home, metadata_only=True), self._pods
        ).run()

    async def _keep(self) -> None:
        await self._map.ready.wait()
        await self._served.members.ready.wait()
        if self.canaries():  # or it would be given namespaces before it can tell which to claim
            self._pod_watch.set(None, True)
            with suppress(TimeoutError):
                await with_timeout(self._pods.ready.wait(), RETRY)
        self.replicas = self._assigned_to = live_replicas(self._map.stored.records.values())
        while True:
            try:
                await self._step()
                self.failure = None
                self._log.forget()
            except Conflict:
                await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS))
                continue
            except Problem as error:
                self.failure = error
                self.gate.forget_heartbeats()
                self._log.say(f"cannot write ConfigMap {self._name}: {error}")
                await asyncio.sleep(1)
            await self._wait()

    async def _wait(self) -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        while not self._wake.is_set() and time.monotonic() < self._written + RETRY:
            if self.liveness() != self._map.stored.records.get(self.gate.name, GateRecord()).replicas:
                break
            with suppress(TimeoutError):
                await with_timeout(self._wake.wait(), _TICK_SECONDS)

    async def _step(self) -> None:
        self._wake.clear()
        gate, base, began, signs = self.gate, self._map.stored, time.monotonic(), self.liveness()
        wanted = self._assign({**base.records, gate.name: GateRecord(signs)})
        claims = {name: each.claims for name, each in base.records.items()}
        self._announce(gate.close(claims, wanted, self._busy))
        ours = gate.propose(claims, wanted)
        waiting = {name: replica for name, replica in wanted.items() if ours.get(name) != replica}
        blind = [f"cannot read the Pods of canaries: {self._pods.failure}"] * bool(self._pods.failure)
        record = GateRecord(signs, ours, waiting, blind + self.problems(), self._stopping)
        stopped = [name for name, stored in base.records.items() if stored.stopped]
        silent = gate.silent(base.data.beats, stopped, began)
        is_stored = record == base.records.get(gate.name) and not gate.is_opening
        if silent or not is_stored or began >= self._written + RETRY:
            kept = None if self._stopping and not (signs or ours) else record
            await self._map.swap(base, {**dict.fromkeys(silent), gate.name: kept})
            self._written = began
            if not self._stopping:
                self._announce(opened := gate.confirm(began))
                self._reports.count(len(opened))
                self.renewed.send()
                self.ready.set()
        self._reports.measure(self.replicas, gate.held, len(waiting.keys() | gate.closing))

    def _assign(self, records: dict[str, GateRecord]) -> dict[str, str]:
        if self._stopping:
            return {}
        before, self.replicas, canaries = self._assigned_to, live_replicas(records.values()), self.canaries()
        self._pod_watch.set(None, bool(canaries))
        if canaries and not self._pods.ready.is_set():  # a canary must not pass for one of the rest
            stored = self._map.stored.records.values()
            return self.claimable({name: it for each in stored for name, it in each.claims.items()})
        if self._wanted is None or before != self.replicas:
            found = self._served.members.get
            namespaces = {
                name: it.labels if (it := found(name)) else {} for name in (*self.namespaces(), CLUSTER_SCOPED)
            }
            pods = {name: self._pods.get(self._home, pod_of(name)) or {} for name in self.replicas}
            assigned = assign(namespaces, pods, canaries)
            if self.gate.name == min(name for name, each in records.items() if not each.stopped):
                self._reports.tell(self._map.stored.meta, before, self.replicas, assigned)
            self._wanted, self._assigned_to = self.claimable(assigned), self.replicas
        return self._wanted

    def _announce(self, moves: dict[str, str]) -> None:
        for namespace, replica in moves.items() if not self._stopping else ():
            self.moved.send(replica, namespace)
