"""The Authorization header that an `Api` sends, and how it is renewed when the token behind it expires."""

import asyncio
import json
import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.kubeconfig import MAX_BYTES, TOKEN, Command
from nsgate.core.kube.errors import Unauthorized

_PLUGIN_SECONDS = 30


def bearer(token: str | None) -> str:
    """Returns the Authorization header for a token, or "" for no token."""
    return f"Bearer {token}" if token else ""


class Credentials:
    """Holds the current Authorization header. An empty header means that requests have none.

    `fetch` returns a fresh header. It is called after a 401, and whenever the header is `seconds` old.
    """

    def __init__(
        self, header: str, fetch: Callable[[], Awaitable[str]] | None = None, seconds: float = math.inf
    ) -> None:
        self.last = header  # the header that was given or fetched last
        self._fetch = fetch
        self._max_age = seconds
        self._fetched_at = time.monotonic()
        self._lock = asyncio.Lock()

    async def header(self) -> str:
        """Returns the header to send now, after renewing it if it is old."""
        if time.monotonic() - self._fetched_at > self._max_age:
            with suppress(Problem):  # The old header may well be good still.
                await self.renew(self.last)
        return self.last

    async def renew(self, stale_header: str) -> bool:
        """Replaces a header that is old or was refused, and tells whether there is now another header to try."""
        async with self._lock:  # Many requests are refused at once, and only the first fetches.
            if self._fetch and self.last == stale_header:
                self._fetched_at = time.monotonic()
                self.last = await self._fetch()
        return self.last != stale_header


async def run_plugin(command: Command) -> str:
    """Runs the exec plugin of a remote cluster's kubeconfig, and returns the Authorization header for its token."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # What the plugin printed may be secret, so is not shown.
        output = await _output_of(command)
        token = json.loads(output[:MAX_BYTES])["status"]["token"]
        if TOKEN.fullmatch(token):
            return bearer(token)
    raise Unauthorized(f"{command.argv[0]} gave no token", 401)


async def _output_of(command: Command) -> bytes:
    """Runs a plugin with no terminal and within a time limit, and returns what it printed."""
    exec_info = {"apiVersion": command.api_version, "kind": "ExecCredential", "spec": {"interactive": False}}
    child = await asyncio.create_subprocess_exec(
        *command.argv,
        env={**os.environ, **dict(command.env), "KUBERNETES_EXEC_INFO": json.dumps(exec_info)},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        async with asyncio.timeout(_PLUGIN_SECONDS):
            output, _ = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    return output
