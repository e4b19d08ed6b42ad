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


def exposure_tour(show: Narrator) -> None:
    sandbox = show.sandbox

    def reads_secrets(namespace: str) -> bool:
        return not sandbox._kubectl("auth", "can-i", "list", "secrets", "-n", namespace, f"--as={_ACCOUNT}").returncode

    def audit(*, exit_code: int) -> list[str]:
        """Shows the operator's part of the report, and returns its lines."""
        paragraphs = show.nsgate("nsgate audit", exit_code=exit_code).stdout.split("\n\n")
        about_operator = next(paragraph for paragraph in paragraphs if "databases/database-operator" in paragraph)
        show.say(about_operator)
        return [line.strip() for line in about_operator.splitlines()]

    show.step("An audit finds an operator that reads every Secret. It is only manifests, as no Pod runs here")
    show.run("create -f -", _OPERATOR)
    show.expect("its kind is served", lambda: not sandbox._kubectl("get", "databases.example.com").returncode)
    show.run("create -n team-a -f -", _DATABASE)
    lines = audit(exit_code=1)
    show.confirm("it reads the Secrets of team-b, where it has no work", reads_secrets("team-b"))

    show.step("Run the command that the audit printed, and apply what it wrote")
    command = next(line for line in lines if line.startswith("nsgate adopt "))
    show.say(show.nsgate(command).stderr.partition("\n")[0])
    sandbox.apply(sandbox._folder / "scopes")
    show.say("nsgate's manifests are applied with the new scope.")
    output = sandbox._folder / command.rpartition(" > ")[2]
    show.run("apply --server-side --force-conflicts -f -", output.read_text())
    show.expect(
        "it reads Secrets in team-a and not in team-b, and nobody has set a label",
        lambda: reads_secrets("team-a") and not reads_secrets("team-b"),
    )

    show.step("Its rights follow its work, and the audit is clean")
    show.run("create -n team-b -f -", _DATABASE)
    show.expect("it reads Secrets in team-b now", lambda: reads_secrets("team-b"))
    show.confirm("the audit calls it confined", audit(exit_code=0)[0].upper().startswith("CONFINED"))
