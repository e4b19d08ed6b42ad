"""Decides when, and in which namespaces, one replica of the controller or the decorator may work.

Without shards, the replica that holds a Lease does all the work. With shards, each replica claims a `share` of the
namespaces in a ConfigMap, and works on those. The config can switch between the two while the process runs.
"""

import asyncio
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nsgate.core.base import tasks
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.kube import lease_times
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install, status
from nsgate.core.model.canaries import Canary
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served, ServedNamespaces
from nsgate.core.sharding.coordinator import ShardCoordinator
from nsgate.core.sharding.records import Liveness
from nsgate.core.sharding.share import Share

log = logging.getLogger("nsgate")
# The process's work. It is cancelled when the replica loses its right to work, and called again later.
Term = Callable[[], Coroutine[Any, Any, None]]


@dataclass
class Leadership:
    """Runs a process's work while this replica holds the Lease or, with shards, in the namespaces that it claims."""

    process: Process
    identity: str  # the process's name in the config, such as "decorator"
    name: str  # of the Lease, from which the name of the shards' ConfigMap follows
    served: ServedNamespaces
    scopes: Callable[[], Iterable[str]]  # gives the names of the scopes that the process works on
    problems: Callable[[], list[str]] = list  # gives the problems that `nsgate status` should show

    def __post_init__(self) -> None:
        self._election: Lease | ShardCoordinator | None = None
        self._was_sharded = False
        self.process.health.needs["access to the Lease"] = self._has_access

    async def lead(self, assemble: Callable[[Served], Term]) -> None:
        """Runs until cancelled. `assemble` builds the work, and is called again when shards are turned on or off."""
        sources = self.process.sources

        async def run_mode(sharded: bool) -> None:
            if sharded:
                await self._work_on_share(assemble)
            else:
                await self._work_as_leader(assemble)

        modes = Supervisor(run_mode, one_at_a_time=True)

        def follow_config() -> None:
            modes.want([sources.config.sharding(self.identity).sharded])

        await sources.ready.wait()
        with sources.changed.connected(follow_config):
            follow_config()
            await modes.run()

    async def _work_on_share(self, assemble: Callable[[Served], Term]) -> None:
        lease = Lease(self.process.api, self.process.system_ns, self.name)
        self._election = lease
        # A leader that has not yet heard that shards are on would still write everywhere.
        await lease.wait_until_free()
        replica = _OwnReplica(self)
        self._election = replica
        self._was_sharded = True
        await replica.lead(assemble(replica.share))

    async def _work_as_leader(self, assemble: Callable[[Served], Term]) -> None:
        lease = Lease(self.process.api, self.process.system_ns, self.name, annotations=self._lease_notes)
        self._election = lease
        if self._was_sharded:
            # After this wait, every other replica has seen that shards are off, or its claims have expired.
            log.info("shards are turned off; waiting for the other replicas")
            await asyncio.sleep(lease_times.DURATION)
        self._was_sharded = False
        await lease.lead(assemble(self.served))

    def _lease_notes(self) -> dict[str, str | None]:
        return status.lease_notes(self.problems())

    def _has_access(self) -> bool:
        """False while the Lease, or with shards the ConfigMap, cannot be written."""
        return self._election is None or self._election.failure is None


class _OwnReplica(ShardCoordinator):
    """Claims namespaces for this process alone. Its record in the ConfigMap shows the others that it is alive."""

    def __init__(self, leadership: Leadership) -> None:
        process = leadership.process
        super().__init__(process, install.shard_map(leadership.name), leadership.served, process.system_ns)
        pod = os.environ.get("HOSTNAME") or socket.gethostname()
        self._replica = f"{pod}/{uuid.uuid4().hex[:12]}"
        self._leadership = leadership
        self.share = Share(leadership.served, self, leadership.scopes)

    def namespaces(self) -> Iterable[str]:
        namespaces: set[str] = set()
        for scope in self._leadership.scopes():
            namespaces.update(self._served.of(scope))
        return namespaces

    def canaries(self) -> Sequence[Canary]:
        return self._process.sources.config.sharding(self._leadership.identity).canaries

    def liveness(self) -> dict[str, Liveness]:
        return {} if self._stopping else {self._replica: Liveness(present=True)}

    def note_move(self, replica: str, namespace: str) -> None:
        self.share.note_handover(namespace)

    def problems(self) -> list[str]:
        return status.problem_lines(self._leadership.problems())

    def claimable(self, assigned: dict[str, str]) -> dict[str, str]:
        return {namespace: replica for namespace, replica in assigned.items() if replica == self._replica}

    async def lead(self, term: Term) -> None:
        """Keeps this replica's claims, and runs `term` for as long as they are stored in time."""
        try:
            with self._served.moved.connected(self.share.review), self.renewed.connected(self.share.note_renewal):
                await together(self.run(), self._run_terms(term))
        finally:
            await self.sign_off()

    async def _run_terms(self, term: Term) -> None:
        while True:
            renewed = asyncio.Event()
            with self.renewed.connected(renewed.set):
                await renewed.wait()
            await self._run_one_term(term)

    async def _run_one_term(self, term: Term) -> None:
        """Runs `term`, and cancels it if the claims are not renewed in time, before other replicas can remove them."""
        loop = asyncio.get_running_loop()
        deadline = asyncio.timeout(self.gate.until - time.monotonic())

        def extend_deadline() -> None:
            has_passed = loop.time() >= (deadline.when() or 0)
            if not has_passed:
                deadline.reschedule(loop.time() + self.gate.until - time.monotonic())

        token = tasks.LEASE_DEADLINE.set(deadline)
        try:
            async with deadline:
                with self.renewed.connected(extend_deadline):
                    await term()
        except TimeoutError:
            if not deadline.expired():
                raise
            log.warning("ConfigMap %s could not be written in time; work has stopped until it can", self._name)
        finally:
            tasks.LEASE_DEADLINE.reset(token)
