"""`nsgate status` and `nsgate explain`, which show what an install is doing and change nothing.

This module holds their flags, and turns their answers into text. The work is in `admin.status` and `admin.explain`.
"""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from nsgate.cli.connection import with_nsgate
from nsgate.cli.flags import Format, Kubeconfig, Output, SystemNamespace
from nsgate.cli.printing import show, table
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json
from nsgate.core.model import install

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed

_MAX_ROWS = 50  # in a table of namespaces
_MAX_NAMES = 5  # in one cell
_SCOPES_LEGEND = (
    "Namespaces: MEMBERS have opted in. DRAINING ones are leaving, and wait for the operator to finish.\n"
    "Objects: TAGGED ones carry the scope's label. PENDING ones are about to get or lose that label."
)


def status(
    kubeconfig: Kubeconfig = None, namespace: SystemNamespace = install.DEFAULT_NAMESPACE, output: Output = Format.text
) -> None:
    """Show each scope, and check the install for problems.

    Each problem comes with its fix. Exits with 1 if there is a problem. Some checks need a cluster admin's rights.
    """
    from nsgate.admin.status.report import status_report

    report = with_nsgate(kubeconfig, namespace, status_report)
    print(json.dumps(report, indent=2) if output == Format.json else _as_text(report))
    raise Exit(1 if report["problems"] else 0)


def _as_text(report: Json) -> str:
    paragraphs = []
    if report["scopes"]:
        paragraphs.append(f"{table(report['scopes'])}\n{_SCOPES_LEGEND}")

    replicas = [{**row, "namespaces": _count_and_first(row["namespaces"])} for row in report["replicas"]]
    tables = {
        "Namespaces that are leaving, and are served until the operator is done:": _short_table(report["draining"]),
        "Namespaces that are being deleted, and what holds them up:": _short_table(report["terminating"]),
        "Operators that read through nsgate's proxy (viewers):": table(report["viewers"]),
        "Replicas that each serve a share of the namespaces:": table(replicas),
        "Namespaces that are moving to another replica:": _short_table(report["moves"]),
        "Remote clusters:": table(report["clusters"]),
    }
    paragraphs += [f"{title}\n{text}" for title, text in tables.items() if text]

    if report["certificateExpires"]:
        date = report["certificateExpires"].partition("T")[0]
        paragraphs.append(f"The certificate expires on {date}.")
    for warning in report["warnings"]:
        paragraphs.append(f"Warning: {printable(warning)}")
    for finding in report["problems"]:
        paragraphs.append(f"Problem: {printable(finding['problem'])}\n    Fix: {finding['fix']}")
    if not report["problems"]:
        paragraphs.append("No problems found.")
    return "\n\n".join(paragraphs)


def _count_and_first(names: list[str]) -> str:
    """Shortens a list to a cell such as "7: a, b, c, d, e, ..."."""
    if not names:
        return "0"
    more = ", ..." if len(names) > _MAX_NAMES else ""
    return f"{len(names)}: {', '.join(names[:_MAX_NAMES])}{more}"


def _short_table(rows: list[Json]) -> str:
    text = table(rows[:_MAX_ROWS])
    if len(rows) > _MAX_ROWS:
        text += f"\n... and {len(rows) - _MAX_ROWS} more, which -o json lists"
    return text


def explain(
    name: Annotated[str, Argument(metavar="NAMESPACE", help="The namespace to ask about.")],
    target: Annotated[
        str | None, Argument(metavar="[KIND/NAME]", help="An object in that namespace, such as configmap/settings.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Say why operators serve a namespace or an object, or do not.

    Prints one row for each reason. Works for a cluster admin, and with less detail for the namespace's own admin.
    """
    from nsgate.admin.explain.for_admin import explain_to_admin
    from nsgate.admin.explain.for_tenant import explain_to_tenant
    from nsgate.admin.reading.snapshot import Snapshot
    from nsgate.core.kube.errors import Forbidden

    async def read(installed: "Installed") -> list[Json]:
        try:
            snapshot = await Snapshot.take(installed)
        except Forbidden:
            return await explain_to_tenant(installed, name, target)
        return await explain_to_admin(snapshot, name, target)

    rows = with_nsgate(kubeconfig, namespace, read)
    if output == Format.text:
        rows = [{**row, "why": reason} for row in rows for reason in row["why"]]
    show(rows, output, "The config has no scopes.")
