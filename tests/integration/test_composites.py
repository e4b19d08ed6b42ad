"""Metacontroller's CompositeControllers, run by the decorator on the real API server."""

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

    sets, stage.answers["sync"] = cluster.install_crd("Herd"), pods
    strategy = {"method": "RollingRecreate", "statusChecks": {"conditions": [{"type": "Ready", "status": "True"}]}}
    controller = composite(stage, "herds", [{"apiVersion": "v1", "resource": "pods", "updateStrategy": strategy}])
    stage.start({"controller": controller}, {"resources": [sets]})
    eventually(lambda: cluster.api.get("serviceaccounts", stage.ns, "default"))
    cluster.api.create("pods", stage.ns, "a", {"app": "x"}, spec={"containers": [{"name": "c", "image": "old"}]})
    spec = {"image": "old", "selector": {"matchLabels": {"app": "x"}}}
    cluster.api.create(sets, stage.ns, "h", apiVersion="example.com/v1", kind="Herd", spec=spec)
    eventually(lambda: len(stage.requests) and len(stage.requests[-1][1]["children"]["Pod.v1"]) == 2)
    cluster.api.patch(sets, stage.ns, "h", spec={"image": "new"})
    becomes(lambda: cluster.api.get(sets, stage.ns, "h").get("status"), {"n": 2, "observedGeneration": 2})
    becomes(images, ["new", "old"])
    cluster.api.patch(sets, stage.ns, "h", spec={"poke": 1})
    becomes(lambda: cluster.api.get(sets, stage.ns, "h")["status"]["observedGeneration"], 3)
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

    stage, (tls, bundle), parents = Stage(cluster), loopback_tls(), cluster.install_crd("Spread", "Cluster")
    cluster.api.create("secrets", "default", "hook", data={"ca.crt": bundle, "token": encoded(b"sesame\n")})
    with json_server(answer, tls, token="Bearer sesame") as stage.url:
        secret = {"name": "hook", "namespace": "default"}
        given = {"caBundle": {"secretRef": secret}, "authorization": {"secretRef": {**secret, "key": "token"}}}
        more = {"generateSelector": True, "endpointConfigs": [{"host": stage.url.split("/")[2], **given}]}
        children = [{"apiVersion": "v1", "resource": "configmaps"}]
        controller = composite(stage, "spreads", children, ("sync", "customize"), **more)
        stage.start({"controller": controller, "parentScope": "Cluster", "related": ["namespaces"]})
        cluster.api.create(parents, None, "all", apiVersion="example.com/v1", kind="Spread")
        becomes(copies, {stage.ns})
        later = cluster.api.new_namespace(**{stage.name: "true"})
        becomes(copies, {stage.ns, later})
        eventually(
            lambda: any(
                "nothing is attached in kube-public" in e["message"] for e in cluster.api.items("events", "default")
            )
        )


def test_a_status_that_raises_the_generation_settles_and_a_namespaces_labels_wake_who_selects_by_them(cluster, stage):
    parents, other = cluster.install_crd("Plain"), cluster.api.new_namespace(**{stage.name: "true"})
    edit, crd = [{"op": "remove", "path": "/spec/versions/0/subresources"}], f"crd/{parents}"
    cluster.kubectl("patch", crd, "--type=json", "-p", json.dumps(edit))
    rule = {"apiVersion": "v1", "resource": "secrets", "namespaceSelector": {"matchLabels": {"share": "yes"}}}
    stage.answers["customize"] = {"relatedResources": [rule]}
    stage.answers["sync"] = lambda request: {"status": {"shared": len(request["related"]["Secret.v1"])}}
    controller = composite(stage, "plains", [], ("sync", "customize"), generateSelector=True)
    stage.start({"controller": controller, "related": ["secrets"]}, {"resources": [parents]})
    cluster.api.create("secrets", other, "s")
    cluster.api.create(parents, stage.ns, "p", apiVersion="example.com/v1", kind="Plain")
    for count, value in ((0, "yes"), (1, None), (0, None)):
        eventually(lambda count=count: cluster.api.get(parents, stage.ns, "p").get("status", {}).get("shared") == count)
        cluster.api.label(other, share=value)
    assert cluster.api.get(parents, stage.ns, "p")["metadata"]["generation"] == 4
