"""Tests that an operator creates no Pod twice when a namespace with Pods opts in during a long outage of its watches.

The operator is kube-controller-manager, behind two proxies and a relay that stands for their Service.
"""

import base64
import json
import os
import signal
import time
from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from informer import pod_token, write
from interop.operators import MANAGER_ACCOUNT, install_manager, manager_command, pods, two_proxies, wait_for_pods
from support import Cluster, becomes, deployment_spec, eventually

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    watch: namespaced
    resources: [deployments.apps, replicasets.apps, pods]
    grants: [{clusterRole: manager, serviceAccount: default/manager}]
    viewers: [default/manager]
"""
LEEWAY_SECONDS = 60  # how long the API server still accepts a token that has expired


@pytest.fixture
def cluster():
    running = Cluster(CONFIG, without=["controller"])
    running._controllers = ("serviceaccount",)
    with running:
        install_manager(running)
        yield running


@contextmanager
def running_manager(cluster, service, token):
    """Runs kube-controller-manager through the relay `service`, and yields the file from which it reads its token."""
    kubeconfig = cluster._proxy_kubeconfig("apps", MANAGER_ACCOUNT)
    kubeconfig.write_text(kubeconfig.read_text().replace(":8443/", f":{service.port}/"))
    kubeconfig.with_suffix(".token").write_text(token)
    with cluster.running("manager", *manager_command(cluster, kubeconfig, "--leader-elect=false")) as manager:
        yield kubeconfig.with_suffix(".token")
        manager.check()


def namespace_that_has_left(cluster):
    """Returns a namespace that got ten Deployments and their Pods as a member, and has then opted out."""
    namespace = cluster.api.new_namespace(apps="yes")
    for number in range(10):
        spec = {**deployment_spec(), "replicas": 1, "selector": {"matchLabels": {"app": f"web-{number}"}}}
        spec["template"]["metadata"]["labels"]["app"] = f"web-{number}"
        cluster.api.create("deployments.apps", namespace, f"web-{number}", spec=spec)
    wait_for_pods(cluster, namespace, 10)
    cluster.api.label(namespace, apps=None)
    becomes(lambda: cluster.client_for(MANAGER_ACCOUNT).may("list", "pods", namespace), False)
    return namespace


def assert_works_and_has_doubled_nothing(cluster, namespace, before):
    """Scales one Deployment up, and checks that its new Pod is the only one created since the first ten."""
    cluster.api.patch("deployments.apps", namespace, "web-0", spec={"replicas": 2})
    eventually(lambda: pods(cluster, namespace) != before, 240)
    becomes(lambda: cluster.api.get("deployments.apps", namespace, "web-0")["status"].get("replicas"), 2)
    after = pods(cluster, namespace)
    assert (before - after, len(after - before)) == (set(), 1)
    created = [event for event in cluster.api.items("events", namespace) if event["reason"] == "SuccessfulCreate"]
    assert sum(event["count"] for event in created) <= 11


def test_a_proxy_that_is_frozen_for_a_minute(cluster):
    token = pod_token(cluster, "m", "manager")
    with two_proxies(cluster) as (_, service), running_manager(cluster, service, token):
        at_second = cluster.behind_proxy(token)
        at_second.url = at_second.url.replace(":8443/", ":9443/")
        namespace = namespace_that_has_left(cluster)
        before = pods(cluster, namespace)
        os.kill(cluster.pid("proxy"), signal.SIGSTOP)
        try:
            cluster.api.label(namespace, apps="yes")
            time.sleep(60)  # the outage's length is the test's input
            assert "expected back" in write(at_second, namespace, "pods").json()["message"]
            service.backends = [service.second]
            service.drop()
            assert_works_and_has_doubled_nothing(cluster, namespace, before)
        finally:
            cluster.kill("proxy")


def expiring(cluster, token, seconds):
    """Signs a copy of the token that stops working in `seconds`. The API server issues no token that short-lived."""

    def encode(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    header, claims, _ = token.split(".")
    claims = json.loads(base64.urlsafe_b64decode(claims + "=="))
    claims["exp"] = int(time.time()) + seconds - LEEWAY_SECONDS
    signed = f"{header}.{encode(json.dumps(claims).encode())}"
    key = serialization.load_pem_private_key((cluster._folder / "accounts.key").read_bytes(), None)
    numbers = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
    return f"{signed}.{encode(b''.join(number.to_bytes(32) for number in numbers))}"


def test_a_token_that_expires_before_the_operator_reads_the_next(cluster):
    lasting = pod_token(cluster, "m", "manager")
    with two_proxies(cluster) as (_, service):
        brief = expiring(cluster, lasting, 30)
        with running_manager(cluster, service, brief) as token_file:
            namespace = namespace_that_has_left(cluster)
            before = pods(cluster, namespace)
            becomes(lambda: cluster._client(brief).send("GET", "/api").status, 401)
            cluster.api.label(namespace, apps="yes")
            time.sleep(45)  # the outage's length is the test's input
            token_file.write_text(lasting)
            assert_works_and_has_doubled_nothing(cluster, namespace, before)
