"""Connects a command to the cluster of the user's kubeconfig, and runs the command's coroutine there.

The clients are imported inside the functions, so that the offline commands never load them.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed
    from nsgate.core.kube.client.api import Api

T = TypeVar("T")


def with_cluster(kubeconfig: str | None, work: Callable[["Api"], Awaitable[T]]) -> T:
    """Runs `work` with a connection to the cluster, which need not have nsgate installed."""
    from nsgate.core.kube.client.connect import connect

    async def run() -> T:
        async with connect("nsgate-cli", kubeconfig, "default") as (api, _):
            return await work(api)

    return asyncio.run(run())


def with_nsgate(kubeconfig: str | None, system_ns: str, work: Callable[["Installed"], Awaitable[T]]) -> T:
    """Runs `work` with access to the nsgate that is installed in the namespace `system_ns`."""
    from nsgate.admin.reading.installed import open_install

    async def run(api: "Api") -> T:
        async with open_install(api, system_ns) as installed:
            return await work(installed)

    check_namespace(system_ns)
    return with_cluster(kubeconfig, run)
