"""The chart with `certManager.enabled`. Only cert-manager's CRDs are installed, and the test issues the certificate."""

import json
from datetime import UTC, datetime

import pytest

from e2e.day_two.release import BUSY, TAGGED_SCOPE, Release, name_of
from e2e.day_two.tenants import Tenants
from e2e.user import TIMEOUT, until
from interop.operators import module_folder
from nsgate.certs.issue import new_ca, new_leaf
from support import SYSTEM_NS, encoded

CERT_MANAGER = "github.com/cert-manager/cert-manager@v1.19.4"
REGISTRATIONS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"


@pytest.fixture
def release(kube, user):
    crds = module_folder(CERT_MANAGER) / "deploy/crds"
    kube.kubectl("apply", "--server-side", "-f", crds)
    user.delete_afterwards("-f", crds)
    kube.kubectl("wait", "crd", "--all", "--for=condition=Established", TIMEOUT)
    release = Release(user)
    yield release
    release.remove()


def issue_and_inject(kube):
    """Does cert-manager's job: creates the Certificate's Secret, and puts the CA into the webhook configurations."""
    wanted = kube.get("certificate/nsgate-tls", "-n", SYSTEM_NS)["spec"]
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, wanted["dnsNames"], now)
    files = {"ca.crt": ca.certificate_pem, "tls.crt": leaf.certificate_pem, "tls.key": leaf.key_pem}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": wanted["secretName"], **wanted["secretTemplate"]},
        "data": {name: encoded(content) for name, content in files.items()},
    }
    kube.kubectl("create", "-n", SYSTEM_NS, "-f", "-", input=json.dumps(secret))
    for registration in kube.items(REGISTRATIONS, "--selector=app.kubernetes.io/name=nsgate"):
        assert registration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == f"{SYSTEM_NS}/nsgate-ca"
        bundle = {"caBundle": encoded(ca.certificate_pem)}
        webhooks = [{"name": webhook["name"], "clientConfig": bundle} for webhook in registration["webhooks"]]
        kube.kubectl("patch", registration["kind"], name_of(registration), "-p", json.dumps({"webhooks": webhooks}))


def test_the_pods_wait_for_the_issuer_and_then_serve_its_certificate(kube, release):
    release.write_config("tagged", scopes=[TAGGED_SCOPE])
    release.adopt()
    release.start_upgrade({"certManager": {"enabled": True}})
    kube.kubectl("rollout", "status", "deployment/nsgate-keeper", "-n", SYSTEM_NS, TIMEOUT)
    assert release.serving_certificate() is None

    issue_and_inject(kube)
    issued = release.serving_certificate()
    release.wait_for_pods()
    release.apply_operators()
    with Tenants(release.user).at_work() as tenants:
        tenants.assert_unharmed()
    until(lambda: release.is_tagging(BUSY), True)
    release.user.assert_healthy("controller", "keeper", "proxy", "webhook")
    assert release.serving_certificate() == issued
