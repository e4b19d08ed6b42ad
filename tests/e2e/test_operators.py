"""One scenario for ten unmodified operators, each adopted from its own manifests with no extra flag.

`-k NAME` runs one of them. Each operator's file under operators/ says what its work is.
"""

import pytest

from e2e.operators.argo_workflows import ArgoWorkflows
from e2e.operators.cloudnative_pg import CloudNativePg
from e2e.operators.external_dns import ExternalDns
from e2e.operators.jobset import JobSet
from e2e.operators.kube_state_metrics import KubeStateMetrics
from e2e.operators.kuberay import KubeRay
from e2e.operators.reloader import Reloader
from e2e.operators.sealed_secrets import SealedSecrets
from e2e.operators.traefik import Traefik
from e2e.operators.zalando import Zalando
from e2e.user import TIMEOUT, WAIT_SECONDS, until

OPERATORS = [
    KubeRay(),
    SealedSecrets(),
    KubeStateMetrics(),
    ExternalDns(),
    CloudNativePg(),
    Zalando(),
    JobSet(),
    Reloader(),
    ArgoWorkflows(),
    Traefik(),
]


class Tenant:
    """A namespace with a Secret of its own, and with work for the operator."""

    def __init__(self, user, operator, role):
        self.user = user
        self.kube = user.kube
        self.operator = operator
        self.name = f"{role}-of-{operator.name}"
        user.create_namespace(self.name)
        self.kube.kubectl("create", "secret", "generic", "private", "-n", self.name, "--from-literal=word=private")
        until(lambda: bool(self.kube.get("serviceaccount/default", "-n", self.name)), True)
        self.work = operator.work(self.kube, self.name)

    def submit_work(self):
        # A ready operator's webhook may be unreachable for a moment longer, until its Service has caught up.
        dry_run = "kubectl", "apply", "-n", self.name, "--dry-run=server", "-f", "-"
        until(lambda: self.kube.run(*dry_run, input=self.work, check=False).returncode, 0)
        self.kube.kubectl("apply", "-n", self.name, "-f", "-", input=self.work)

    def delete_objects(self):
        self.kube.kubectl("delete", "-n", self.name, "-f", "-", TIMEOUT, input=self.work)
        self.kube.kubectl("delete", "-n", self.name, "secret/private")

    def opt_in(self):
        self.kube.kubectl("label", "namespace", self.name, f"{self.operator.name}=yes")

    def opt_out(self):
        self.kube.kubectl("label", "namespace", self.name, f"{self.operator.name}-")

    def join_with_work(self):
        self.opt_in()
        self.submit_work()
        until(self.is_done, True)

    def is_done(self):
        return self.operator.is_done(self.kube, self.name)

    def products(self):
        return self.operator.products(self.kube, self.name)

    def is_draining(self):
        return any(drain["namespace"] == self.name for drain in self.user.status()["draining"])

    def has_grants(self):
        return "/nsgate:" in self.kube.kubectl("get", "rolebindings", "-n", self.name, "-o", "name")

    def assert_secrets_are_unreadable(self):
        accounts = [viewer["viewer"] for viewer in self.user.status()["viewers"]]
        assert accounts
        for account in accounts:
            username = "system:serviceaccount:" + account.replace("/", ":")
            for target in (("secret/private", "-n", self.name), ("secrets", "--all-namespaces")):
                answer = self.kube.run("kubectl", "get", *target, "--as", username, "-o", "name", check=False)
                assert "(Forbidden)" in answer.stderr, f"{account} can get {' '.join(target)}"


@pytest.fixture(params=OPERATORS, ids=lambda operator: operator.name)
def operator(request, kube):
    """An operator with its images built and loaded. As a fixture, the build is outside the test's time limit."""
    for archive in request.param.images():
        kube.load_image(archive)
    return request.param


def operator_pods(kube, operator):
    """The UID of each of the operator's Pods, and how often its containers have restarted."""
    pods = kube.items("pods", "-n", operator.namespace)
    return {
        pod["metadata"]["uid"]: sum(container["restartCount"] for container in pod["status"]["containerStatuses"])
        for pod in pods
        if pod["metadata"]["name"].startswith(operator.deployment)
    }


class Scenario:
    """The steps of the test, in which three namespaces opt in and out.

    Before a step asserts that the operator has left one namespace alone, it waits until another one has been served.
    """

    def __init__(self, user, operator):
        self.user = user
        self.kube = user.kube
        self.operator = operator
        self.member = Tenant(user, operator, "member")
        self.latecomer = Tenant(user, operator, "latecomer")
        self.witness = Tenant(user, operator, "witness")
        self.pods = operator_pods(self.kube, operator)
        self.made = None  # the operator's products for `member`, which must survive the later steps

    def serve_a_member_and_no_other(self):
        self.latecomer.submit_work()
        untouched = self.latecomer.products()
        self.member.join_with_work()
        self.operator.store_data(self.kube, self.member.name)
        self.made = self.member.products()
        assert self.made
        assert not self.latecomer.is_done()
        assert self.latecomer.products() == untouched
        self.latecomer.assert_secrets_are_unreadable()

    def opt_out_while_stored_work_opts_in(self):
        self.member.opt_out()
        if self.operator.drains:
            until(self.member.is_draining, True)
        self.latecomer.opt_in()
        until(self.latecomer.is_done, True)
        if self.operator.drains:
            assert self.member.is_draining()
            self._assert_nothing_is_lost()

    def leave_with_the_work_in_place(self):
        if self.operator.drains:
            self._assert_no_restart()
            self.kube.nsgate("release", self.operator.name, self.member.name, "--timeout", WAIT_SECONDS)
            self.user.wait_for_deployments(self.operator.namespace)
            self.pods = operator_pods(self.kube, self.operator)
        until(self.member.has_grants, False)
        self.witness.join_with_work()
        self.member.assert_secrets_are_unreadable()
        if self.operator.forgets:
            assert not self.member.products()
        else:
            self._assert_nothing_is_lost()

    def come_back_while_others_leave(self):
        """`member` opts in again, `latecomer` opts out and deletes its objects, and `witness` is deleted outright."""
        self.member.opt_in()
        self.latecomer.opt_out()
        self.latecomer.delete_objects()
        self.kube.kubectl("delete", "namespace", self.witness.name, TIMEOUT)
        until(self.latecomer.has_grants, False)
        if self.operator.cleans_up:
            assert self.kube.items(self.operator.cleans_up, "-n", self.latecomer.name) == []
        assert self.member.has_grants()
        self._assert_no_restart()
        until(self.member.is_done, True)
        self._assert_nothing_is_lost()

    def _assert_nothing_is_lost(self):
        assert self.member.products() == self.made
        self.operator.check_data(self.kube, self.member.name)

    def _assert_no_restart(self):
        assert operator_pods(self.kube, self.operator) == self.pods


def test_scenario(kube, user, operator):
    user.adopt(operator.manifests(kube), operator.name, operator.namespace)
    scenario = Scenario(user, operator)
    scenario.serve_a_member_and_no_other()
    scenario.opt_out_while_stored_work_opts_in()
    scenario.leave_with_the_work_in_place()
    scenario.come_back_while_others_leave()
    assert user.status()["problems"] == []
