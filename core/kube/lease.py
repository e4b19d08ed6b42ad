"""Leader election by one Lease. Only this process's monotonic clock is trusted."""

import asyncio
import logging
import random
import socket
import uuid
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from prometheus_client import Gauge

from nsgate.core.base import tasks
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.kinds import LEASES
from nsgate.core.kube.lease_times import DEADLINE, DURATION, RETRY

LEADING = Gauge("nsgate_leases_held", "Leases that this process holds.")

_REQUEST_SECONDS = 4


class _Lost(Exception):
    pass


class Lease:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self.leading = False
        self.failure: Problem | None = None  # why the Lease cannot be read or written
        self.annotations: Callable[[], Mapping[str, str | None]] = dict  # to set at each renewal; None removes one
        self._api, self._name = api, name
        self._path = LEASES.path(namespace, name)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self._seen: Json = {}
        self._seen_at = 0.0
        self._log = LogOnce()

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` whenever the Lease is ours, and cancels it before another can take over.

        On cancellation the Lease is given up once `work` has ended, so that the next leader need not wait.
        """
        try:
            while True:
                while (since := await self._claim()) is None:
                    await asyncio.sleep(RETRY * random.uniform(0.5, 1))
                await self._term(work, since)
        finally:
            await self._release()

    async def outlast(self) -> None:
        """Returns once no other process leads, and leaves the Lease free."""
        try:
            while await self._claim() is None:
                await asyncio.sleep(RETRY * random.uniform(0.1, 0.5))
        finally:
            await self._release()

    async def _term(self, work: Callable[[], Coroutine[Any, Any, None]], since: float) -> None:
        self._say(logging.INFO, "leading")
        self.leading = True
        deadline = asyncio.timeout_at(since + DEADLINE)
        outside = tasks.LEASE_DEADLINE.set(deadline)
        try:
            with LEADING.track_inprogress():
                async with deadline:
                    await together(work(), self._renew(deadline))
        except (TimeoutError, _Lost) as error:
            if isinstance(error, TimeoutError) and not deadline.expired():
                raise
            self._say(logging.WARNING, "lost; work has stopped until it is won again")
        finally:
            tasks.LEASE_DEADLINE.reset(outside)
            self.leading = False

    async def _renew(self, deadline: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(RETRY)
            since = await self._claim()
            if asyncio.get_running_loop().time() >= (deadline.when() or 0):  # too late: work may be held up for good
                raise _Lost
            if since is not None:
                deadline.reschedule(since + DEADLINE)
            elif self._seen.get("holderIdentity") not in (self._identity, None, ""):
                raise _Lost

    async def _claim(self) -> float | None:
        """Takes or renews the Lease, and returns the time from which that counts."""
        clock = asyncio.get_running_loop().time
        began = clock()
        try:
            lease = await self._api.get(self._path, seconds=_REQUEST_SECONDS)
            self.failure = None
            # A Lease that vanished stays its last holder's, who may not have noticed, until it would expire.
            spec = (lease.get("spec") or {}) if lease else self._seen
            if spec != self._seen:
                self._seen, self._seen_at = spec, clock()
            holder = spec.get("holderIdentity")
            ours = self._is_ours(spec)
            if holder and not ours and clock() < self._seen_at + spec.get("leaseDurationSeconds", DURATION):
                self._say(logging.INFO, f"held by {holder}; standing by")
                return None
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            spec = {**spec, "holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
            if not ours:
                spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
            await self._write(lease or {"metadata": {"name": self._name}}, spec)
        except Problem as error:
            self.failure = error
            self._say(logging.WARNING, str(error))
            return None
        return began

    async def _write(self, lease: Json, spec: Json) -> None:
        # PUT creates a Lease too, and unlike POST it can be allowed for one name.
        notes = {**lease["metadata"].get("annotations", {}), **self.annotations()}
        meta = {**lease["metadata"], "annotations": {key: value for key, value in notes.items() if value is not None}}
        body = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": meta, "spec": spec}
        self._seen = (await self._api.call("PUT", self._path, body=body, seconds=_REQUEST_SECONDS))["spec"]

    async def _release(self) -> None:
        if not self._is_ours(self._seen):
            return
        with suppress(Problem, TimeoutError):
            async with asyncio.timeout(RETRY):
                while (lease := await self._api.get(self._path)) and self._is_ours(lease["spec"]):
                    with suppress(Conflict):  # with a renewal that was on its way when it was cancelled
                        await self._write(lease, {**lease["spec"], "holderIdentity": "", "leaseDurationSeconds": 1})
                        return

    def _is_ours(self, spec: Json) -> bool:
        return spec.get("holderIdentity") == self._identity

    def _say(self, level: int, message: str) -> None:
        self._log.say(f"Lease {self._name}: {message}", level=level)
