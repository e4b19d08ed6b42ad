"""What kubernetes_asyncio does for us. Importing it costs 40 MiB, so this module is loaded on first use."""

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

_TOKEN = "BearerToken"


async def authenticate(context: Context, kubeconfig: Kubeconfig) -> tuple[Kubeconfig, str]:
    """For an exec plugin, an auth-provider or a password. Gives any client certificate, and the header."""
    settings = Configuration()
    try:
        async with asyncio.timeout(60):
            await load_kube_config_from_dict(context.document(), client_configuration=settings)
    except Exception as error:
        cause = error if isinstance(error, ConfigException | OSError) else type(error).__name__
        raise Problem(f"its user cannot log in ({cause}); try it with kubectl") from None
    certificate, key = (Path(each).read_bytes() if each else b"" for each in (settings.cert_file, settings.key_file))
    return replace(kubeconfig, certificate=certificate, key=key), settings.api_key.get(_TOKEN, "").strip()


def new_client(
    kubeconfig: Kubeconfig, credentials: Credentials, agent: str, owner: AsyncExitStack, *, keep_key: bool
) -> ApiClient:
    """With `keep_key`, its configuration stays whole, so that further clients can be built from it."""

    async def refresh(settings: Configuration) -> None:
        settings.api_key[_TOKEN] = await credentials.header()

    settings = Configuration()
    settings.host, settings.tls_server_name, settings.proxy = (
        kubeconfig.server,
        kubeconfig.server_name,
        kubeconfig.proxy,
    )
    settings.verify_ssl, settings.disable_strict_ssl_verification, settings.trust_env = kubeconfig.verify, True, False
    if credentials.last:
        settings.api_key[_TOKEN], settings.refresh_api_key_hook = credentials.last, refresh
    settings.ssl_ca_cert = kubeconfig.ca_file or owner.enter_context(as_file(kubeconfig.ca))
    with ExitStack() as briefly:
        settings.cert_file, settings.key_file = (
            (owner if keep_key else briefly).enter_context(as_file(each))
            for each in (kubeconfig.certificate, kubeconfig.key)
        )
        client = ApiClient(settings)
    owner.push_async_callback(client.close)
    client.user_agent = agent
    return client
