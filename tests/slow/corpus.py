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

RBAC = "rbac.authorization.k8s.io"
ADMISSION = "admissionregistration.k8s.io"
CHANGES = ("create", "update", "patch")
WRITES = (*CHANGES, "delete")
NAMESPACES = ("namespaces", "namespaces/status", "namespaces/finalize")
REGISTRATIONS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")
POLICIES = ("validatingadmissionpolicies", "validatingadmissionpolicybindings", "mutatingadmissionpolicies")
# Each way out of a scope is an API group, some resources and some verbs.
# The first ones count only if the rule names no object, and the others count either way.
ON_ANY_OBJECT = {
    "reads all Secrets": ("", ["secrets"], ("get", "list", "watch")),
    "writes any webhook registration": (ADMISSION, REGISTRATIONS, WRITES),
    "writes any admission policy": (ADMISSION, POLICIES, WRITES),
    "writes any CRD": ("apiextensions.k8s.io", ["customresourcedefinitions"], WRITES),
    "writes any APIService": ("apiregistration.k8s.io", ["apiservices"], WRITES),
    "writes any ClusterRole or binding": (RBAC, ["clusterroles", "clusterrolebindings"], WRITES),
}
ON_SOME_OBJECT = {
    "labels any namespace": ("", NAMESPACES, CHANGES),
    "binds or escalates": (RBAC, ["clusterroles", "roles"], ("bind", "escalate")),
    "impersonates": ("", ["users", "groups", "serviceaccounts"], ("impersonate",)),
    "calls any kubelet": ("", ["nodes/proxy"], ("get", "create")),
    "writes PersistentVolumes": ("", ["persistentvolumes"], WRITES),
    "approves certificate requests": (
        "certificates.k8s.io",
        ["certificatesigningrequests/approval"],
        ("update", "patch"),
    ),
}
WAYS_OUT = {**ON_ANY_OBJECT, **ON_SOME_OBJECT}
CLUSTER_ADMIN = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["*"]}]
OPERATIONS = {"create": "CREATE", "update": "UPDATE", "patch": "UPDATE", "delete": "DELETE"}


def run(*args):
    """Returns the stdout and the stderr of an nsgate command. Running it in this process saves a second."""
    out = io.TextIOWrapper(io.BytesIO(), write_through=True)
    err = io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        app(list(map(str, args)), standalone_mode=False)
    return out.buffer.getvalue().decode(), err.getvalue()


def parse(text):
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]


def rights(objects, grants=()):
    """Returns the rules by account and by where they hold: a namespace, "" for all namespaces, or "members"."""
    roles = defaultdict(list)
    roles["ClusterRole", "", "cluster-admin"] += CLUSTER_ADMIN
    for obj in objects:
        if obj["kind"] in ("Role", "ClusterRole"):
            meta = obj["metadata"]
            roles[obj["kind"], meta.get("namespace", ""), meta["name"]] += obj.get("rules") or []
    found = defaultdict(list)
    for obj in objects:
        if obj["kind"] not in ("RoleBinding", "ClusterRoleBinding"):
            continue
        namespace = obj["metadata"].get("namespace", "")
        role = obj["roleRef"]
        role_namespace = namespace if role["kind"] == "Role" else ""
        for subject in obj.get("subjects") or ():
            account = f"{subject.get('namespace')}/{subject['name']}"
            found[account, namespace] += roles[role["kind"], role_namespace, role["name"]]
    for grant in grants:
        found[grant["serviceAccount"], "members"] += roles["ClusterRole", "", grant["clusterRole"]]
    return dict(found)


def allows(rule, group, resource, verb, name=None):
    """Whether a rule allows one request, as the API server's RBAC authorizer judges it."""
    subresource = resource.partition("/")[2]
    patterns = {"*", resource, f"*/{subresource}"} if subresource else {"*", resource}
    return (
        not {"*", verb}.isdisjoint(rule["verbs"])
        and not {"*", group}.isdisjoint(rule.get("apiGroups") or ())
        and not patterns.isdisjoint(rule.get("resources") or ())
        and (not rule.get("resourceNames") or name in rule["resourceNames"])
    )


def without_names(rule):
    return {**rule, "resourceNames": None}


def allows_any(rules, group, resources, verbs):
    return any(allows(rule, group, resource, verb) for rule, resource, verb in product(rules, resources, verbs))


def gains(before, after):
    """Whether an account has a right somewhere that it did not have there. Both arguments come from `rights`."""
    for (account, where), rules in after.items():
        old_rules = before.get((account, ""), []) + before.get((account, where), [])
        if not all(is_covered(rule, old_rules) for rule in rules):
            return True
    return False


