"""`Installed`, through which every command reads and writes nsgate's own objects in a cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kubernetes_asyncio.client import ApiClient, CoordinationV1Api, CoreV1Api, V1ConfigMap, V1Lease

from nsgate.admin.reading.served import cluster_title
from nsgate.admin.reading.typed_client import TypedClient
from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import ObjectMissing
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.status import Status

_MAX_LEASE_AGE = timedelta(minutes=1)  # generous, as this compares two machines' clocks


@dataclass(frozen=True)
class Installed:
    """A connection to the nsgate install in the namespace `system_ns`, with the rights of whoever runs the command.

    `client` is for kubernetes_asyncio's typed APIs. `api` is for what those lack: any kind as plain JSON, long lists
    in pages, and replies with metadata only.
    """

    api: Api
    client: ApiClient
    system_ns: str

    @property
    def core(self) -> CoreV1Api:
        return CoreV1Api(self.client)

    @property
    def cluster_title(self) -> str:
        return cluster_title(self.api)

    async def config_map(self, name: str) -> V1ConfigMap | None:
        """Reads a ConfigMap in nsgate's namespace. Returns None if there is no such ConfigMap."""
        try:
            return await self.core.read_namespaced_config_map(name, self.system_ns)
        except ObjectMissing:
            return None

    async def config_map_data(self, name: str) -> dict[str, str] | None:
        config_map = await self.config_map(name)
        if config_map is None:
            return None
        return config_map.data or {}

    async def patch_config_map(self, name: str, data: Json, if_version: str | None = None) -> None:
        """Sets keys of a ConfigMap, and removes those with the value None.

        With `if_version`, raises Conflict if the ConfigMap no longer has that resourceVersion.
        """
        patch = {"data": data}
        if if_version:
            patch["metadata"] = {"resourceVersion": if_version}
        await self.core.patch_namespaced_config_map(name, self.system_ns, patch)

    async def config(self) -> Config:
        data = await self.config_map_data(install.CONFIG_MAP)
        title = f"ConfigMap {self.system_ns}/{install.CONFIG_MAP}"
        if data is None:
            raise Problem(f"{title} does not exist; if nsgate is in another namespace, pass --namespace")
        return parse_config(data.get(install.CONFIG_KEY, ""), title)

    async def status(self) -> Status:
        """Reads what the keeper has recorded. The Status is empty if the keeper has never run."""
        return Status(await self.config_map_data(install.STATUS_MAP) or {})

    async def patch_status(self, changes: dict[str, str | None]) -> None:
        """Sets keys of the status, and removes those with the value None."""
        stored = await self.status()
        await self.patch_config_map(install.STATUS_MAP, stored.patch_to(stored.stored_after(changes)))

    async def held_leases(self) -> list[V1Lease]:
        """Lists the Leases in nsgate's namespace that are held now."""
        leases = await CoordinationV1Api(self.client).list_namespaced_lease(self.system_ns)
        return [lease for lease in leases.items if _is_held(lease)]

    async def is_keeper_leading(self) -> bool:
        """Whether the keeper's Lease is held. This reads that Lease by name, and so needs no right to list Leases."""
        name = install.process_name("keeper")
        try:
            return _is_held(await CoordinationV1Api(self.client).read_namespaced_lease(name, self.system_ns))
        except ObjectMissing:
            return False


@asynccontextmanager
async def open_install(api: Api, system_ns: str) -> AsyncIterator[Installed]:
    async with TypedClient(api) as client:
        yield Installed(api, client, system_ns)


def _is_held(lease: V1Lease) -> bool:
    """Whether a Lease has a holder that has renewed it lately."""
    if not (lease.spec and lease.spec.holder_identity and lease.spec.renew_time):
        return False
    return lease.spec.renew_time > datetime.now(UTC) - _MAX_LEASE_AGE
