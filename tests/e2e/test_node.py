"""Checks the cluster itself, with no nsgate: the other tests need its DNS, Services, volumes and image pulls."""

import pytest

from support import becomes

NAMESPACE = "node-check"
SERVE = "echo served > /tmp/index.html; echo started; exec httpd -f -p 8080 -h /tmp"


@pytest.fixture(scope="module", autouse=True)
def namespace(kube):
    kube.kubectl("create", "namespace", NAMESPACE)
    becomes(lambda: bool(kube.get("serviceaccount/default", "-n", NAMESPACE)), True)
    yield
    kube.kubectl("delete", "namespace", NAMESPACE, "--wait=false")


def start_pod(kube, name, container, **spec):
    spec |= {"containers": [{"name": "main", **container}], "terminationGracePeriodSeconds": 0}
    metadata = {"name": name, "namespace": NAMESPACE, "labels": {"app": name}}
    kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    kube.kubectl("wait", "-n", NAMESPACE, f"pod/{name}", "--for=condition=Ready", "--timeout=180s")


def test_a_pod_reaches_itself_by_the_name_of_its_service(kube):
    start_pod(kube, "web", {"image": kube.busybox, "command": ["sh", "-c", SERVE]})
    kube.kubectl("expose", "-n", NAMESPACE, "pod/web", "--port=80", "--target-port=8080")
    fetch = "exec", "-n", NAMESPACE, "web", "--", "timeout", "5", "wget", "-qO-", f"http://web.{NAMESPACE}.svc"
    becomes(lambda: kube.kubectl(*fetch, check=False), "served\n")
    assert kube.kubectl("logs", "-n", NAMESPACE, "web") == "started\n"


def test_a_claim_keeps_its_data_from_one_pod_to_the_next(kube):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "namespace": NAMESPACE}
    kube.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    container = {"image": kube.busybox, "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    spec = {
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "securityContext": {"runAsUser": 26, "fsGroup": 26},
    }
    start_pod(kube, "writer", container, **spec)
    kube.kubectl("exec", "-n", NAMESPACE, "writer", "--", "sh", "-c", "echo kept > /data/row")
    kube.kubectl("delete", "-n", NAMESPACE, "pod/writer")
    start_pod(kube, "reader", container, **spec)
    assert kube.kubectl("exec", "-n", NAMESPACE, "reader", "--", "cat", "/data/row") == "kept\n"


def test_a_loaded_image_runs_though_it_is_always_pulled(kube):
    if not kube.enter:
        pytest.skip("only the node has a registry of its loaded images")
    start_pod(kube, "pulled", {"image": kube.busybox, "imagePullPolicy": "Always"})
    reasons = {event["reason"] for event in kube.items("events", "-n", NAMESPACE)}
    assert "Pulling" in reasons
