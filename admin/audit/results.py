"""What an audit has found. `-o json` prints these structures as they are, with their fields in camelCase."""

from enum import StrEnum

from msgspec import Struct, field


class Verdict(StrEnum):
    """From the worst to the best."""

    DRIFTED = "drifted"  # adopted, and has rights again that the adoption took away
    EXPOSED = "exposed"  # reads all Secrets, or has a route
    UNKNOWN = "unknown"  # nothing was found, but some of its rights could not be read
    WIDE = "wide"  # has other rights in every namespace or, if adopted, reaches Secrets outside its members
    CONFINED = "confined"  # adopted, and none of the above
    LOCAL = "local"  # not adopted, and none of the above


class Fix(Struct, frozen=True):
    advice: str
    command: str


class Finding(Struct, rename="camel", kw_only=True):
    """What holds of one ServiceAccount."""

    account: str
    verdict: Verdict
    reads_all_secrets: bool
    routes: list[str]
    namespaces_in_use: list[str]
    is_use_known: bool  # whether `namespaces_in_use` is whole
    kinds: list[str]  # whose objects make a namespace one in use
    reads_secrets_in: list[str]  # by RoleBindings
    workloads: list[str]
    scope: str | None
    bindings: list[str]  # the ClusterRoleBindings that the verdict rests on
    notes: list[str]
    fixes: list[Fix] = field(default_factory=list)

    @property
    def is_exposed(self) -> bool:
        return self.reads_all_secrets or bool(self.routes)


class PrivilegedMember(Struct):
    """A member in which a Pod may take its node."""

    namespace: str
    level: str | None
    scopes: list[str]


class Unread(Struct):
    what: str
    reason: str
    effect: str


class Audit(Struct, rename="camel", kw_only=True):
    source: str
    offline: bool
    namespaces: int | None  # how many there are, if that is known
    complete: bool  # whether every right and workload was read
    accounts: list[Finding]  # worst first
    kubernetes: list[Finding]  # Kubernetes' own components
    nsgate: list[Finding]  # nsgate's own processes
    unused: list[Finding]  # exposed, but used by no workload
    privileged_members: list[PrivilegedMember]
    unread: list[Unread]

    @property
    def exit_code(self) -> int:
        """2 is for a wrong flag, as with every command."""
        if any(finding.is_exposed for finding in self.accounts):
            return 1
        return 0 if self.complete else 3
