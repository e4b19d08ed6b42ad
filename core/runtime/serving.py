"""Running an HTTP server, and the health and metrics endpoints of every process."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from nsgate.core.base.errors import Problem
from nsgate.core.runtime.options import parse_address

log = logging.getLogger("nsgate")
TASKS = Gauge("nsgate_tasks", "Running asyncio tasks.")


def _hide_request(record: logging.LogRecord) -> bool:
    """The parser's errors quote the line that it stumbled on, which may hold a token."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg, record.args, record.exc_info = "a request was not valid HTTP", (), None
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
    """Serves until the block ends, and then lets requests in flight finish."""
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


class Health:
    """A process is ready when every one of its `needs` holds."""

    def __init__(self) -> None:
        self.needs: dict[str, Callable[[], bool]] = {}

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._metrics)
        return app

    async def _alive(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, _: web.Request) -> web.Response:
        if missing := [need for need, holds in self.needs.items() if not holds()]:
            return web.Response(status=503, text=f"waiting for {', '.join(missing)}\n")
        return web.Response(text="ok\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        TASKS.set(len(asyncio.all_tasks()))
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
