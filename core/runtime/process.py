"""Starts and stops any nsgate process: its connection, config, health endpoints, log settings and signals.

The command line calls `run(serve(name, options, main))`, and `main` gets a `Process` with all that it needs to start.
"""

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
    """What `serve` hands to a process's main function. `system_ns` is nsgate's own namespace."""

    api: Api
    system_ns: str
    options: Options
    sources: Sources
    health: Health

    @property
    def workers(self) -> int:
        """The value of --workers if it was given, and otherwise the config's present `settings.workers`."""
        if isinstance(self.options, WorkerOptions) and self.options.workers:
            return self.options.workers
        return self.sources.config.settings.workers


async def serve(
    name: str, options: Options, main: Callable[[Process], Coroutine[Any, Any, None]], *, follow_lists: bool = True
) -> None:
    """Runs `main` as the process with that name, until `main` ends or is cancelled.

    `main` starts before the config has been read, and must wait for `sources.ready` before it uses the config.
    """
    log.setLevel((options.log_level or "info").upper())
    set_format(options.log_format or "plain")
    async with AsyncExitStack() as stack:
        connection = connect(install.process_name(name), options.kubeconfig, options.namespace)
        api, system_ns = await stack.enter_async_context(connection)
        log.info("%s starting in namespace %s", name, system_ns)

        sources = Sources(api, system_ns, options.configmap, follow_lists=follow_lists)
        sources.changed.connect(lambda: _apply_log_settings(options, sources))

        health = Health()
        health.needs["the config"] = sources.ready.is_set
        if options.health_address:
            # The proxy answers probes from a thread, so that they pass while its event loop is busy. It exits by itself
            # if that loop hangs. The other processes rely on their probes to detect a hang.
            listen = listening_in_thread if name == "proxy" else listening
            await stack.enter_async_context(listen(health.app(), options.health_address, "--health-address"))

        process = Process(api, system_ns, options, sources, health)
        await alongside(main(process), sources.run())


def _apply_log_settings(options: Options, sources: Sources) -> None:
    """Follows the config's log settings, except where a flag was given."""
    settings = sources.config.settings
    if not options.log_level:
        log.setLevel(settings.log_level.upper())
    if not options.log_format:
        set_format(settings.log_format)


def run(process: Coroutine[Any, Any, None]) -> None:
    """Runs a process until SIGTERM or SIGINT. A second signal cuts its clean-up short."""
    log_to_stderr()
    # Without this, each full garbage collection that a filling cache causes would walk all that has been imported.
    gc.freeze()
    # Reference counting frees decoded JSON long before a collection would, so collections can be rare.
    gc.set_threshold(20_000)
    uvloop.run(_run_until_signalled(process))


async def _run_until_signalled(process: Coroutine[Any, Any, None]) -> None:
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(process)
    loop.set_exception_handler(_handle_loop_error)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
    log.info("stopped")


def _handle_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs the event loop's errors as usual, except one that is harmless.

    uvloop calls it fatal when TLS has bytes left for a socket that has just closed, where asyncio drops those bytes.
    Whoever used the connection has been cancelled or is told that it is lost, so there is nothing to add.
    """
    write_after_close = f"{context.get('transport')!r}; the handler is closed"
    if not str(context.get("exception")).endswith(write_after_close):
        loop.default_exception_handler(context)
