"""Sealed Secrets, from its chart. It gives up on a write after five quick failures."""

import json

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from e2e.operators.base import Operator, field_of, service_get
from e2e.operators.images import write_image
from interop.operators import SEALED_SECRETS, module_folder, sealed_secrets
from support import encoded, eventually

VERSION = SEALED_SECRETS.partition("@v")[2]


def fetch_public_key(kube, seconds=60):
    """Waits until the running operator serves its certificate, and returns the key in it."""
    pem = eventually(lambda: service_get(kube, SealedSecrets.namespace, "sealed-secrets:http", "/v1/cert.pem"), seconds)
    return x509.load_pem_x509_certificate(pem.encode()).public_key()


def sealed(public_key, secret, value):
    """Encrypts a value for the Secret NAMESPACE/NAME as kubeseal does: with a one-time key, wrapped in `public_key`."""
    key = AESGCM.generate_key(256)
    sha = hashes.SHA256()
    wrapped = public_key.encrypt(key, padding.OAEP(padding.MGF1(sha), sha, secret.encode()))
    return encoded(len(wrapped).to_bytes(2) + wrapped + AESGCM(key).encrypt(bytes(12), value, None))


class SealedSecrets(Operator):
    name = "sealed-secrets"
    namespace = "sealed-secrets"
    deployment = "sealed-secrets"
    child_kinds = "secrets"

    def images(self):
        files = {"/usr/local/bin/controller": sealed_secrets()}
        return [write_image(f"docker.io/bitnami/sealed-secrets-controller:{VERSION}", files, ["controller"], "1001")]

    def manifests(self, kube):
        chart = module_folder(SEALED_SECRETS) / "helm/sealed-secrets"
        return self.render_chart(kube, chart, f"image.tag={VERSION}")

    def work(self, kube, namespace):
        public_key = fetch_public_key(kube)
        spec = {"encryptedData": {"word": sealed(public_key, f"{namespace}/magic", namespace.encode())}}
        head = {"apiVersion": "bitnami.com/v1alpha1", "kind": "SealedSecret", "metadata": {"name": "magic"}}
        return json.dumps({**head, "spec": spec})

    def is_done(self, kube, namespace):
        return field_of(kube, namespace, "secret/magic", ".data.word") == encoded(namespace.encode())
