"""The shell around every process: connection, sources, health, live settings and signals."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import uvloop

from nsgate.core import install
from nsgate.core.api import Api
from nsgate.core.connect import connect
from nsgate.core.logs import log_to_stderr, set_format
from nsgate.core.options import Options
from nsgate.core.serving import Health, listening
from nsgate.core.sources import Sources
from nsgate.core.tasks import alongside

log = logging.getLogger("nsgate")


@dataclass(frozen=True)
class Process:
    api: Api
    home: str
    options: Options
    sources: Sources
    health: Health

    @property
    def workers(self) -> int:
        return self.options.workers or self.sources.config.settings.workers


async def serve(
    name: str, options: Options, main: Callable[[Process], Coroutine[Any, Any, None]], *, follow_lists: bool = True
) -> None:
    """Runs `main` until it ends or is cancelled. It starts before the config is there: `sources.ready` says when."""
    log.setLevel((options.log_level or "info").upper())
    set_format(options.log_format or "plain")
    async with AsyncExitStack() as stack:
        api, home = await stack.enter_async_context(
            connect(install.process_name(name), options.kubeconfig, options.namespace)
        )
        log.info("%s starting in namespace %s", name, home)
        sources = Sources(api, home, options.configmap, follow_lists=follow_lists)
        if not options.log_level:
            sources.changed.connect(lambda: log.setLevel(sources.config.settings.log_level.upper()))
        if not options.log_format:
            sources.changed.connect(lambda: set_format(sources.config.settings.log_format))
        health = Health()
        health.needs["the config"] = sources.ready.is_set
        if options.health_address:
            await stack.enter_async_context(listening(health.app(), options.health_address, "--health-address"))
        await alongside(main(Process(api, home, options, sources, health)), sources.run())


def run(process: Coroutine[Any, Any, None]) -> None:
    """Runs a process until SIGTERM or SIGINT. A second signal cuts its clean-up short."""

    async def until_signalled() -> None:
        task = asyncio.create_task(process)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        log.info("stopped")

    log_to_stderr()
    gc.freeze()  # or each full collection, as a cache fills, would walk all that has been imported
    uvloop.run(until_signalled())
