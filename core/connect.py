"""Finding the cluster and the credentials. Importing this is slow, so offline commands do not."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from kubernetes_asyncio import config as kubeconfigs
from kubernetes_asyncio.client import ApiClient, Configuration

from nsgate.core.api import Api
from nsgate.core.errors import Problem

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def new_settings() -> Configuration:
    settings = Configuration()
    settings.trust_env = False
    settings.disable_strict_ssl_verification = True
    return settings


def tls_context(settings: Configuration, *, identified: bool = True) -> ssl.SSLContext:
    """Unless `identified`, it presents no client certificate."""
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Many cluster CAs lack the key identifiers that Python 3.13 demands. Chain and host are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identified and settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    return context


def new_session(tls: ssl.SSLContext, **options: Any) -> aiohttp.ClientSession:
    # No limit, as each watch holds a connection and must not keep the Lease waiting. The pool reuses
    # connections in turn, so with a long keep-alive a trickle of requests would hold a burst's open.
    connector = aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=3)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), **options)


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
        tls, client = tls_context(settings), ApiClient(settings)
    except OSError as error:
        raise Problem(f"the kubeconfig's certificates cannot be used: {error}") from None
    async with client, new_session(tls) as session:
        client.user_agent = name
        yield Api(client, session, renew=load), namespace or "default"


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
