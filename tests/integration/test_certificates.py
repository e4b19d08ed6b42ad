"""How the keeper issues, repairs and publishes the certificates of the webhook and the proxy, on a real API server.

The cluster starts with no keeper, and the first test starts it. The scope has failurePolicy Fail, so a write fails
whenever the API server does not trust the webhook.
"""

import base64
import json
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import urllib3

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.certs.renew import certificates
from nsgate.certs.secrets import secret_data
from nsgate.core.kube.client.connect import connect
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.model import install
from nsgate.keeper.certificates.secrets import store_secret
from support import SYSTEM_NS, Client, becomes, encoded, eventually, labels, path, pod_spec, scope_config, unique

CONFIG = scope_config(failurePolicy="Fail", viewers=["default/operator"])
WITHOUT = ["keeper"]
HOST = f"nsgate-webhook.{SYSTEM_NS}.svc"
MUTATING = "mutatingwebhookconfigurations.admissionregistration.k8s.io"


def stored(cluster, name="nsgate-tls"):
    """The decoded data of one of nsgate's Secrets, or {} if the Secret is missing."""
    return secret_data(cluster.api.get("secrets", SYSTEM_NS, name) or {})


def served(cluster, bundle):
    """The certificate on the webhook's port, verified strictly."""
    tls = ssl.create_default_context(cadata=bundle.decode())
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    address = cluster.api.get("services", SYSTEM_NS, "nsgate-webhook")["spec"]["clusterIP"], 8443
    with tls.wrap_socket(socket.create_connection(address), server_hostname=HOST) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


def bundles(cluster):
    """The distinct caBundles in the mutating registration."""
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
    ns = cluster.api.new_namespace(a="on")
    before = stored(cluster)
    eventually(cluster._is_admitting)
    if damage == "deleted":
        cluster.api.delete("secrets", SYSTEM_NS, "nsgate-tls")
    else:
        cluster.api.patch("secrets", SYSTEM_NS, "nsgate-tls", data=dict.fromkeys(before, encoded(b"rubbish")))

    def renewed():
        assert labels(cluster.api.create("configmaps", ns, unique("c"))) == {"scope.nsgate.dev/a": "true"}
        published = min(bundles(cluster))
        return served(cluster, published) != before["tls.crt"]

    eventually(renewed)
    assert served(cluster, stored(cluster)["ca.crt"]) == stored(cluster)["tls.crt"]


def published_cas(cluster):
    ca_map = cluster.api.get("configmaps", "default", "nsgate-ca") or {}
    return ca_map.get("data", {}).get("ca.crt", "").encode()


class Operator:
    """A viewer's Pod, and a client that reads the ConfigMap `nsgate-ca` once, at start-up."""

    def __init__(self, cluster, token):
        self.name = unique("operator")
        self._token = token
        self._url, _, self._host = cluster.service("proxy")
        becomes(lambda: published_cas(cluster), stored(cluster)["ca.crt"])
        self._ca_file = cluster._folder / f"{self.name}.crt"
        self._ca_file.write_bytes(published_cas(cluster))
        # A Pod's times are in whole seconds, so one from the second of a change counts as older than the change.
        second = datetime.now(UTC).replace(microsecond=0)
        eventually(lambda: datetime.now(UTC) > second + timedelta(seconds=1.1))
        cluster.api.create("pods", "default", self.name, spec={**pod_spec(), "serviceAccountName": "operator"})

    def connects(self):
        """Whether a list succeeds on a new connection."""
        client = Client(self._url, self._ca_file, self._token, server_hostname=self._host)
        try:
            return client.send("GET", path("configmaps")).status == 200
        except urllib3.exceptions.SSLError:
            return False


@pytest.fixture(scope="module")
def token(cluster):
    return cluster.new_account("operator").token


@pytest.fixture
def operator(cluster, token):
    cluster._wait_until_ready("proxy")
    started = Operator(cluster, token)
    eventually(started.connects)
    yield started
    cluster.api.call("DELETE", path("pods", "default"))


def ca_problems(cluster):
    problems = json.loads(cluster.cli("status", "-o", "json").stdout)["problems"]
    return [found["problem"] for found in problems if "CA" in found["problem"]]


def delete_serving_secret(cluster):
    """Returns once the keeper has stored another certificate."""
    cluster.api.delete("secrets", SYSTEM_NS, "nsgate-tls")
    eventually(lambda: stored(cluster).get("tls.crt"))


def set_ca_bundles(cluster, bundle):
    for registration in (MUTATING, MUTATING.replace("mutating", "validating")):
        entries = cluster.api.get(registration, None, "nsgate")["webhooks"]
        for entry in entries:
            entry["clientConfig"]["caBundle"] = encoded(bundle)
        cluster.api.patch(registration, None, "nsgate", webhooks=entries)


def restart_proxy(cluster):
    cluster.stop("proxy")
    cluster.start("proxy")


