"""Upgrades from the last release to this one as the changelog says, and rolls back as docs/guides/upgrade.md says.

The tests share one Helm release and run in order. Meanwhile KubeRay and Sealed Secrets work behind its proxy.
"""

import json
import shutil

import pytest

from e2e import manual
from e2e.day_two import earlier
from e2e.day_two.release import BUSY, OPERATORS, RAY, Release, authority_of, container_of, name_of
from e2e.user import User, until
from support import SYSTEM_NS


@pytest.fixture(scope="module")
def old_image(kube):
    return earlier.load_image(kube)


@pytest.fixture(scope="module")
def release(kube, old_image, tmp_path_factory):
    """The last release, with the operators as its own `adopt` wrote them."""
    release = Release(User(kube, tmp_path_factory.mktemp("upgrade")))
    try:
        release.adopt(earlier.command())
        shutil.copytree(release.folder, release.folder / "earlier")
        release.upgrade({"image": old_image}, nsgate=earlier.command())
        release.apply_operators(with_namespace=True)
        yield release
    finally:
        release.remove()


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def ready_proxies(release):
    """The image of each proxy that takes requests."""
    staying = [pod for pod in release.pods("proxy") if "deletionTimestamp" not in pod["metadata"]]
    return sorted(image_of(pod) for pod in staying if container_of(pod).get("ready"))


def set_min_ready_seconds(kube, seconds):
    """Makes a rollout of the proxy pause until its first new Pod has been ready for this long. None ends the pause."""
    patch = json.dumps({"spec": {"minReadySeconds": seconds}})
    kube.kubectl("patch", "deployment/nsgate-proxy", "-n", SYSTEM_NS, "--type=merge", "--patch", patch)


def assert_last_release_runs(release, old_image):
    def status():
        return release.kube.run(earlier.command(), "status", "--output=json", check=False).stdout

    pods = release.pods()
    assert [(image_of(pod), container_of(pod)["restartCount"]) for pod in pods] == [(old_image, 0)] * 6
    until(lambda: json.loads(status())["problems"], [])


def roll_back(release):
    release.user.type(manual.block("docs/guides/upgrade.md", "sh", "helm rollback").replace("REVISION", "1"))
    release.wait_for_pods()


def test_the_last_release_serves_the_operators(release, tenants, old_image):
    tenants.assert_unharmed(old_proxy=True)
    assert_last_release_runs(release, old_image)


def test_old_and_new_proxies_serve_side_by_side_during_the_upgrade(kube, release, tenants, old_image):
    certificate = release.serving_certificate()
    side_by_side = sorted([old_image, old_image, kube.image])
    set_min_ready_seconds(kube, 590)  # it must be below progressDeadlineSeconds, which is 600
    release.start_upgrade()
    until(lambda: ready_proxies(release), side_by_side)
    tenants.assert_unharmed(old_proxy=True)

    # The operators move to the new proxy, which then has old ones as its peers.
    old_proxies = [name_of(pod) for pod in release.pods("proxy") if image_of(pod) == old_image]
    kube.kubectl("delete", "pods", "-n", SYSTEM_NS, *old_proxies)
    until(lambda: ready_proxies(release), side_by_side)
    tenants.assert_unharmed()

    set_min_ready_seconds(kube, None)
    release.wait_for_pods()
    tenants.assert_unharmed()
    release.user.assert_healthy("keeper", "proxy")
    assert kube.kubectl("get", "secret/nsgate-ca-key", "-n", SYSTEM_NS, "--output=name")
    assert release.serving_certificate() == certificate


def test_a_rollback_keeps_the_ca_that_the_operators_trust(kube, release, tenants, old_image):
    certificate = release.serving_certificate()
    roll_back(release)
    tenants.assert_unharmed(old_proxy=True)
    assert_last_release_runs(release, old_image)

    # Removing the certificate makes the old keeper issue the next one, as it would at a renewal.
    kube.kubectl("patch", "secret/nsgate-tls", "-n", SYSTEM_NS, "--type=merge", '--patch={"data":{"tls.crt":null}}')
    until(lambda: release.serving_certificate() not in (None, certificate), True)
    assert authority_of(release.serving_certificate()) == authority_of(certificate)


def test_the_operators_are_adopted_again_after_a_second_upgrade(kube, release, tenants):
    release.upgrade()
    tenants.assert_unharmed()

    release.adopt()
    release.upgrade()
    release.apply_operators()
    tenants.assert_unharmed(operators_replaced=True)
    release.user.assert_healthy("keeper", "proxy")

    # "A namespace that opts out now stays served while it holds the operator's objects."
    kube.nsgate("disable", RAY, BUSY)
    until(lambda: [drain["namespace"] for drain in release.user.status()["draining"]], [BUSY] * len(OPERATORS))
    tenants.assert_unharmed()
    kube.nsgate("enable", RAY, BUSY, "--wait")


def test_a_rollback_after_that_takes_the_operators_back_first(release, tenants, old_image):
    for operator in OPERATORS:
        shutil.copy(release.folder / f"earlier/{operator}.yaml", release.folder)
    release.apply_operators(with_namespace=True)
    tenants.assert_unharmed(operators_replaced=True)
    roll_back(release)
    tenants.assert_unharmed(old_proxy=True)
    assert_last_release_runs(release, old_image)
