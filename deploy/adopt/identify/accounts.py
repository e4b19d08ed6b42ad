"""Finds which ServiceAccounts are the operator's, and which of them its workloads run as.

An account is written "namespace/name" throughout.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.identify.workloads import pod_in
from nsgate.deploy.adopt.manifest import LONG_RUNNING_KINDS, Manifest, of_kind

# This annotation lists the accounts that have a role as a grant, so that adopting the output finds the same scope.
GRANTED_TO = "nsgate.dev/granted-to"
_USER_PREFIX = "system:serviceaccount:"


@dataclass(frozen=True)
class Workload:
    """A manifest that runs Pods, with its Pod spec and the account that those Pods run as."""

    manifest: Manifest
    pod: Json
    account: str

    @property
    def is_long_running(self) -> bool:
        """Whether the Pods keep running, as those of a Job or of a chart's test do not."""
        return self.manifest.kind in LONG_RUNNING_KINDS and not self.manifest.is_hook


@dataclass(frozen=True)
class Accounts:
    """The accounts that the manifests bind, grouped by what the adoption does with them."""

    adopted: set[str]  # the operator's accounts that are confined
    left_out: set[str]  # the operator's accounts that --account does not name
    strangers: set[str]  # the accounts of other programs
    running: set[str]  # the adopted accounts that a long-running workload uses
    lasting: set[str]  # the adopted accounts that are sure to exist once the operator is installed
    workloads: list[Workload]

    def long_running_workloads(self, accounts: Collection[str]) -> list[Workload]:
        return [workload for workload in self.workloads if workload.is_long_running and workload.account in accounts]


def namespace_of(account: str) -> str:
    return account.partition("/")[0]


def groups_of_account(account: str) -> tuple[str, ...]:
    """Returns the groups that Kubernetes puts a ServiceAccount in."""
    return "system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace_of(account)}"


def is_shared_namespace(namespace: str) -> bool:
    """Whether a namespace is the cluster's own, and so holds more than the operator."""
    return namespace == "default" or namespace.startswith("kube-")


def unshared_namespaces(accounts: Iterable[str]) -> set[str]:
    """Returns the namespaces of the accounts, without the cluster's own."""
    return {namespace for namespace in map(namespace_of, accounts) if not is_shared_namespace(namespace)}


def account_of(subject: Json) -> str | None:
    """Returns the account that a binding's subject names, or None if the subject is a person or a group."""
    if subject["kind"] == "User" and subject["name"].startswith(_USER_PREFIX):
        parts = str(subject["name"]).removeprefix(_USER_PREFIX).split(":")
        return "/".join(parts) if len(parts) == 2 else None
    if subject["kind"] == "ServiceAccount":
        return f"{subject.get('namespace') or ''}/{subject['name']}"
    return None


def subjects_of(binding: Manifest) -> list[Json]:
    return binding.obj.get("subjects") or []


def accounts_named_by(binding: Manifest) -> set[str]:
    return set(filter(None, map(account_of, subjects_of(binding))))


def placed_subjects(binding: Manifest) -> list[Json]:
    """Returns copies of a binding's subjects. A subject that names no namespace gets the binding's namespace."""
    return [{**subject, "namespace": subject.get("namespace") or binding.namespace} for subject in subjects_of(binding)]


def subjects_other_than(accounts: Collection[str], binding: Manifest) -> list[Json]:
    """Returns the binding's subjects that are none of the accounts, as the binding spells them."""
    pairs = zip(subjects_of(binding), placed_subjects(binding), strict=True)
    return [subject for subject, placed in pairs if account_of(placed) not in accounts]


def granted_to(manifest: Manifest) -> list[str]:
    """Returns the accounts that have this role, or this binding's role, as a grant."""
    return str(manifest.annotations.get(GRANTED_TO, "")).split()


def set_granted_to(manifest: Manifest, accounts: Iterable[str]) -> None:
    manifest.annotate(GRANTED_TO, " ".join(sorted(accounts)))


def bound_accounts(manifests: Iterable[Manifest]) -> set[str]:
    """Returns the accounts that a ClusterRoleBinding names, or named before an earlier adoption."""
    accounts: set[str] = set()
    for manifest in manifests:
        accounts.update(granted_to(manifest))
        if manifest.kind == "ClusterRoleBinding":
            accounts.update(accounts_named_by(manifest))
    return accounts


