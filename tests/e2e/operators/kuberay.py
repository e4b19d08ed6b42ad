"""KubeRay, with its webhooks. Its Pods run a stand-in for Ray, which sleeps."""

import shutil
from pathlib import Path

import yaml

from e2e.operators.base import Operator, field_of
from e2e.operators.images import write_image
from e2e.operators.serving_certificate import without_cert_manager
from interop.operators import kuberay

NAMESPACE = "ray-system"
RAY_IMAGE = "ray-stand-in:1"
RAY_SCRIPT = """#!/bin/bash
if [ "$1" = start ]; then exec sleep infinity; fi
"""


def operator_image():
    return write_image("quay.io/kuberay/operator:v1.7.0", {"/manager": kuberay()[0]}, ["/manager"])


def ray_image():
    programs = {f"/bin/{name}": Path(shutil.which(name)) for name in ("bash", "sleep", "true")}
    return write_image(RAY_IMAGE, {**programs, "/bin/ray": RAY_SCRIPT}, ["/bin/bash"])


def default_manifests(kube):
    """The module's config/default, which has no webhook, moved to the namespace ray-system."""
    text = kube.kubectl("kustomize", str(kuberay()[1] / "config/default"))
    return text.replace(" namespace: default\n", f" namespace: {NAMESPACE}\n")


def ray_cluster(name, workers=1):
    """The manifest of a RayCluster whose Pods become ready, once `ray_image` is loaded."""
    probe = {"exec": {"command": ["true"]}, "timeoutSeconds": 30}
    container = {"name": "ray", "image": RAY_IMAGE, "readinessProbe": probe, "livenessProbe": probe}
    group = {"template": {"spec": {"containers": [container], "terminationGracePeriodSeconds": 0}}}
    sizes = {"groupName": "small", "replicas": workers, "minReplicas": 0, "maxReplicas": 100}
    spec = {"headGroupSpec": group, "workerGroupSpecs": [{**sizes, **group}]}
    return yaml.safe_dump({"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": name}, "spec": spec})


class KubeRay(Operator):
    name = "kuberay"
    namespace = NAMESPACE
    deployment = "kuberay-operator"
    child_kinds = "pods,services"

    def images(self):
        return [operator_image(), ray_image()]

    def manifests(self, kube):
        return without_cert_manager(kube.kubectl("kustomize", str(kuberay()[1] / "config/default-with-webhooks")))

    def work(self, kube, namespace):
        return ray_cluster("small")

    def is_done(self, kube, namespace):
        return field_of(kube, namespace, "raycluster/small", ".status.state") == "ready"
