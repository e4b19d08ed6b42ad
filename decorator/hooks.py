"""Calling one decorator's hooks, over HTTP or in this process."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any

import aiohttp
import msgspec
from prometheus_client import Counter

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.transport import proxy_for
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.metacontroller import Hook
from nsgate.decorator.endpoints import Endpoints
from nsgate.decorator.wire import A, decode

CALLS = Counter("nsgate_hook_calls", "Calls of decorators' hooks.", ["outcome"])

MAX_REPLY_BYTES = 16 << 20
_PYTHON_SECONDS = 10
_MAX_THREADS = 64  # a thread that hangs cannot be stopped, only outnumbered
_MAX_WAIT = 3600


class Throttled(Problem):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the hook asks to be called again in {seconds:.0f} s")
        self.seconds = seconds


class Hooks:
    def __init__(
        self, api: Api, decorator: Decorator, session: aiohttp.ClientSession, module: ModuleType | None
    ) -> None:
        self._decorator, self._session, self._module = decorator, session, module
        self._endpoints = Endpoints(api, decorator.controller.spec.endpoint_configs)
        self._threads = threading.Semaphore(_MAX_THREADS)

    async def call(self, name: str, hook: Hook, request: Json, shape: type[A]) -> A:
        seconds = hook.webhook.seconds if hook.webhook else _PYTHON_SECONDS
        body = msgspec.json.encode(request)
        try:
            async with asyncio.timeout(seconds):
                if hook.webhook:
                    url = hook.webhook.address(self._decorator.hook_namespace)
                    # A Service is in the cluster, where a proxy cannot reach it.
                    data = await self._post(url, proxy_for(url) if url == hook.webhook.url else None, body)
                else:
                    data = await self._run(hook.python or "", body)
            answer = decode(data, shape, hook)
        except Throttled:
            CALLS.labels("throttled").inc()
            raise
        except (Problem, TimeoutError) as error:
            CALLS.labels("failed").inc()
            cause = error if isinstance(error, Problem) else f"no reply in {seconds:g} s"
            raise Problem(f"the {name} hook failed: {cause}") from None
        CALLS.labels("answered").inc()
        return answer

    async def _post(self, url: str, proxy: str | None, body: bytes) -> bytes:
        tls, given = await self._endpoints.of(url)
        headers = {"Content-Type": "application/json", **given}
        try:
            async with self._session.post(
                url, data=body, headers=headers, proxy=proxy, ssl=tls, allow_redirects=False
            ) as reply:
                if reply.status in (429, 503) and (wait := _retry_after(reply.headers.get("Retry-After", ""))):
                    raise Throttled(wait)
                if reply.status != 200:
                    raise Problem(f"it answered {reply.status}")
                data = bytearray()
                async for chunk in reply.content.iter_any():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise Problem(f"its reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
                return bytes(data)
        except aiohttp.ClientConnectorDNSError as error:
            raise Problem(f"{error.host} does not resolve; for a Service elsewhere, set hookNamespace") from None
        except aiohttp.ClientError as error:
            shown = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise Problem(str(shown)) from None

    async def _run(self, name: str, body: bytes) -> bytes:
        function = getattr(self._module, name, None)
        if not callable(function):
            raise Problem(f"there is no function {name}; start the decorator with --hooks MODULE")
        request = msgspec.json.decode(body)
        try:
            answer = await (
                function(request) if inspect.iscoroutinefunction(function) else self._in_thread(function, request)
            )
            return msgspec.json.encode(answer)
        except Problem:
            raise
        except Exception as error:
            # Where, but not what: the message may hold a Secret's data.
            frame = inspect.trace(0)[-1]
            raise Problem(f"{name} raised {type(error).__name__} at {frame.filename}:{frame.lineno}") from None

    def _in_thread(self, function: Callable[[Json], Any], request: Json) -> "asyncio.Future[Any]":
        """A daemon thread, unlike an executor's, cannot keep the process from exiting."""
        if not self._threads.acquire(blocking=False):
            raise Problem(f"{_MAX_THREADS} earlier calls are still running")
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            try:
                result.set_result(function(request))
            except Exception as error:
                result.set_exception(error)
            finally:
                self._threads.release()

        threading.Thread(target=run, daemon=True).start()
        return asyncio.wrap_future(result)


def _retry_after(header: str) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        wait = (
            int(header) if header.isdecimal() else (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        )
        return min(max(wait, 1), _MAX_WAIT)
    return None
