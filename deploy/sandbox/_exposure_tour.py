"""The demo's last part: an operator that reads every Secret is found by an audit, adopted, and audited again."""

import json

from nsgate.deploy.sandbox._narrator import Narrator

_ACCOUNT = "system:serviceaccount:databases:database-operator"
_OPERATOR = """
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: databases}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: database-operator, namespace: databases}}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: databases.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {plural: databases, kind: Database}
      versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: database-operator}
    rules:
      - {apiGroups: [example.com], resources: [databases, databases/status], verbs: [get, list, watch, update]}
      - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
      - {apiGroups: [""], resources: [namespaces], verbs: [get, patch]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: database-operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: database-operator}
    subjects: [{kind: ServiceAccount, name: database-operator, namespace: databases}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: database-operator, namespace: databases}
    spec:
      selector: {matchLabels: {app: database-operator}}
      template:
        metadata: {labels: {app: database-operator}}
        spec: {serviceAccountName: database-operator, containers: [{name: operator, image: none}]}
"""
_DATABASE = json.dumps({"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "orders"}})


def exposure_tour(narrator: Narrator) -> None:
    sandbox = narrator.sandbox

    def reads_secrets(namespace: str) -> bool:
        answer = sandbox._kubectl("auth", "can-i", "list", "secrets", "-n", namespace, f"--as={_ACCOUNT}")
        return answer.returncode == 0

    def audit(*, exit_code: int) -> list[str]:
        """Shows the operator's part of the report, and returns its lines."""
        paragraphs = narrator.nsgate("nsgate audit", exit_code=exit_code).stdout.split("\n\n")
        about_operator = next(paragraph for paragraph in paragraphs if "databases/database-operator" in paragraph)
        narrator.say(about_operator)
        return [line.strip() for line in about_operator.splitlines()]

    narrator.step("An audit finds an operator that reads every Secret. It is only manifests, as no Pod runs here")
    narrator.kubectl("create -f -", _OPERATOR)
    narrator.expect("Databases are served", lambda: sandbox._kubectl("get", "databases.example.com").returncode == 0)
    narrator.kubectl("create -n team-a -f -", _DATABASE)
    lines = audit(exit_code=1)
    narrator.confirm("the operator can read the Secrets of team-b, which has no Database", reads_secrets("team-b"))

    narrator.step("Run the command that the audit printed, and apply what it wrote")
    command = next(line for line in lines if line.startswith("nsgate adopt "))
    summary, _, _ = narrator.nsgate(command).stderr.partition("\n")
    narrator.say(summary)
    sandbox.apply(sandbox._folder / "scopes")
    narrator.say("nsgate's manifests are applied with the new scope.")
    adopted_manifests = sandbox._folder / command.rpartition(" > ")[2]
    narrator.kubectl("apply --server-side --force-conflicts -f -", adopted_manifests.read_text())
    narrator.expect(
        "it reads Secrets in team-a and not in team-b, and nobody has set a label",
        lambda: reads_secrets("team-a") and not reads_secrets("team-b"),
    )

    narrator.step("A new Database gives the operator rights in its namespace, and the audit is clean")
    narrator.kubectl("create -n team-b -f -", _DATABASE)
    narrator.expect("it reads Secrets in team-b now", lambda: reads_secrets("team-b"))
    verdict = audit(exit_code=0)[0]
    narrator.confirm("the audit calls it confined", verdict.upper().startswith("CONFINED"))
