"""Checks that adopted operators are still confined, and says when their confinement is what stops them.

`nsgate adopt` takes an operator's cluster-wide rights away and closes its routes, which are the rights by which it
could get out of its scope. Upgrading the operator without `adopt` gives all of that back.
"""

import re
from collections.abc import Iterable, Iterator

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.status.findings import APPLY_MANIFESTS, Finding
from nsgate.core.base.errors import first_few
from nsgate.core.base.logs import printable
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.kinds import CLUSTER_ROLES, built_in
from nsgate.core.model import routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.confinement import Regained, regained
from nsgate.deploy.render.confinement import confinement_policies

_NAMESPACE_IN_REQUEST = re.compile(r" /apis/[^/]+/[^/]+/namespaces/(?P<namespace>[^/]+)/")
_ADOPT_AGAIN = (
    "run its manifests through `nsgate adopt` and apply the result; "
    "if they were, delete the ClusterRoleBinding that gives it these rights"
)


async def check_confinement(snapshot: Snapshot) -> tuple[list[Finding], list[str]]:
    """Returns the problems and the warnings about all adopted accounts. What the user chose to keep is a warning."""
    problems = await _missing_policies(snapshot)
    warnings = []
    for scope in snapshot.config.scopes:
        for adoption in scope.adopted:
            warnings += _kept_routes(scope, adoption)
            problems += await _routes_in_grants(snapshot, scope, adoption)
            for account in adoption.accounts:
                rights = await regained(snapshot.installed.api, scope, adoption, account)
                if not rights:
                    continue
                text = f"scope {scope.name}: adopted account {account} has cluster-wide rights: {_describe(rights)}"
                if adoption.choices.keep_roles:
                    warnings.append(f"{text} (--keep-role {first_few(adoption.choices.keep_roles)})")
                else:
                    problems.append(Finding(text, _ADOPT_AGAIN))
    return problems, warnings


def _kept_routes(scope: Scope, adoption: Adoption) -> list[str]:
    accounts = first_few(adoption.accounts)
    return [
        f"scope {scope.name}: {accounts} may {routes.BY_NAME[name].effect} (--keep-route {name})"
        for name in adoption.choices.keep_routes
    ]


async def _routes_in_grants(snapshot: Snapshot, scope: Scope, adoption: Adoption) -> list[Finding]:
    """Names the granted ClusterRoles that open a closed route.

    A granted role can have rules that `adopt` never saw, if it is another program's role or aggregates one.
    """
    problems = []
    for name in adoption.roles:
        role = await snapshot.installed.api.get(CLUSTER_ROLES.path(name=name)) or {}
        for route in routes.unheld_within_a_namespace(role.get("rules") or [], adoption.closed_routes):
            problems.append(
                Finding(
                    f"scope {scope.name}: granted ClusterRole {name} opens the route {route.name} in the members",
                    "put the role, with all that it aggregates, into the input of `nsgate adopt` and apply the "
                    f"result, or allow the route with --keep-route {route.name}",
                )
            )
    return problems


def _describe(rights: Regained) -> str:
    parts = []
    if rights.kinds:
        secrets_first = sorted(rights.kinds, key=lambda kind: kind != "secrets")
        parts.append(f"it reads {', '.join(secrets_first)} in every namespace")
    if rights.routes:
        parts.append(f"it has the routes {', '.join(route.name for route in rights.routes)}")
    return ", and ".join(parts)


async def _missing_policies(snapshot: Snapshot) -> list[Finding]:
    """Names the admission policies that should close routes and are missing from the cluster."""
    problems = []
    for wanted in confinement_policies(snapshot.written.config):
        name = wanted["metadata"]["name"]
        path = built_in(wanted["apiVersion"], wanted["kind"]).path(name=name)
        if not await snapshot.installed.api.get(path, accept=METADATA):
            problem = f"{wanted['kind']} {name} is missing, so routes are open to an adopted operator"
            problems.append(Finding(problem, APPLY_MANIFESTS))
    return problems


def stopped_by_routes(snapshot: Snapshot, scope: Scope, account: str, refused: Iterable[str]) -> Iterator[Finding]:
    """Yields a Finding for each refused request of an operator that would have needed a closed route."""
    adoption = scope.adoption_of(account)
    if not adoption:
        return
    own_namespace = account.partition("/")[0]
    granted_in = snapshot.members(scope) | snapshot.recorded_namespaces(scope) | {own_namespace}
    for request in refused:
        match = _NAMESPACE_IN_REQUEST.search(request)
        if match and match["namespace"] not in granted_in:
            continue  # no route would give the operator a right in that namespace
        closed = [route for route in routes.routes_needed_by(request) if route in adoption.closed_routes]
        if not closed:
            continue
        flags = " ".join(f"--keep-route {route.name}" for route in closed)
        effects = "; and ".join(route.effect for route in closed)
        yield Finding(
            f"scope {scope.name}: viewer {account} was refused {printable(request)}, which needs a closed route",
            f"if it cannot work without that, run `nsgate adopt` again with {flags}, and apply nsgate's manifests "
            f"and the operator's. It can then {effects}",
        )