def is_covered(rule, old_rules):
    """Whether the old rules allow every request that `rule` allows."""
    if rule in old_rules:
        return True
    groups = rule.get("apiGroups") or ()
    resources = rule.get("resources") or ()
    names = rule.get("resourceNames") or [None]
    for request in product(groups, resources, rule["verbs"], names):
        if not any(allows(old, *request) for old in old_rules):
            return False
    for url, verb in product(rule.get("nonResourceURLs") or (), rule["verbs"]):
        if not any(url in old.get("nonResourceURLs", ()) and verb in old["verbs"] for old in old_rules):
            return False
    return True


def is_guarded(policies, account, group, resource, verb):
    """Whether one of nsgate's policies judges this write by this account."""
    username = f'"system:serviceaccount:{account.replace("/", ":")}"'
    for spec in policies:
        if username in spec["matchConditions"][0]["expression"] and group != ADMISSION:
            for rule in spec["matchConstraints"]["resourceRules"]:
                if group in rule["apiGroups"] and resource in rule["resources"]:
                    return OPERATIONS.get(verb) in rule["operations"]
    return False


def ways_out(all_rights, policies=()):
    """Returns the titles of the ways out that any account has, and that no policy guards."""
    found = set()
    for (account, where), rules in all_rights.items():
        if where == "":
            for rule in rules:
                found |= ways_out_everywhere(account, rule, policies)
        cluster_wide = all_rights.get((account, ""), [])
        found |= ways_out_within(account, rules + cluster_wide, policies)
    return found


def ways_out_everywhere(account, rule, policies):
    """Returns the ways out that one cluster-wide rule opens."""
    found = set()
    for title, (group, resources, verbs) in WAYS_OUT.items():
        judged = without_names(rule) if title in ON_SOME_OBJECT else rule
        for resource, verb in product(resources, verbs):
            if allows(judged, group, resource, verb) and not is_guarded(policies, account, group, resource, verb):
                found.add(title)
    if rule.get("resourceNames") and allows_any([without_names(rule)], ADMISSION, REGISTRATIONS + POLICIES, CHANGES):
        found.add("writes its own registration")
    return found


def ways_out_within(account, rules, policies):
    """Returns the ways out that an account has by the rules that apply to it in one namespace."""
    on_some_object = [without_names(rule) for rule in rules]
    found = set()
    if allows_any(rules, RBAC, ["clusterroles", "roles"], ("bind", "escalate")):
        found.add("binds or escalates within a namespace")
    if allows_any(on_some_object, "", ["serviceaccounts"], ["impersonate"]):
        found.add("impersonates within a namespace")
    labels_namespace = allows_any(on_some_object, "", NAMESPACES, ("update", "patch"))
    binds_cluster_role = allows_any(on_some_object, RBAC, ["clusterroles"], ["bind"])
    if labels_namespace or binds_cluster_role:
        for resource in ("rolebindings", "roles"):
            writes = allows_any(on_some_object, RBAC, [resource], CHANGES)
            if writes and not is_guarded(policies, account, RBAC, resource, "create"):
                found.add("lets another account label a namespace")
    return found


def judge(file, folder):
    """Returns the facts that hold of one operator as it ships, and those that hold once it is adopted."""
    before = rights(parse(file.read_text()))
    shipped = ways_out(before)
    config = folder / f"{file.stem}.yaml"
    flags = "--scope=op", "--selector=op=on", f"--config-out={config}"
    try:
        text, report = run("adopt", "-f", file, *flags)
    except Problem as error:
        has_nothing_to_scope = "has a ClusterRoleBinding to namespaced kinds" in str(error)
        return shipped, shipped | {"has no namespaced right to scope" if has_nothing_to_scope else "is refused"}
    first_config = config.read_text()
    [scope] = yaml.safe_load(first_config)["scopes"]
    after = rights(parse(text), scope.get("grants", ()))
    install_text, _ = run("manifests", "-f", config)
    policies = [obj["spec"] for obj in parse(install_text) if obj["kind"] == "ValidatingAdmissionPolicy"]

    facts = {f"adopted, and {title}" for title in ways_out(after, policies)}
    facts.add("is adopted")
    if gains(before, after):
        facts.add("gains a right")
    if "cannot tell whether" in " ".join(report.split()):
        facts.add("is told of an unknown kind")
    if report.startswith("Confined"):
        facts.add("is called confined")

    output = folder / "output"
    output.write_text(text)
    second_text, _ = run("adopt", "-f", output, *flags)
    if second_text != text or config.read_text() != first_config:
        facts.add("changes when it is adopted again")
    return shipped, facts


def survey(corpus):
    """Returns, for each fact, the names of the operators of which it holds."""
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
