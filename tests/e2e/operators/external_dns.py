"""external-dns, from its chart. With the policy `sync`, it deletes each record whose object it does not see.

Its provider keeps the zone in memory, and logs each change.
"""

import re

from e2e.operators.base import Operator
from e2e.operators.images import write_image
from interop.operators import EXTERNAL_DNS, external_dns, module_folder

VERSION = EXTERNAL_DNS.partition("@")[2]
WORK = """
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site
  annotations: {{external-dns.kubernetes.io/target: 192.0.2.1}}
spec: {{rules: [{{host: {namespace}.example.com}}]}}
"""


class ExternalDns(Operator):
    name = "external-dns"
    namespace = "external-dns"
    deployment = "external-dns"
    forgets = True

    def images(self):
        files = {"/bin/external-dns": external_dns()}
        return [write_image(f"registry.k8s.io/external-dns/external-dns:{VERSION}", files, ["/bin/external-dns"])]

    def manifests(self, kube):
        chart = module_folder(EXTERNAL_DNS) / "charts/external-dns"
        provider = "provider.name=inmemory", "extraArgs={--inmemory-zone=example.com}"
        return self.render_chart(kube, chart, f"image.tag={VERSION}", "policy=sync", "interval=2s", *provider)

    def work(self, kube, namespace):
        return WORK.format(namespace=namespace)

    def products(self, kube, namespace):
        """Each change to the namespace's record that the running Pod has made, in order."""
        log = kube.kubectl("logs", f"deployment/{self.deployment}", "-n", self.namespace)
        return re.findall(rf"(CREATE|DELETE): {re.escape(namespace)}\.example\.com \d+ IN A ", log)

    def is_done(self, kube, namespace):
        return self.products(kube, namespace) == ["CREATE"]
