"""What the tests of `nsgate adopt` share: builders of small manifests, and `Adopted`, which runs the command.

Rules and requests are written as words with spaces between them, so one that begins with a space is for the core API
group, "". The rights before and after are worked out by the RBAC evaluator in tests/slow/corpus.py.
"""

import json

from nsgate.core.model.configfile import read_config
from slow.corpus import allows, parse, rights, run

RBAC = "rbac.authorization.k8s.io"
SECRETS = " secrets get,list,watch"


def obj(kind, name, meta=None, **body):
    version = {"Deployment": "apps/v1", "Job": "batch/v1", "ServiceAccount": "v1"}.get(kind, f"{RBAC}/v1")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(meta or {})}, **body}


def role(name, *rules, meta=None):
    """Each rule is written "groups resources verbs", with commas within each, and may end with its names."""
    keys = ("apiGroups", "resources", "verbs", "resourceNames")
    listed = [{key: part.split(",") for key, part in zip(keys, rule.split(" "), strict=False)} for rule in rules]
    return obj("ClusterRole", name, meta, rules=listed)


def local_role(namespace, *rules, subject="ops/op"):
    """A Role and its binding."""
    meta = {"namespace": namespace}
    reference = {"apiGroup": RBAC, "kind": "Role", "name": "local"}
    bound = {**binding("local", subject, meta=meta), "kind": "RoleBinding", "roleRef": reference}
    return [{**role("local", *rules, meta=meta), "kind": "Role"}, bound]


def binding(name, *accounts, meta=None):
    """A ClusterRoleBinding to the ClusterRole of the same name."""
    pairs = (account.split("/") for account in accounts)
    subjects = [{"kind": "ServiceAccount", "namespace": namespace, "name": short} for namespace, short in pairs]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    return obj("ClusterRoleBinding", name, meta, roleRef=reference, subjects=subjects)


def workload(account, kind="Deployment", image="none"):
    namespace, name = account.split("/")
    pod = {"serviceAccountName": name, "containers": [{"name": "main", "image": image}]}
    return obj(kind, name, {"namespace": namespace}, spec={"template": {"spec": pod}})


def crd(name):
    plural, _, group = name.partition(".")
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": plural}}
    return {**obj("CustomResourceDefinition", name, spec=spec), "apiVersion": "apiextensions.k8s.io/v1"}


def operator(*rules, account="ops/op", image="none"):
    """The manifests of an operator: a ClusterRole with these rules, its binding, and a Deployment."""
    name = account.partition("/")[2]
    return [role(name, *rules), binding(name, account), workload(account, image=image)]


def unwrapped(report):
    return " ".join(report.split())


class Adopted:
    """One run of `nsgate adopt` in this process, with its output, its scope, and the rights before and after."""

    def __init__(self, folder, manifests, flags):
        self.config = folder / "scopes/w.yaml"
        text = manifests if isinstance(manifests, str) else "".join(f"---\n{json.dumps(obj)}\n" for obj in manifests)
        source = folder / "input.yaml"
        source.write_text(text)
        self.text, self.stderr = run("adopt", "--scope=w", f"--config-out={self.config}", "-f", source, *flags)
        self.objects = parse(self.text)
        self.scope = read_config(str(self.config)).scope("w")
        grants = [grant.model_dump(by_alias=True) for grant in self.scope.grants]
        self.rights = rights(self.objects, grants)
        self.rights_before = rights(parse(text))

    @property
    def report(self):
        return json.loads(self.stderr)

    def may(self, request, place="", account="ops/op"):
        """Whether the adopted account may make a request, which is written "group resource verb [name]".

        `place` is where the right is given: a namespace, "" for cluster-wide, or "members" for the grants.
        """
        return any(allows(rule, *request.split(" ")) for rule in self.rights.get((account, place), ()))
