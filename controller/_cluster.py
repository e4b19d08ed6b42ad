"""Serving one remote cluster."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from nsgate.controller._handlers import Handlers
from nsgate.controller._runtime import Runtime
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import CLUSTER, LogOnce
from nsgate.core.base.tasks import Supervisor, alongside, wakings, with_timeout
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.connect import connect_remote
from nsgate.core.kube.client.kubeconfig import Kubeconfig
from nsgate.core.kube.errors import Forbidden, Unauthorized
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install
from nsgate.core.model.clusters import RemoteCluster
from nsgate.core.model.names import Names
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces

log = logging.getLogger("nsgate")
_FAREWELL_SECONDS = 10
_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Shared:
    """What the clusters of one controller have in common."""

    process: Process
    handlers: Handlers
    lease: str
    override: Names | None
    reads_secrets: bool = True  # which only the default account may


class Cluster:
    """New credentials are swapped in under the running watches, so a rotation loses and repeats nothing."""

    def __init__(self, shared: Shared, remote: RemoteCluster, ended: Callable[["Cluster"], None]) -> None:
        self.name = remote.name
        self._shared, self._ended = shared, ended
        self._wanted: RemoteCluster | None = remote
        self._wake = asyncio.Event()
        self._members: Members | None = None
        self._lease: Lease | None = None
        self._problem: Problem | None = None
        self._log = LogOnce()
        self.stopped = asyncio.Event()

    def update(self, remote: RemoteCluster | None) -> None:
        if remote != self._wanted:
            self._wanted = remote
            if remote:  # whoever is waiting for a removal has been overtaken
                self.stopped.set()
                self.stopped.clear()
            self._wake.set()

    @property
    def is_wanted(self) -> bool:
        return self._wanted is not None

    @property
    def is_leading(self) -> bool:
        return bool(self._lease and self._lease.leading)

    @property
    def reason(self) -> str:
        """One of a few words, for a metric's label. The log has the detail."""
        if self._problem:
            return _name(self._problem, "invalid")
        if failure := (self._members and self._members.namespaces.failure) or (self._lease and self._lease.failure):
            return _name(failure, "unreachable")
        return "ok" if self._members and self._members.ready.is_set() else "connecting"

    async def run(self) -> None:
        CLUSTER.set(self.name)
        while remote := self._wanted:
            self._wake.clear()
            async with AsyncExitStack() as connection:
                if api := await self._connect(remote, connection):
                    await self._serve(remote, api, connection)
                else:
                    await self._pause()
        log.info("removed")
        self.stopped.set()
        self._ended(self)

    async def _connect(self, remote: RemoteCluster, stack: AsyncExitStack) -> Api | None:
        problem, api = Problem(remote.problem) if remote.problem else None, None
        try:
            if remote.kubeconfig:
                api = await stack.enter_async_context(
                    connect_remote(install.process_name("controller"), remote.kubeconfig)
                )
        except Problem as error:
            problem = error
        if problem:
            self._log.say(f"{problem}{' (the last good credentials stand)' if self._members else ''}")
        else:
            self._log.forget()
        self._problem = problem
        return api

    async def _pause(self) -> None:
        with suppress(TimeoutError):
            await with_timeout(self._wake.wait(), _RETRY_SECONDS)

    async def _serve(self, remote: RemoteCluster, api: Api, connection: AsyncExitStack) -> None:
        process = self._shared.process
        assert remote.kubeconfig
        log.info("connecting to %s", api.host)
        limit = remote.limit

        def has_credentials_for(_scope: object, namespace: str) -> bool:
            return limit is None or limit.matches(namespace)

        members = Members(api, process.sources, override=self._shared.override, admits=has_credentials_for)
        self._members = members
        served = ServedNamespaces(self.name, members, tags=remote.tagged, drains=False)
        runtime = Runtime(process, served, self._shared.handlers)

        async def follow_secret() -> None:
            current = remote
            while (wanted := self._wanted) and _is_same_cluster(current, wanted):
                self._wake.clear()
                if wanted != current or self._problem:
                    async with AsyncExitStack() as fresh:
                        if renewed := await self._connect(wanted, fresh):
                            api.switch_to(renewed)
                            await connection.aclose()
                            connection.push_async_exit(fresh.pop_all())
                            current = wanted
                            log.info("reconnected with new credentials")
                await (self._pause() if self._problem else self._wake.wait())
            if self.is_leading:
                with suppress(TimeoutError):
                    await with_timeout(runtime.retire(), _FAREWELL_SECONDS)

        try:
            await alongside(follow_secret(), served.run(), self._lead(api, members, remote.kubeconfig, runtime))
        finally:
            self._members = self._lease = None

    async def _lead(self, api: Api, members: Members, kubeconfig: Kubeconfig, runtime: Runtime) -> None:
        system_ns = self._shared.process.system_ns

        async def lead_in(namespace: str) -> None:
            self._lease = Lease(api, namespace, install.remote_lease(self._shared.lease))
            await self._lease.lead(runtime.term)

        async def follow_local() -> None:
            # Every replica must come to the same place, whenever it started.
            changed = asyncio.Event()
            with members.namespaces.updated.connected(lambda *_: changed.set()):
                async for _ in wakings(changed):
                    found = members.get(system_ns)
                    places.want([system_ns if found and not found.terminating else kubeconfig.namespace or "default"])

        await members.ready.wait()
        places = Supervisor(lead_in, one_at_a_time=True)
        await alongside(follow_local(), places.run())


def _name(failure: Problem, otherwise: str) -> str:
    return type(failure).__name__.lower() if isinstance(failure, Unauthorized | Forbidden) else otherwise


def _is_same_cluster(old: RemoteCluster, new: RemoteCluster) -> bool:
    """Whether running watches can go on. In another cluster their versions mean nothing, and objects look deleted.

    A CA that is rotated overlaps with its successor. One that does not belongs to a rebuilt cluster.
    """
    if not (old.kubeconfig and new.kubeconfig):
        return True  # the last good credentials stand
    before, after = (
        (r.tagged, r.only, a.server, a.server_name, a.namespace)
        for r, a in ((old, old.kubeconfig), (new, new.kubeconfig))
    )
    shared = old.kubeconfig.ca == new.kubeconfig.ca or _blocks(old.kubeconfig.ca) & _blocks(new.kubeconfig.ca)
    return before == after and bool(shared)


def _blocks(bundle: bytes) -> set[bytes]:
    """The certificates in a PEM bundle, unparsed: a parser would cost the controller 9 MiB."""
    return set(re.findall(rb"-----BEGINCERTIFICATE-----([^-]+)", b"".join(bundle.split())))
