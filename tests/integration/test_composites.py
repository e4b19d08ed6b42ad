"""Metacontroller's CompositeControllers, run by the decorator on a real API server.

Each test applies a config of its own, and serves the hooks from this process. `Stage` is in decorating.py.
"""

import json

import pytest

from informer import key
from integration.decorating import EXAMPLE, NAMESPACES, Stage, config_map, manifest
from support import (
    becomes,
    encoded,
    eventually,
    json_server,
    loopback_tls,
)

CONFIG = EXAMPLE / "config.yaml"
CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount")
FLAGS = ("--enable-admission-plugins=OwnerReferencesPermissionEnforcement",)  # as on OpenShift


@pytest.fixture
def stage(cluster):
    stage = Stage(cluster)
    with json_server(stage.answer) as stage.url:
        yield stage


def composite(stage, parent, children, hooks=("sync",), **spec):
    """The manifest of a CompositeController whose hooks are at the stage's URL."""
    found = manifest(stage.name, stage.url, hooks)
    spec |= {"parentResource": {"apiVersion": "example.com/v1", "resource": parent}, "childResources": children}
    return {**found, "kind": "CompositeController", "spec": {"hooks": found["spec"]["hooks"], **spec}}


def test_a_composite_adopts_by_its_parents_selector_and_rolls_one_ready_child_at_a_time(cluster, stage):
    def pods(request):
        spec = {"containers": [{"name": "c", "image": request["parent"]["spec"]["image"]}]}
        wanted = [{"metadata": {"name": name, "labels": {"app": "x"}}, "spec": spec} for name in "ab"]
        return {"children": [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in wanted], "status": {"n": 2}}

    def images():
        return [pod["spec"]["containers"][0]["image"] for pod in cluster.api.items("pods", stage.ns)]

    herds = cluster.install_crd("Herd")
    stage.answers["sync"] = pods
    strategy = {"method": "RollingRecreate", "statusChecks": {"conditions": [{"type": "Ready", "status": "True"}]}}
    controller = composite(stage, "herds", [{"apiVersion": "v1", "resource": "pods", "updateStrategy": strategy}])
    stage.start({"controller": controller}, {"resources": [herds]})

    # The parent adopts the Pod a, and creates b.
    eventually(lambda: cluster.api.get("serviceaccounts", stage.ns, "default"))
    cluster.api.create("pods", stage.ns, "a", {"app": "x"}, spec={"containers": [{"name": "c", "image": "old"}]})
    spec = {"image": "old", "selector": {"matchLabels": {"app": "x"}}}
    cluster.api.create(herds, stage.ns, "h", apiVersion="example.com/v1", kind="Herd", spec=spec)
    eventually(lambda: len(stage.requests) and len(stage.requests[-1][1]["children"]["Pod.v1"]) == 2)

    # A new image replaces a. However often the parent is synced, b waits until a is ready.
    cluster.api.patch(herds, stage.ns, "h", spec={"image": "new"})
    becomes(lambda: cluster.api.get(herds, stage.ns, "h").get("status"), {"n": 2, "observedGeneration": 2})
    becomes(images, ["new", "old"])
    cluster.api.patch(herds, stage.ns, "h", spec={"poke": 1})
    becomes(lambda: cluster.api.get(herds, stage.ns, "h")["status"]["observedGeneration"], 3)
    assert images() == ["new", "old"]
    cluster.api.patch("pods", stage.ns, "a/status", status={"conditions": [{"type": "Ready", "status": "True"}]})
    becomes(images, ["new", "new"])


def test_a_cluster_scoped_parent_has_attachments_in_members_only_and_its_hook_gets_its_credentials(cluster):
    def answer(route, request):
        if route.endswith("customize"):
            return 200, {"relatedResources": [{**NAMESPACES, "labelSelector": {}}]}
        spaces = [*request["related"]["Namespace.v1"], "kube-public"]
        return 200, {
            "children": [{**config_map("copy"), "metadata": {"name": "copy", "namespace": ns}} for ns in spaces]
        }

    def copies():
        return {obj["metadata"]["namespace"] for obj in cluster.api.items("configmaps") if key(obj)[1] == "copy"}

    stage = Stage(cluster)
    tls, bundle = loopback_tls()
    parents = cluster.install_crd("Spread", "Cluster")
    cluster.api.create("secrets", "default", "hook", data={"ca.crt": bundle, "token": encoded(b"sesame\n")})
    with json_server(answer, tls, token="Bearer sesame") as stage.url:
        secret = {"name": "hook", "namespace": "default"}
        credentials = {"caBundle": {"secretRef": secret}, "authorization": {"secretRef": {**secret, "key": "token"}}}
        spec = {"generateSelector": True, "endpointConfigs": [{"host": stage.url.split("/")[2], **credentials}]}
        children = [{"apiVersion": "v1", "resource": "configmaps"}]
        controller = composite(stage, "spreads", children, ("sync", "customize"), **spec)
        stage.start({"controller": controller, "parentScope": "Cluster", "related": ["namespaces"]})
        cluster.api.create(parents, None, "all", apiVersion="example.com/v1", kind="Spread")
        becomes(copies, {stage.ns})
        later = cluster.api.new_namespace(**{stage.name: "true"})
        becomes(copies, {stage.ns, later})
        refusal = "nothing is attached in kube-public"
        eventually(lambda: any(refusal in event["message"] for event in cluster.api.items("events", "default")))


def test_a_status_that_raises_the_generation_settles_and_a_namespaces_labels_wake_who_selects_by_them(cluster, stage):
    parents = cluster.install_crd("Plain")
    other = cluster.api.new_namespace(**{stage.name: "true"})
    remove_status_subresource = [{"op": "remove", "path": "/spec/versions/0/subresources"}]
    cluster.kubectl("patch", f"crd/{parents}", "--type=json", "-p", json.dumps(remove_status_subresource))
    rule = {"apiVersion": "v1", "resource": "secrets", "namespaceSelector": {"matchLabels": {"share": "yes"}}}
    stage.answers["customize"] = {"relatedResources": [rule]}
    stage.answers["sync"] = lambda request: {"status": {"shared": len(request["related"]["Secret.v1"])}}
    controller = composite(stage, "plains", [], ("sync", "customize"), generateSelector=True)
    stage.start({"controller": controller, "related": ["secrets"]}, {"resources": [parents]})
    cluster.api.create("secrets", other, "s")
    cluster.api.create(parents, stage.ns, "p", apiVersion="example.com/v1", kind="Plain")
    for count, next_label in ((0, "yes"), (1, None), (0, None)):
        eventually(lambda count=count: cluster.api.get(parents, stage.ns, "p").get("status", {}).get("shared") == count)
        cluster.api.label(other, share=next_label)
    assert cluster.api.get(parents, stage.ns, "p")["metadata"]["generation"] == 4  # created, then 3 statuses
