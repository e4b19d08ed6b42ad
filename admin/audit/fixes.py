"""The commands that end what an audit has found. Each is built as a list of words, and quoted for a POSIX shell."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from nsgate.admin.audit.access import Bound
from nsgate.admin.audit.accounts import Account
from nsgate.admin.audit.adoption import ENFORCE_LABEL
from nsgate.admin.audit.inventory import Inventory
from nsgate.admin.audit.results import Finding, Fix, PrivilegedMember
from nsgate.core.model import install
from nsgate.deploy.adopt.accounts import namespace_of

_MAX_SCOPE_LENGTH = 40  # a scope's name is part of several objects' names
_GENERIC_ENDING = re.compile(r"(-(controller-manager|cluster-operator|operator|controller|system))+$")
_GENERIC_NAMES = ("", "controller", "controller-manager", "default", "manager", "operator")


@dataclass(frozen=True)
class Case:
    """A finding, with what its fixes depend on."""

    account: Account
    finding: Finding
    causes: list[Bound]  # the ClusterRoleBindings that give it too much
    can_be_scoped: bool  # whether a binding that names it has rules that a grant could give in their place
    lacks_policy: bool


def adopt_command(source: list[str], scope: str, members: list[str], output: str) -> str:
    """`source` are the flags that say what to adopt, and `members` those that say which namespaces it is to serve."""
    words = ["nsgate", "adopt", *source, "--scope", scope, *members, "--config-out", f"scopes/{scope}.yaml"]
    return f"{shlex.join(words)} > {shlex.quote(output)}"


def pod_security_fix(members: Collection[PrivilegedMember]) -> Fix:
    names = [member.namespace for member in members]
    command = shlex.join(["kubectl", "label", "--overwrite", "namespace", "--", *names, f"{ENFORCE_LABEL}=baseline"])
    return Fix("Enforce the baseline level, unless their Pods need more", command)


def add_fixes(cases: list[Case], inventory: Inventory) -> None:
    taken = set(inventory.config.by_name if inventory.config else ())
    operators = _operators([case for case in cases if _is_for_adopt(case, inventory)], inventory)
    for operator in operators:
        fix = _adoption_fix(operator, inventory, taken, is_alone=len(operators) == 1)
        for case in operator:
            case.finding.fixes.append(fix)
    for case in cases:
        case.finding.fixes += dict.fromkeys(_other_fixes(case, inventory))


def _is_nsgates(case: Case, inventory: Inventory) -> bool:
    return namespace_of(case.account.name) == inventory.system_ns and "/nsgate-" in case.account.name


def _is_for_adopt(case: Case, inventory: Inventory) -> bool:
    return case.can_be_scoped and any(not bound.group for bound in case.causes) and not _is_nsgates(case, inventory)


def _operators(cases: list[Case], inventory: Inventory) -> list[list[Case]]:
    """The accounts that one command adopts together. In manifests, those are the accounts of one namespace."""
    together: defaultdict[tuple[str, str | None], list[Case]] = defaultdict(list)
    for case in cases:
        name = case.account.name
        together[namespace_of(name) if inventory.is_offline else name, case.finding.scope].append(case)
    return list(together.values())


def _adoption_fix(operator: list[Case], inventory: Inventory, taken: set[str], *, is_alone: bool) -> Fix:
    """Adds the name of a new scope to `taken`."""
    first = operator[0].account
    source, hint = _source(operator, inventory, is_alone=is_alone)
    if inventory.system_ns != install.DEFAULT_NAMESPACE:
        source += ["--namespace", inventory.system_ns]
    if first.scope:
        scope, members, advice = first.scope.name, [], "Adopt it again with its stored choices"
    else:
        scope = _new_scope_name(first, taken)
        taken.add(scope)
        if any(case.account.work.can_be_on_demand for case in operator):
            members, advice = ["--on-demand"], "Confine it to the namespaces that hold its objects"
        else:
            members = ["--selector", f"{scope}.nsgate.io/enabled=true"]
            advice = "Confine it to the namespaces that you label"
    # The shell empties the output before `adopt` reads its input.
    overwrites_input = any(Path(path).name == f"{scope}.yaml" or Path(path).is_dir() for path in inventory.paths)
    output = f"{scope}.adopted.yaml" if overwrites_input else f"{scope}.yaml"
    return Fix(advice + hint, adopt_command(source, scope, members, output))


def _source(operator: list[Case], inventory: Inventory, *, is_alone: bool) -> tuple[list[str], str]:
    """The flags by which `adopt` finds an operator, and what the user has to add to them."""
    accounts = [word for case in operator for word in ("--account", case.account.name)]
    first = operator[0].account
    if not inventory.is_offline:
        deployments = [workload.name for workload in first.workloads if workload.kind == "Deployment"]
        if deployments:
            return ["--deployment", f"{namespace_of(first.name)}/{deployments[0]}"], ""
        return ["-f", "MANIFESTS", *accounts], ". It has no Deployment, so name its manifests"
    flags = [word for path in inventory.paths for word in ("-f", path)]
    if inventory.operator_namespace:
        flags += ["--operator-namespace", inventory.operator_namespace]
    if not is_alone or not first.workloads:
        flags += accounts
    return flags, ". Pipe the same manifests in" if "-" in inventory.paths else ""


def _new_scope_name(account: Account, taken: Collection[str]) -> str:
    """A DNS label that no other scope has, from the first name that says more than "controller-manager"."""
    namespace, _, name = account.name.partition("/")
    stem = "operator"
    for candidate in (*(workload.name for workload in account.workloads[:1]), name, namespace):
        word = _GENERIC_ENDING.sub("", re.sub(r"[^a-z0-9]+", "-", candidate.lower()))[:_MAX_SCOPE_LENGTH].strip("-")
        if word not in _GENERIC_NAMES:
            stem = word
            break
    scope, number = stem, 1
    while scope in taken:
        number += 1
        scope = f"{stem}-{number}"
    return scope


def _other_fixes(case: Case, inventory: Inventory) -> Iterator[Fix]:
    """For what adopting does not change."""
    if case.lacks_policy:
        elsewhere = [] if inventory.system_ns == install.DEFAULT_NAMESPACE else ["--namespace", inventory.system_ns]
        render = shlex.join(["nsgate", "manifests", "-f", "scopes", *elsewhere, "--image", "YOUR_IMAGE"])
        yield Fix("Apply nsgate's manifests again", f"{render} | kubectl apply -f -")
    if _is_nsgates(case, inventory) and case.finding.reads_all_secrets:
        command = shlex.join(["kubectl", "get", "configmap", install.CONFIG_MAP, "-n", inventory.system_ns, "-oyaml"])
        yield Fix("Find the scope that tags Secrets, and give them `watch: namespaced`", command)
    for bound in case.causes:
        if bound.group:
            advice = f"Take the group {bound.group} out of this binding"
            yield _edit(advice, "clusterrolebinding", bound.binding.name, inventory)
        elif not case.can_be_scoped:
            advice = "It has no namespaced right to scope, so take the routes out of its role"
            yield _edit(advice, "clusterrole", bound.role, inventory)


def _edit(advice: str, resource: str, name: str, inventory: Inventory) -> Fix:
    """With manifests, the command finds the object in them."""
    if inventory.is_offline:
        return Fix(advice, shlex.join(["grep", "-rnF", "--", name, *inventory.paths]))
    return Fix(advice, shlex.join(["kubectl", "edit", f"{resource}/{name}"]))
