"""Does cert-manager's part for manifests that leave their webhook's certificate to it."""

from datetime import UTC, datetime

import yaml

from nsgate.certs.issue import new_ca, new_leaf
from support import encoded


def without_cert_manager(manifests):
    """Replaces the one Certificate with its Secret, and gives each webhook the CA."""
    objects = list(yaml.load_all(manifests, yaml.CSafeLoader))
    [certificate] = (obj for obj in objects if obj["kind"] == "Certificate")
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, certificate["spec"]["dnsNames"], now)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": certificate["spec"]["secretName"], "namespace": certificate["metadata"]["namespace"]},
        "data": {"tls.crt": encoded(leaf.certificate_pem), "tls.key": encoded(leaf.key_pem)},
    }
    kept = [obj for obj in objects if not obj["apiVersion"].startswith("cert-manager.io/")]
    for obj in kept:
        for webhook in obj.get("webhooks", ()):
            webhook["clientConfig"]["caBundle"] = encoded(ca.certificate_pem)
    return yaml.dump_all([*kept, secret], Dumper=yaml.CSafeDumper)
