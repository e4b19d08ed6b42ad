"""Finding the cluster and the credentials. Importing this is slow, so offline commands do not."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import yaml
from kubernetes_asyncio import config as kubeconfigs
from kubernetes_asyncio.client import ApiClient, Configuration

from nsgate.core.api import Api
from nsgate.core.errors import Problem

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def new_settings() -> Configuration:
    settings = Configuration()
    settings.connection_pool_maxsize = 0  # each watch holds a connection, and must not keep the Lease waiting
    settings.trust_env = False
    # Many cluster CAs lack the key identifiers that Python 3.13 demands. Chain and host are still checked.
    settings.disable_strict_ssl_verification = True
    return settings


@asynccontextmanager
async def connect(name: str, kubeconfig: str | None, namespace: str | None) -> AsyncIterator[tuple[Api, str]]:
    """The API, and the namespace: the given one, else the pod's, else the context's, else "default"."""
    settings = new_settings()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists()
    namespace = namespace or (_POD_NAMESPACE.read_text().strip() if in_pod else None)

    async def load() -> None:
        nonlocal namespace
        if in_pod and not path:
            kubeconfigs.load_incluster_config(settings)
        else:
            of_context = await _load_kubeconfig(path or "~/.kube/config", settings)
            namespace = namespace or of_context

    await load()
    try:
        client = ApiClient(settings)
    except OSError as error:
        raise Problem(f"the kubeconfig's certificates cannot be used: {error}") from None
    async with client:
        client.user_agent = name
        yield Api(client, renew=load), namespace or "default"


async def _load_kubeconfig(path: str, settings: Configuration) -> str | None:
    if not any(Path(each).expanduser().is_file() for each in path.split(os.pathsep)):
        raise Problem(f"no kubeconfig at {path}; pass --kubeconfig or set KUBECONFIG")
    try:
        async with asyncio.timeout(60):
            loader = await kubeconfigs.load_kube_config(path, None, settings, persist_config=False)
    except yaml.YAMLError:
        # The parser's message quotes the line, which may hold a token.
        raise Problem(f"the kubeconfig {path} is not valid YAML") from None
    except Exception as error:
        cause = error if isinstance(error, kubeconfigs.ConfigException | OSError) else type(error).__name__
        raise Problem(f"the kubeconfig {path} cannot be loaded: {cause}") from None
    namespace: str | None = (loader.current_context or {}).get("context", {}).get("namespace")
    return namespace
