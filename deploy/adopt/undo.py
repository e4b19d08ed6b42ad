"""`nsgate adopt --undo`: takes an adoption out of the config, and says what is left to do in the cluster."""

from collections.abc import Collection
from pathlib import Path

from nsgate.core.base.errors import Problem, quote
from nsgate.core.model.adoptions import ADOPTION_LABEL, Adoption
from nsgate.deploy.adopt import originals
from nsgate.deploy.adopt.configure.scope_file import ScopeFile
from nsgate.deploy.adopt.report import output
from nsgate.deploy.adopt.report.text import wrapped


def undo_adoption(config_out: Path, scope: str, accounts: Collection[str]) -> list[str]:
    """Changes the config, and returns the lines to print. `accounts` choose among a scope's several operators."""
    file = ScopeFile(config_out, scope)
    if not file.adoptions:
        raise Problem(f"--undo: {config_out} records no adoption in a scope {quote(scope)}")
    adoption = _chosen_adoption(file, accounts)
    is_scope_gone = file.remove(adoption)
    file.save()
    output.remove_reports(config_out, adoption.name)

    removed = f"Scope {scope}" if is_scope_gone else f"The operator that runs as {', '.join(adoption.accounts)}"
    restore = "Apply the operator's original manifests again, and wait for its new Pods."
    saved = originals.file_of(config_out, adoption.name)
    if saved.exists():
        restore += f" If the operator has not been upgraded since its adoption, you can apply {saved}."
    check = (
        "Run `nsgate status`. If another adopted operator shares a ClusterRole with this one, status may say that "
        "the other operator has cluster-wide rights again. Then adopt that operator again, and apply the result."
    )
    return [
        *wrapped(f"{removed} is no longer in {config_out}. Now change the cluster, in this order:"),
        *wrapped(restore, "  1. "),
        *wrapped("Apply nsgate's manifests with the changed config, and run `nsgate prune`.", "  2. "),
        "  3. kubectl delete clusterrolebindings,clusterroles,rolebindings,roles,netpol \\",
        f"       -A -l {ADOPTION_LABEL}={adoption.name}",
        *wrapped(check, "  4. "),
    ]


def _chosen_adoption(file: ScopeFile, accounts: Collection[str]) -> Adoption:
    if len(file.adoptions) == 1 and not accounts:
        return file.adoptions[0]
    adoption = file.adoption_of(accounts)
    if not adoption:
        examples = " or ".join(candidate.accounts[0] for candidate in file.adoptions)
        raise Problem(f"--undo: name the operator by one of its accounts, with --account {examples}")
    return adoption
