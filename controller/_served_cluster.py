"""Serves one remote cluster: connects to it, takes a Lease there, and runs the handlers while that Lease is held.

`Fleet` creates one `ServedCluster` for each cluster, and passes on every change of the cluster's credentials.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from nsgate.controller._handlers import Handlers
from nsgate.controller._runtime import ClusterRuntime
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import CLUSTER, LogOnce
from nsgate.core.base.tasks import Supervisor, alongside, wakings, with_timeout
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.connect import connect_remote
from nsgate.core.kube.errors import Forbidden, Unauthorized
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install
from nsgate.core.model.clusters import RemoteCluster
from nsgate.core.model.names import Names
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces

log = logging.getLogger("nsgate")

_RETIRE_SECONDS = 10  # for reporting a removed cluster's objects as having left
_RETRY_SECONDS = 10  # between attempts to use credentials that have failed


@dataclass(frozen=True)
class FleetSettings:
    """What all remote clusters of one controller share."""

    process: Process
    handlers: Handlers
    lease_name: str  # of the controller's Lease in the local cluster
    list_override: Names | None  # the value of --watch-namespace
    reads_secrets: bool  # only the default account may read the Secrets that describe clusters


class ServedCluster:
    """One remote cluster, from when it is added until it has been removed and `on_removed` is called.

    New credentials are swapped in under the running watches, so a rotation neither loses nor repeats a call.
    """

    def __init__(self, settings: FleetSettings, remote: RemoteCluster, on_removed: Callable[[str], None]) -> None:
        self.name = remote.name
        self.stopped = asyncio.Event()
        self._settings = settings
        self._on_removed = on_removed
        self._wanted: RemoteCluster | None = remote  # the latest description, or None once the cluster is to be removed
        self._wanted_changed = asyncio.Event()
        self._members: Members | None = None  # set while the cluster is connected
        self._lease: Lease | None = None
        self._credentials_problem: Problem | None = None
        self._problem_log = LogOnce()

    def update(self, remote: RemoteCluster | None) -> None:
        """Passes on the cluster's latest description. None removes the cluster."""
        if remote == self._wanted:
            return
        self._wanted = remote
        if remote:
            # The cluster is wanted again, so whoever waits for its removal is released.
            self.stopped.set()
            self.stopped.clear()
        self._wanted_changed.set()

    @property
    def is_wanted(self) -> bool:
        return self._wanted is not None

    @property
    def is_leading(self) -> bool:
        return bool(self._lease and self._lease.leading)

    @property
    def state(self) -> str:
        """The cluster's state as one of a few words, for a metric's label. The log has the detail."""
        if self._credentials_problem:
            return _state_for(self._credentials_problem, otherwise="invalid")
        if self._members and self._members.namespaces.failure:
            return _state_for(self._members.namespaces.failure, otherwise="unreachable")
        if self._lease and self._lease.failure:
            return _state_for(self._lease.failure, otherwise="unreachable")
        if self._members and self._members.ready.is_set():
            return "ok"
        return "connecting"

    async def run(self) -> None:
        """Serves the cluster until it is removed. If its name comes to mean another cluster, serving starts afresh."""
        CLUSTER.set(self.name)
        while self._wanted:
            remote = self._wanted
            self._wanted_changed.clear()
            async with AsyncExitStack() as connection:
                api = await self._connect(remote, connection)
                if api:
                    await self._serve(remote, api, connection)
                else:
                    await self._wait_before_retry()
        log.info("removed")
        self.stopped.set()
        self._on_removed(self.name)

    async def _connect(self, remote: RemoteCluster, connection: AsyncExitStack) -> Api | None:
        """Opens a client, which `connection` will close. For unusable credentials, logs why and returns None."""
        api = None
        problem = Problem(remote.problem) if remote.problem else None
        if remote.kubeconfig:
            agent = install.process_name("controller")
            try:
                api = await connection.enter_async_context(connect_remote(agent, remote.kubeconfig))
            except Problem as error:
                problem = error

        self._credentials_problem = problem
        if not problem:
            self._problem_log.forget()
        elif self._members:
            self._problem_log.say(f"{problem} (the last good credentials stay in use)")
        else:
            self._problem_log.say(str(problem))
        return api

    async def _wait_before_retry(self) -> None:
        with suppress(TimeoutError):
            await with_timeout(self._wanted_changed.wait(), _RETRY_SECONDS)

    async def _serve(self, remote: RemoteCluster, api: Api, connection: AsyncExitStack) -> None:
        """Runs the handlers until the cluster is removed or replaced, and then reports its objects as having left."""
        assert remote.kubeconfig
        log.info("connecting to %s", api.host)
        process = self._settings.process
        limit = remote.limit

        def has_credentials_for(_scope: object, namespace: str) -> bool:
            return limit is None or limit.matches(namespace)

        members = Members(api, process.sources, override=self._settings.list_override, admits=has_credentials_for)
        self._members = members
        served = ServedNamespaces(self.name, members, tags=remote.tagged, drains=False)
        runtime = ClusterRuntime(process, served, self._settings.handlers)
        fallback_namespace = remote.kubeconfig.namespace or "default"

        async def follow_then_retire() -> None:
            await self._follow_credentials(remote, api, connection)
            if self.is_leading:
                with suppress(TimeoutError):
                    await with_timeout(runtime.retire(), _RETIRE_SECONDS)

        try:
            await alongside(follow_then_retire(), served.run(), self._lead(api, members, fallback_namespace, runtime))
        finally:
            self._members = None
            self._lease = None

    async def _follow_credentials(self, in_use: RemoteCluster, api: Api, connection: AsyncExitStack) -> None:
        """Gives `api` each new set of credentials. Returns when the cluster is removed, or replaced by another."""
        while self._wanted and is_same_cluster(in_use, self._wanted):
            wanted = self._wanted
            self._wanted_changed.clear()
            if wanted != in_use or self._credentials_problem:
                has_reconnected = await self._reconnect(wanted, api, connection)
                if has_reconnected:
                    in_use = wanted
            if self._credentials_problem:
                await self._wait_before_retry()
            else:
                await self._wanted_changed.wait()

    async def _reconnect(self, remote: RemoteCluster, api: Api, connection: AsyncExitStack) -> bool:
        """Moves `api` to a new connection and closes the old one. Returns False if the credentials cannot be used."""
        async with AsyncExitStack() as new_connection:
            new_api = await self._connect(remote, new_connection)
            if not new_api:
                return False
            api.switch_to(new_api)
            await connection.aclose()
            connection.push_async_exit(new_connection.pop_all())
        log.info("reconnected with new credentials")
        return True

    async def _lead(self, api: Api, members: Members, fallback_namespace: str, runtime: ClusterRuntime) -> None:
        """Competes for the Lease in the remote cluster, and runs the handlers while this replica holds the Lease.

        The Lease is in `fallback_namespace`, unless the cluster has a namespace with the name of nsgate's own. All
        replicas must use the same Lease, so each switches Leases when that namespace appears or disappears.
        """
        system_ns = self._settings.process.system_ns

        async def lead_in(namespace: str) -> None:
            self._lease = Lease(api, namespace, install.remote_lease(self._settings.lease_name))
            await self._lease.lead(runtime.run)

        election = Supervisor(lead_in, one_at_a_time=True)

        async def choose_namespace() -> None:
            changed = asyncio.Event()
            with members.namespaces.updated.connected(lambda *_: changed.set()):
                async for _ in wakings(changed):
                    preferred = members.get(system_ns)
                    is_usable = preferred and not preferred.terminating
                    election.want([system_ns if is_usable else fallback_namespace])

        await members.ready.wait()
        await alongside(choose_namespace(), election.run())


