"""Builds the commands that an audit suggests. Each is built as a list of words, and quoted for a POSIX shell."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from nsgate.admin.audit.access import BoundRole
from nsgate.admin.audit.accounts import Account, can_be_on_demand
from nsgate.admin.audit.adoption import ENFORCE_LABEL
from nsgate.admin.audit.inventory import Inventory
from nsgate.admin.audit.results import Fix, PrivilegedMember, Verdict
from nsgate.admin.audit.verdicts import Case
from nsgate.core.model import install, routes
from nsgate.deploy.adopt.identify.accounts import is_shared_namespace, namespace_of

_MAX_SCOPE_LENGTH = 40  # a scope's name is part of several objects' names
_GENERIC_ENDING = re.compile(r"(-(controller-manager|cluster-operator|operator|controller|system))+$")
_GENERIC_NAMES = ("", "controller", "controller-manager", "default", "manager", "operator")


def add_fixes(cases: list[Case], inventory: Inventory) -> None:
    """Adds the fixes to each case's result: first the `nsgate adopt` command, if that helps, and then any others."""
    scope_names = {scope.name for scope in inventory.scopes}
    operators = _group_into_operators([case for case in cases if case.needs_adopting], inventory)
    for operator in operators:
        fix = _adoption_fix(operator, inventory, scope_names, is_only_operator=len(operators) == 1)
        for case in operator:
            case.result.fixes.append(fix)
    for case in cases:
        fixes = [*_install_fixes(case, inventory), *_rbac_fixes(case, inventory)]
        case.result.fixes += dict.fromkeys(fixes)  # drops repeats, and keeps the order


def pod_security_fix(members: Collection[PrivilegedMember]) -> Fix:
    names = [member.namespace for member in members]
    command = shlex.join(["kubectl", "label", "--overwrite", "namespace", "--", *names, f"{ENFORCE_LABEL}=baseline"])
    return Fix("Enforce the baseline level, unless their Pods need more", command)


def _group_into_operators(cases: list[Case], inventory: Inventory) -> list[list[Case]]:
    """Groups the accounts that one command adopts together, which are those of one namespace and one scope.

    In a live cluster, an account gets a command of its own if it has no Deployment, or if it is in `default` or
    `kube-*`, where unrelated operators run side by side.
    """
    groups: defaultdict[tuple[str, str | None], list[Case]] = defaultdict(list)
    for case in cases:
        namespace = namespace_of(case.account.name)
        is_grouped = inventory.is_offline or (_deployment_of(case.account) and not is_shared_namespace(namespace))
        owner = namespace if is_grouped else case.account.name
        groups[owner, case.result.scope].append(case)
    return list(groups.values())


def _adoption_fix(operator: list[Case], inventory: Inventory, scope_names: set[str], *, is_only_operator: bool) -> Fix:
    """Builds the `nsgate adopt` command for one operator. Adds the name of a new scope to `scope_names`."""
    accounts = [case.account for case in operator]
    member_flags = []
    if accounts[0].scope:
        scope = accounts[0].scope.name
        if any(case.result.verdict == Verdict.DRIFTED for case in operator):
            advice = "Adopt it again with its stored choices"
        else:
            advice = (
                f"Remove the entries that it does not need from `choices` in scopes/{scope}.yaml, and adopt it again"
            )
    else:
        scope = _new_scope_name(accounts[0], scope_names)
        scope_names.add(scope)
        if can_be_on_demand(accounts, inventory):
            member_flags = ["--on-demand"]
            advice = "Confine it to the namespaces that hold its objects"
        else:
            member_flags = ["--selector", f"{scope}.nsgate.io/enabled=true"]
            advice = "Confine it to the namespaces that you label"

    source_flags, hint = _source_flags(accounts, inventory, is_only_operator=is_only_operator)
    words = ["nsgate", "adopt", *source_flags, *_namespace_flag(inventory), "--scope", scope, *member_flags]
    words += ["--config-out", f"scopes/{scope}.yaml"]
    return Fix(advice + hint, f"{shlex.join(words)} > {shlex.quote(_output_file(scope, inventory))}")


def _output_file(scope: str, inventory: Inventory) -> str:
    """Names a file for `adopt`'s output that is none of its inputs, as the shell empties it before `adopt` runs."""
    name = f"{scope}.yaml"
    may_be_input = any(Path(path).name == name or Path(path).is_dir() for path in inventory.paths)
    return f"{scope}.adopted.yaml" if may_be_input else name


def _source_flags(accounts: list[Account], inventory: Inventory, *, is_only_operator: bool) -> tuple[list[str], str]:
    """Returns the flags by which `adopt` finds an operator, and a hint on what the user has to add to them."""
    account_flags = _repeat_flag("--account", [account.name for account in accounts])
    if inventory.is_offline:
        flags = _file_flags(inventory)
        if not is_only_operator or not accounts[0].workloads:
            flags += account_flags
        return flags, _hint_for_stdin(inventory)
    deployments = list(filter(None, map(_deployment_of, accounts)))
    if deployments:
        return _repeat_flag("--deployment", deployments), ""
    return ["-f", "MANIFESTS", *account_flags], ". It has no Deployment, so name its manifests"


