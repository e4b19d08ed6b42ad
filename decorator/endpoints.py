"""The TLS settings and the header for calling a hook, from the objects that its `endpointConfigs` entry names."""

import base64
import ssl
import time
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.kubeconfig import TOKEN, Kubeconfig
from nsgate.core.kube.client.transport import tls_context
from nsgate.core.kube.kinds import CONFIG_MAPS, SECRETS, Kind
from nsgate.core.model.endpoints import Endpoint, Reference

_SECONDS = 60  # until a rotated credential is read


class Credentials(NamedTuple):
    tls: ssl.SSLContext | bool
    headers: dict[str, str]


class Endpoints:
    def __init__(self, api: Api, endpoints: tuple[Endpoint, ...]) -> None:
        self._api, self._endpoints = api, {each.host.lower(): each for each in endpoints}
        self._known: dict[str, tuple[float, Credentials]] = {}

    async def of(self, url: str) -> Credentials:
        parts = urlsplit(url)
        with_port = f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
        if not (endpoint := self._endpoints.get(with_port) or self._endpoints.get(parts.netloc.lower())):
            return Credentials(True, {})
        if endpoint.host not in self._known or self._known[endpoint.host][0] < time.monotonic():
            self._known[endpoint.host] = time.monotonic() + _SECONDS, await self._read(endpoint)
        return self._known[endpoint.host][1]

    async def _read(self, endpoint: Endpoint) -> Credentials:
        bundle, headers = endpoint.ca_bundle, {}
        settings = Kubeconfig(endpoint.host, ca=(bundle.inline or "").encode())
        if source := bundle.secret_ref or bundle.config_map_ref:
            kind = SECRETS if bundle.secret_ref else CONFIG_MAPS
            settings = replace(settings, ca=await self._value(kind, source, source.key))
        if client := endpoint.client_tls:
            pair = [
                await self._value(SECRETS, client.secret_ref, key) for key in (client.cert_key, client.private_key_key)
            ]
            settings = replace(settings, certificate=pair[0], key=pair[1])
        if given := endpoint.authorization:
            token = (
                (await self._value(SECRETS, given.secret_ref, given.secret_ref.key)).decode(errors="replace").strip()
            )
            if not TOKEN.fullmatch(token):
                raise Problem(f"the token for {endpoint.host} holds characters that no token has")
            headers["Authorization"] = f"{given.type} {token}"
        return Credentials(tls_context(settings), headers)

    async def _value(self, kind: Kind, reference: Reference, key: str) -> bytes:
        found = await self._api.get(kind.path(reference.namespace, reference.name)) or {}
        if not (text := (found.get("data") or {}).get(key)):
            raise Problem(f"there is no {kind.kind} {reference.namespace}/{reference.name} with the key {quote(key)}")
        return base64.b64decode(text) if kind == SECRETS else str(text).encode()
