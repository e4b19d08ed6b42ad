"""Runs HTTP servers: the webhook's, the proxy's, and the health and metrics endpoints of every process."""

import asyncio
import logging
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from nsgate.core.base.errors import Problem
from nsgate.core.runtime.options import parse_address

T = TypeVar("T")
log = logging.getLogger("nsgate")
TASKS = Gauge("nsgate_tasks", "How many asyncio tasks the process is running.")


def _hide_request(record: logging.LogRecord) -> bool:
    """Replaces the log record of a malformed request. The parser's error quotes a line, which may hold a token."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg = "a request was not valid HTTP"
        record.args = ()
        record.exc_info = None
    return True


_server_log = logging.getLogger("nsgate.http")
_server_log.addFilter(_hide_request)


@asynccontextmanager
async def listening(
    app: web.Application | Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    address: str,
    flag: str,
    tls: ssl.SSLContext | None = None,
    **options: Any,
) -> AsyncIterator[None]:
    """Serves an app, or a bare handler, until the block ends, and then lets requests in flight finish.

    `flag` names the address in errors, and `options` go to aiohttp's server.
    """
    host, port = parse_address(address, flag)
    # Go clients drop idle connections after 90 seconds. Closing first would race their next request.
    options |= {"keepalive_timeout": 300, "access_log": None, "logger": _server_log}
    runner: web.BaseRunner
    if isinstance(app, web.Application):
        runner = web.AppRunner(app, shutdown_timeout=2, **options)
    else:
        runner = web.ServerRunner(web.Server(app, **options), shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise Problem(f"{flag}: cannot listen on {address}: {error.strerror}") from None
        log.info("listening on %s://%s:%s", "https" if tls else "http", *runner.addresses[0][:2])
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def listening_in_thread(app: web.Application, address: str, flag: str) -> AsyncIterator[None]:
    """Serves as `listening` does, but in a thread of its own, so it answers even while the caller's loop is busy."""
    loop = uvloop.new_event_loop()
    stack = AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        await _run_on(loop, stack.enter_async_context(listening(app, address, flag)))
        yield
    finally:
        await _run_on(loop, stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on a loop that may be another thread's, and waits for its result."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def _collect_metrics() -> bytes:
    TASKS.set(len(asyncio.all_tasks()))
    return generate_latest()


class Health:
    """The endpoints /healthz, /readyz and /metrics. The app may be served from another thread.

    Each part of a process adds a test to `needs`, under words that complete "waiting for ...". The process is ready
    when all these tests pass.
    """

    def __init__(self) -> None:
        self.needs: dict[str, Callable[[], bool]] = {}
        self._loop = asyncio.get_running_loop()

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._metrics)
        return app

    async def _alive(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, _: web.Request) -> web.Response:
        needs = self.needs.copy()  # the process's own thread may be adding one
        missing = [need for need, is_met in needs.items() if not is_met()]
        if missing:
            return web.Response(status=503, text=f"waiting for {', '.join(missing)}\n")
        return web.Response(text="ok\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        metrics = await _run_on(self._loop, _collect_metrics())  # gauges read the state of the process's own loop
        return web.Response(body=metrics, headers={"Content-Type": CONTENT_TYPE_LATEST})
