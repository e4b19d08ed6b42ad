"""The commands that end what an audit has found. Each is built as a list of words, and quoted for a POSIX shell."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from nsgate.admin.audit.access import Bound
from nsgate.admin.audit.accounts import Account, can_be_on_demand
from nsgate.admin.audit.adoption import ENFORCE_LABEL
from nsgate.admin.audit.inventory import Inventory
from nsgate.admin.audit.results import Finding, Fix, PrivilegedMember, Verdict
from nsgate.core.model import install, routes
from nsgate.deploy.adopt.identify.accounts import is_shared_namespace, namespace_of

_MAX_SCOPE_LENGTH = 40  # a scope's name is part of several objects' names
_GENERIC_ENDING = re.compile(r"(-(controller-manager|cluster-operator|operator|controller|system))+$")
_GENERIC_NAMES = ("", "controller", "controller-manager", "default", "manager", "operator")


@dataclass(frozen=True)
class Case:
    """A finding, with what its fixes depend on."""

    account: Account
    finding: Finding
    causes: list[Bound]  # the ClusterRoleBindings that give it too much
    needs_adopting: bool  # whether adopting it, for the first time or again, takes something away
    lacks_policy: bool
    outside: list[Bound]  # the RoleBindings by which an adopted account reaches Secrets outside its members
    reopening: list[Bound]  # the roles that give an adopted account a closed route within a namespace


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
    operators = _operators([case for case in cases if case.needs_adopting], inventory)
    for operator in operators:
        fix = _adoption_fix(operator, inventory, taken, is_alone=len(operators) == 1)
        for case in operator:
            case.finding.fixes.append(fix)
    for case in cases:
        case.finding.fixes += dict.fromkeys(_other_fixes(case, inventory))


def _operators(cases: list[Case], inventory: Inventory) -> list[list[Case]]:
    """The accounts that one command adopts together, which are those of one namespace.

    In a cluster, that holds only for accounts with a Deployment, and not in `default` or `kube-*`, which many share.
    """
    together: defaultdict[tuple[str, str | None], list[Case]] = defaultdict(list)
    for case in cases:
        home = namespace_of(case.account.name)
        has_company = inventory.is_offline or (_deployment_of(case.account) and not is_shared_namespace(home))
        together[home if has_company else case.account.name, case.finding.scope].append(case)
    return list(together.values())


def _adoption_fix(operator: list[Case], inventory: Inventory, taken: set[str], *, is_alone: bool) -> Fix:
    """Adds the name of a new scope to `taken`."""
    first = operator[0].account
    source, hint = _source(operator, inventory, is_alone=is_alone)
    source += _namespace_flag(inventory)
    if first.scope:
        scope, members, advice = first.scope.name, [], "Adopt it again with its stored choices"
        if all(case.finding.verdict != Verdict.DRIFTED for case in operator):
            advice = f"Take what it can do without out of `choices` in scopes/{scope}.yaml, and adopt it again"
    else:
        scope = _new_scope_name(first, taken)
        taken.add(scope)
        if can_be_on_demand([case.account for case in operator], inventory):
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
        if deployments := list(filter(None, (_deployment_of(case.account) for case in operator))):
            return [word for deployment in deployments for word in ("--deployment", deployment)], ""
        return ["-f", "MANIFESTS", *accounts], ". It has no Deployment, so name its manifests"
    flags = _file_flags(inventory)
    if not is_alone or not first.workloads:
        flags += accounts
    return flags, _hint_for_stdin(inventory)


def _deployment_of(account: Account) -> str | None:
    """One of the account's Deployments, as namespace/name. `adopt` finds the others by it."""
    names = [workload.name for workload in account.workloads if workload.kind == "Deployment"]
    return f"{namespace_of(account.name)}/{names[0]}" if names else None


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
    render = shlex.join(["nsgate", "manifests", "-f", "scopes", *_namespace_flag(inventory), "--image", "YOUR_IMAGE"])
    lacks_config = case.account.is_rewritten and case.finding.is_exposed
    if lacks_config and inventory.is_offline:
        again = shlex.join(
            ["nsgate", "audit", *_file_flags(inventory), "-f", "nsgate.yaml", *_namespace_flag(inventory)]
        )
        yield Fix(
            "Audit it together with nsgate's manifests" + _hint_for_stdin(inventory),
            f"{render} > nsgate.yaml && {again}",
        )
    elif lacks_config or case.lacks_policy:
        yield Fix("Apply nsgate's manifests, which hold its policies", f"{render} | kubectl apply -f -")
    if case.account.is_nsgates(inventory.system_ns) and case.finding.reads_all_secrets:
        command = shlex.join(["kubectl", "get", "configmap", install.CONFIG_MAP, "-n", inventory.system_ns, "-oyaml"])
        yield Fix("Find the scope that tags Secrets, and give them `watch: namespaced`", command)
    for bound in case.causes:
        if bound.group:
            yield _edit_binding(f"Take the group {bound.group} out of this binding", bound, inventory)
        elif not case.needs_adopting and routes.OWN_WEBHOOK in routes.routes_in(bound.rules):
            advice = "If it can work without writing its own registration, take that rule out of its role"
            yield _edit(advice, "clusterrole", bound.role, inventory)
    for bound in case.reopening:
        advice = "Take `bind`, `escalate` and `impersonate` out of this role, or out of the part that it aggregates"
        namespace = bound.namespace if bound.role_kind == "Role" else None
        yield _edit(advice, bound.role_kind.lower(), bound.role, inventory, namespace)
    for bound in case.outside:
        yield _edit_binding("Take it out of this binding, unless it needs that namespace", bound, inventory)


def _namespace_flag(inventory: Inventory) -> list[str]:
    return [] if inventory.system_ns == install.DEFAULT_NAMESPACE else ["--namespace", inventory.system_ns]


def _hint_for_stdin(inventory: Inventory) -> str:
    return ". Pipe the same manifests in" if "-" in inventory.paths else ""


def _file_flags(inventory: Inventory) -> list[str]:
    flags = [word for path in inventory.paths for word in ("-f", path)]
    if inventory.operator_namespace:
        flags += ["--operator-namespace", inventory.operator_namespace]
    return flags


def _edit_binding(advice: str, bound: Bound, inventory: Inventory) -> Fix:
    return _edit(advice, bound.binding.kind.lower(), bound.binding.name, inventory, bound.namespace)


def _edit(advice: str, resource: str, name: str, inventory: Inventory, namespace: str | None = None) -> Fix:
    """With manifests, the command finds the object in them."""
    if inventory.is_offline:
        return Fix(advice + _hint_for_stdin(inventory), shlex.join(["grep", "-rnF", "--", name, *inventory.paths]))
    return Fix(advice, shlex.join(["kubectl", "edit", f"{resource}/{name}", *(["-n", namespace] if namespace else [])]))
