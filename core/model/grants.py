"""The grants: the RoleBindings that a scope wants in each of its namespaces (its members).

nsgate's keeper process makes and repairs what `wanted_bindings` returns, and recognises its own stored bindings by
`scope_of`. This module also says which finalizers keep a namespace's grants in place after an opt-out.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.needs import uses_controller
from nsgate.core.model.scope import Scope

RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Binding:
    """One RoleBinding, which is the same in every member namespace."""

    name: str
    scope: str
    role: str  # a ClusterRole
    accounts: tuple[str, ...]  # each written namespace/name
    # Deleting a namespace deletes its RoleBindings first. If this is true, a finalizer keeps the binding in effect.
    outlasts: bool

    def manifest(self, namespace: str) -> Json:
        labels = {install.GRANT_LABEL: self.scope, install.GRANTED_IN_LABEL: namespace}
        metadata: Json = {"name": self.name, "namespace": namespace, "labels": labels}
        if self.outlasts:
            metadata["finalizers"] = [install.GRANT_FINALIZER]
        return {
            "apiVersion": f"{RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": self.role},
            "subjects": [subject(account) for account in self.accounts],
        }


def subject(account: str) -> Json:
    """The entry in a binding's `subjects` for a ServiceAccount that is written namespace/name."""
    namespace, name = account.split("/")
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def reader_binding(scope: str) -> str:
    """The name of the RoleBinding by which nsgate's own processes read a scope's `watch: namespaced` resources."""
    return _binding_name(scope, install.reader_role(scope))


def _binding_name(scope: str, role: str, account: str | None = None) -> str:
    """nsgate:SCOPE:ROLE for the scope's reader or decorator role, and else nsgate:SCOPE:ROLE:NAMESPACE:ACCOUNT."""
    name = f"{install.GRANT_PREFIX}{scope}:{role}"
    return f"{name}:{account.replace('/', ':')}" if account else name


def _outlasts(scope: Scope) -> bool:
    """Whether an operator may need the scope's bindings to clean up in a namespace that is being deleted."""
    return bool(scope.grants) or scope.drains


def readers(scope: Scope) -> list[str]:
    """The processes that are bound to the scope's reader role in each member."""
    if not scope.namespaced:
        return []
    processes = []
    if uses_controller(scope):
        processes.append("controller")
    if _outlasts(scope):  # the keeper must see whether the operator has finished, before it removes the bindings
        processes.append("keeper")
    return processes


def wanted_bindings(scope: Scope, system_ns: str) -> list[Binding]:
    """The bindings for the scope's `grants`, for nsgate's own readers, for its decorators and for its controllers."""
    outlasts = _outlasts(scope)
    bindings = []
    for grant in scope.grants:
        name = _binding_name(scope.name, grant.cluster_role, grant.service_account)
        bindings.append(Binding(name, scope.name, grant.cluster_role, (grant.service_account,), outlasts))

    reader_accounts = tuple(install.account(process, system_ns) for process in readers(scope))
    if reader_accounts:
        role = install.reader_role(scope.name)
        bindings.append(Binding(reader_binding(scope.name), scope.name, role, reader_accounts, outlasts))

    if scope.decorators:
        role = install.decorator_role(scope.name)
        account = install.account("decorator", system_ns)
        bindings.append(Binding(_binding_name(scope.name, role), scope.name, role, (account,), outlasts=scope.drains))

    for controller in scope.controllers:
        account = install.account(controller.process, system_ns)
        name = _binding_name(scope.name, controller.role, account)
        bindings.append(Binding(name, scope.name, controller.role, (account,), outlasts=True))
    return bindings


def scope_of(binding: Json) -> str | None:
    """The scope for which the keeper made a stored RoleBinding, or None if it is someone else's or a copy."""
    return None if is_copy(binding) else _scope_in_name(binding)


def is_copy(binding: Json) -> bool:
    """Whether someone has copied one of the keeper's RoleBindings, labels and all, from another namespace."""
    meta = binding["metadata"]
    made_for = (meta.get("labels") or {}).get(install.GRANTED_IN_LABEL)
    return bool(made_for and made_for != meta.get("namespace") and _scope_in_name(binding))


def _scope_in_name(binding: Json) -> str | None:
    """The scope in a RoleBinding's name, if `_binding_name` could have made that name for the binding's role.

    This rests on the name and the role alone, because no edit can change those.
    """
    name: str = binding["metadata"]["name"]
    role = binding["roleRef"]
    if not name.startswith(install.GRANT_PREFIX) or role["kind"] != "ClusterRole":
        return None
    scope, _, rest = name.removeprefix(install.GRANT_PREFIX).partition(":")
    if rest == role["name"] and rest in (install.reader_role(scope), install.decorator_role(scope)):
        return scope
    # A role's name may hold colons too, so the account's two parts are taken from the right.
    role_in_name, *account = rest.rsplit(":", 2)
    if len(account) == 2 and role_in_name == role["name"]:
        return scope
    return None


def finalizer_globs(scope: Scope) -> list[str]:
    """The patterns of the finalizers that a drain of this scope waits for."""
    globs = list(scope.drain.finalizers) if scope.drain else []
    globs += scope.decorator_finalizers
    globs += [controller.finalizer for controller in scope.controllers]
    return globs


def listed_finalizers(scope: Scope, finalizers: Iterable[str]) -> list[str]:
    """Those of an object's finalizers that make its namespace drain."""
    globs = finalizer_globs(scope)

    def is_listed(finalizer: str) -> bool:
        return any(fnmatchcase(finalizer, glob) for glob in globs)

    return [finalizer for finalizer in finalizers if is_listed(finalizer)]
