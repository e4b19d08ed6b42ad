"""The command that shows how far each ServiceAccount reaches."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from nsgate.cli.flags import Kubeconfig, SystemNamespace
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.model import install
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.admin.audit.from_cluster import Progress


class AuditFormat(StrEnum):
    text = "text"
    json = "json"
    html = "html"


def audit(
    file: Annotated[
        list[str] | None,
        Option("--file", "-f", metavar="MANIFESTS", help='Files, directories or "-", in place of the cluster.'),
    ] = None,
    operator_namespace: Annotated[
        str | None, Option(metavar="NAME", help="With -f, of objects that name none. Default: as their bindings say.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Annotated[AuditFormat, Option("--output", "-o")] = AuditFormat.text,
) -> None:
    """Show which accounts read all Secrets or have a route out, and how to end that. Needs no install.

    Exits with 1 if it finds one. Otherwise it exits with 3 if some rights or workloads could not be read.
    """
    from nsgate.admin.audit import page, report
    from nsgate.admin.audit.accounts import accounts_in
    from nsgate.admin.audit.judge import judge

    if file:
        from nsgate.admin.audit.from_manifests import inventory_of_manifests

        if operator_namespace is not None:
            check_namespace(operator_namespace, "--operator-namespace")
        inventory = inventory_of_manifests(file, check_namespace(namespace), operator_namespace)
        accounts = accounts_in(inventory)
    elif operator_namespace is not None:
        raise Problem("--operator-namespace is for manifests; name them with -f, or leave the flag out")
    else:
        from nsgate.admin.audit.from_cluster import inventory_of_cluster

        with _progress_bar() as progress:
            inventory, accounts = on_cluster(kubeconfig, namespace, partial(inventory_of_cluster, progress=progress))
    found = judge(inventory, accounts)
    render = {AuditFormat.text: report.as_text, AuditFormat.json: report.as_json, AuditFormat.html: page.as_html}
    sys.stdout.buffer.write(render[output](found).encode(errors="backslashreplace"))
    raise Exit(found.exit_code)


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
    """Shows on stderr if that is a terminal, and leaves nothing there."""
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
        yield lambda what, done, total: bar.update(
            task, description=f"Reading {printable(what)}", completed=done, total=total
        )


COMMANDS: list[Any] = [audit]
