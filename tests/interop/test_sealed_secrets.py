"""Sealed Secrets, adopted from its chart with default flags. It tries a write five times in 1.5 s, and then never."""

import base64
import json
import os

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from interop.containers import running_pod, tool
from interop.operators import SEALED_SECRETS, adopt, module_folder, run, sealed_secrets
from nsgate.deploy.sandbox._plane import free_port
from support import becomes, encoded, eventually

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("garbagecollector", "serviceaccount")
OPT_INS = int(os.environ.get("NSGATE_OPT_INS", "10"))
SEALED = "sealedsecrets.bitnami.com"


@pytest.fixture(scope="module")
def public_key(cluster, tmp_path_factory):
    """Of the running operator."""
    program = sealed_secrets()
    chart = module_folder(SEALED_SECRETS) / "helm/sealed-secrets"
    manifests = run(tool("helm"), "template", "sealed-secrets", chart, "--namespace=sealing", "--include-crds")
    cluster.api.create("namespaces", None, "sealing")
    adopt(cluster, tmp_path_factory.mktemp("adopted"), manifests, "--scope=sealed", "--selector=sealed=yes")
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established")

    def command(container):
        addresses = (f"--{name}=127.0.0.1:{free_port()}" for name in ("listen-addr", "listen-metrics-addr"))
        return program, *container["args"], *addresses

    def watches():
        return json.loads(cluster.cli("status", "-o", "json").stdout)["viewers"][0]["watches"]

    template = cluster.api.get("deployments.apps", "sealing", "sealed-secrets")["spec"]["template"]
    with running_pod(cluster, "sealing", template, command) as child:
        [pair] = eventually(lambda: child.check() or cluster.api.items("secrets", "sealing"))
        becomes(watches, [SEALED, "secrets"])
        yield x509.load_pem_x509_certificate(base64.b64decode(pair["data"]["tls.crt"])).public_key()
        child.check()


def sealed_spec(public_key, namespace, value):
    """The value under a one-time key, and that key under the operator's, bound to the Secret's name."""
    key, sha = AESGCM.generate_key(256), hashes.SHA256()
    wrapped = public_key.encrypt(key, padding.OAEP(padding.MGF1(sha), sha, f"{namespace}/s".encode()))
    sealed = len(wrapped).to_bytes(2) + wrapped + AESGCM(key).encrypt(bytes(12), value.encode(), None)
    return {"encryptedData": {"k": encoded(sealed)}}


def seal(cluster, public_key, namespace, value):
    spec = sealed_spec(public_key, namespace, value)
    manifest = {"apiVersion": "bitnami.com/v1alpha1", "kind": "SealedSecret", "metadata": {"name": "s"}, "spec": spec}
    cluster.kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(manifest))


def unsealed(cluster, namespace):
    secret = cluster.api.get("secrets", namespace, "s")
    return secret and base64.b64decode(secret["data"]["k"]).decode()


def test_every_opt_in_unseals_and_no_write_is_refused(cluster, public_key):
    for _ in range(OPT_INS):
        namespace = cluster.api.new_namespace()
        cluster.api.create("secrets", namespace, "unrelated")
        seal(cluster, public_key, namespace, namespace)
        cluster.api.label(namespace, sealed="yes")
        becomes(lambda namespace=namespace: unsealed(cluster, namespace), namespace)
    assert cluster.metric("proxy", "nsgate_proxy_fenced_writes_total") == 0
    print(f"\nSealed Secrets: {OPT_INS} of {OPT_INS} opt-ins unsealed, with no write refused")


def test_an_edit_between_an_opt_out_and_an_opt_in_arrives(cluster, public_key):
    namespace = cluster.api.new_namespace(sealed="yes")
    seal(cluster, public_key, namespace, "old")
    becomes(lambda: unsealed(cluster, namespace), "old")
    cluster.api.label(namespace, sealed=None)
    eventually(lambda: (entry := cluster.status().draining("sealed").get(namespace)) and entry.waiting_for)
    seal(cluster, public_key, namespace, "new")
    cluster.api.label(namespace, sealed="yes")
    becomes(lambda: unsealed(cluster, namespace), "new")
    assert json.loads(cluster.cli("status", "-o", "json").stdout)["problems"] == []
