"""The warnings in the report of an adoption. The package `redirect` words those about Pods.

A warning says what has happened, and then what the user can do about it. The report adds the last full stop.
"""

from collections.abc import Collection, Iterator

from nsgate.core.model import routes
from nsgate.core.model.adoptions import ADOPTION_LABEL
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.configure.scope_file import ScopeFile
from nsgate.deploy.adopt.confine import webhooks
from nsgate.deploy.adopt.confine.rights import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.accounts import accounts_named_by, namespace_of, subjects_of
from nsgate.deploy.adopt.identify.operator import Operator
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.report.model import AccountReport

_MAX_NAMED_KINDS = 20
_MAX_NAMED_WRITES = 4


def on_unknown_roles(accounts: list[AccountReport]) -> Iterator[str]:
    for account in accounts:
        if account.unknown_roles:
            yield (
                f"ServiceAccount {account.account} has {', '.join(account.unknown_roles)}, whose rules are not all in "
                "the input. Those rules may let the operator get out of its scope. Once the output is applied, "
                "`nsgate audit` judges them in the cluster"
            )


def on_unknown_kinds(unknown: list[str]) -> Iterator[str]:
    if not unknown:
        return
    names = ", ".join(unknown[:_MAX_NAMED_KINDS])
    if len(unknown) > _MAX_NAMED_KINDS:
        names += f" and {len(unknown) - _MAX_NAMED_KINDS} more, which -o json lists"
    yield (
        f"nsgate cannot tell whether these kinds are namespaced, so they are granted in members only: {names}. "
        "If one of them is cluster-scoped, the operator loses its rights to that kind. Pass --discover to ask a "
        "cluster, name each kind with --namespaced or --cluster-scoped, or include their CRDs"
    )


def on_missing_namespace(operator: Operator) -> Iterator[str]:
    if operator.unplaced:
        first = operator.unplaced[0]
        yield (
            f"{first.obj['kind']} {first.name} names no namespace, and the manifests do not show which namespace is "
            "meant. Pass --operator-namespace"
        )


def on_accounts(operator: Operator, rights: dict[str, AccountRights]) -> Iterator[str]:
    for account in sorted(operator.accounts.left_out):
        yield f"ServiceAccount {account} keeps all its rights, because --account does not name it"
    for account in sorted(operator.accounts.strangers):
        yield (
            f"ServiceAccount {account} seems to belong to another program, so it keeps all its rights. "
            "If it is the operator's, name each of the operator's accounts with --account"
        )
    for account, account_rights in rights.items():
        if account_rights.grants:
            yield from _on_granted_account(account, operator)
            yield from _on_granted_roles(account, account_rights)
        elif account in operator.accounts.running and routes.routes_in(account_rights.original):
            yield (
                f"ServiceAccount {account} has no cluster-wide right to a namespaced kind, so it gets no rights in the "
                "members. It works only where its own RoleBindings are. It does not call the proxy, so `nsgate status` "
                "cannot tell you when a closed route stops it"
            )


def _on_granted_account(account: str, operator: Operator) -> Iterator[str]:
    if account not in operator.accounts.lasting:
        yield (
            f"ServiceAccount {account} gets no rights in the members, because the manifests do not create it, "
            "or create it only for a hook"
        )
    elif account not in operator.accounts.running:
        yield (
            f"No long-running workload in the input uses ServiceAccount {account}, so no Pod of that account was "
            "pointed at the proxy. The account has its rights in the members, but can no longer list across namespaces"
        )
    if not operator.keeps_own_namespace(account):
        yield (
            f"In its own namespace, {namespace_of(account)}, ServiceAccount {account} keeps only what its Roles give, "
            "and its rights to Leases, Events and objects that a rule names. To keep all its rights there, pass "
            "--own-namespace"
        )


def _on_granted_roles(account: str, rights: AccountRights) -> Iterator[str]:
    for role in rights.hook_roles:
        yield (
            f"ServiceAccount {account} has ClusterRole {role} only while a hook runs, "
            "so that role is not granted in the members"
        )
    for role in sorted(rights.aggregated_roles & rights.grants.keys()):
        yield (
            f"ClusterRole {role} is aggregated, so it can get rules from roles that are not in the input. "
            f"ServiceAccount {account} has those rules in the members. `nsgate status` says whether they open a route"
        )
    for role in rights.missing_roles:
        yield (
            f"ClusterRole {role} is not in the input, so it could not be split. ServiceAccount {account} now has that "
            "role only in the members, where its rules for cluster-scoped kinds do nothing. To leave the role bound "
            "cluster-wide, pass --keep-role"
        )


