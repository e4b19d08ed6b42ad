"""Reading an install, for the commands that act on one."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST, Api, Query
from nsgate.core.kube.errors import NotFound
from nsgate.core.kube.kinds import CONFIG_MAPS, SECRETS, Kind
from nsgate.core.model import install, status
from nsgate.core.model.clusters import SELECTORS, read_secret
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.status import Status
from nsgate.deploy.render import policy_engine

_STALE_LEASE = timedelta(minutes=1)  # generous, as this compares two machines' clocks


def is_held(lease: Json) -> bool:
    """Whether a Lease has a holder that has renewed it lately."""
    spec = lease.get("spec", {})
    renewed = datetime.fromisoformat(spec.get("renewTime", "2000-01-01T00:00:00Z"))
    return bool(spec.get("holderIdentity")) and renewed > datetime.now(UTC) - _STALE_LEASE


@dataclass(frozen=True)
class Installed:
    api: Api
    system_ns: str

    @property
    def place(self) -> str:
        context = self.api.kubeconfig.context
        return f"context {quote(context)} at {self.api.host}" if context else self.api.host

    async def data(self, config_map: str) -> dict[str, str] | None:
        found = await self.api.get(CONFIG_MAPS.path(self.system_ns, config_map))
        return None if found is None else found.get("data") or {}

    async def status(self) -> Status:
        return Status(await self.data(install.STATUS_MAP) or {})

    async def config(self) -> Config:
        data = await self.data(install.CONFIG_MAP)
        title = f"ConfigMap {self.system_ns}/{install.CONFIG_MAP}"
        if data is None:
            raise Problem(f"{title} does not exist; if nsgate is in another namespace, pass --namespace")
        return parse_config(data.get(install.CONFIG_KEY, ""), title)

    async def list_if_served(self, kind: Kind, query: Query) -> list[Json]:
        try:
            return [obj async for obj in self.api.items(kind.path(), query, METADATA_LIST)]
        except NotFound:
            return []

    async def clusters(self, config: Config) -> list[Json]:
        rows: list[Json] = []
        for source, namespace in config.clusters.secret_namespaces(self.system_ns):
            async for secret in self.api.items(SECRETS.path(namespace), {"labelSelector": SELECTORS[source]}):
                if not (remote := read_secret(source, secret, None)):
                    continue
                taken = any(row["name"] == remote.name for row in rows) and "another cluster has this name"
                off = not config.clusters.enabled and "the config does not say clusters: {enabled: true}"
                rows.append(
                    {
                        "name": remote.name,
                        "source": source,
                        "server": remote.kubeconfig and remote.kubeconfig.server,
                        "watch": "tagged" if remote.tagged else "namespaced",
                        "problem": remote.problem or taken or off or None,
                    }
                )
        return rows

    async def patch_status(self, changes: dict[str, str | None]) -> None:
        stored = await self.status()
        patch = stored.patch_to(stored.stored_after(changes))
        await self.api.patch(CONFIG_MAPS.path(self.system_ns, install.STATUS_MAP), {"data": patch})

    async def policy_version(self) -> str:
        """The newest in which the API server has MutatingAdmissionPolicies."""
        for version in policy_engine.VERSIONS:
            with suppress(NotFound):
                served = await self.api.call("GET", f"/apis/admissionregistration.k8s.io/{version}")
                if any(each["name"] == "mutatingadmissionpolicies" for each in served["resources"]):
                    return version
        raise Problem(
            f"{self.place} has no MutatingAdmissionPolicies; use engine: webhook, or before Kubernetes 1.36 "
            f"start the API server with {' '.join(policy_engine.FLAGS)}"
        )

    async def confirm(self, scope: str, held: str, seconds: float) -> None:
        """Lets through the change that the brake holds, if that is still this one."""
        await self.patch_status({status.CONFIRM + scope: held})
        try:
            async with asyncio.timeout(seconds):
                while (now := (await self.status()).change(scope)) and now.held == held:
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise Problem("the confirmation is recorded, but the keeper has not acted on it; is it running?") from None
        if now and now.held:
            raise Problem(f"nothing was let through: there has been another edit, by which {now}")
