"""Which ServiceAccounts are the operator's, and which of them its workloads run as."""

from collections.abc import Iterable
from dataclasses import dataclass

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.model.adoptions import Choices
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import hook_annotations
from nsgate.deploy.adopt.read import schemas
from nsgate.deploy.adopt.redirect.pods import pod_in

GRANTED_TO = "nsgate.dev/granted-to"  # on what adoption has moved, so that adopting again finds the same scope
_USER_PREFIX = "system:serviceaccount:"


@dataclass(frozen=True)
class Workload:
    manifest: Manifest
    pod: Json
    account: str

    @property
    def is_server(self) -> bool:
        """Whether it keeps running, as a Job or a chart's test does not."""
        return self.manifest.kind in schemas.SERVERS and not _is_hook(self.manifest)


@dataclass(frozen=True)
class Accounts:
    """Each account is written namespace/name."""

    adopted: set[str]
    left_out: set[str]  # the operator's, which --account does not name
    strangers: set[str]  # bound by the manifests, but another program's
    running: set[str]  # adopted, and used by a workload that keeps running
    lasting: set[str]  # adopted, and sure to exist once the operator is installed
    workloads: list[Workload]


def namespace_of(account: str) -> str:
    return account.partition("/")[0]


def is_shared_namespace(namespace: str) -> bool:
    """Whether a namespace is the cluster's own, and so holds more than the operator."""
    return namespace == "default" or namespace.startswith("kube-")


def account_of(subject: Json) -> str | None:
    """The account that a binding's subject names, if it names one."""
    if subject["kind"] == "User" and subject["name"].startswith(_USER_PREFIX):
        parts = str(subject["name"]).removeprefix(_USER_PREFIX).split(":")
        return "/".join(parts) if len(parts) == 2 else None
    if subject["kind"] == "ServiceAccount":
        return f"{subject.get('namespace') or ''}/{subject['name']}"
    return None


def subjects_of(binding: Manifest) -> list[Json]:
    return binding.obj.get("subjects") or []


def placed_subjects(binding: Manifest) -> list[Json]:
    """A RoleBinding's ServiceAccount is in the binding's namespace, unless it names another."""
    return [{**subject, "namespace": subject.get("namespace") or binding.namespace} for subject in subjects_of(binding)]


def granted_to(manifest: Manifest) -> list[str]:
    return str(manifest.annotations.get(GRANTED_TO, "")).split()


def bound_accounts(manifests: Iterable[Manifest]) -> set[str]:
    """The accounts that a ClusterRoleBinding names, or named before an earlier adoption."""
    found: set[str] = set()
    for manifest in manifests:
        found.update(granted_to(manifest))
        if manifest.kind == "ClusterRoleBinding":
            found.update(filter(None, map(account_of, subjects_of(manifest))))
    return found


def complete_subjects(manifests: Iterable[Manifest], operator_namespace: str | None) -> None:
    """Gives a namespace to each ServiceAccount that a ClusterRoleBinding names without one."""
    for binding in manifests:
        if binding.kind != "ClusterRoleBinding":
            continue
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
    """A bound account is the operator's if the input defines it or runs it, or if it lives beside one that runs."""
    bound = bound_accounts(manifests)
    workloads = []
    for manifest in manifests:
        if pod := pod_in(manifest):
            name = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
            workloads.append(Workload(manifest, pod, _locate(manifest, name, bound, choices)))
    used = {workload.account for workload in workloads}
    definitions = [manifest for manifest in manifests if manifest.kind == "ServiceAccount"]
    defined = {account for account in bound if any(_defines(manifest, account) for manifest in definitions)}
    homes = {namespace_of(account) for account in used if not is_shared_namespace(namespace_of(account))}
    operators = {account for account in bound if account in used | defined or namespace_of(account) in homes}

    named = bound & set(choices.accounts)
    adopted = named if choices.accounts else operators
    running = named | (adopted & {workload.account for workload in workloads if workload.is_server})
    steady = [manifest for manifest in definitions if not _is_hook(manifest)]
    lasting = {account for account in adopted if any(_defines(manifest, account) for manifest in steady)}
    lasting |= running | (adopted & {job.account for job in workloads if not _is_hook(job.manifest)})
    return Accounts(adopted, operators - adopted, bound - operators - adopted, running, lasting, workloads)


def refuse_unbound(flags: Choices, manifests: list[Manifest]) -> None:
    """A misspelt name would be stored, and never do anything."""
    roles = {binding.obj["roleRef"]["name"] for binding in manifests if binding.kind == "ClusterRoleBinding"}
    for role in flags.keep_roles:
        if role not in roles:
            others = ", ".join(sorted(roles)) or "none"
            raise Problem(f"--keep-role: no ClusterRoleBinding binds {quote(role)}; they bind {others}")
    bound = bound_accounts(manifests)
    for account in flags.accounts:
        if account not in bound:
            others = ", ".join(sorted(bound)) or "none"
            raise Problem(f"--account: no ClusterRoleBinding names {quote(account)}; they name {others}")


def _is_hook(manifest: Manifest) -> bool:
    return any(key.endswith("/hook") for key in hook_annotations(manifest))


def _defines(definition: Manifest, account: str) -> bool:
    namespace, _, name = account.partition("/")
    return definition.name == name and definition.namespace in (None, namespace)


def _locate(workload: Manifest, name: str, bound: set[str], choices: Choices) -> str:
    """A workload's account. Its namespace is "" if nothing tells it, and then no ClusterRoleBinding names it."""
    if namespace := workload.namespace or choices.operator_namespace:
        return f"{namespace}/{name}"
    candidates = [account for account in bound if account.endswith(f"/{name}")]
    if len(candidates) > 1:
        raise Problem(
            f"{workload.kind} {workload.name} names no namespace, nor do its bindings agree on one; "
            "pass --operator-namespace"
        )
    return candidates[0] if candidates else f"/{name}"
