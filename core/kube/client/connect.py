"""Opening a connection: to the local cluster, by a pod's account or a kubeconfig, or to a remote one."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_text
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.credentials import Credentials, bearer, run_plugin
from nsgate.core.kube.client.kubeconfig import MAX_BYTES, POD_ACCOUNT, Kubeconfig, own_paths, read_context
from nsgate.core.kube.client.transport import new_session, proxy_for, tls_context

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

_POD_TOKEN_SECONDS = 60  # the kubelet replaces the file well before the token in it expires


@asynccontextmanager
async def _open(name: str, kubeconfig: Kubeconfig, credentials: Credentials, *, local: bool) -> AsyncIterator[Api]:
    async with AsyncExitStack() as stack:

        @cache
        def client() -> "ApiClient":
            from nsgate.core.kube.client.asyncio_client import new_client

            return new_client(kubeconfig, credentials, name, stack, keep_key=local)

        # Nearby, compressing a list costs both ends more than sending it does.
        headers = {"Accept-Encoding": "identity"} if local else {}
        session = await stack.enter_async_context(new_session(tls_context(kubeconfig), headers=headers))
        yield Api(kubeconfig, credentials, session, name, client)


@asynccontextmanager
async def connect(name: str, paths: str | None, namespace: str | None) -> AsyncIterator[tuple[Api, str]]:
    """The local cluster, and the namespace: the given one, else the pod's, else the context's, else "default"."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and Path(POD_ACCOUNT, "namespace").exists()
    by_pod = in_pod and not (paths or os.environ.get("KUBECONFIG"))
    async with AsyncExitStack() as stack:
        try:
            kubeconfig, credentials = await (_of_pod() if by_pod else _of_files(own_paths(paths)))
            api = await stack.enter_async_context(_open(name, kubeconfig, credentials, local=True))
        except Problem as error:
            title = "the pod's ServiceAccount" if by_pod else f"the kubeconfig {own_paths(paths)}"
            raise Problem(f"{title} cannot be used: {error}") from None
        yield api, namespace or (_mounted("namespace") if in_pod else kubeconfig.namespace) or "default"


@asynccontextmanager
async def connect_remote(name: str, kubeconfig: Kubeconfig) -> AsyncIterator[Api]:
    fetch = partial(run_plugin, kubeconfig.command) if kubeconfig.command else None
    credentials = Credentials(await fetch() if fetch else bearer(kubeconfig.token), fetch)
    async with _open(name, _routed(kubeconfig), credentials, local=False) as api:
        yield api


def _routed(kubeconfig: Kubeconfig) -> Kubeconfig:
    return replace(kubeconfig, proxy=kubeconfig.proxy or proxy_for(kubeconfig.server))


def _mounted(name: str) -> str:
    if not (text := read_text(f"{POD_ACCOUNT}/{name}", MAX_BYTES).strip()):
        raise Problem(f"{POD_ACCOUNT}/{name} is empty")
    return text


async def _of_pod() -> tuple[Kubeconfig, Credentials]:
    async def fetch() -> str:
        return bearer(_mounted("token"))

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    kubeconfig = Kubeconfig(server, ca=_mounted("ca.crt").encode(), ca_file=f"{POD_ACCOUNT}/ca.crt")
    return kubeconfig, Credentials(await fetch(), fetch, _POD_TOKEN_SECONDS)


async def _of_files(paths: str) -> tuple[Kubeconfig, Credentials]:
    async def load() -> tuple[Kubeconfig, str]:
        found = Kubeconfig.of(context := read_context(paths))
        if not any(map(context.user.get, ("exec", "auth-provider", "username"))):
            return found, bearer(found.token)
        from nsgate.core.kube.client.asyncio_client import authenticate

        return await authenticate(context, found)

    async def fetch() -> str:
        now, header = await load()
        if now.server != kubeconfig.server:  # as after `kubectl config use-context`
            raise Problem(f"the kubeconfig {paths} now names another server, whose credentials are not sent here")
        return header

    kubeconfig, header = await load()
    return _routed(kubeconfig), Credentials(header, fetch)