def complete_subjects(manifests: list[Manifest], operator_namespace: str | None) -> None:
    """Gives a namespace to each ServiceAccount that a ClusterRoleBinding names without one."""
    for binding in of_kind("ClusterRoleBinding", manifests):
        for subject in subjects_of(binding):
            if subject["kind"] != "ServiceAccount" or subject.get("namespace"):
                continue
            if not operator_namespace:
                raise Problem(
                    f"ClusterRoleBinding {binding.name} gives no namespace for ServiceAccount {subject['name']}; "
                    "pass --operator-namespace"
                )
            subject["namespace"] = operator_namespace


def find_accounts(manifests: list[Manifest], choices: Choices) -> Accounts:
    """Finds the accounts that ClusterRoleBindings name, and tells the operator's from those of other programs.

    An account is the operator's if the input defines it, runs a workload as it, or runs a workload in its namespace.
    """
    bound = bound_accounts(manifests)
    workloads = _workloads_in(manifests, bound, choices)
    definitions = of_kind("ServiceAccount", manifests)
    used = {workload.account for workload in workloads}
    workload_namespaces = unshared_namespaces(used)
    beside_a_workload = {account for account in bound if namespace_of(account) in workload_namespaces}
    of_the_operator = (bound & used) | _defined_among(bound, definitions) | beside_a_workload

    named = bound & set(choices.accounts)
    adopted = named if choices.accounts else of_the_operator
    used_for_long = {workload.account for workload in workloads if workload.is_long_running}
    running = named | (adopted & used_for_long)

    used_outside_hooks = {workload.account for workload in workloads if not workload.manifest.is_hook}
    definitions_outside_hooks = [definition for definition in definitions if not definition.is_hook]
    lasting = running | (adopted & used_outside_hooks) | _defined_among(adopted, definitions_outside_hooks)
    return Accounts(
        adopted=adopted,
        left_out=of_the_operator - adopted,
        strangers=bound - of_the_operator - adopted,
        running=running,
        lasting=lasting,
        workloads=workloads,
    )


def refuse_unbound(flags: Choices, manifests: list[Manifest]) -> None:
    """Refuses a --keep-role or --account that no binding has. A misspelt name would be stored, and do nothing."""
    roles = {binding.role_name for binding in of_kind("ClusterRoleBinding", manifests)}
    for role in flags.keep_roles:
        if role not in roles:
            others = ", ".join(sorted(roles)) or "none"
            raise Problem(f"--keep-role: no ClusterRoleBinding binds {quote(role)}; they bind {others}")
    bound = bound_accounts(manifests)
    for account in flags.accounts:
        if account not in bound:
            others = ", ".join(sorted(bound)) or "none"
            raise Problem(f"--account: no ClusterRoleBinding names {quote(account)}; they name {others}")


def _defined_among(accounts: set[str], definitions: list[Manifest]) -> set[str]:
    """Returns the accounts that have a ServiceAccount manifest. A manifest with no namespace fits any namespace."""
    defined = set()
    for account in accounts:
        namespace, _, name = account.partition("/")
        if any(found.name == name and found.namespace in (None, namespace) for found in definitions):
            defined.add(account)
    return defined


def _workloads_in(manifests: list[Manifest], bound: set[str], choices: Choices) -> list[Workload]:
    workloads = []
    for manifest in manifests:
        pod = pod_in(manifest)
        if not pod:
            continue
        name = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
        namespace = manifest.namespace or choices.operator_namespace
        account = f"{namespace}/{name}" if namespace else _bound_account_named(name, bound, manifest)
        workloads.append(Workload(manifest, pod, account))
    return workloads


def _bound_account_named(name: str, bound: set[str], workload: Manifest) -> str:
    """Returns the account of a workload that names no namespace. The namespace is "" if no binding tells it."""
    candidates = [account for account in bound if account.endswith(f"/{name}")]
    if len(candidates) > 1:
        raise Problem(
            f"{workload.kind} {workload.name} names no namespace, and the bindings of its account name several; "
            "pass --operator-namespace"
        )
    return candidates[0] if candidates else f"/{name}"
