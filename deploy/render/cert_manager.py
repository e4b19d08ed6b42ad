"""Renders the objects by which cert-manager issues nsgate's certificates, for `--cert-manager`.

It also detects the one config with which cert-manager cannot do that: a config that puts cert-manager behind the proxy.
"""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import Kind, built_in
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.objects import manifest

CA = "nsgate-ca"  # the name of the CA's Certificate, Secret and Issuer
ALL_SECRETS = (*install.CERTIFICATE_SECRETS, CA)  # the Secrets that an install may have, whoever issues certificates
CERTIFICATES = built_in("cert-manager.io/v1", "Certificate")
ISSUERS = built_in("cert-manager.io/v1", "Issuer")
# The advice that follows the reason from `why_it_cannot_issue` in an error.
WAY_OUT = "render without --cert-manager or certManager.enabled, so that the keeper issues them"
_SELF_SIGNED = "nsgate-self-signed"


def why_it_cannot_issue(config: Config) -> str | None:
    """Returns why cert-manager cannot issue the certificates of this install, or None if it can."""
    for scope in config.scopes:
        if _serves_cert_manager(scope):
            return (
                f"cert-manager cannot issue nsgate's certificates, as scope {scope.name} puts it behind the proxy: "
                "it does not see nsgate's namespace, and it cannot start until the proxy has a certificate"
            )
    return None


def _serves_cert_manager(scope: Scope) -> bool:
    """Whether cert-manager is a viewer of the scope: the scope has its kinds, and a viewer is named after it."""
    kinds = {resource.name for resource in scope.resources}
    account_names = [viewer.partition("/")[2] for viewer in scope.viewers]
    # The kinds alone prove nothing, as many other operators use them.
    has_its_name = any("cert-manager" in name for name in account_names)
    return has_its_name and {CERTIFICATES.resource, ISSUERS.resource} <= kinds


def issuers_and_certificates(system_ns: str) -> list[Json]:
    """Returns a long-lived CA and the serving certificate that it signs.

    With that CA, renewing the serving certificate changes no caBundle and no operator's kubeconfig.
    """
    secret_template = {"labels": dict(install.LABELS)}
    ca = {
        "secretTemplate": secret_template,
        # From cert-manager 1.18, a renewal makes a new key by default. Running operators would not trust what it signs.
        "privateKey": {"algorithm": "ECDSA", "rotationPolicy": "Never"},
        "isCA": True,
        "commonName": "nsgate CA",
        "duration": "87600h",  # ten years
        "secretName": CA,
        "issuerRef": {"name": _SELF_SIGNED},
    }
    serving = {
        "dnsNames": install.served_hosts(system_ns),
        "secretName": install.TLS_SECRET,
        "secretTemplate": secret_template,
        "privateKey": {"algorithm": "ECDSA"},
        "issuerRef": {"name": CA},
    }
    return [
        _object(ISSUERS, _SELF_SIGNED, system_ns, {"selfSigned": {}}),
        _object(CERTIFICATES, CA, system_ns, ca),
        _object(ISSUERS, CA, system_ns, {"ca": {"secretName": CA}}),
        _object(CERTIFICATES, install.TLS_SECRET, system_ns, serving),
    ]


def injection_annotations(system_ns: str) -> Json:
    """Returns the annotations that have cert-manager write the CA into a webhook registration."""
    return {"cert-manager.io/inject-ca-from": f"{system_ns}/{CA}"}


def _object(kind: Kind, name: str, system_ns: str, spec: Json) -> Json:
    return manifest(kind.api_version, kind.kind, name, system_ns, spec=spec)