def _state_for(failure: Problem, *, otherwise: str) -> str:
    if isinstance(failure, Unauthorized):
        return "unauthorized"
    if isinstance(failure, Forbidden):
        return "forbidden"
    return otherwise


def is_same_cluster(old: RemoteCluster, new: RemoteCluster) -> bool:
    """Whether two descriptions mean the same cluster and watch settings, so that the running watches can go on.

    In another cluster the watches' resource versions would mean nothing, and every object would look deleted.
    """
    if not old.kubeconfig or not new.kubeconfig:
        return True  # the last good credentials stay in use
    if _watch_settings(old) != _watch_settings(new):
        return False
    if old.kubeconfig.ca == new.kubeconfig.ca:
        return True
    # During a rotation, the old and the new CA bundle overlap. Bundles with nothing in common mean a rebuilt cluster.
    return bool(_certificates_in(old.kubeconfig.ca) & _certificates_in(new.kubeconfig.ca))


def _watch_settings(remote: RemoteCluster) -> tuple[object, ...]:
    """The parts of a cluster's description that cannot change under running watches."""
    kubeconfig = remote.kubeconfig
    assert kubeconfig
    return remote.tagged, remote.only, kubeconfig.server, kubeconfig.server_name, kubeconfig.namespace


def _certificates_in(bundle: bytes) -> set[bytes]:
    """The certificates of a PEM bundle, unparsed, because importing a parser would cost the controller 9 MiB."""
    without_whitespace = b"".join(bundle.split())
    return set(re.findall(rb"-----BEGINCERTIFICATE-----([^-]+)", without_whitespace))
