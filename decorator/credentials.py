"""The TLS settings and the Authorization header with which the decorator calls a webhook.

They come from the Secrets and ConfigMaps that the manifest's `endpointConfigs` names for the webhook's host.
"""

import base64
import ssl
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from cachetools import TTLCache

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.kubeconfig import TOKEN, Kubeconfig
from nsgate.core.kube.client.transport import tls_context
from nsgate.core.kube.kinds import CONFIG_MAPS, SECRETS, Kind
from nsgate.core.model.endpoints import Authorization, CaBundle, Endpoint, Reference

_CACHE_SECONDS = 60  # so a rotated credential is in use within this time


class RequestCredentials(NamedTuple):
    """The arguments for aiohttp. A `tls` of True means the system's CAs and no client certificate."""

    tls: ssl.SSLContext | bool
    headers: dict[str, str]


class HookCredentials:
    """Reads and caches the credentials for the webhooks of one decorator."""

    def __init__(self, api: Api, endpoints: tuple[Endpoint, ...]) -> None:
        self._api = api
        self._endpoints_by_host = {endpoint.host.lower(): endpoint for endpoint in endpoints}
        self._cached: TTLCache[str, RequestCredentials] = TTLCache(maxsize=len(endpoints), ttl=_CACHE_SECONDS)

    async def for_url(self, url: str) -> RequestCredentials:
        endpoint = self._endpoint_for(url)
        if not endpoint:
            return RequestCredentials(tls=True, headers={})
        credentials = self._cached.get(endpoint.host)
        if credentials is None:
            credentials = await self._read_credentials(endpoint)
            self._cached[endpoint.host] = credentials
        return credentials

    def _endpoint_for(self, url: str) -> Endpoint | None:
        """The entry of `endpointConfigs` for the URL's "HOST:PORT", or else for the host as the URL writes it."""
        parts = urlsplit(url)
        default_port = 443 if parts.scheme == "https" else 80
        host_and_port = f"{parts.hostname}:{parts.port or default_port}"
        return self._endpoints_by_host.get(host_and_port) or self._endpoints_by_host.get(parts.netloc.lower())

    async def _read_credentials(self, endpoint: Endpoint) -> RequestCredentials:
        # A Kubeconfig holds just the TLS settings that are needed, and `tls_context` can load one.
        tls_settings = Kubeconfig(endpoint.host, ca=await self._read_ca(endpoint.ca_bundle))
        client_tls = endpoint.client_tls
        if client_tls:
            certificate = await self._read_value(SECRETS, client_tls.secret_ref, client_tls.cert_key)
            private_key = await self._read_value(SECRETS, client_tls.secret_ref, client_tls.private_key_key)
            tls_settings = replace(tls_settings, certificate=certificate, key=private_key)
        headers = {}
        if endpoint.authorization:
            headers["Authorization"] = await self._read_authorization(endpoint.authorization, endpoint.host)
        return RequestCredentials(tls_context(tls_settings), headers)

    async def _read_ca(self, bundle: CaBundle) -> bytes:
        if bundle.secret_ref:
            return await self._read_value(SECRETS, bundle.secret_ref, bundle.secret_ref.key)
        if bundle.config_map_ref:
            return await self._read_value(CONFIG_MAPS, bundle.config_map_ref, bundle.config_map_ref.key)
        return (bundle.inline or "").encode()

    async def _read_authorization(self, authorization: Authorization, host: str) -> str:
        value = await self._read_value(SECRETS, authorization.secret_ref, authorization.secret_ref.key)
        token = value.decode(errors="replace").strip()
        if not TOKEN.fullmatch(token):
            raise Problem(f"the token for {host} holds characters that no token has")
        return f"{authorization.type} {token}"

    async def _read_value(self, kind: Kind, reference: Reference, key: str) -> bytes:
        """Reads one key of a Secret or a ConfigMap from the API server."""
        obj = await self._api.get(kind.path(reference.namespace, reference.name)) or {}
        data = obj.get("data") or {}
        value = data.get(key)
        if not value:
            raise Problem(f"there is no {kind.kind} {reference.namespace}/{reference.name} with the key {quote(key)}")
        return base64.b64decode(value) if kind == SECRETS else str(value).encode()
