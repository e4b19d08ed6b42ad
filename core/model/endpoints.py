"""Metacontroller's `endpointConfigs`: where the credentials for a hook's host are stored."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.model.fields import Model, Name, Text, matching


class Reference(Model):
    name: Annotated[Text, AfterValidator(matching(SUBDOMAIN, "an object's name"))]
    namespace: Name


class KeyReference(Reference):
    key: Text


class BundleReference(Reference):
    key: Text = "ca.crt"


class CaBundle(Model):
    inline: Text | None = None
    secret_ref: BundleReference | None = None
    config_map_ref: BundleReference | None = None


class Authorization(Model):
    type: Annotated[Text, AfterValidator(matching(re.compile(r"[-A-Za-z0-9]+"), "a scheme such as Bearer"))] = "Bearer"
    secret_ref: KeyReference


class ClientTls(Model):
    secret_ref: Reference
    cert_key: Text = "tls.crt"
    private_key_key: Text = "tls.key"


class Endpoint(Model):
    host: Text
    ca_bundle: CaBundle = CaBundle()
    authorization: Authorization | None = None
    client_tls: ClientTls | None = Field(None, alias="clientTLS")

    def references(self) -> Iterator[tuple[str, Reference]]:
        """Each with its resource."""
        if self.ca_bundle.config_map_ref:
            yield "configmaps", self.ca_bundle.config_map_ref
        holders = (each for each in (self.ca_bundle, self.authorization, self.client_tls) if each)
        yield from (("secrets", each.secret_ref) for each in holders if each.secret_ref)
