"""Turns an inventory and its accounts into the finished Audit, with no I/O.

Kubernetes' own accounts, nsgate's, and those that no workload uses are listed apart. They do not affect the exit code.
"""

from collections.abc import Iterator

from nsgate.admin.audit.accounts import Account
from nsgate.admin.audit.adoption import members_of_scopes, privileged_members
from nsgate.admin.audit.fixes import add_fixes
from nsgate.admin.audit.inventory import Gap, Inventory
from nsgate.admin.audit.results import AccountResult, Audit, Unread, Verdict
from nsgate.admin.audit.verdicts import Case, Judge
from nsgate.deploy.adopt.identify.accounts import namespace_of
from nsgate.deploy.adopt.identify.roles import HARMLESS_ROLES
from nsgate.deploy.adopt.manifest import Manifest

_BOOTSTRAPPED = "kubernetes.io/bootstrapping"  # the API server's label on the bindings that it makes
_RESERVED_PREFIXES = ("system:", "kubeadm:")


def judge(inventory: Inventory, accounts: list[Account]) -> Audit:
    members = members_of_scopes(inventory)
    account_judge = Judge(inventory, members)
    audited: list[Case] = []
    of_kubernetes, of_nsgate, unused = [], [], []
    for account in accounts:
        case = account_judge.case_of(account)
        if not (account.is_in_use or case.result.is_exposed):
            continue
        if _belongs_to_kubernetes(account, inventory):
            of_kubernetes.append(case.result)
        elif account.is_nsgates(inventory.system_ns) and not case.result.reads_all_secrets:
            of_nsgate.append(case.result)
        elif not account.is_in_use:
            unused.append(case.result)
        else:
            audited.append(case)
    add_fixes(audited, inventory)

    gaps = set(inventory.gaps)
    if inventory.is_offline:
        gaps.update(_missing_from_manifests(audited, unused))
    return Audit(
        source=inventory.source,
        offline=inventory.is_offline,
        namespaces=inventory.namespace_count,
        complete=not any(gap.hides_rights for gap in gaps),
        accounts=sorted((case.result for case in audited), key=_worst_first),
        kubernetes=of_kubernetes,
        nsgate=of_nsgate,
        unused=unused,
        privileged_members=privileged_members(inventory, members),
        unread=[Unread(gap.what, gap.reason, gap.effect) for gap in sorted(gaps)],
    )


def _worst_first(result: AccountResult) -> tuple[int, bool, int, int, str]:
    """The sort key. Of two accounts with equal rights, the one with work in fewer namespaces comes first."""
    rank = list(Verdict).index(result.verdict)
    return rank, not result.reads_all_secrets, -len(result.routes), len(result.namespaces_in_use), result.account


def _belongs_to_kubernetes(account: Account, inventory: Inventory) -> bool:
    """Whether the account is in kube-system and has its cluster-wide rights only from Kubernetes' own bindings.

    The namespace is not enough, as operators run there too. Manifests never count, as they can claim any label.
    """
    if inventory.is_offline or namespace_of(account.name) != "kube-system":
        return False
    bindings = [role.binding for role in account.own_cluster_wide_roles if role.name not in HARMLESS_ROLES]
    return bool(bindings) and all(map(_is_made_by_kubernetes, bindings))


def _is_made_by_kubernetes(binding: Manifest) -> bool:
    return _BOOTSTRAPPED in binding.labels or binding.name.startswith(_RESERVED_PREFIXES)


def _missing_from_manifests(audited: list[Case], unused: list[AccountResult]) -> Iterator[Gap]:
    """Yields the workloads and roles that the manifests lack, and that the cluster may well have."""
    for result in unused:
        effect = "The account is exposed, and counts once a workload uses it."
        yield Gap(
            f"the workloads of {result.account}",
            "no workload in the input uses that account",
            effect,
            hides_rights=True,
        )
    for case in audited:
        for role in case.account.roles:
            if role.is_unread:
                effect = "Its accounts may have more rights than are shown."
                yield Gap(f"{role.kind} {role.name}", "its rules are not in the input", effect, hides_rights=True)
