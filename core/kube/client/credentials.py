"""The Authorization header of one connection."""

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


def bearer(token: str | None) -> str:
    return f"Bearer {token}" if token else ""


class Credentials:
    """`fetch` gives a fresh header, after a refusal and whenever the last is `seconds` old. "" is no header."""

    def __init__(
        self, header: str, fetch: Callable[[], Awaitable[str]] | None = None, seconds: float = math.inf
    ) -> None:
        self.last, self._fetch, self._seconds = header, fetch, seconds
        self._fetched = time.monotonic()
        self._lock = asyncio.Lock()

    async def header(self) -> str:
        if time.monotonic() - self._fetched > self._seconds:
            with suppress(Problem):  # the last one may well be good still
                await self.renew(self.last)
        return self.last

    async def renew(self, stale: str) -> bool:
        """Says whether there is now another header to try."""
        async with self._lock:  # many requests find out at once
            if self._fetch and self.last == stale:
                self._fetched = time.monotonic()
                self.last = await self._fetch()
        return self.last != stale


async def run_plugin(command: Command) -> str:
    """A remote cluster's, which gets no terminal."""
    info = {"apiVersion": command.api_version, "kind": "ExecCredential", "spec": {"interactive": False}}
    env = {**os.environ, **dict(command.env), "KUBERNETES_EXEC_INFO": json.dumps(info)}
    quiet = asyncio.subprocess.DEVNULL
    with suppress(OSError, ValueError, KeyError, TypeError):
        child = await asyncio.create_subprocess_exec(
            *command.argv, env=env, stdin=quiet, stdout=asyncio.subprocess.PIPE, stderr=quiet
        )
        try:
            async with asyncio.timeout(30):
                output, _ = await child.communicate()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if TOKEN.fullmatch(token := json.loads(output[:MAX_BYTES])["status"]["token"]):
            return bearer(token)
    raise Unauthorized(f"{command.argv[0]} gave no token", 401)
