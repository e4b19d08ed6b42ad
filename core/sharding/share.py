"""Which of the work falls to one replica of the controller or the decorator: all while it leads, or a share."""

import asyncio
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nsgate.core.base import tasks
from nsgate.core.base.tasks import Signal, Supervisor, together
from nsgate.core.kube import lease_times
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install, status
from nsgate.core.model.canaries import Canary
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served, ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED
from nsgate.core.sharding.coordinator import ShardCoordinator
from nsgate.core.sharding.records import Liveness

log = logging.getLogger("nsgate")
Term = Callable[[], Coroutine[Any, Any, None]]


class Leadership:
    """`scopes` are those that the process works on, and `problems` what it has to report."""

    def __init__(
        self,
        process: Process,
        identity: str,
        name: str,
        served: ServedNamespaces,
        scopes: Callable[[], Iterable[str]],
        problems: Callable[[], list[str]] = list,
    ) -> None:
        self.process, self.identity, self.name, self.served = process, identity, name, served
        self.scopes, self.problems = scopes, problems
        self._access: Lease | ShardCoordinator | None = None
        process.health.needs["access to the Lease"] = lambda: not (self._access and self._access.failure)

    async def lead(self, assemble: Callable[[Served], Term]) -> None:
        """Runs the term that `assemble` makes, and another if the config turns shards on or off."""
        sources, was_sharded = self.process.sources, False

        async def work(sharded: bool) -> None:
            nonlocal was_sharded
            self._access = election = Lease(self.process.api, self.process.system_ns, self.name)
            if sharded:
                await election.outlast()
                self._access, was_sharded = (replica := _Replica(self)), True
                await replica.lead(assemble(Share(self.served, replica)))
                return
            if was_sharded:  # until each replica has heard, or is past its deadline
                log.info("shards are turned off; waiting for the other replicas")
                await asyncio.sleep(lease_times.DURATION)
            was_sharded, election.annotations = False, lambda: status.lease_notes(self.problems())
            await election.lead(assemble(self.served))

        def follow_config() -> None:
            modes.want([sources.config.sharding(self.identity).sharded])

        modes = Supervisor(work, one_at_a_time=True)
        await sources.ready.wait()
        with sources.changed.connected(follow_config):
            follow_config()
            await modes.run()


class _Replica(ShardCoordinator):
    """It is its own gate, and its record is its sign of life."""

    def __init__(self, leadership: Leadership) -> None:
        process = leadership.process
        super().__init__(process, install.shard_map(leadership.name), leadership.served, process.system_ns)
        self.name = f"{os.environ.get('HOSTNAME') or socket.gethostname()}/{uuid.uuid4().hex[:12]}"
        self._leadership, self.scopes = leadership, leadership.scopes
        self.whole_moved: Signal[str, str] = Signal()  # the served namespaces' own, while it leads

    def namespaces(self) -> Iterable[str]:
        return {name for scope in self.scopes() for name in self._served.of(scope)}

    def canaries(self) -> Sequence[Canary]:
        return self._process.sources.config.sharding(self._leadership.identity).canaries

    def liveness(self) -> dict[str, Liveness]:
        return {} if self._stopping else {self.name: Liveness(present=True)}

    def problems(self) -> list[str]:
        return (status.lease_notes(self._leadership.problems())[status.LEASE_NOTES] or "").splitlines()

    def claimable(self, assigned: dict[str, str]) -> dict[str, str]:
        return {namespace: replica for namespace, replica in assigned.items() if replica == self.name}

    async def lead(self, term: Term) -> None:
        try:
            with self._served.moved.connected(self.whole_moved.send):
                await together(self.run(), self._terms(term))
        finally:
            await self.sign_off()

    async def _terms(self, term: Term) -> None:
        """As under a Lease, work is cancelled before the others can remove our claims."""
        clock, renewed = asyncio.get_running_loop().time, asyncio.Event()

        def extend() -> None:
            if clock() < (deadline.when() or 0):
                deadline.reschedule(clock() + self.gate.until - time.monotonic())

        while True:
            renewed.clear()
            with self.renewed.connected(renewed.set):
                await renewed.wait()
            deadline = asyncio.timeout(self.gate.until - time.monotonic())
            outside = tasks.LEASE_DEADLINE.set(deadline)
            try:
                async with deadline:
                    with self.renewed.connected(extend):
                        await term()
            except TimeoutError:
                if not deadline.expired():
                    raise
                log.warning("ConfigMap %s could not be written in time; work has stopped until it can", self._name)
            finally:
                tasks.LEASE_DEADLINE.reset(outside)


