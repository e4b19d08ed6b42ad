"""kube-state-metrics, from its standard example, which runs it in kube-system."""

from e2e.operators.base import Operator, service_get
from e2e.operators.images import write_image
from interop.operators import go_install, module_folder
from support import eventually

VERSION = "v2.20.0"
MODULE = f"k8s.io/kube-state-metrics/v2@{VERSION}"
WORK = """
apiVersion: v1
kind: Service
metadata: {name: site}
spec: {ports: [{port: 80}]}
"""


class KubeStateMetrics(Operator):
    name = "kube-state-metrics"
    namespace = "kube-system"
    deployment = "kube-state-metrics"
    drains = False
    forgets = True

    def images(self):
        files = {"/kube-state-metrics": go_install(self.name, MODULE) / "kube-state-metrics"}
        entrypoint = ["/kube-state-metrics", "--port=8080", "--telemetry-port=8081"]
        return [write_image(f"registry.k8s.io/kube-state-metrics/kube-state-metrics:{VERSION}", files, entrypoint)]

    def manifests(self, kube):
        return kube.kubectl("kustomize", str(module_folder(MODULE) / "examples/standard"))

    def work(self, kube, namespace):
        return WORK

    def products(self, kube, namespace):
        """The series about the namespace's Services."""
        metrics = eventually(lambda: service_get(kube, self.namespace, "kube-state-metrics:http-metrics", "/metrics"))
        prefix = f'kube_service_info{{namespace="{namespace}",'
        return {line for line in metrics.splitlines() if line.startswith(prefix)}

    def is_done(self, kube, namespace):
        return bool(self.products(kube, namespace))
