"""Adopts every operator in a folder of manifests, and counts what each can do before and after.

    python tests/slow/corpus.py FOLDER

This judges by the manifests that the commands print, with an RBAC evaluator of its own. It shares no code with
`adopt`, and so also runs against an earlier release.
"""

import io
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from itertools import product
from pathlib import Path

import yaml

from nsgate.cli import app
from nsgate.core.base.errors import Problem

RBAC, ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
WRITES = ("create", "update", "patch", "delete")
REGISTRATIONS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")
POLICIES = ("validatingadmissionpolicies", "validatingadmissionpolicybindings", "mutatingadmissionpolicies")
# Each is a group, its resources and verbs. These count only if the rule names no object.
ON_ANY_OBJECT = {
    "reads all Secrets": ("", ["secrets"], ("get", "list", "watch")),
    "writes any webhook registration": (ADMISSION, REGISTRATIONS, WRITES),
    "writes any admission policy": (ADMISSION, POLICIES, WRITES),
    "writes any CRD": ("apiextensions.k8s.io", ["customresourcedefinitions"], WRITES),
    "writes any APIService": ("apiregistration.k8s.io", ["apiservices"], WRITES),
    "writes any ClusterRole or binding": (RBAC, ["clusterroles", "clusterrolebindings"], WRITES),
}
ON_SOME_OBJECT = {
    "labels any namespace": ("", ["namespaces", "namespaces/status", "namespaces/finalize"], WRITES[:3]),
    "binds or escalates": (RBAC, ["clusterroles", "roles"], ("bind", "escalate")),
    "impersonates": ("", ["users", "groups", "serviceaccounts"], ("impersonate",)),
    "calls any kubelet": ("", ["nodes/proxy"], ("get", "create")),
    "writes PersistentVolumes": ("", ["persistentvolumes"], WRITES),
    "approves certificate requests": ("certificates.k8s.io", ["certificatesigningrequests/approval"], WRITES[1:3]),
}
WAYS_OUT = {**ON_ANY_OBJECT, **ON_SOME_OBJECT}
CLUSTER_ADMIN = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["*"]}]
OPERATIONS = {"create": "CREATE", "update": "UPDATE", "patch": "UPDATE", "delete": "DELETE"}


def run(*args):
    """The stdout and the stderr of a command. It runs in this process, which spares a second for each."""
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        app(list(map(str, args)), standalone_mode=False)
    return out.buffer.getvalue().decode(), err.getvalue()


def parse(text):
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]


def rights(objects, grants=()):
    """The rules by account and place. The place is a namespace, "" for all of them, or "members"."""
    roles = defaultdict(list, {("ClusterRole", "", "cluster-admin"): list(CLUSTER_ADMIN)})
    for obj in objects:
        if obj["kind"] in ("Role", "ClusterRole"):
            roles[obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]] += obj.get("rules") or []
    found = defaultdict(list)
    for obj in objects:
        if obj["kind"] in ("RoleBinding", "ClusterRoleBinding"):
            place, role = obj["metadata"].get("namespace", ""), obj["roleRef"]
            for subject in obj.get("subjects") or ():
                account = f"{subject.get('namespace')}/{subject['name']}"
                found[account, place] += roles[role["kind"], place if role["kind"] == "Role" else "", role["name"]]
    for grant in grants:
        found[grant["serviceAccount"], "members"] += roles["ClusterRole", "", grant["clusterRole"]]
    return dict(found)


def allows(rule, group, resource, verb, name=None):
    subresource = resource.partition("/")[2]
    patterns = {"*", resource, f"*/{subresource}"} if subresource else {"*", resource}
    return (
        not {"*", verb}.isdisjoint(rule["verbs"])
        and not {"*", group}.isdisjoint(rule.get("apiGroups") or ())
        and not patterns.isdisjoint(rule.get("resources") or ())
        and (not rule.get("resourceNames") or name in rule["resourceNames"])
    )


def gains(before, after):
    """Whether an account has a right, in some place, that it did not have there."""
    for (account, place), rules in after.items():
        had = before.get((account, ""), []) + (before.get((account, place), []) if place else [])
        for rule in rules:
            if rule in had:
                continue
            parts = [rule.get(key) or () for key in ("apiGroups", "resources", "verbs")]
            for request in product(*parts, rule.get("resourceNames") or [None]):
                if not any(allows(earlier, *request) for earlier in had):
                    return True
            for url, verb in product(rule.get("nonResourceURLs") or (), rule["verbs"]):
                if not any(url in old.get("nonResourceURLs", ()) and verb in old["verbs"] for old in had):
                    return True
    return False