def _deployment_of(account: Account) -> str | None:
    """Returns one of the account's Deployments, as namespace/name. From that one, `adopt` finds the others."""
    names = [workload.name for workload in account.workloads if workload.kind == "Deployment"]
    return f"{namespace_of(account.name)}/{names[0]}" if names else None


def _new_scope_name(account: Account, taken: Collection[str]) -> str:
    stem = _descriptive_name(account)
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def _descriptive_name(account: Account) -> str:
    """Makes a DNS label from the first of these names that is not generic: workload, account, namespace."""
    namespace, _, account_name = account.name.partition("/")
    workload_names = [workload.name for workload in account.workloads[:1]]
    for candidate in (*workload_names, account_name, namespace):
        label = re.sub(r"[^a-z0-9]+", "-", candidate.lower())
        label = _GENERIC_ENDING.sub("", label)
        label = label[:_MAX_SCOPE_LENGTH].strip("-")
        if label not in _GENERIC_NAMES:
            return label
    return "operator"


def _install_fixes(case: Case, inventory: Inventory) -> Iterator[Fix]:
    """Yields the fixes that concern nsgate's own install."""
    namespace_flag = _namespace_flag(inventory)
    render = shlex.join(["nsgate", "manifests", "-f", "scopes", *namespace_flag, "--image", "YOUR_IMAGE"])
    lacks_config = case.account.is_adopted_without_config and case.result.is_exposed
    if lacks_config and inventory.is_offline:
        audit = shlex.join(["nsgate", "audit", *_file_flags(inventory), "-f", "nsgate.yaml", *namespace_flag])
        advice = "Audit it together with nsgate's manifests" + _hint_for_stdin(inventory)
        yield Fix(advice, f"{render} > nsgate.yaml && {audit}")
    elif lacks_config or case.lacks_policy:
        yield Fix("Apply nsgate's manifests, which hold its policies", f"{render} | kubectl apply -f -")
    if case.account.is_nsgates(inventory.system_ns) and case.result.reads_all_secrets:
        command = shlex.join(["kubectl", "get", "configmap", install.CONFIG_MAP, "-n", inventory.system_ns, "-oyaml"])
        yield Fix("Find the scope that tags Secrets, and give them `watch: namespaced`", command)


def _rbac_fixes(case: Case, inventory: Inventory) -> Iterator[Fix]:
    """Yields the edits of roles and bindings that `adopt` would not make."""
    for role in case.excessive_roles:
        if role.group:
            yield _edit_binding(f"Take the group {role.group} out of this binding", role, inventory)
        elif not case.needs_adopting and routes.OWN_WEBHOOK in routes.routes_in(role.rules):
            advice = "If it can work without writing its own registration, take that rule out of its role"
            yield _edit(advice, "clusterrole", role.name, inventory)
    for role in case.reopening_roles:
        advice = "Take `bind`, `escalate` and `impersonate` out of this role, or out of the part that it aggregates"
        namespace = role.namespace if role.kind == "Role" else None
        yield _edit(advice, role.kind.lower(), role.name, inventory, namespace)
    for role in case.roles_outside_members:
        yield _edit_binding("Take it out of this binding, unless it needs that namespace", role, inventory)


def _edit_binding(advice: str, role: BoundRole, inventory: Inventory) -> Fix:
    return _edit(advice, role.binding.kind.lower(), role.binding.name, inventory, role.namespace)


def _edit(advice: str, resource: str, name: str, inventory: Inventory, namespace: str | None = None) -> Fix:
    """Returns a fix that edits one object: `kubectl edit` for a cluster, or a `grep` that finds it in the manifests."""
    if inventory.is_offline:
        return Fix(advice + _hint_for_stdin(inventory), shlex.join(["grep", "-rnF", "--", name, *inventory.paths]))
    words = ["kubectl", "edit", f"{resource}/{name}"]
    if namespace:
        words += ["-n", namespace]
    return Fix(advice, shlex.join(words))


def _namespace_flag(inventory: Inventory) -> list[str]:
    return [] if inventory.system_ns == install.DEFAULT_NAMESPACE else ["--namespace", inventory.system_ns]


def _file_flags(inventory: Inventory) -> list[str]:
    """Returns the flags with which the audit was given its manifests."""
    flags = _repeat_flag("-f", inventory.paths)
    if inventory.operator_namespace:
        flags += ["--operator-namespace", inventory.operator_namespace]
    return flags


def _repeat_flag(flag: str, values: Iterable[str]) -> list[str]:
    words = []
    for value in values:
        words += [flag, value]
    return words


def _hint_for_stdin(inventory: Inventory) -> str:
    return ". Pipe the same manifests in" if "-" in inventory.paths else ""
