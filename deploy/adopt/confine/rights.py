"""`AccountRights` records what splitting the roles has left one account with. The scope is derived from that."""

from dataclasses import dataclass, field

from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.identify.roles import KNOWN_RULES


@dataclass
class AccountRights:
    """The rules that one ServiceAccount keeps cluster-wide, and those that move into RoleBindings (grants)."""

    # The rules of the roles that were split: all that the input had, and those that stay cluster-wide.
    original: list[Json] = field(default_factory=list)
    cluster_wide: list[Json] = field(default_factory=list)
    # The rules of each granted ClusterRole, by its name. They are None for a role that is not in the input.
    grants: dict[str, list[Json] | None] = field(default_factory=dict)
    # The granted ClusterRoles that aggregate others, and so may have parts outside the input.
    aggregated_roles: set[str] = field(default_factory=set)
    # The ClusterRoles that stay bound cluster-wide as they are.
    unsplit_roles: set[str] = field(default_factory=set)
    # The ClusterRoles that the account has only while a hook runs, each with the annotations of those hooks.
    hook_roles: dict[str, list[Json]] = field(default_factory=dict)

    @property
    def granted(self) -> list[Json]:
        """The rules of the granted roles that are in the input."""
        granted: list[Json] = []
        for role_rules in self.grants.values():
            granted += role_rules or ()
        return granted

    @property
    def missing_roles(self) -> list[str]:
        """The granted roles that are not in the input."""
        return [name for name, role_rules in self.grants.items() if role_rules is None]

    @property
    def known_granted(self) -> list[Json]:
        """The granted rules, with what is known of the granted roles that are Kubernetes' own."""
        granted = self.granted
        for name in self.missing_roles:
            granted += KNOWN_RULES.get(name, ())
        return granted
