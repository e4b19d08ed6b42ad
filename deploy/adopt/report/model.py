"""The report of an adoption as data, and the verdict that follows from it. The fields are the keys of `-o json`."""

import msgspec

from nsgate.core.base.errors import first_few
from nsgate.core.model import routes


class AccountReport(msgspec.Struct, rename="camel"):
    """What one of the operator's ServiceAccounts can do once the output is applied."""

    account: str
    adopted: bool
    confined: bool
    reads_all_secrets: bool
    reaches_secrets_in: list[str]  # the namespaces, other than the scope's (members) and the operator's own
    keeps_rights_everywhere: bool  # whether a cluster-wide binding may still give rights to namespaced kinds
    unknown_roles: list[str]  # the roles whose rules are not all in the input, and so may open a route
    routes: list[str]  # the rights that lead out of the scope (routes) and are still open
    closed_routes: list[str]  # the routes that the account had, and has no more
    own_namespace: bool  # whether the account has its granted rights in its own namespace too
    granted: list[str]  # the rules that hold only in members, in a line for each set of verbs
    cluster_wide: list[str]  # the rules that hold everywhere, in the same form


class Report(msgspec.Struct, rename="camel"):
    """All that `adopt` has to tell about one run."""

    scope: str
    adoption: str
    members: str  # ends the sentence "The members are the namespaces ..."
    on_demand: bool
    needs_label: bool  # whether the scope has a selector
    from_cluster: bool
    managed_by: list[str]
    profile: str | None
    accounts: list[AccountReport]
    unknown_kinds: list[str]
    drain_objects: list[str]
    drain_finalizers: list[str]
    warnings: list[str]  # each lacks its last full stop
    config: str  # the path of the config file
    uses_own_crds: bool  # whether the manifests hold both a CRD and an object of its kind

    @property
    def open_routes(self) -> list[str]:
        names: set[str] = set()
        for account in self.accounts:
            names.update(account.routes)
        return _in_order_of_routes(names)

    @property
    def closed_routes(self) -> list[str]:
        names: set[str] = set()
        for account in self.accounts:
            names.update(account.closed_routes)
        return _in_order_of_routes(names)

    @property
    def unknown_roles(self) -> list[str]:
        titles: set[str] = set()
        for account in self.accounts:
            titles.update(account.unknown_roles)
        return sorted(titles)

    @property
    def has_grants(self) -> bool:
        return any(account.granted for account in self.accounts)

    @property
    def is_confined(self) -> bool:
        return all(account.confined for account in self.accounts)

    @property
    def verdict(self) -> str:
        """The report's first line. It has the word "confined" only if every account is known to be confined."""
        if self.is_confined and not self.has_grants:
            return "Confined: the operator is held to its own RoleBindings, and has no route out."
        if self.is_confined:
            return "Confined: the operator is held to its scope, and has no route out."
        if any(account.reads_all_secrets for account in self.accounts):
            return "Open: the operator can still read every Secret."
        if len(self.open_routes) == 1:
            return f"Scoped, but one route is open: {self.open_routes[0]}."
        if self.open_routes:
            return f"Scoped, but {len(self.open_routes)} routes are open."
        elsewhere: set[str] = set()
        for account in self.accounts:
            elsewhere.update(account.reaches_secrets_in)
        if elsewhere:
            return f"Scoped, but the operator can also reach the Secrets of {first_few(sorted(elsewhere), 1)}."
        if any(account.keeps_rights_everywhere for account in self.accounts):
            return "Open: the operator keeps rights in every namespace."
        return f"Scoped, but a route may be open: the input lacks rules of {first_few(self.unknown_roles, 1)}."


def _in_order_of_routes(route_names: set[str]) -> list[str]:
    return [route.name for route in routes.ROUTES if route.name in route_names]
