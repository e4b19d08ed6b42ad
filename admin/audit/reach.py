"""Works out what a ClusterRoleBinding lets an account do in all namespaces, and its ways to more rights (routes)."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nsgate.admin.audit.access import EVERYONE, BoundRole
from nsgate.core.model import routes
from nsgate.core.model.routes import Route
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds


@dataclass
class Reach:
    """What some cluster-wide roles allow that a confined operator would not have. It is false if there is nothing."""

    reads_all_secrets: bool = False
    routes: set[Route] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)  # the namespaced resources to which the roles give any right

    def __bool__(self) -> bool:
        return bool(self.reads_all_secrets or self.routes or self.kinds)


class ReachOfRoles:
    """Computes the Reach of roles. It caches the result for each ClusterRole, as many accounts may share one."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._cache: dict[tuple[str, bool, tuple[Route, ...]], Reach] = {}

    def of(self, roles: Iterable[BoundRole], closed: list[Route]) -> Reach:
        """Returns a new Reach for all the roles together. `closed` are the routes that nsgate's policies block."""
        total = Reach()
        for role in roles:
            reach = self._of_one(role, closed)
            total.reads_all_secrets |= reach.reads_all_secrets
            total.routes |= reach.routes
            total.kinds |= reach.kinds
        return total

    def _of_one(self, role: BoundRole, closed: list[Route]) -> Reach:
        is_for_everyone = role.group == EVERYONE
        key = role.name, is_for_everyone, tuple(closed)
        if key not in self._cache:
            # What a platform lets every user read is no reason to single out one account.
            kinds = set() if is_for_everyone else self._namespaced_kinds(role)
            open_routes = set(routes.routes_in(role.rules, closed))
            self._cache[key] = Reach(routes.reads_all_secrets(role.rules), open_routes, kinds)
        return self._cache[key]

    def _namespaced_kinds(self, role: BoundRole) -> set[str]:
        # A rule with `resourceNames` counts too, as it applies to the objects of those names in every namespace.
        rules_without_names = [{**rule, "resourceNames": None} for rule in role.rules]
        verbs = rules.verbs_on(rules_without_names, self._kinds, namespaced=True)
        return {name.partition("/")[0] for name in verbs}
