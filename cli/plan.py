"""`nsgate plan`, which shows what a change would do before it is made. The work is in `admin.plan`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from nsgate.cli.connection import with_nsgate
from nsgate.cli.flags import Format, Kubeconfig, Lists, Output, SystemNamespace, read_lists
from nsgate.cli.printing import show, table, warn
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import label_key, parse_labels
from nsgate.core.model import install
from nsgate.core.model.configfile import read_config

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed


def plan(
    file: Annotated[
        list[str] | None,
        Option(
            "--file",
            "-f",
            metavar="FILE",
            help='The config to try: a file, a directory, or "-". May be repeated. Default: the installed config.',
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(
            metavar="NAMESPACE:K=V",
            help="Suppose that a namespace had this label. NAMESPACE:K- removes the label. May be repeated.",
        ),
    ] = None,
    lists: Lists = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Show what a new config, label or namespace list would do.

    Lists the namespaces that would join or leave, and the objects and rights that would follow. Also names the
    namespaces that hold an operator's objects and would not be served. Changes nothing.
    """
    from nsgate.admin.plan import summary
    from nsgate.admin.plan.actions import plan_actions, take_snapshots

    config = read_config(*file) if file else None
    label_changes = _read_label_changes(label or [])

    async def read(installed: "Installed") -> list[Json]:
        current, supposed = await take_snapshots(installed, config)
        supposed = supposed.with_lists(read_lists(lists, supposed.config.live_lists))
        return await plan_actions(current, supposed.with_labels(label_changes))

    rows = with_nsgate(kubeconfig, namespace, read)
    show(summary.without_implied_moves(rows), output, "Nothing would change.")
    if rows and output == Format.text:
        print(f"\n{table(summary.totals(rows))}")
        for warning in summary.unserved_warnings(rows):
            warn(warning)
    if config:
        for warning in config.warnings():
            warn(warning)


def _read_label_changes(flags: list[str]) -> dict[str, dict[str, str | None]]:
    """Returns the label changes of the `--label` flags by namespace. A value of None removes the label."""
    changes: dict[str, dict[str, str | None]] = {}
    for flag in flags:
        namespace, _, change = flag.partition(":")
        try:
            parsed = _parse_change(change)
        except ValueError as error:
            raise Problem(f"--label {quote(flag)}: {error}") from None
        changes.setdefault(namespace, {}).update(parsed)
    return changes


def _parse_change(change: str) -> dict[str, str | None]:
    """Parses "key=value,..." or "key-", as `kubectl label` writes a change."""
    if change.endswith("-") and "=" not in change:
        return {label_key(change[:-1]): None}
    labels = parse_labels(change)
    if not labels:
        raise ValueError("write NAMESPACE:key=value, or NAMESPACE:key-")
    return dict(labels)
