import base64
import socket
import ssl

import pytest

from nsgate.certs.renew import secret_data
from support import SYSTEM_NS, becomes, eventually, labels, scope_config, unique

CONFIG = scope_config(failurePolicy="Fail")
WITHOUT = ["keeper"]
HOST = f"nsgate-webhook.{SYSTEM_NS}.svc"
MUTATING = "mutatingwebhookconfigurations.admissionregistration.k8s.io"


def stored(cluster):
    return secret_data(cluster.api.get("secrets", SYSTEM_NS, "nsgate-tls") or {})


def served(cluster, bundle):
    """The certificate on the webhook's port, verified strictly."""
    tls = ssl.create_default_context(cadata=bundle.decode())
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    address = cluster.api.get("services", SYSTEM_NS, "nsgate-webhook")["spec"]["clusterIP"], 8443
    with tls.wrap_socket(socket.create_connection(address), server_hostname=HOST) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


def bundles(cluster):
    entries = cluster.api.get(MUTATING, None, "nsgate")["webhooks"]
    return {base64.b64decode(entry["clientConfig"].get("caBundle", "")) for entry in entries}


def test_a_webhook_that_starts_before_the_keeper_waits_for_it(cluster):
    eventually(lambda: "waiting for one" in cluster.logs("webhook"))
    reply = cluster.health("webhook", "/readyz")
    assert (reply.status, "certificate" in reply.data.decode()) == (503, True)
    cluster.start("keeper")
    cluster._wait_until_ready("webhook")
    data = stored(cluster)
    assert served(cluster, data["ca.crt"]) == data["tls.crt"]
    becomes(lambda: bundles(cluster), {data["ca.crt"]})


def test_a_replaced_registration_gets_its_ca_bundle_back(cluster):
    before = stored(cluster)
    cluster.api.delete(MUTATING, None, "nsgate")
    cluster.apply(CONFIG)
    becomes(lambda: bundles(cluster), {before["ca.crt"]})
    assert stored(cluster) == before


@pytest.mark.parametrize("damage", ["deleted", "corrupt"])
def test_a_damaged_secret_heals_while_writes_go_on_under_fail(cluster, damage):
    ns, before = cluster.api.new_namespace(a="on"), stored(cluster)
    eventually(cluster._is_admitting)
    if damage == "deleted":
        cluster.api.delete("secrets", SYSTEM_NS, "nsgate-tls")
    else:
        cluster.api.patch("secrets", SYSTEM_NS, "nsgate-tls", data=dict.fromkeys(before, "cnViYmlzaA=="))

    def renewed():
        assert labels(cluster.api.create("configmaps", ns, unique("c"))) == {"scope.nsgate.dev/a": "true"}
        published = min(bundles(cluster))
        return served(cluster, published) != before["tls.crt"]

    eventually(renewed)
    assert served(cluster, stored(cluster)["ca.crt"]) == stored(cluster)["tls.crt"]
