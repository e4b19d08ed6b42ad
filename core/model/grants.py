"""The RoleBindings that a scope wants in each member namespace, and the finalizers that keep them there."""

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
    name: str
    scope: str
    role: str
    accounts: tuple[str, ...]  # namespace/name
    # Deleting a namespace deletes its RoleBindings first. A finalizer keeps this one in effect.
    outlasts: bool

    def manifest(self, namespace: str) -> Json:
        finalizers = {"finalizers": [install.GRANT_FINALIZER]} if self.outlasts else {}
        labels = {install.GRANT_LABEL: self.scope, install.GRANTED_IN_LABEL: namespace}
        return {
            "apiVersion": f"{RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": self.name, "namespace": namespace, "labels": labels, **finalizers},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": self.role},
            "subjects": [subject(account) for account in self.accounts],
        }


def subject(account: str) -> Json:
    namespace, name = account.split("/")
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def reader_binding(scope: str) -> str:
    return f"{install.GRANT_PREFIX}{scope}:{install.reader_role(scope)}"


def _outlasts(scope: Scope) -> bool:
    return bool(scope.grants) or scope.drains


def readers(scope: Scope) -> list[str]:
    """The processes that are bound to the scope's reader role in each member."""
    if not scope.namespaced:
        return []
    found = ["controller"] if uses_controller(scope) else []
    if _outlasts(scope):  # the keeper reads only where it must see what a grant is still needed for
        found.append("keeper")
    return found


def wanted_bindings(scope: Scope, system_ns: str) -> list[Binding]:
    outlasts = _outlasts(scope)
    prefix = f"{install.GRANT_PREFIX}{scope.name}:"
    bindings = []
    for grant in scope.grants:
        name = f"{prefix}{grant.cluster_role}:{grant.service_account.replace('/', ':')}"
        bindings.append(Binding(name, scope.name, grant.cluster_role, (grant.service_account,), outlasts))
    if accounts := tuple(install.account(process, system_ns) for process in readers(scope)):
        role = install.reader_role(scope.name)
        bindings.append(Binding(reader_binding(scope.name), scope.name, role, accounts, outlasts))
    if scope.decorators:
        role, account = install.decorator_role(scope.name), install.account("decorator", system_ns)
        bindings.append(Binding(prefix + role, scope.name, role, (account,), scope.drains))
    for controller in scope.controllers:
        account = install.account(controller.process, system_ns)
        bindings.append(
            Binding(
                f"{prefix}{controller.role}:{account.replace('/', ':')}", scope.name, controller.role, (account,), True
            )
        )
    return bindings


def scope_of(binding: Json) -> str | None:
    """The scope for which the keeper made a stored RoleBinding; None when it is someone else's, or a copy."""
    return None if is_copy(binding) else _named_for(binding)


def is_copy(binding: Json) -> bool:
    """Whether someone has copied one of ours, labels and all, from another namespace."""
    meta = binding["metadata"]
    origin = (meta.get("labels") or {}).get(install.GRANTED_IN_LABEL)
    return bool(origin and origin != meta.get("namespace") and _named_for(binding))


def _named_for(binding: Json) -> str | None:
    """This rests on the name and the role, as no edit can change those."""
    name: str = binding["metadata"]["name"]
    role = binding["roleRef"]
    if not name.startswith(install.GRANT_PREFIX) or role["kind"] != "ClusterRole":
        return None
    scope, _, rest = name.removeprefix(install.GRANT_PREFIX).partition(":")
    own = rest == role["name"] and rest in (install.reader_role(scope), install.decorator_role(scope))
    return scope if own or (rest.count(":") >= 2 and rest.rsplit(":", 2)[0] == role["name"]) else None


def finalizer_globs(scope: Scope) -> list[str]:
    """The patterns of the finalizers that a drain of this scope waits for."""
    globs = [*(scope.drain.finalizers if scope.drain else ()), *scope.decorator_finalizers]
    return globs + [controller.finalizer for controller in scope.controllers]


def listed_finalizers(scope: Scope, finalizers: Iterable[str]) -> list[str]:
    """Those of an object's finalizers that make its namespace drain."""
    globs = finalizer_globs(scope)
    return [finalizer for finalizer in finalizers if any(fnmatchcase(finalizer, glob) for glob in globs)]
