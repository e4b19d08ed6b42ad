"""Finding the home cluster and the credentials for it."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import read_text
from nsgate.core.kube.api import Api
from nsgate.core.kube.credentials import Credentials, bearer
from nsgate.core.kube.kubeconfig import MAX_BYTES, OWN_KUBECONFIG, Kubeconfig, admit, from_own_file
from nsgate.core.kube.transport import new_session, tls_context
from nsgate.core.model import install

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

_POD_TOKEN_SECONDS = 60  # the kubelet replaces the file well before the token in it expires


@asynccontextmanager
async def open_api(name: str, access: Kubeconfig, credentials: Credentials, *, system_ns: bool) -> AsyncIterator[Api]:
    async with AsyncExitStack() as stack:

        @cache
        def client() -> "ApiClient":
            from nsgate.core.kube.asyncio_client import new_client

            return new_client(access, credentials, name, stack, keep_key=system_ns)

        yield Api(access, credentials, await stack.enter_async_context(new_session(tls_context(access))), name, client)


@asynccontextmanager
async def connect(name: str, kubeconfig: str | None, namespace: str | None) -> AsyncIterator[tuple[Api, str]]:
    """The API, and the namespace: the given one, else the pod's, else the context's, else "default"."""
    path = kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and Path(install.POD_ACCOUNT, "namespace").exists()
    if in_pod and not path:
        title, (access, credentials) = "the pod's ServiceAccount", await _of_pod()
    else:
        path = path or OWN_KUBECONFIG
        title, (access, credentials) = f"the kubeconfig {path}", await _of_kubeconfig(path)
    async with AsyncExitStack() as stack:
        try:
            api = await stack.enter_async_context(open_api(name, access, credentials, system_ns=True))
        except Problem as error:
            raise Problem(f"{title} cannot be used: {error}") from None
        yield api, namespace or (_mounted("namespace") if in_pod else access.namespace) or "default"


def _mounted(name: str) -> str:
    return read_text(f"{install.POD_ACCOUNT}/{name}", MAX_BYTES).strip()


async def _of_pod() -> tuple[Kubeconfig, Credentials]:
    async def fetch() -> str:
        if not (token := _mounted("token")):
            raise Problem(f"{install.POD_ACCOUNT}/token is empty")
        return bearer(token)

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    if not (ca := _mounted("ca.crt")):
        raise Problem(f"{install.POD_ACCOUNT}/ca.crt is empty")
    access = Kubeconfig(server, ca=ca.encode(), ca_file=f"{install.POD_ACCOUNT}/ca.crt")
    return access, Credentials(await fetch(), fetch, _POD_TOKEN_SECONDS)


async def _of_kubeconfig(path: str) -> tuple[Kubeconfig, Credentials]:
    async def fetch() -> str:
        now, header = await _load(path)
        if now.server != access.server:  # as after `kubectl config use-context`
            raise Problem(f"the kubeconfig {path} now names another server, whose credentials are not sent here")
        return header

    access, header = await _load(path)
    return access, Credentials(header, fetch)


async def _load(path: str) -> tuple[Kubeconfig, str]:
    """One file with a token or a certificate needs no more than `core.access`. The library reads all others."""
    files = [Path(each).expanduser() for each in path.split(os.pathsep)]
    if not any(each.is_file() for each in files):
        raise Problem(f"no kubeconfig at {path}; pass --kubeconfig or set KUBECONFIG")
    if len(files) == 1:
        with suppress(Problem):
            access = admit(*from_own_file(files[0], or_only=False), allowed_commands=())
            return access, bearer(access.token)
    from nsgate.core.kube.asyncio_client import load_kubeconfig

    return await load_kubeconfig(path)
