"""Opening an `Api`, which is the first thing that every process and command does.

`connect` reaches the local cluster, by the Pod's ServiceAccount or by a local kubeconfig file. `connect_remote`
reaches one of the controller's remote clusters, by a kubeconfig that has passed sanitise.py.
"""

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

_POD_TOKEN_SECONDS = 60  # How often the token is read. The kubelet replaces it well before it expires.
_LOGIN_FIELDS = ("exec", "auth-provider", "username")  # A user with one of these is logged in by kubernetes_asyncio.


@asynccontextmanager
async def connect(name: str, paths: str | None, namespace: str | None) -> AsyncIterator[tuple[Api, str]]:
    """Yields a client for the local cluster, with `name` as its User-Agent, and the namespace to work in.

    In a Pod it uses the ServiceAccount, unless `paths` or KUBECONFIG names a kubeconfig. The namespace is the given
    one, or else the Pod's, or else the context's, or else "default".
    """
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and Path(POD_ACCOUNT, "namespace").exists()
    uses_pod_account = is_in_pod and not (paths or os.environ.get("KUBECONFIG"))
    async with AsyncExitStack() as stack:
        try:
            if uses_pod_account:
                kubeconfig, credentials = await _load_pod_account()
            else:
                kubeconfig, credentials = await _load_kubeconfig(own_paths(paths))
            api = await stack.enter_async_context(_open_api(name, kubeconfig, credentials, local=True))
        except Problem as error:
            title = "the pod's ServiceAccount" if uses_pod_account else f"the kubeconfig {own_paths(paths)}"
            raise Problem(f"{title} cannot be used: {error}") from None
        if not namespace:
            namespace = _read_mounted("namespace") if is_in_pod else kubeconfig.namespace
        yield api, namespace or "default"


@asynccontextmanager
async def connect_remote(name: str, kubeconfig: Kubeconfig) -> AsyncIterator[Api]:
    """Yields a client for a remote cluster. An exec plugin runs now, and again whenever its token is refused."""
    if kubeconfig.command:
        fetch_header = partial(run_plugin, kubeconfig.command)
        credentials = Credentials(await fetch_header(), fetch_header)
    else:
        credentials = Credentials(bearer(kubeconfig.token))
    async with _open_api(name, _with_proxy(kubeconfig), credentials, local=False) as api:
        yield api


@asynccontextmanager
async def _open_api(name: str, kubeconfig: Kubeconfig, credentials: Credentials, *, local: bool) -> AsyncIterator[Api]:
    async with AsyncExitStack() as stack:

        @cache
        def asyncio_client() -> "ApiClient":
            from nsgate.core.kube.client.asyncio_client import new_client

            return new_client(kubeconfig, credentials, name, stack, keep_key=local)

        # Within one cluster, compressing a list costs both ends more than sending it does.
        headers = {"Accept-Encoding": "identity"} if local else {}
        session = await stack.enter_async_context(new_session(tls_context(kubeconfig), headers=headers))
        yield Api(kubeconfig, credentials, session, name, asyncio_client)


def _with_proxy(kubeconfig: Kubeconfig) -> Kubeconfig:
    """Adds the HTTP proxy that the environment names, unless the kubeconfig has its own."""
    return replace(kubeconfig, proxy=kubeconfig.proxy or proxy_for(kubeconfig.server))


async def _load_pod_account() -> tuple[Kubeconfig, Credentials]:
    async def fetch_header() -> str:
        return bearer(_read_mounted("token"))

    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    is_ipv6 = ":" in host
    server = f"https://[{host}]:{port}" if is_ipv6 else f"https://{host}:{port}"
    kubeconfig = Kubeconfig(server, ca=_read_mounted("ca.crt").encode(), ca_file=f"{POD_ACCOUNT}/ca.crt")
    return kubeconfig, Credentials(await fetch_header(), fetch_header, _POD_TOKEN_SECONDS)


def _read_mounted(name: str) -> str:
    """Returns the text of one file of the Pod's ServiceAccount."""
    text = read_text(f"{POD_ACCOUNT}/{name}", MAX_BYTES).strip()
    if not text:
        raise Problem(f"{POD_ACCOUNT}/{name} is empty")
    return text


async def _load_kubeconfig(paths: str) -> tuple[Kubeconfig, Credentials]:
    """Reads the local kubeconfig files. The credentials read the files again whenever a token is refused."""
    kubeconfig, header = await _log_in(paths)

    async def fetch_header() -> str:
        current, new_header = await _log_in(paths)
        if current.server != kubeconfig.server:  # as after `kubectl config use-context`
            raise Problem(f"the kubeconfig {paths} now names another server, whose credentials are not sent here")
        return new_header

    return _with_proxy(kubeconfig), Credentials(header, fetch_header)


async def _log_in(paths: str) -> tuple[Kubeconfig, str]:
    """Returns the settings of the current context, and its user's Authorization header."""
    context = read_context(paths)
    kubeconfig = Kubeconfig.of(context)
    if not any(context.user.get(field) for field in _LOGIN_FIELDS):
        return kubeconfig, bearer(kubeconfig.token)
    from nsgate.core.kube.client.asyncio_client import authenticate

    return await authenticate(context, kubeconfig)
