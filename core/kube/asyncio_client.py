"""What kubernetes_asyncio does for us. Importing it costs 40 MiB, so this module is loaded on first use."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import yaml
from kubernetes_asyncio import config as kubeconfigs
from kubernetes_asyncio.client import ApiClient, Configuration

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.credentials import Credentials
from nsgate.core.kube.kubeconfig import Kubeconfig
from nsgate.core.kube.transport import as_file

_TOKEN = "BearerToken"
_INSECURE = "insecure-skip-tls-verify"


async def load_kubeconfig(path: str) -> tuple[Kubeconfig, str]:
    """Any kubeconfig, or a list of them, and the Authorization header. It runs the plugins that they name."""
    settings = Configuration()
    try:
        async with asyncio.timeout(60):
            loader = await kubeconfigs.load_kube_config(path, None, settings, persist_config=False)
        files = settings.ssl_ca_cert, settings.cert_file, settings.key_file
        ca, certificate, key = (Path(each).read_bytes() if each else b"" for each in files)
    except yaml.YAMLError as error:
        # The parser's message quotes the line, which may hold a token.
        where = f", at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise Problem(f"the kubeconfig {path} is not valid YAML{where}") from None
    except (kubeconfigs.ConfigException, OSError) as error:
        raise Problem(f"the kubeconfig {path} cannot be loaded: {error}") from None
    except Exception as error:
        cause = f"it is empty or malformed, or its plugin failed ({type(error).__name__})"
        raise Problem(f"the kubeconfig {path} cannot be loaded: {cause}; try it with kubectl") from None
    # The loader passes over each of these, in the direction of more trust.
    user: Json = loader._user.value if loader._user else {}
    cluster: Json = loader._cluster.value if loader._cluster else {}
    for fault, message in (
        (user.get("as"), 'impersonates, which nsgate does not do; use a user without "as"'),
        (settings.ssl_ca_cert and not ca, "names an empty certificate-authority"),
        (not isinstance(cluster.get(_INSECURE), bool | None), f"must give {_INSECURE} as true or false, unquoted"),
    ):
        if fault:
            raise Problem(f"the kubeconfig {path} {message}")
    access = Kubeconfig(
        str(settings.host),
        settings.tls_server_name,
        (loader.current_context or {}).get("context", {}).get("namespace"),
        ca,
        certificate,
        key,
        verify=settings.verify_ssl,
        proxy=settings.proxy,
    )
    return access, settings.api_key.get(_TOKEN, "").strip()


def new_client(
    access: Kubeconfig, credentials: Credentials, agent: str, owner: AsyncExitStack, *, keep_key: bool
) -> ApiClient:
    """With `keep_key`, its configuration stays whole, so that further clients can be built from it."""

    async def refresh(settings: Configuration) -> None:
        settings.api_key[_TOKEN] = await credentials.header()

    settings = Configuration()
    settings.host, settings.tls_server_name, settings.proxy = access.server, access.server_name, access.proxy
    settings.verify_ssl, settings.disable_strict_ssl_verification, settings.trust_env = access.verify, True, False
    if credentials.last:
        settings.api_key[_TOKEN], settings.refresh_api_key_hook = credentials.last, refresh
    settings.ssl_ca_cert = access.ca_file or owner.enter_context(as_file(access.ca))
    with ExitStack() as briefly:
        settings.cert_file, settings.key_file = (
            (owner if keep_key else briefly).enter_context(as_file(each)) for each in (access.certificate, access.key)
        )
        client = ApiClient(settings)
    owner.push_async_callback(client.close)
    client.user_agent = agent
    return client
