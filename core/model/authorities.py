"""Finds the CAs that an operator must trust to reach the proxy, for the keeper and for `nsgate kubeconfig`.

Whoever issues the certificates puts the CAs into the webhook's registration. An install with no webhook has no
registration. There the CAs are those that `--ca-bundle` has put beside the config, or else those in the serving Secret.
"""

import base64
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import CONFIG_MAPS, REGISTRATIONS, SECRETS, Kind
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.needs import needs_webhook


def ca_bundles(webhooks: Iterable[Json] | None) -> list[str]:
    """The `caBundle` of each of a registration's `webhooks`, in base64. It is "" for an entry that has none."""
    return [entry["clientConfig"].get("caBundle") or "" for entry in webhooks or ()]


class CaSource(NamedTuple):
    """The object that holds the CAs: a webhook registration, a ConfigMap or a Secret."""

    kind: Kind
    namespace: str
    name: str

    def cas_in(self, obj: Json) -> str | None:
        """The CAs in PEM, taken from the object as it is stored, or None if it has none yet."""
        if self.kind in REGISTRATIONS:
            bundles = [bundle for bundle in ca_bundles(obj.get("webhooks")) if bundle]
            return _decode(bundles[0]) if bundles else None
        stored = (obj.get("data") or {}).get(install.CA_KEY)
        if not stored:
            return None
        return str(stored) if self.kind == CONFIG_MAPS else _decode(stored)


def _decode(encoded: str) -> str | None:
    return base64.b64decode(encoded).decode(errors="replace") or None


def ca_source(config: Config, system_ns: str, config_map: str, data: Mapping[str, str]) -> CaSource:
    """Where this install keeps its CAs. `config_map` is the name of the config's ConfigMap, and `data` is its data."""
    if needs_webhook(config):
        _mutating, validating = REGISTRATIONS
        return CaSource(validating, "", install.REGISTRATION)
    if data.get(install.CA_KEY):
        return CaSource(CONFIG_MAPS, system_ns, config_map)
    return CaSource(SECRETS, system_ns, install.TLS_SECRET)
