"""The bridge to the library kubernetes_asyncio, which nsgate needs for two things.

The library logs a kubeconfig's user in, where that takes more than a token or a certificate. It also provides the
client that handlers get as `ctx.client`. Importing the library costs 40 MiB, so connect.py loads this module only when
one of the two is needed.
"""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from pathlib import Path

from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config import ConfigException, load_kube_config_from_dict

from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.credentials import Credentials
from nsgate.core.kube.client.kubeconfig import Context, Kubeconfig
from nsgate.core.kube.client.transport import as_file

_HEADER_KEY = "BearerToken"  # the key in `Configuration.api_key` that holds the whole Authorization header
_LOGIN_SECONDS = 60


async def authenticate(context: Context, kubeconfig: Kubeconfig) -> tuple[Kubeconfig, str]:
    """Logs in by an exec plugin, an auth-provider or a password.

    Returns the kubeconfig with any client certificate that the login gave, and the Authorization header.
    """
    settings = Configuration()
    try:
        async with asyncio.timeout(_LOGIN_SECONDS):
            await load_kube_config_from_dict(context.document(), client_configuration=settings)
    except Exception as error:
        # Of any other error only the class is shown, as its text might hold a credential.
        cause = error if isinstance(error, ConfigException | OSError) else type(error).__name__
        raise Problem(f"its user cannot log in ({cause}); try it with kubectl") from None
    logged_in = replace(kubeconfig, certificate=_content_of(settings.cert_file), key=_content_of(settings.key_file))
    return logged_in, settings.api_key.get(_HEADER_KEY, "").strip()


def _content_of(path: str | None) -> bytes:
    return Path(path).read_bytes() if path else b""


def new_client(
    kubeconfig: Kubeconfig, credentials: Credentials, agent: str, owner: AsyncExitStack, *, keep_key: bool
) -> ApiClient:
    """Returns a kubernetes_asyncio client that shares our credentials, and that is closed together with `owner`.

    The library reads certificates only from files. The client's key is removed from the disk at once, unless `keep_key`
    is set so that further clients can be built from this client's configuration.
    """

    async def refresh_header(settings: Configuration) -> None:
        settings.api_key[_HEADER_KEY] = await credentials.header()

    settings = Configuration()
    settings.host = kubeconfig.server
    settings.tls_server_name = kubeconfig.server_name
    settings.proxy = kubeconfig.proxy
    settings.trust_env = False  # `kubeconfig.proxy` already reflects the environment.
    settings.verify_ssl = kubeconfig.verify
    settings.disable_strict_ssl_verification = True  # for the reason given in `tls_context`
    settings.ssl_ca_cert = kubeconfig.ca_file or owner.enter_context(as_file(kubeconfig.ca))
    if credentials.last:
        settings.api_key[_HEADER_KEY] = credentials.last
        settings.refresh_api_key_hook = refresh_header
    with ExitStack() as until_built:
        key_owner = owner if keep_key else until_built
        settings.cert_file = key_owner.enter_context(as_file(kubeconfig.certificate))
        settings.key_file = key_owner.enter_context(as_file(kubeconfig.key))
        client = ApiClient(settings)
    owner.push_async_callback(client.close)
    client.user_agent = agent
    return client
