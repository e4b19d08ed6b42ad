"""Many namespaces opt in to Sealed Secrets, which is adopted from its chart with default flags.

The operator gives up on a write after five quick failures, so the proxy must refuse none of its writes at an opt-in.
"""

import os

from e2e.operators.sealed_secrets import SealedSecrets, fetch_public_key, sealed
from e2e.user import until
from support import SYSTEM_NS, encoded, total

OPT_INS = int(os.environ.get("NSGATE_OPT_INS", "10"))
NAME = SealedSecrets.namespace


def install_operator(kube, user):
    """Adopts and installs the operator, and returns its public key."""
    operator = SealedSecrets()
    for archive in operator.images():
        kube.load_image(archive)
    user.adopt(operator.manifests(kube), NAME)
    until(lambda: user.status()["viewers"][0]["watches"], ["sealedsecrets.bitnami.com", "secrets"])
    return fetch_public_key(kube)


def seal(kube, public_key, namespace, value):
    spec = {"encryptedData": {"word": sealed(public_key, f"{namespace}/magic", value.encode())}}
    metadata = {"name": "magic", "namespace": namespace}
    kube.apply({"apiVersion": "bitnami.com/v1alpha1", "kind": "SealedSecret", "metadata": metadata, "spec": spec})


def wait_until_unsealed(kube, namespace, value):
    read = "get", "secret/magic", "-n", namespace, "--ignore-not-found", "--output=jsonpath={.data.word}"
    until(lambda: kube.kubectl(*read) == encoded(value.encode()), True)


def refused_writes(kube):
    """How many writes each proxy's fence has refused."""
    proxies = kube.items("pods", "-n", SYSTEM_NS, "--selector=app.kubernetes.io/component=proxy")
    paths = [f"/api/v1/namespaces/{SYSTEM_NS}/pods/{pod['metadata']['name']}:8080/proxy/metrics" for pod in proxies]
    return [total(kube.kubectl("get", "--raw", path), "nsgate_proxy_fenced_writes_total") for path in paths]


def test_every_opt_in_unseals_and_an_edit_during_a_drain_arrives(kube, user):
    public_key = install_operator(kube, user)
    for number in range(OPT_INS):
        namespace = f"sealed-{number}"
        user.create_namespace(namespace)
        kube.kubectl("create", "secret", "generic", "unrelated", "-n", namespace)
        seal(kube, public_key, namespace, namespace)
        kube.kubectl("label", "namespace", namespace, f"{NAME}=yes")
        wait_until_unsealed(kube, namespace, namespace)
    assert refused_writes(kube) == [0, 0]

    kube.kubectl("label", "namespace", "sealed-0", f"{NAME}-")
    until(lambda: [drain["namespace"] for drain in user.status()["draining"] if drain["waitingFor"]], ["sealed-0"])
    seal(kube, public_key, "sealed-0", "edited")
    kube.kubectl("label", "namespace", "sealed-0", f"{NAME}=yes")
    wait_until_unsealed(kube, "sealed-0", "edited")
    user.assert_healthy("keeper", "proxy")
