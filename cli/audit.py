"""`nsgate audit`, which shows how far each ServiceAccount reaches. The work is in `admin.audit`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from nsgate.cli.connection import with_cluster
from nsgate.cli.flags import Kubeconfig, SystemNamespace
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.model import install
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.admin.audit.from_cluster import Progress
    from nsgate.admin.audit.results import Audit


class AuditFormat(StrEnum):
    text = "text"
    json = "json"
    html = "html"


def audit(
    file: Annotated[
        list[str] | None,
        Option(
            "--file",
            "-f",
            metavar="MANIFESTS",
            help='Audit this file, this directory or "-" for stdin, in place of the cluster. May be repeated.',
        ),
    ] = None,
    operator_namespace: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="With -f: the namespace for manifests that name none. Default: the one that the bindings name.",
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Annotated[
        AuditFormat, Option("--output", "-o", help="Print text, JSON, or a web page in one file.")
    ] = AuditFormat.text,
) -> None:
    """Show which operators have more rights than their work needs.

    Names each ServiceAccount that can read every Secret or can give itself more rights, and the command that confines
    it. Needs no install of nsgate, writes nothing, and reads no Secret.

    Exits with 1 if it finds such an account. Otherwise it exits with 3 if some rights or workloads could not be read.
    """
    from nsgate.admin.audit import page, report

    if file:
        result = _audit_manifests(file, namespace, operator_namespace)
    elif operator_namespace is not None:
        raise Problem("--operator-namespace is for manifests; name them with -f, or leave the flag out")
    else:
        result = _audit_cluster(kubeconfig, namespace)
    renderers = {AuditFormat.text: report.as_text, AuditFormat.json: report.as_json, AuditFormat.html: page.as_html}
    text = renderers[output](result)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    raise Exit(result.exit_code)


def _audit_manifests(paths: list[str], system_ns: str, operator_namespace: str | None) -> "Audit":
    from nsgate.admin.audit.accounts import accounts_in
    from nsgate.admin.audit.from_manifests import inventory_of_manifests
    from nsgate.admin.audit.judge import judge

    if operator_namespace is not None:
        check_namespace(operator_namespace, "--operator-namespace")
    inventory = inventory_of_manifests(paths, check_namespace(system_ns), operator_namespace)
    return judge(inventory, accounts_in(inventory))


def _audit_cluster(kubeconfig: str | None, system_ns: str) -> "Audit":
    from nsgate.admin.audit.from_cluster import inventory_of_cluster
    from nsgate.admin.audit.judge import judge

    check_namespace(system_ns)
    with _progress_bar() as progress:
        inventory, accounts = with_cluster(kubeconfig, lambda api: inventory_of_cluster(api, system_ns, progress))
    return judge(inventory, accounts)


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
    """Shows a progress bar on stderr if that is a terminal, and erases the bar at the end."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    is_hidden = not sys.stderr.isatty()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, disable=is_hidden) as bar:
        task = bar.add_task("Reading the cluster", total=None)

        def update(resource: str, done: int, total: int) -> None:
            bar.update(task, description=f"Reading {printable(resource)}", completed=done, total=total)

        yield update
