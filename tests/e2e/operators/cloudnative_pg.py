"""CloudNativePG, from its release's manifests, with its webhooks and a real PostgreSQL."""

import platform

from e2e.operators import postgresql
from e2e.operators.base import Operator, field_of
from e2e.operators.images import write_image
from interop.operators import go_install, module_folder

VERSION = "1.30.0"
MODULE = f"github.com/cloudnative-pg/cloudnative-pg@v{VERSION}"
DATABASE_IMAGE = f"postgresql:{postgresql.MAJOR}"
WORK = f"""
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {{name: db}}
spec:
  instances: 1
  imageName: {DATABASE_IMAGE}
  storage: {{size: 1Gi}}
  smartShutdownTimeout: 0
"""


def sql(kube, namespace, statement):
    return kube.kubectl("exec", "db-1", "-n", namespace, "-c", "postgres", "--", "psql", "-Atc", statement).strip()


class CloudNativePg(Operator):
    name = "cloudnative-pg"
    namespace = "cnpg-system"
    deployment = "cnpg-controller-manager"
    child_kinds = "persistentvolumeclaims,pods,secrets,services"

    def images(self):
        manager = go_install(self.name, MODULE, "cmd/manager") / "manager"
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        operator_files = {"/manager": manager, f"/operator/manager_{architecture}": manager}
        prefix = postgresql.prefix()
        database_files = postgresql.files_under(prefix) | postgresql.system_files(uid=26)
        return [
            write_image(f"ghcr.io/cloudnative-pg/cloudnative-pg:{VERSION}", operator_files, ["/manager"]),
            write_image(DATABASE_IMAGE, database_files, ["postgres"], "26", path=f"{prefix}/bin:/bin"),
        ]

    def manifests(self, kube):
        return (module_folder(MODULE) / f"releases/cnpg-{VERSION}.yaml").read_text()

    def work(self, kube, namespace):
        return WORK

    def is_done(self, kube, namespace):
        return (
            field_of(kube, namespace, "clusters.postgresql.cnpg.io/db", ".status.phase") == "Cluster in healthy state"
        )

    def store_data(self, kube, namespace):
        sql(kube, namespace, "CREATE TABLE notes AS SELECT 'still here' AS note")

    def check_data(self, kube, namespace):
        assert sql(kube, namespace, "SELECT note FROM notes") == "still here"
