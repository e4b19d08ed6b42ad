"""Leader election by one Lease, for the keeper, the controller and the decorator.

The protocol is client-go's, with the times in lease_times.py. The timestamps in the Lease are never compared with a
clock: a process counts on its own monotonic clock from when it saw the Lease change.
"""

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

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import LEASE_DEADLINE, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.kinds import LEASES
from nsgate.core.kube.lease_times import DEADLINE, DURATION, RETRY

LEADING = Gauge("nsgate_leases_held", "Leases that this process holds.")

_REQUEST_SECONDS = 4

Work = Callable[[], Coroutine[Any, Any, None]]


class _LeaseLost(Exception):
    """Another process holds the Lease, or may hold it by now."""


class Lease:
    """This process's part in the election for one Lease."""

    def __init__(
        self, api: Api, namespace: str, name: str, annotations: Callable[[], Mapping[str, str | None]] = dict
    ) -> None:
        self.leading = False
        self.failure: Problem | None = None  # why the Lease cannot be read or written
        self.annotations = annotations  # returns the annotations to set at each renewal; a value of None removes one
        self._api = api
        self._name = name
        self._path = LEASES.path(namespace, name)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self._last_spec: Json = {}  # the Lease's spec as it was last read or written
        self._changed_at = 0.0  # when a read last found that spec changed
        self._log = LogOnce()

    async def lead(self, work: Work) -> None:
        """Runs `work` whenever this process holds the Lease, and cancels it before another process can take over.

        On cancellation the Lease is given up once `work` has ended, so that the next leader need not wait.
        """
        try:
            while True:
                claimed_at = await self._try_to_claim()
                if claimed_at is None:
                    await asyncio.sleep(RETRY * random.uniform(0.5, 1))
                else:
                    await self._serve_term(work, claimed_at)
        finally:
            await self._release()

    async def wait_until_free(self) -> None:
        """Returns once no other process leads, and leaves the Lease free."""
        try:
            while await self._try_to_claim() is None:
                await asyncio.sleep(RETRY * random.uniform(0.1, 0.5))
        finally:
            await self._release()

    async def _serve_term(self, work: Work, claimed_at: float) -> None:
        """Runs `work` and renews the Lease, until the Lease is lost."""
        self._say(logging.INFO, "leading")
        self.leading = True
        deadline = asyncio.timeout_at(claimed_at + DEADLINE)
        context_token = LEASE_DEADLINE.set(deadline)
        try:
            with LEADING.track_inprogress():
                async with deadline:
                    await together(work(), self._keep_renewing(deadline))
        except (TimeoutError, _LeaseLost) as error:
            if isinstance(error, TimeoutError) and not deadline.expired():
                raise  # The timeout is the work's own.
            self._say(logging.WARNING, "lost; work has stopped until it is won again")
        finally:
            LEASE_DEADLINE.reset(context_token)
            self.leading = False

    async def _keep_renewing(self, deadline: asyncio.Timeout) -> None:
        """Renews the Lease regularly, and postpones `deadline` after each renewal. Raises _LeaseLost on losing it."""
        while True:
            await asyncio.sleep(RETRY)
            claimed_at = await self._try_to_claim()
            if asyncio.get_running_loop().time() >= (deadline.when() or 0):
                # Even a successful renewal is too late, as `hold_if_overdue` may have stopped some work for good.
                raise _LeaseLost
            if claimed_at is not None:
                deadline.reschedule(claimed_at + DEADLINE)
            elif self._is_held_by_another(self._last_spec):
                raise _LeaseLost

    async def _try_to_claim(self) -> float | None:
        """Takes or renews the Lease. Returns the event loop's time at which the attempt began, or None if it failed."""
        clock = asyncio.get_running_loop().time
        began_at = clock()
        try:
            lease = await self._api.get(self._path, seconds=_REQUEST_SECONDS)
            self.failure = None
            # A deleted Lease counts as held until it would have expired, as its holder may not have noticed yet.
            spec = (lease.get("spec") or {}) if lease else self._last_spec
            if spec != self._last_spec:
                self._last_spec = spec
                self._changed_at = clock()
            expires_at = self._changed_at + spec.get("leaseDurationSeconds", DURATION)
            if self._is_held_by_another(spec) and clock() < expires_at:
                self._say(logging.INFO, f"held by {spec['holderIdentity']}; standing by")
                return None
            await self._write(lease or {"metadata": {"name": self._name}}, self._claimed(spec))
        except Problem as error:
            self.failure = error
            self._say(logging.WARNING, str(error))
            return None
        return began_at

    def _claimed(self, spec: Json) -> Json:
        """Returns the spec as it is after this process has taken or renewed the Lease."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claimed = {**spec, "holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if not self._is_ours(spec):
            claimed["acquireTime"] = now
            claimed["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        return claimed

    async def _write(self, lease: Json, spec: Json) -> None:
        """Stores a new spec. Raises Conflict if the Lease has changed since `lease` was read."""
        wanted = {**lease["metadata"].get("annotations", {}), **self.annotations()}
        annotations = {key: value for key, value in wanted.items() if value is not None}
        meta = {**lease["metadata"], "annotations": annotations}
        body = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": meta, "spec": spec}
        # A PUT also creates a Lease. RBAC can limit a PUT to one name, but not a POST.
        stored = await self._api.call("PUT", self._path, body=body, seconds=_REQUEST_SECONDS)
        self._last_spec = stored["spec"]

    async def _release(self) -> None:
        """Frees the Lease if this process holds it. If that fails, the Lease expires by itself."""
        if not self._is_ours(self._last_spec):
            return
        with suppress(Problem, TimeoutError):
            async with asyncio.timeout(RETRY):
                while True:
                    lease = await self._api.get(self._path)
                    if not lease or not self._is_ours(lease["spec"]):
                        return
                    with suppress(Conflict):  # A renewal that was cancelled in flight has been stored, so try again.
                        await self._write(lease, {**lease["spec"], "holderIdentity": "", "leaseDurationSeconds": 1})
                        return

    def _is_ours(self, spec: Json) -> bool:
        return spec.get("holderIdentity") == self._identity

    def _is_held_by_another(self, spec: Json) -> bool:
        return bool(spec.get("holderIdentity")) and not self._is_ours(spec)

    def _say(self, level: int, message: str) -> None:
        self._log.say(f"Lease {self._name}: {message}", level=level)
