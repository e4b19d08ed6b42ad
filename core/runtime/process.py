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

from nsgate.core.base.logs import log_to_stderr, set_format
from nsgate.core.base.tasks import alongside
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.connect import connect
from nsgate.core.model import install
from nsgate.core.runtime.options import Options, WorkerOptions
from nsgate.core.runtime.serving import Health, listening, listening_in_thread
from nsgate.core.runtime.sources import Sources

log = logging.getLogger("nsgate")


@dataclass(frozen=True)
class Process:
    api: Api
    system_ns: str
    options: Options
    sources: Sources
    health: Health

    @property
    def workers(self) -> int:
        given = self.options.workers if isinstance(self.options, WorkerOptions) else None
        return given or self.sources.config.settings.workers


async def serve(
    name: str, options: Options, main: Callable[[Process], Coroutine[Any, Any, None]], *, follow_lists: bool = True
) -> None:
    """Runs `main` until it ends or is cancelled. It starts before the config is there: `sources.ready` says when."""
    log.setLevel((options.log_level or "info").upper())
    set_format(options.log_format or "plain")
    async with AsyncExitStack() as stack:
        api, system_ns = await stack.enter_async_context(
            connect(install.process_name(name), options.kubeconfig, options.namespace)
        )
        log.info("%s starting in namespace %s", name, system_ns)
        sources = Sources(api, system_ns, options.configmap, follow_lists=follow_lists)
        if not options.log_level:
            sources.changed.connect(lambda: log.setLevel(sources.config.settings.log_level.upper()))
        if not options.log_format:
            sources.changed.connect(lambda: set_format(sources.config.settings.log_format))
        health = Health()
        health.needs["the config"] = sources.ready.is_set
        if options.health_address:
            # The proxy's probes are strict, and must not take it for frozen when it is only busy. It ends itself if
            # its loop hangs, which the other processes leave to their probes.
            listen = listening_in_thread if name == "proxy" else listening
            await stack.enter_async_context(listen(health.app(), options.health_address, "--health-address"))
        await alongside(main(Process(api, system_ns, options, sources, health)), sources.run())


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when TLS has bytes left for a socket that has just closed, where asyncio drops them.

    Whoever used the connection has been cancelled or is told that it is lost, so there is nothing to add.
    """
    if not str(context.get("exception")).endswith(f"{context.get('transport')!r}; the handler is closed"):
        loop.default_exception_handler(context)


def run(process: Coroutine[Any, Any, None]) -> None:
    """Runs a process until SIGTERM or SIGINT. A second signal cuts its clean-up short."""

    async def until_signalled() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(process)
        loop.set_exception_handler(_report)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        log.info("stopped")

    log_to_stderr()
    gc.freeze()  # or each full collection, as a cache fills, would walk all that has been imported
    gc.set_threshold(20_000)  # decoded JSON is freed by its counts, long before that
    uvloop.run(until_signalled())
