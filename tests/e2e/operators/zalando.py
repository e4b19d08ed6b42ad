"""Zalando's postgres-operator, from its chart. It deletes the volume claims of a database that vanishes from its view.

In place of Spilo, its Pods run Patroni and PostgreSQL, which spilo.sh sets up.
"""

from pathlib import Path

from e2e.operators import postgresql
from e2e.operators.base import Operator, field_of
from e2e.operators.images import write_image
from interop.operators import built_once, conda_install, go_install, module_folder, run

VERSION = "v1.15.1"
MODULE = f"github.com/zalando/postgres-operator@{VERSION}"
PATRONI = "4.0.6"
DATABASE_IMAGE = f"patroni:{PATRONI}"
WORK = f"""
apiVersion: acid.zalan.do/v1
kind: postgresql
metadata: {{name: db}}
spec:
  teamId: team
  numberOfInstances: 1
  dockerImage: {DATABASE_IMAGE}
  postgresql: {{version: "{postgresql.MAJOR}"}}
  volume: {{size: 1Gi}}
  users: {{writer: []}}
  databases: {{notes: writer}}
"""


def database_image():
    prefix = conda_install("patroni-base", f"postgresql={postgresql.MAJOR}", "python=3.11", "psycopg2", "pip")

    def install_patroni(_):
        run(prefix / "bin/python", "-m", "pip", "install", f"patroni=={PATRONI}")

    built_once(f"patroni-{PATRONI}", install_patroni)
    files = postgresql.files_under(prefix) | postgresql.system_files(uid=101)
    files["/spilo.sh"] = Path(__file__).with_name("spilo.sh")
    return write_image(DATABASE_IMAGE, files, ["sh", "/spilo.sh"], "101", path=f"{prefix}/bin:/bin")


def sql(kube, namespace, statement):
    return kube.kubectl("exec", "db-0", "-n", namespace, "--", "psql", "notes", "-Atc", statement).strip()


class Zalando(Operator):
    name = "zalando"
    namespace = "zalando"
    deployment = "zalando-postgres-operator"
    cleans_up = "persistentvolumeclaims,statefulsets,services"
    child_kinds = "persistentvolumeclaims,statefulsets,secrets,services"

    def images(self):
        files = {"/postgres-operator": go_install(self.name, MODULE, "cmd") / "cmd"}
        operator = write_image(f"ghcr.io/zalando/postgres-operator:{VERSION}", files, ["/postgres-operator"], "1000")
        return [operator, database_image()]

    def manifests(self, kube):
        # When an existing database comes back into view, the operator waits for its next resync: by default 30 minutes.
        chart = module_folder(MODULE) / "charts/postgres-operator"
        return self.render_chart(kube, chart, "configGeneral.resync_period=30s")

    def work(self, kube, namespace):
        return WORK

    def is_done(self, kube, namespace):
        return field_of(kube, namespace, "postgresql/db", ".status.PostgresClusterStatus") == "Running"

    def store_data(self, kube, namespace):
        sql(kube, namespace, "CREATE TABLE notes AS SELECT 'still here' AS note")

    def check_data(self, kube, namespace):
        assert sql(kube, namespace, "SELECT note FROM notes") == "still here"
