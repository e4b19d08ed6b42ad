"""The loop that runs one gate: it assigns namespaces to the live replicas, and keeps its claims on them stored.

A gate is a process that decides which replica of an operator may write in a namespace, and a claim is its stored note
of that decision. The rules are in `assignment` and `handover`, and this module adds the I/O and the timing.
`ShardCoordinator` has two subclasses: one in the proxy for a sharded operator, and one in `leadership` for a replica of
the controller or the decorator.
"""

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
from nsgate.core.kube.kinds import PODS
from nsgate.core.kube.lease_times import RETRY
from nsgate.core.kube.selector import Labels
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.canaries import Canary
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, assign, pod_of
from nsgate.core.sharding.claims import ClaimMap, Stored
from nsgate.core.sharding.handover import Gate
from nsgate.core.sharding.records import GateRecord, Liveness, live_replicas
from nsgate.core.sharding.reports import ShardReports

_ABANDONED_WRITE_SECONDS = 2.0  # for a write that nobody waits for any more to land, or to be dropped
_LIVENESS_POLL_SECONDS = 0.25
_PAUSE_SECONDS = 0.02  # between two rounds, so that a burst of changes makes one write
_FAILURE_PAUSE_SECONDS = 1


class ShardCoordinator(ABC):
    """Runs one gate. `name` is the name of the shards' ConfigMap, and `home` is the namespace of the replicas' Pods."""

    def __init__(self, process: Process, name: str, served: ServedNamespaces, home: str) -> None:
        self.renewed: Signal[[]] = Signal()  # sent each time that the claims have been stored
        self.ready = asyncio.Event()  # the first claims are stored
        self.gate = Gate(uuid.uuid4().hex[:12])
        self.replicas: list[str] = []  # those that are alive
        self.failure: Problem | None = None  # why the ConfigMap cannot be written

        self._process = process
        self._name = name
        self._served = served
        self._home = home
        self._wake = asyncio.Event()
        self._log = LogOnce()
        self._map = ClaimMap(process.api, process.system_ns, name, on_change=self._wake.set)
        self._reports = ShardReports(process.api, name)

        # The Pods' labels are watched only while there are canaries. The supervisor has one task, with the key None.
        self._pods: Store[Labels] = Store(lambda obj: obj["metadata"].get("labels") or {})
        self._pods.settled.connect(self.review)
        self._pod_watch: Supervisor[None] = Supervisor(self._watch_pods)

        self._wanted: dict[str, str] | None = None  # the claims by the last assignment; None if that is out of date
        self._assigned_to: list[str] = []  # the replicas that the last assignment was made for
        self._writes_in_flight: Counter[str] = Counter()  # by namespace
        self._stored_at = -math.inf
        self._stopping = False

    @abstractmethod
    def namespaces(self) -> Iterable[str]:
        """The namespaces to share out."""

    @abstractmethod
    def canaries(self) -> Sequence[Canary]:
        """The config's canaries. A canary assigns certain namespaces to the Pods with certain labels."""

    @abstractmethod
    def liveness(self) -> dict[str, Liveness]:
        """What this gate itself knows about each replica."""

    @abstractmethod
    def note_move(self, replica: str, namespace: str) -> None:
        """Called when a replica has gained or lost a namespace at this gate. `gate.held` says which of the two."""

    def problems(self) -> list[str]:
        """Problems to put into this gate's record, for `nsgate status`."""
        return []

    def claimable(self, assigned: dict[str, str]) -> dict[str, str]:
        """The part of an assignment that this gate claims. By default, that is all of it."""
        return assigned

    def review(self, *_: object) -> None:
        """Marks the assignment as out of date, so that the next round computes it again."""
        self._wanted = None
        self._wake.set()

    @contextmanager
    def writing(self, namespace: str) -> Iterator[None]:
        """Keeps a namespace from moving to another replica while a write is in flight."""
        self._writes_in_flight[namespace] += 1
        try:
            yield
        except asyncio.CancelledError:
            self.keep_busy(namespace)
            raise
        finally:
            self._end_write(namespace)

    def keep_busy(self, namespace: str) -> None:
        """Keeps a namespace from moving for a little longer, after a write whose outcome is not known."""
        self._writes_in_flight[namespace] += 1
        asyncio.get_running_loop().call_later(_ABANDONED_WRITE_SECONDS, self._end_write, namespace)

    def _end_write(self, namespace: str) -> None:
        self._writes_in_flight[namespace] -= 1
        if not self._writes_in_flight[namespace]:
            del self._writes_in_flight[namespace]
            if namespace in self.gate.closing:
                self._wake.set()

    async def run(self) -> None:
        """Keeps this gate's claims right and stored, until cancelled."""
        members = self._served.members
        with (
            self._served.moved.connected(self.review),
            members.reviewed.connected(self.review),
            members.namespaces.updated.connected(self._note_namespace_change),
        ):
            await together(self._map.run(), self._pod_watch.run(), self._reports.run(), self._keep_claims())

    async def sign_off(self) -> None:
        """Gives up this gate's claims, after `run` has ended.

        A namespace that is still being written in stays claimed, until the other gates consider this gate dead.
        """
        self._stopping = True
        self.gate.until = -math.inf  # admits no more writes
        self.review()
        with suppress(Problem, TimeoutError):
            async with asyncio.timeout(_ABANDONED_WRITE_SECONDS + 1):
                while self.gate.name in self._map.stored.records:
                    with suppress(Conflict):
                        await self._step()
                        if not self.gate.held:
                            break
                    await self._wait_for_next_round()

    def _note_namespace_change(self, *_: str) -> None:
        if self.canaries():  # only canaries make the assignment depend on a namespace's labels
            self.review()

    async def _watch_pods(self, _: None) -> None:
        target = Target(PODS, self._home, metadata_only=True)
        await Watcher(self._process.api, target, self._pods).run()

    async def _keep_claims(self) -> None:
        await self._map.ready.wait()
        await self._served.members.ready.wait()
        if self.canaries():
            # Wait for the Pods' labels before announcing any replica. Otherwise the other gates would assign it
            # namespaces that this gate cannot claim yet.
            self._pod_watch.set(None, wanted=True)
            with suppress(TimeoutError):
                await with_timeout(self._pods.ready.wait(), RETRY)
        self.replicas = live_replicas(self._map.stored.records.values())
        self._assigned_to = self.replicas
        while True:
            try:
                await self._step()
                self.failure = None
                self._log.forget()
            except Conflict:  # another gate wrote first
                await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS))
                continue
            except Problem as error:
                self.failure = error
                self.gate.forget_heartbeats()
                self._log.say(f"cannot write ConfigMap {self._name}: {error}")
                await asyncio.sleep(_FAILURE_PAUSE_SECONDS)
            await self._wait_for_next_round()

    async def _wait_for_next_round(self) -> None:
        """Returns once something has changed, or the claims must be renewed."""
        await asyncio.sleep(_PAUSE_SECONDS)
        while not self._wake.is_set() and time.monotonic() < self._stored_at + RETRY:
            # Liveness changes with the mere passing of time, so it is polled.
            own_record = self._map.stored.records.get(self.gate.name, GateRecord())
            if self.liveness() != own_record.replicas:
                return
            with suppress(TimeoutError):
                await with_timeout(self._wake.wait(), _LIVENESS_POLL_SECONDS)

    async def _step(self) -> None:
        """Runs one round of the handover. Raises Conflict if another gate has written the ConfigMap meanwhile."""
        self._wake.clear()
        base = self._map.stored
        began = time.monotonic()
        liveness = self.liveness()
        wanted = self._wanted_claims({**base.records, self.gate.name: GateRecord(liveness)})

        stored_claims = {gate: record.claims for gate, record in base.records.items()}
        freed = self.gate.close(stored_claims, wanted, self._writes_in_flight)
        self._announce(freed)
        claims = self.gate.propose(stored_claims, wanted)
        waiting = {namespace: replica for namespace, replica in wanted.items() if claims.get(namespace) != replica}
        own_record = GateRecord(liveness, claims, waiting, self._all_problems(), self._stopping)

        stopped_gates = [gate for gate, record in base.records.items() if record.stopped]
        silent_gates = self.gate.silent(base.data.beats, stopped_gates, began)
        has_news = own_record != base.records.get(self.gate.name) or self.gate.is_opening
        needs_renewal = began >= self._stored_at + RETRY
        if silent_gates or has_news or needs_renewal:
            await self._store(base, own_record, silent_gates, began)
        moving = waiting.keys() | self.gate.closing
        self._reports.measure(self.replicas, self.gate.held, len(moving))

    async def _store(self, base: Stored, own_record: GateRecord, silent_gates: list[str], began: float) -> None:
        """Stores this gate's record and removes those of the silent gates, and then opens the new claims."""
        changes: dict[str, GateRecord | None] = dict.fromkeys(silent_gates)
        has_nothing_left = self._stopping and not own_record.replicas and not own_record.claims
        changes[self.gate.name] = None if has_nothing_left else own_record
        await self._map.swap(base, changes)
        self._stored_at = began
        if self._stopping:
            return
        opened = self.gate.confirm(began)
        self._announce(opened)
        self._reports.count_handovers(len(opened))
        self.renewed.send()
        self.ready.set()

    def _all_problems(self) -> list[str]:
        if self._pods.failure:
            return [f"cannot read the Pods of canaries: {self._pods.failure}", *self.problems()]
        return self.problems()

    def _wanted_claims(self, records: dict[str, GateRecord]) -> dict[str, str]:
        """The claims that this gate should have, given every gate's record."""
        if self._stopping:
            return {}
        self.replicas = live_replicas(records.values())
        canaries = self.canaries()
        self._pod_watch.set(None, wanted=bool(canaries))
        if canaries and not self._pods.ready.is_set():
            # A canary's Pod would pass for an ordinary replica, so nothing moves until the Pods' labels are known.
            stored_claims: dict[str, str] = {}
            for record in self._map.stored.records.values():
                stored_claims.update(record.claims)
            return self.claimable(stored_claims)

        if self._wanted is None or self._assigned_to != self.replicas:
            assigned = assign(self._namespace_labels(), self._replica_labels(), canaries)
            # Every gate sees the same replicas come and go, so only the gate whose name sorts first reports that.
            first_gate = min(gate for gate, record in records.items() if not record.stopped)
            if self.gate.name == first_gate:
                self._reports.announce_replicas(self._map.stored.meta, self._assigned_to, self.replicas, assigned)
            self._wanted = self.claimable(assigned)
            self._assigned_to = self.replicas
        return self._wanted

    def _namespace_labels(self) -> dict[str, Labels]:
        labels: dict[str, Labels] = {}
        for name in (*self.namespaces(), CLUSTER_SCOPED):
            namespace = self._served.members.get(name)
            labels[name] = namespace.labels if namespace else {}
        return labels

    def _replica_labels(self) -> dict[str, Labels]:
        return {replica: self._pods.get(self._home, pod_of(replica)) or {} for replica in self.replicas}

    def _announce(self, moves: dict[str, str]) -> None:
        if self._stopping:
            return
        for namespace, replica in moves.items():
            self.note_move(replica, namespace)
