"""Calls one decorator's hooks, over HTTP or as Python functions in this process.

A hook, in Metacontroller's words, is the user's code that is sent a parent object and says what should exist for it.
"""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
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
from nsgate.core.model.metacontroller import Hook, Webhook
from nsgate.decorator.credentials import HookCredentials
from nsgate.decorator.protocol import ReplyT, decode_reply

_CALLS = Counter(
    "nsgate_hook_calls", "Calls of decorators' hooks, by outcome: answered, throttled or failed.", ["outcome"]
)

_MAX_REPLY_MIB = 16
_PYTHON_HOOK_SECONDS = 10  # the timeout of a hook that is a Python function
_MAX_THREADS = 64  # a thread that hangs cannot be stopped, so their number is limited instead
_MAX_RETRY_AFTER_SECONDS = 3600


class HookThrottled(Problem):
    """A webhook has answered 429 or 503 with a Retry-After header."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the hook asks to be called again in {seconds:.0f} s")
        self.seconds = seconds


class HookClient:
    """Calls the hooks of one decorator. `module` holds the hooks that are Python functions."""

    def __init__(
        self, api: Api, decorator: Decorator, session: aiohttp.ClientSession, module: ModuleType | None
    ) -> None:
        self._decorator = decorator
        self._session = session
        self._module = module
        self._credentials = HookCredentials(api, decorator.controller.spec.endpoint_configs)
        self._free_threads = threading.Semaphore(_MAX_THREADS)

    async def call(self, hook_name: str, hook: Hook, request: Json, reply_type: type[ReplyT]) -> ReplyT:
        """Returns the hook's reply. Raises HookThrottled, or for any other failure a Problem that names the hook."""
        seconds = hook.webhook.seconds if hook.webhook else _PYTHON_HOOK_SECONDS
        body = msgspec.json.encode(request)
        try:
            async with asyncio.timeout(seconds):
                if hook.webhook:
                    data = await self._call_webhook(hook.webhook, body)
                else:
                    data = await self._call_function(hook.python or "", body)
            reply = decode_reply(data, reply_type, hook)
        except HookThrottled:
            _CALLS.labels("throttled").inc()
            raise
        except (Problem, TimeoutError) as error:
            _CALLS.labels("failed").inc()
            cause = error if isinstance(error, Problem) else f"no reply in {seconds:g} s"
            raise Problem(f"the {hook_name} hook failed: {cause}") from None
        _CALLS.labels("answered").inc()
        return reply

    async def _call_webhook(self, webhook: Webhook, body: bytes) -> bytes:
        url = webhook.address(self._decorator.hook_namespace)
        # A URL that nsgate has built or completed names a Service, which an outside HTTP proxy cannot reach.
        proxy = proxy_for(url) if url == webhook.url else None
        credentials = await self._credentials.for_url(url)
        headers = {"Content-Type": "application/json", **credentials.headers}
        try:
            async with self._session.post(
                url, data=body, headers=headers, proxy=proxy, ssl=credentials.tls, allow_redirects=False
            ) as response:
                return await _read_body(response)
        except aiohttp.ClientConnectorDNSError as error:
            raise Problem(f"{error.host} does not resolve; for a Service elsewhere, set hookNamespace") from None
        except aiohttp.ClientConnectorError as error:
            raise Problem(str(error)) from None
        except aiohttp.ClientError as error:  # whose text may quote the request or the reply
            raise Problem(type(error).__name__) from None

    async def _call_function(self, function_name: str, body: bytes) -> bytes:
        """Calls a hook that is a Python function. The request and the reply pass through JSON, as a webhook's do."""
        function = getattr(self._module, function_name, None)
        if not callable(function):
            raise Problem(f"there is no function {function_name}; start the decorator with --hooks MODULE")
        request = msgspec.json.decode(body)
        try:
            if inspect.iscoroutinefunction(function):
                reply = await function(request)
            else:
                reply = await self._run_in_thread(function, request)
            return msgspec.json.encode(reply)
        except Problem:
            raise
        except Exception as error:
            # The error's own message is left out, because it may hold a Secret's data.
            frame = inspect.trace(0)[-1]
            raise Problem(f"{function_name} raised {type(error).__name__} at {frame.filename}:{frame.lineno}") from None

    def _run_in_thread(self, function: Callable[[Json], Any], request: Json) -> "asyncio.Future[Any]":
        """Calls the function in a daemon thread. A hung executor thread would keep the process from exiting."""
        if not self._free_threads.acquire(blocking=False):
            raise Problem(f"{_MAX_THREADS} earlier calls are still running")
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            try:
                result.set_result(function(request))
            except Exception as error:
                result.set_exception(error)
            finally:
                self._free_threads.release()

        threading.Thread(target=run, daemon=True).start()
        return asyncio.wrap_future(result)


@asynccontextmanager
async def open_hooks(api: Api, decorator: Decorator, module: ModuleType | None) -> AsyncIterator[HookClient]:
    """Opens a HookClient with its own connections. The session has no timeout, because each hook has one."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
    ) as session:
        yield HookClient(api, decorator, session, module)


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    if response.status in (429, 503):
        seconds = _parse_retry_after(response.headers.get("Retry-After", ""))
        if seconds:
            raise HookThrottled(seconds)
    if response.status != 200:
        raise Problem(f"it answered {response.status}")
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _MAX_REPLY_MIB * 1024 * 1024:
            raise Problem(f"its reply is over the limit of {_MAX_REPLY_MIB} MiB")
    return bytes(body)


def _parse_retry_after(header: str) -> float | None:
    """The seconds to wait, from a header that holds either a number or a date. None if the header is not valid."""
    seconds: float
    try:
        if header.isdecimal():
            seconds = int(header)
        else:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(seconds, 1), _MAX_RETRY_AFTER_SECONDS)
