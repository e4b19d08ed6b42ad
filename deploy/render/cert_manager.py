"""The objects by which cert-manager issues nsgate's certificates, and the one case in which it cannot."""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import built_in
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.objects import manifest

CA = "nsgate-ca"
ALL_SECRETS = (*install.CERTIFICATE_SECRETS, CA)  # of an install, whoever issues its certificates
CERTIFICATES = built_in("cert-manager.io/v1", "Certificate")
ISSUERS = built_in("cert-manager.io/v1", "Issuer")
WAY_OUT = "render without --cert-manager or certManager.enabled, so that the keeper issues them"


def why_it_cannot_issue(config: Config) -> str | None:
    """The reason, if the config puts cert-manager itself behind the proxy."""
    for scope in filter(_serves_cert_manager, config.scopes):
        return (
            f"cert-manager cannot issue nsgate's certificates, as scope {scope.name} puts it behind the proxy: "
            "it does not see nsgate's namespace, and it cannot start until the proxy has a certificate"
        )
    return None


def _serves_cert_manager(scope: Scope) -> bool:
    """Many operators have rights on cert-manager's kinds, so the name of a viewer's account must agree."""
    kinds = {resource.name for resource in scope.resources}
    is_named_so = any("cert-manager" in viewer.partition("/")[2] for viewer in scope.viewers)
    return is_named_so and {CERTIFICATES.resource, ISSUERS.resource} <= kinds


def issuers_and_certificates(system_ns: str) -> list[Json]:
    """A lasting CA of our own, so that renewing the leaf changes no caBundle and no operator's kubeconfig."""
    common = {"secretTemplate": {"labels": dict(install.LABELS)}, "privateKey": {"algorithm": "ECDSA"}}
    ca = {"isCA": True, "commonName": "nsgate CA", "duration": "87600h", "secretName": CA}
    # From cert-manager 1.18, a renewal makes a new key by default. Running operators would not trust what it signs.
    ca["privateKey"] = {"algorithm": "ECDSA", "rotationPolicy": "Never"}
    leaf = {"dnsNames": install.served_hosts(system_ns), "secretName": install.TLS_SECRET}
    return [
        manifest(kind.api_version, kind.kind, name, system_ns, spec=spec)
        for kind, name, spec in (
            (ISSUERS, "nsgate-self-signed", {"selfSigned": {}}),
            (CERTIFICATES, CA, {**common, **ca, "issuerRef": {"name": "nsgate-self-signed"}}),
            (ISSUERS, CA, {"ca": {"secretName": CA}}),
            (CERTIFICATES, install.TLS_SECRET, {**leaf, **common, "issuerRef": {"name": CA}}),
        )
    ]
