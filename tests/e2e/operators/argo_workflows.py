"""Argo Workflows, from its cluster install: the controller, the executor and the Argo Server."""

import shutil

from e2e.images import BUSYBOX, busybox_archive
from e2e.operators.base import Operator, field_of
from e2e.operators.images import write_image
from interop.operators import built_once, go_build, module_folder, run

VERSION = "v4.0.5"
MODULE = f"github.com/argoproj/argo-workflows/v4@{VERSION}"
# The manifests in the module say `latest`, and a controller that is built with no version asks for the executor v0.0.0.
IMAGES = {"workflow-controller": "workflow-controller:latest", "argoexec": "argoexec:v0.0.0", "argo": "argocli:latest"}
WORK = f"""
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: executor}}
rules: [{{apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: executor}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: executor}}
subjects: [{{kind: ServiceAccount, name: default}}]
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {{name: greet}}
spec:
  entrypoint: both
  templates:
    - name: both
      steps: [[{{name: first, template: say}}], [{{name: second, template: say}}]]
    - name: say
      container: {{image: "{BUSYBOX}", command: [echo, hello]}}
"""


def build(folder):
    """Builds a copy of the module, which gets two files that the module lacks."""
    source = shutil.copytree(module_folder(MODULE), folder / "source", dirs_exist_ok=True)
    run("chmod", "-R", "u+w", source)
    # The executor's signal handling for Linux. The file for macOS can stand in, as it is plain Unix code.
    signals = source / "workflow/executor/osspecific"
    shutil.copy(signals / "signal_darwin.go", signals / "signal_linux.go")
    # The server's web page, which is empty as with STATIC_FILES=false in Argo's Makefile.
    (source / "ui/dist/app").mkdir(parents=True, exist_ok=True)
    (source / "ui/dist/app/index.html").touch()
    go_build(source, folder, [f"cmd/{program}" for program in IMAGES])
    shutil.rmtree(source)


class ArgoWorkflows(Operator):
    name = "argo-workflows"
    namespace = "argo"
    deployment = "workflow-controller"
    child_kinds = "pods"

    def images(self):
        built = built_once(f"{self.name}-{VERSION}", build)
        return [busybox_archive()] + [
            write_image(f"quay.io/argoproj/{image}", {f"/bin/{program}": built / program}, [program], "8737")
            for program, image in IMAGES.items()
        ]

    def manifests(self, kube):
        return kube.kubectl("kustomize", str(module_folder(MODULE) / "manifests/cluster-install"))

    def work(self, kube, namespace):
        return WORK

    def is_done(self, kube, namespace):
        return field_of(kube, namespace, "workflow/greet", ".status.phase") == "Succeeded"
