"""One Helm release of nsgate goes through restarts, failing proxies, new certificates and an uninstall, in this order.

Meanwhile KubeRay and Sealed Secrets work behind its proxy, and each test checks that neither has been harmed.
"""

import pytest

from e2e.day_two.release import BUSY, OPERATORS, TAG, TAGGED_SCOPE, Release, authority_of, container_of, name_of
from e2e.user import TIMEOUT, User, until
from support import SYSTEM_NS


@pytest.fixture(scope="module")
def release(kube, tmp_path_factory):
    release = Release(User(kube, tmp_path_factory.mktemp("day-two")))
    try:
        release.write_config("tagged", scopes=[TAGGED_SCOPE])
        release.adopt()
        release.upgrade()
        release.apply_operators()
        yield release
    finally:
        release.remove()


def send_signal(kube, pod, signal):
    """Signals a container's process from the node, as the kernel or a debugger would."""
    if not kube.enter:
        pytest.skip("only the node lets a test signal a container")
    container = container_of(pod)["containerID"].removeprefix("containerd://")
    kube.run(kube.enter[0].with_name("ctr"), "tasks", "kill", f"--signal={signal}", container)


def wait_for_restart(kube, pod):
    def state():
        container = container_of(kube.get("pod", name_of(pod), "-n", SYSTEM_NS))
        return container["restartCount"], container["ready"]

    until(state, (container_of(pod)["restartCount"] + 1, True))


def test_helm_installs_it(release, tenants):
    tenants.assert_unharmed()
    assert release.is_tagging(BUSY)
    release.user.assert_healthy("controller", "keeper", "proxy", "webhook")


def test_a_rolling_restart_harms_no_operator(kube, release, tenants):
    before = set(map(name_of, release.pods()))
    kube.kubectl("rollout", "restart", "deployment", "-n", SYSTEM_NS)
    release.wait_for_pods()
    assert not before & set(map(name_of, release.pods()))
    tenants.assert_unharmed()
    release.user.assert_healthy("controller", "keeper", "proxy", "webhook")


# An operator stays with one proxy until that one fails. So a test that fails each proxy in turn hits every operator.


def test_a_deleted_proxy_pod_harms_no_operator(kube, release, tenants):
    for pod in release.pods("proxy"):
        kube.kubectl("delete", "pod", name_of(pod), "-n", SYSTEM_NS, "--force", "--grace-period=0")
        until(lambda: [container_of(proxy).get("ready") for proxy in release.pods("proxy")], [True, True])
    tenants.assert_unharmed()


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"], ids=["killed", "frozen"])
def test_a_failed_proxy_is_replaced_and_the_leader_keeps_its_lease(kube, release, tenants, signal):
    for pod in release.pods("proxy"):
        with tenants.between_orders():
            send_signal(kube, pod, signal)
        wait_for_restart(kube, pod)
        tenants.assert_unharmed()
    until(release.problems, [])


def rotate_serving_certificate(release):
    old = release.serving_certificate()
    release.kube.kubectl("delete", "secret", "-n", SYSTEM_NS, "nsgate-tls")
    until(lambda: release.serving_certificate() not in (None, old), True)
    return old, release.serving_certificate()


def test_a_new_serving_certificate_needs_nothing_of_the_operators(release, tenants):
    old, new = rotate_serving_certificate(release)
    assert authority_of(new) == authority_of(old)
    release.reconnect_operators()
    tenants.assert_unharmed()
    assert release.is_tagging(BUSY)
    until(release.problems, [])


def test_the_ca_is_replaced_by_the_steps_in_the_manual(kube, release, tenants):
    def pods_that_status_names():
        printed = kube.nsgate("status", check=False).stdout
        return [name for name in operator_pods if name in printed]

    # Deleting the CA's key starts the replacement. `nsgate status` names the Pods that must be restarted.
    operator_pods = [name_of(pod) for operator in OPERATORS for pod in kube.items("pods", "-n", operator)]
    kube.kubectl("delete", "secret", "-n", SYSTEM_NS, "nsgate-ca-key")
    until(pods_that_status_names, operator_pods)
    tenants.assert_unharmed()

    release.restart_operators()
    tenants.assert_unharmed(operators_replaced=True)
    until(release.problems, [])

    # The next serving certificate is signed by the new CA, which the restarted operators trust.
    old, new = rotate_serving_certificate(release)
    assert authority_of(new) != authority_of(old)
    release.reconnect_operators()
    tenants.assert_unharmed()
    assert release.is_tagging(BUSY)
    until(release.problems, [])


def test_helm_uninstalls_it_and_strands_nothing(kube, release, tenants):
    kube.kubectl("create", "configmap", "stored", "-n", BUSY)
    assert TAG in kube.get("configmap/stored", "-n", BUSY)["metadata"]["labels"]

    # The operators get their own manifests back, and what `adopt` added is deleted.
    for operator, manifests in release.own_manifests.items():
        kube.kubectl("apply", "--server-side", "-n", operator, "-f", "-", input=manifests)
    release.wait_for_operators()
    for operator in OPERATORS:
        added = "clusterrolebindings,clusterroles,rolebindings,roles,netpol"
        kube.kubectl("delete", added, "-A", "-l", f"nsgate.dev/adoption={operator}")
    tenants.assert_unharmed(operators_replaced=True)

    # The uninstall leaves no object of nsgate and no tag, and a former member can still be deleted.
    kube.helm("uninstall", "nsgate", "-n", SYSTEM_NS, TIMEOUT)
    kinds = "all,configmaps,secrets,leases,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
    kinds += ",mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies"
    until(lambda: [name for name in kube.kubectl("get", kinds, "-A", "--output=name").split() if "nsgate" in name], [])
    assert TAG not in kube.get("configmap/stored", "-n", BUSY)["metadata"].get("labels", {})
    tenants.assert_unharmed()
    kube.kubectl("delete", "namespace", BUSY, TIMEOUT)
