"""Traefik. Its package has no manifests, so ../traefik.yaml is written after its documentation."""

from pathlib import Path

from e2e.images import BUSYBOX, busybox_archive
from e2e.operators.base import Operator, service_get
from e2e.operators.images import write_image
from interop.operators import conda_install

VERSION = "3.7.1"
WORK = """
apiVersion: v1
kind: Pod
metadata: {{name: site, labels: {{app: site}}}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - name: site
      image: {image}
      command: [sh, -c, "echo hello from {namespace} > /tmp/{namespace}; exec httpd -f -p 8080 -h /tmp"]
---
apiVersion: v1
kind: Service
metadata: {{name: site}}
spec: {{selector: {{app: site}}, ports: [{{port: 8080}}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{name: site}}
spec:
  rules:
    - http:
        paths: [{{path: /{namespace}, pathType: Exact, backend: {{service: {{name: site, port: {{number: 8080}}}}}}}}]
"""


def operator_image():
    program = conda_install(f"traefik-{VERSION}", f"traefik={VERSION}") / "bin/traefik"
    return write_image("docker.io/library/traefik:latest", {"/bin/traefik": program}, ["traefik"])


class Traefik(Operator):
    name = "traefik"
    namespace = "traefik"
    deployment = "traefik"
    forgets = True

    def images(self):
        return [operator_image(), busybox_archive()]

    def manifests(self, kube):
        return (Path(__file__).parents[1] / "traefik.yaml").read_text()

    def work(self, kube, namespace):
        return WORK.format(namespace=namespace, image=BUSYBOX)

    def products(self, kube, namespace):
        """The answer to a request through Traefik."""
        return service_get(kube, self.namespace, "traefik:80", f"/{namespace}")

    def is_done(self, kube, namespace):
        return self.products(kube, namespace).strip() == f"hello from {namespace}"
