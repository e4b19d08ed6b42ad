"""Connecting to another cluster, with what `access.admit` let through."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from kubernetes_asyncio.client import ApiClient

from nsgate.core.access import MAX_BYTES, TOKEN, Access, Command
from nsgate.core.api import Api, ApiError
from nsgate.core.connect import new_session, new_settings, tls_context
from nsgate.core.errors import Problem

_EXEC_SECONDS = 30


@asynccontextmanager
async def connect_remote(name: str, access: Access) -> AsyncIterator[Api]:
    settings = new_settings()
    settings.host, settings.tls_server_name = access.server, access.server_name
    if access.token:
        settings.api_key["BearerToken"] = f"Bearer {access.token}"
    # OpenSSL takes keys from files only. These are gone before anything else gets to run.
    with tempfile.TemporaryDirectory() as folder:
        for attribute, content in (
            ("ssl_ca_cert", access.ca),
            ("cert_file", access.certificate),
            ("key_file", access.key),
        ):
            if content:
                (path := Path(folder, attribute)).write_bytes(content)
                setattr(settings, attribute, str(path))
        try:
            if b"ENCRYPTED" in access.key:  # OpenSSL would ask the terminal for a password
                raise ValueError
            tls, client = tls_context(settings), ApiClient(settings)
        except (OSError, ValueError):
            raise Problem("its CA, certificate or key is not usable PEM") from None
    lock = asyncio.Lock()

    async def renew() -> None:
        stale = settings.api_key.get("BearerToken")
        async with lock:  # many requests find out at once
            if access.command and settings.api_key.get("BearerToken") == stale:
                settings.api_key["BearerToken"] = f"Bearer {await _run(access.command)}"

    async with client, new_session(tls) as session:
        client.user_agent = name
        await renew()
        yield Api(client, session, renew if access.command else None)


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
            return str(token)
    raise ApiError(401, f"{command.argv[0]} gave no token")
