"""Reloader, from its chart. With `reloadOnCreate`, it rolls a Deployment out on first seeing a ConfigMap it names."""

from e2e.operators.base import Operator, field_of
from e2e.operators.images import write_image
from interop.operators import go_install, module_folder

VERSION = "v1.4.22"
MODULE = f"github.com/stakater/Reloader@{VERSION}"
WORK = """
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
  annotations: {configmap.reloader.stakater.com/reload: settings}
spec:
  replicas: 0
  selector: {matchLabels: {app: site}}
  template:
    metadata: {labels: {app: site}}
    spec: {containers: [{name: site, image: site}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: blue}
"""


class Reloader(Operator):
    name = "reloader"
    namespace = "reloader"
    deployment = "reloader-reloader"

    def images(self):
        files = {"/manager": go_install(self.name, MODULE) / "Reloader"}
        return [write_image(f"ghcr.io/stakater/reloader:{VERSION}", files, ["/manager"])]

    def manifests(self, kube):
        chart = module_folder(MODULE) / "deployments/kubernetes/chart/reloader"
        return self.render_chart(kube, chart, f"image.tag={VERSION}", "reloader.reloadOnCreate=true")

    def work(self, kube, namespace):
        return WORK

    def products(self, kube, namespace):
        """The Deployment's environment variables. Reloader starts a rollout by adding one."""
        return field_of(kube, namespace, "deployment/site", ".spec.template.spec.containers[0].env")

    def is_done(self, kube, namespace):
        return "STAKATER_SETTINGS_CONFIGMAP" in self.products(kube, namespace)
