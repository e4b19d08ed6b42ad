"""What an audit has found. `-o json` prints these structures as they are, with their fields in camelCase."""

from enum import StrEnum

from msgspec import Struct, field


class Verdict(StrEnum):
    """How far an account reaches, from the worst to the best."""

    DRIFTED = "drifted"  # confined by `nsgate adopt` (adopted), and has rights again that the adoption took away
    EXPOSED = "exposed"  # reads all Secrets, or has a right with which it can give itself more rights (a route)
    UNKNOWN = "unknown"  # nothing was found, but some of its rights could not be read
    WIDE = "wide"  # has other rights in every namespace or, if adopted, can read Secrets outside its scope
    CONFINED = "confined"  # adopted, and none of the above
    LOCAL = "local"  # not adopted, and none of the above


class Fix(Struct, frozen=True):
    """A shell command that the audit suggests, with the sentence that introduces it."""

    advice: str
    command: str


class AccountResult(Struct, rename="camel", kw_only=True):
    """What the audit has found out about one ServiceAccount."""

    account: str  # namespace/name
    verdict: Verdict
    reads_all_secrets: bool
    routes: list[str]
    namespaces_in_use: list[str]
    is_use_known: bool  # whether `namespaces_in_use` is complete
    kinds: list[str]  # the resources that the account's operator acts on
    reads_secrets_in: list[str]  # the namespaces in which RoleBindings let it read Secrets
    workloads: list[str]
    scope: str | None  # the scope that has adopted it
    bindings: list[str]  # the ClusterRoleBindings that the verdict rests on
    notes: list[str]
    fixes: list[Fix] = field(default_factory=list)

    @property
    def is_exposed(self) -> bool:
        return self.reads_all_secrets or bool(self.routes)


class PrivilegedMember(Struct):
    """A member namespace in which Pod Security allows privileged Pods. Such a Pod can take over its node."""

    namespace: str
    level: str | None
    scopes: list[str]


class Unread(Struct):
    """Something that the audit could not read, and what the report therefore cannot say."""

    what: str
    reason: str
    effect: str


class Audit(Struct, rename="camel", kw_only=True):
    """The whole result of one run."""

    source: str
    offline: bool  # whether manifests were read in place of a cluster
    namespaces: int | None  # how many there are, if that is known
    complete: bool  # whether every right and workload was read
    accounts: list[AccountResult]  # worst first
    kubernetes: list[AccountResult]  # Kubernetes' own components
    nsgate: list[AccountResult]  # nsgate's own processes
    unused: list[AccountResult]  # exposed, but used by no workload
    privileged_members: list[PrivilegedMember]
    unread: list[Unread]

    @property
    def knows_all_role_bindings(self) -> bool:
        """Whether every RoleBinding was read. Manifests never qualify: they lack grants and others' RoleBindings."""
        return self.complete and not self.offline

    def knows_all_work_of(self, result: AccountResult) -> bool:
        """Whether `namespaces_in_use` names every namespace in which the account has work."""
        return result.is_use_known and not self.offline

    @property
    def exit_code(self) -> int:
        """1 if an account is exposed, else 3 if something was not read, else 0. 2 is reserved for usage errors."""
        if any(result.is_exposed for result in self.accounts):
            return 1
        return 0 if self.complete else 3
