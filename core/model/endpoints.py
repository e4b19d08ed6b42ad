"""Metacontroller's `endpointConfigs`, which say where the credentials for a hook's host are stored.

The decorator reads the Secrets and ConfigMaps that they name, and the renderer gives it the right to read them.
"""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.model.fields import Model, Name, Text, matching

_SCHEME = re.compile(r"[-A-Za-z0-9]+")


class Reference(Model):
    """A Secret or a ConfigMap."""

    name: Annotated[Text, AfterValidator(matching(SUBDOMAIN, "an object's name"))] = Field(
        description="The object's name."
    )
    namespace: Name = Field(description="The object's namespace.")


class KeyReference(Reference):
    """One key of a Secret."""

    key: Text = Field(description="The key that holds the value.")


class BundleReference(Reference):
    """The key of a Secret or a ConfigMap that holds CA certificates."""

    key: Text = Field("ca.crt", description="The key that holds the certificates, in PEM.")


class CaBundle(Model):
    """The CAs by which a hook's server is trusted."""

    inline: Text | None = Field(None, description="The certificates themselves, in PEM.")
    secret_ref: BundleReference | None = Field(None, description="The Secret that holds the certificates.")
    config_map_ref: BundleReference | None = Field(None, description="The ConfigMap that holds the certificates.")


class Authorization(Model):
    """The Authorization header that is sent to a hook."""

    type: Annotated[Text, AfterValidator(matching(_SCHEME, "a scheme such as Bearer"))] = Field(
        "Bearer", description="The scheme that the header begins with."
    )
    secret_ref: KeyReference = Field(description="The Secret that holds the credentials which follow the scheme.")


class ClientTls(Model):
    """The client certificate that is shown to a hook."""

    secret_ref: Reference = Field(description="The Secret that holds the certificate and its private key.")
    cert_key: Text = Field("tls.crt", description="The Secret's key that holds the certificate.")
    private_key_key: Text = Field("tls.key", description="The Secret's key that holds the private key.")


class Endpoint(Model):
    """The credentials for the hooks on one host."""

    host: Text = Field(description="The host of the hooks that these credentials are for.")
    ca_bundle: CaBundle = Field(CaBundle(), description="The CAs by which the host is trusted.")
    authorization: Authorization | None = Field(None, description="The Authorization header to send.")
    client_tls: ClientTls | None = Field(None, alias="clientTLS", description="The client certificate to show.")

    def references(self) -> Iterator[tuple[str, Reference]]:
        """The objects that hold the credentials, each with its resource: "configmaps" or "secrets"."""
        if self.ca_bundle.config_map_ref:
            yield "configmaps", self.ca_bundle.config_map_ref
        for section in (self.ca_bundle, self.authorization, self.client_tls):
            if section and section.secret_ref:
                yield "secrets", section.secret_ref
