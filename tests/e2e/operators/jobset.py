"""JobSet, from its chart, with its webhooks. It issues their certificate, and writes the CA into its registrations."""

from e2e.images import BUSYBOX, busybox_archive
from e2e.operators.base import Operator, field_of
from e2e.operators.images import write_image
from interop.operators import go_install, module_folder

VERSION = "v0.12.0"
MODULE = f"sigs.k8s.io/jobset@{VERSION}"
REPOSITORY = "registry.k8s.io/jobset/jobset"
WORK = f"""
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {{name: greet}}
spec:
  replicatedJobs:
    - name: say
      replicas: 2
      template:
        spec:
          template:
            spec:
              containers: [{{name: say, image: "{BUSYBOX}", command: [echo, hello]}}]
"""


class JobSet(Operator):
    name = "jobset"
    namespace = "jobset-system"
    deployment = "jobset-controller"
    child_kinds = "jobs,services"

    def images(self):
        files = {"/manager": go_install(self.name, MODULE) / "jobset"}
        return [busybox_archive(), write_image(f"{REPOSITORY}:{VERSION}", files, ["/manager"])]

    def manifests(self, kube):
        chart = module_folder(MODULE) / "charts/jobset"
        return self.render_chart(kube, chart, f"image.repository={REPOSITORY}", f"image.tag={VERSION}")

    def work(self, kube, namespace):
        return WORK

    def is_done(self, kube, namespace):
        return field_of(kube, namespace, "jobset/greet", ".status.terminalState") == "Completed"