def test_only_the_keeper_may_read_the_cas_key(cluster):
    assert "ca.key" in stored(cluster, "nsgate-ca-key") and "ca.key" not in stored(cluster)
    readers = []
    for process in ("keeper", "webhook", "proxy", "controller"):
        if cluster.client_for(install.account(process, SYSTEM_NS)).may("get", "secrets", SYSTEM_NS, "nsgate-ca-key"):
            readers.append(process)
    assert readers == ["keeper"]


def test_an_operator_connects_after_the_serving_secret_is_deleted_and_the_proxy_restarts(cluster, operator):
    before = stored(cluster)
    delete_serving_secret(cluster)
    restart_proxy(cluster)
    assert stored(cluster)["tls.key"] != before["tls.key"]
    assert operator.connects()
    assert (published_cas(cluster), ca_problems(cluster)) == (before["ca.crt"], [])


def test_status_names_the_pods_to_restart_while_they_still_connect(cluster, operator, token):
    before = stored(cluster)

    # The keeper makes a new CA, and goes on serving the old certificate.
    cluster.api.delete("secrets", SYSTEM_NS, "nsgate-ca-key")
    eventually(lambda: published_cas(cluster) != before["ca.crt"])
    replacement = Operator(cluster, token)
    (problem,) = ca_problems(cluster)
    assert problem.startswith("viewer default/operator") and problem.endswith(f"new CA: {operator.name}")
    assert stored(cluster)["tls.crt"] == before["tls.crt"] and operator.connects()

    # A certificate from the new CA shuts out only the client that started before the change.
    cluster.api.delete("pods", "default", operator.name)
    delete_serving_secret(cluster)
    becomes(operator.connects, False)
    assert replacement.connects() and ca_problems(cluster) == []


def test_the_secret_of_an_earlier_release_is_split_and_its_ca_goes_on_signing(cluster, token):
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, install.served_hosts(SYSTEM_NS), now)
    serving = {"ca.crt": ca.certificate_pem, "tls.crt": leaf.certificate_pem, "tls.key": leaf.key_pem}
    data = {key: encoded(value) for key, value in {**serving, "ca.key": ca.key_pem}.items()}
    with cluster.stopped("keeper"):  # to store what an earlier release left: one Secret, with the CA's key in it
        cluster.api.delete("secrets", SYSTEM_NS, "nsgate-ca-key")
        cluster.api.patch("secrets", SYSTEM_NS, "nsgate-tls", data=data)
        set_ca_bundles(cluster, ca.certificate_pem)
        ca_map = {"metadata": {"annotations": None}, "data": {"ca.crt": ca.certificate_pem.decode()}}
        cluster.api.patch("configmaps", "default", "nsgate-ca", **ca_map)
        operator = Operator(cluster, token)

    becomes(lambda: stored(cluster), serving)
    assert stored(cluster, "nsgate-ca-key") == {"ca.crt": ca.certificate_pem, "ca.key": ca.key_pem}
    delete_serving_secret(cluster)
    certificates(stored(cluster)["tls.crt"])[0].verify_directly_issued_by(ca.certificate)
    assert operator.connects() and ca_problems(cluster) == []
    cluster.api.delete("pods", "default", operator.name)


def test_status_follows_a_change_to_another_issuer(cluster, operator):
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, install.served_hosts(SYSTEM_NS), now)
    data = {"tls.crt": encoded(leaf.certificate_pem), "tls.key": encoded(leaf.key_pem)}
    bundle = published_cas(cluster) + ca.certificate_pem
    with cluster.stopped("keeper"), cluster.replica("keeper", "--external-certificates"):
        cluster.api.patch("secrets", SYSTEM_NS, "nsgate-tls", data=data)
        assert ca_problems(cluster) == ["ConfigMap nsgate-ca lacks the CA of the certificate in nsgate-tls, in default"]
        set_ca_bundles(cluster, bundle)
        becomes(lambda: published_cas(cluster), bundle)
        (problem,) = ca_problems(cluster)
        assert problem.endswith(f"new CA: {operator.name}")


async def test_of_two_keepers_that_read_the_same_state_only_the_first_writes(cluster):
    name = unique("raced")
    async with connect("nsgate-keeper", str(cluster.kubeconfig), SYSTEM_NS) as (api, _):
        found = None
        for winner in (b"created", b"updated"):
            await store_secret(api, SYSTEM_NS, name, found, {"ca.key": winner})
            with pytest.raises(Conflict):
                await store_secret(api, SYSTEM_NS, name, found, {"ca.key": b"late"})
            found = cluster.api.get("secrets", SYSTEM_NS, name)
            assert secret_data(found) == {"ca.key": winner}
        cluster.api.delete("secrets", SYSTEM_NS, name)
        with pytest.raises(ObjectMissing):
            await store_secret(api, SYSTEM_NS, name, found, {"ca.key": b"late"})


def test_uninstall_plans_to_remove_both_secrets_also_when_it_leaves_the_manifests(cluster):
    assert stored(cluster) and stored(cluster, "nsgate-ca-key")
    planned = cluster.cli("uninstall", "--leave-manifests", "--dry-run").stdout
    assert f"delete Secret {SYSTEM_NS}/nsgate-ca-key" in planned and f"delete Secret {SYSTEM_NS}/nsgate-tls" in planned