def is_held(policies, account, group, resource, verb):
    """Whether one of nsgate's policies judges this write of this account's."""
    username = f'"system:serviceaccount:{account.replace("/", ":")}"'
    for spec in policies:
        if username in spec["matchConditions"][0]["expression"] and group != ADMISSION:
            for rule in spec["matchConstraints"]["resourceRules"]:
                if group in rule["apiGroups"] and resource in rule["resources"]:
                    return OPERATIONS.get(verb) in rule["operations"]
    return False


def ways_out(by_place, policies=()):
    found = set()
    for (account, place), rules in by_place.items():
        for rule in rules if place == "" else ():
            unnamed = {**rule, "resourceNames": None}
            for title, (group, resources, verbs) in WAYS_OUT.items():
                for resource, verb in product(resources, verbs):
                    is_allowed = allows(unnamed if title in ON_SOME_OBJECT else rule, group, resource, verb)
                    if is_allowed and not is_held(policies, account, group, resource, verb):
                        found.add(title)
            own_writes = product([ADMISSION], REGISTRATIONS + POLICIES, WRITES[:3])
            if rule.get("resourceNames") and any(allows(unnamed, *write) for write in own_writes):
                found.add("writes its own registration")
        found |= ways_out_within(account, rules + by_place.get((account, ""), []), policies)
    return found


def ways_out_within(account, rules, policies):
    """The ways out that an account has by the rules that apply to it in one namespace."""

    def may(group, resources, verbs, *, named=True):
        given = [{**rule, "resourceNames": None} for rule in rules] if named else rules
        return any(allows(rule, group, *request) for rule in given for request in product(resources, verbs))

    found = set()
    if may(RBAC, ["clusterroles", "roles"], ("bind", "escalate"), named=False):
        found.add("binds or escalates within a namespace")
    if may("", ["serviceaccounts"], ["impersonate"]):
        found.add("impersonates within a namespace")
    has_right = may(*ON_SOME_OBJECT["labels any namespace"][:2], WRITES[1:3]) or may(RBAC, ["clusterroles"], ["bind"])
    for resource in ("rolebindings", "roles"):
        if has_right and may(RBAC, [resource], WRITES[:3]) and not is_held(policies, account, RBAC, resource, "create"):
            found.add("lets another account label a namespace")
    return found


def judge(file, folder):
    """What holds of one operator as it ships, and what holds once it is adopted."""
    before = rights(parse(file.read_text()))
    shipped = ways_out(before)
    config = folder / f"{file.stem}.yaml"
    flags = "--scope=op", "--selector=op=on", f"--config-out={config}"
    try:
        text, report = run("adopt", "-f", file, *flags)
    except Problem as error:
        has_nothing_to_scope = "has a ClusterRoleBinding to namespaced kinds" in str(error)
        return shipped, shipped | {"has no namespaced right to scope" if has_nothing_to_scope else "is refused"}
    [scope] = yaml.safe_load(written := config.read_text())["scopes"]
    after = rights(parse(text), scope.get("grants", ()))
    install = parse(run("manifests", "-f", config)[0])
    policies = [obj["spec"] for obj in install if obj["kind"] == "ValidatingAdmissionPolicy"]
    facts = {"is adopted", *(f"adopted, and {title}" for title in ways_out(after, policies))}
    if gains(before, after):
        facts.add("gains a right")
    if "cannot tell whether" in " ".join(report.split()):
        facts.add("is told of an unknown kind")
    if report.startswith("Confined"):
        facts.add("is called confined")
    (output := folder / "output").write_text(text)
    if run("adopt", "-f", output, *flags)[0] != text or config.read_text() != written:
        facts.add("changes when it is adopted again")
    return shipped, facts


def survey(corpus):
    """The operators of which each fact holds."""
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for file in sorted(corpus.glob("*.yaml")):
            shipped, adopted = judge(file, Path(folder))
            facts = {"all", *(f"as shipped, {title}" for title in shipped)}
            facts |= {fact if fact not in shipped else f"not adopted, and {fact}" for fact in adopted}
            for fact in facts:
                found[fact].append(file.stem)
    return dict(found)


def table(found):
    lines = []
    for fact, names in sorted(found.items()):
        examples = f" ({', '.join(names)})" if len(names) <= 15 and not fact.startswith("as shipped") else ""
        lines.append(f"{len(names):4} {fact}{examples}")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(survey(Path(sys.argv[1]))))