def on_bindings(operator: Operator) -> Iterator[str]:
    """Names the bindings that go on giving the operator rights outside its scope."""
    for binding in operator.manifests:
        if binding.kind == "ClusterRoleBinding" and _binds_a_group_of_accounts(binding):
            yield (
                f"ClusterRoleBinding {binding.name} binds a group that the operator may be in. The binding is left as "
                "it is, so the operator may keep those rights in every namespace"
            )
        is_original_role_binding = binding.kind == "RoleBinding" and ADOPTION_LABEL not in binding.labels
        if not is_original_role_binding or not binding.namespace:
            continue
        for account in sorted(operator.accounts.adopted & accounts_named_by(binding)):
            if namespace_of(account) != binding.namespace:
                yield (
                    f"ServiceAccount {account} keeps {binding.role_kind} {binding.role_name} "
                    f"in namespace {binding.namespace}, even if that namespace is no member"
                )


def _binds_a_group_of_accounts(binding: Manifest) -> bool:
    groups = [subject["name"] for subject in subjects_of(binding) if subject["kind"] == "Group"]
    return any(group.startswith(("system:serviceaccounts", "system:authenticated")) for group in groups)


def on_webhooks(operator: Operator) -> Iterator[str]:
    for registration in webhooks.registrations_in(operator.manifests):
        title = f"{registration.kind} {registration.name}"
        if operator.choices.webhooks:
            yield f"{title} is now called only in the members. It no longer sees what is written in other namespaces"
        else:
            yield f"{title} is still called in every namespace. To limit it to the members, pass --webhooks"


def on_scope(operator: Operator, rights: dict[str, AccountRights], scope: Scope) -> Iterator[str]:
    """Says how the scope's tags and shards limit what the operator sees."""
    if scope.tagged:
        yield f"The scope tags {', '.join(scope.tagged)}, so the operator sees only the tagged objects of those kinds"
    for viewer in scope.sharded.values():
        account = viewer.service_account
        if account not in rights:
            continue
        yield (
            f"Each Pod of ServiceAccount {account} sees only its share of the members. "
            "Do not shard an operator whose work spans several namespaces"
        )
        verbs = rules.verbs_on(rights[account].cluster_wide, operator.kinds, namespaced=False)
        # A review, such as a TokenReview, is created and never stored.
        written = [name for name in verbs if verbs[name] - set(routes.READS) and "reviews." not in name]
        if written:
            yield (
                f"ServiceAccount {account} may write {', '.join(written[:_MAX_NAMED_WRITES])}. "
                "Those are in no namespace, so the proxy lets only one of the operator's Pods write them"
            )


def on_borrowed_kinds(borrowed: set[str], scope: Scope) -> Iterator[str]:
    """Says which of the other programs' kinds that the operator reads make a namespace a member on demand."""
    holding = scope.namespaces.holding
    left_out = [name for name in scope.drain_objects if name in borrowed and name not in holding]
    if holding and left_out:
        yield (
            f"The operator only reads {', '.join(left_out)}, which it does not define. A namespace that holds nothing "
            "else is no member. If the operator must act on such objects, add their kinds to namespaces.holding"
        )
    listed = [name for name in holding if name in borrowed]
    if listed:
        yield (
            f"The operator only reads {', '.join(listed)}, and yet each such object lets it into a namespace. "
            "Unless that is wanted, take those kinds out of namespaces.holding"
        )


def on_config(file: ScopeFile, scope: Scope, viewers: Collection[str], *, is_first_adoption: bool) -> Iterator[str]:
    """Says how this run affects what the config file held before."""
    before = file.before
    if before and before.namespaces.selector != scope.namespaces.selector:
        old_selector = ",".join(map(str, before.namespaces.selector)) or "none"
        yield (
            f"This run changes the scope's selector, which was {old_selector}. That changes the members for every "
            "operator in the scope. `nsgate plan -f` shows which namespaces would join and leave"
        )
    if before and scope.namespaces.holding and not before.namespaces.holding:
        yield (
            "The scope now takes members on demand. That changes the members for every operator in the scope. "
            "`nsgate plan -f` shows which namespaces would join and leave"
        )
    other_scopes = [other for other in file.config.scopes if other.name != scope.name]
    for other in other_scopes:
        for account in viewers:
            if account in other.viewers:
                yield (
                    f"ServiceAccount {account} is also a viewer of scope {other.name}. The proxy serves the operator's "
                    "Pods only while their account views exactly one scope, so take the account out of the other scope"
                )
    if is_first_adoption and file.adoptions:
        account = file.adoptions[0].accounts[0]
        yield (
            f"The scope already has an operator, which runs as {account}. These manifests are adopted as a further "
            "operator, with none of the first operator's flags. If they are that operator under a new name, give its "
            f"flags again, and remove the old entry with --undo --account {account}"
        )