class Share(Served):
    """A namespace that moves on stays in it until the calls in it have ended, so none sees its cache go."""

    is_sharded = True

    def __init__(self, whole: ServedNamespaces, replica: _Replica) -> None:
        super().__init__(whole.cluster, whole.members, whole.discovery, tags=whole.tags)
        self.cluster_scoped_moved: Signal[[]] = Signal()
        self.unsharded, self._replica, self._gate = whole, replica, replica.gate
        self._shares: dict[str, set[str]] = {}
        self._calls: dict[asyncio.Task[Any], tuple[str, float]] = {}  # with the namespace, and since when it closes
        replica.moved.connect(self._note_move)
        replica.renewed.connect(self._cancel_overdue)
        replica.renewed.connect(self._note_scopes)
        replica.whole_moved.connect(self._review)

    def of(self, scope: str) -> Set[str]:
        return self._shares.get(scope, frozenset())

    def holds(self, namespace: str) -> bool:
        return namespace in self._gate.held

    def is_elsewhere(self, scope: str, namespace: str) -> bool:
        closed = namespace in self._gate.closing or namespace not in self._gate.held
        return closed and (not namespace or namespace in self.unsharded.of(scope))

    @contextmanager
    def working(self, namespace: str) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._calls[task] = namespace, 0
        try:
            with self._replica.writing(namespace):
                yield
        finally:
            del self._calls[task]

    def _note_move(self, _: str, namespace: str) -> None:
        self._note_scopes()
        if not namespace:
            self.cluster_scoped_moved.send()
        for scope in self._shares if namespace else ():
            self._review(scope, namespace)

    def _note_scopes(self) -> None:
        for scope in {*self._replica.scopes()} - self._shares.keys():
            self._shares[scope] = set()
            for namespace in filter(None, self._gate.held):
                self._review(scope, namespace)

    def _review(self, scope: str, namespace: str) -> None:
        due = self.holds(namespace) and namespace in self.unsharded.of(scope)
        if scope in self._shares and due != (namespace in self._shares[scope]):
            self._shares[scope].symmetric_difference_update([namespace])
            self.moved.send(scope, namespace)

    def _cancel_overdue(self) -> None:
        now = time.monotonic()
        for task, (namespace, since) in self._calls.items():
            if namespace in self._gate.closing and not since:
                self._calls[task] = namespace, now
            elif namespace in self._gate.closing and now > since + lease_times.DEADLINE:
                log.warning("cancelling a call that keeps namespace %s from moving to another replica", namespace)
                task.cancel()


class Spanning(Served):
    """Every served namespace, for work that cannot be split. It goes with the cluster-scoped objects."""

    def __init__(self, share: Share) -> None:
        super().__init__(share.cluster, share.members, share.discovery, tags=share.tags)
        self.moved, self._share = share.unsharded.moved, share

    def of(self, scope: str) -> Set[str]:
        return self._share.unsharded.of(scope)

    def is_elsewhere(self, scope: str, namespace: str) -> bool:
        return self._share.is_elsewhere(scope, CLUSTER_SCOPED)

    def working(self, namespace: str) -> AbstractContextManager[None]:
        return self._share.working(CLUSTER_SCOPED)
