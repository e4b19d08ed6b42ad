"""Connecting to another cluster, with what `access.admit` let through."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from nsgate.core.kube.api import Api, ApiError
from nsgate.core.kube.connect import open_api
from nsgate.core.kube.credentials import Credentials, bearer
from nsgate.core.kube.kubeconfig import MAX_BYTES, TOKEN, Command, Kubeconfig

_EXEC_SECONDS = 30


@asynccontextmanager
async def connect_remote(name: str, access: Kubeconfig) -> AsyncIterator[Api]:
    fetch = partial(_run, access.command) if access.command else None
    credentials = Credentials(await fetch() if fetch else bearer(access.token), fetch)
    async with open_api(name, access, credentials, system_ns=False) as api:
        yield api


async def _run(command: Command) -> str:
    info = {"apiVersion": command.api_version, "kind": "ExecCredential", "spec": {"interactive": False}}
    env = {**os.environ, **dict(command.env), "KUBERNETES_EXEC_INFO": json.dumps(info)}
    quiet = asyncio.subprocess.DEVNULL
    with suppress(OSError, ValueError, KeyError, TypeError):
        child = await asyncio.create_subprocess_exec(
            *command.argv, env=env, stdin=quiet, stdout=asyncio.subprocess.PIPE, stderr=quiet
        )
        try:
            async with asyncio.timeout(_EXEC_SECONDS):
                output, _ = await child.communicate()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if TOKEN.fullmatch(token := json.loads(output[:MAX_BYTES])["status"]["token"]):
            return bearer(token)
    raise ApiError(401, f"{command.argv[0]} gave no token")
