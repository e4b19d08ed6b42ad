"""The commands that show what a cluster's scopes are doing, and move namespaces in and out."""

import json
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nsgate.cli.flags import Format, Kubeconfig, Lists, Output, SystemNamespace, read_list
from nsgate.cli.tables import show, table, warn
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import label_key, parse_labels
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import read_config

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed

Namespaces = Annotated[list[str], Argument(metavar="NAMESPACE...")]
Wait = Annotated[bool, Option("--wait", help="Return only once tags and grants have followed.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For --wait.")]
_MAX_ROWS = 50


def status(
    kubeconfig: Kubeconfig = None, namespace: SystemNamespace = install.DEFAULT_NAMESPACE, output: Output = Format.text
) -> None:
    """Show each scope, and diagnose the install. Exits with 1 on any problem."""
    from nsgate.admin.reading.snapshot import Snapshot
    from nsgate.admin.status.report import status_report

    async def read(installed: "Installed") -> Json:
        return await status_report(await Snapshot.take(installed))

    report = on_cluster(kubeconfig, namespace, read)
    if output == Format.json:
        print(json.dumps(report, indent=2))
    else:
        parts = [table(report["scopes"]), *(_first(report[key]) for key in ("draining", "terminating"))]
        replicas = [{**row, "namespaces": _counted(row["namespaces"])} for row in report["replicas"]]
        parts += [table(report["viewers"]), table(replicas), _first(report["moves"]), table(report["clusters"])]
        parts.append(
            report["certificateExpires"] and f"The certificate expires on {report['certificateExpires'][:10]}."
        )
        parts += [f"Warning: {printable(each)}" for each in report["warnings"]]
        parts += [f"Problem: {printable(each['problem'])}\n    Fix: {each['fix']}" for each in report["problems"]]
        print("\n\n".join(filter(None, [*parts, "" if report["problems"] else "No problems found."])))
    raise Exit(1 if report["problems"] else 0)


def _counted(names: list[str]) -> str:
    return f"{len(names)}: {', '.join(names[:5])}{', ...' if names[5:] else ''}" if names else "0"


def _first(rows: list[Json]) -> str:
    more = f"\n... and {len(rows) - _MAX_ROWS} more, which -o json lists" if rows[_MAX_ROWS:] else ""
    return table(rows[:_MAX_ROWS]) + more


def explain(
    name: Annotated[str, Argument(metavar="NAMESPACE")],
    target: Annotated[str | None, Argument(metavar="[KIND/NAME]")] = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Say why a namespace or an object is served, or is not."""
    from nsgate.admin.explain.for_tenant import explain_to_tenant
    from nsgate.admin.reading.snapshot import Snapshot
    from nsgate.admin.status import report as reports
    from nsgate.core.kube.errors import Forbidden

    async def read(installed: "Installed") -> list[Json]:
        try:
            snapshot = await Snapshot.take(installed)
        except Forbidden:
            return await explain_to_tenant(installed, name, target)
        return await reports.explain(snapshot, name, target)

    show(on_cluster(kubeconfig, namespace, read), output, "The config has no scopes.")


def plan(
    file: Annotated[
        list[str] | None, Option("--file", "-f", metavar="FILE", help="A new config. Default: the installed one.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAMESPACE:K=V", help="Suppose a label; K- removes one. May be repeated.")
    ] = None,
    lists: Lists = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Show what a new config, list or label would move, tag, grant, revoke, strand and cut off."""
    from nsgate.admin.enable import relabelled
    from nsgate.admin.plan import plan, shown, totals, unserved
    from nsgate.admin.reading.snapshot import Snapshot

    config = read_config(*file) if file else None
    changes: dict[str, dict[str, str | None]] = {}
    for given in label or ():
        name, _, change = given.partition(":")
        try:
            removal = change.endswith("-") and "=" not in change
            if not (parsed := {label_key(change[:-1]): None} if removal else parse_labels(change)):
                raise ValueError("write NAMESPACE:key=value, or NAMESPACE:key-")
        except ValueError as error:
            raise Problem(f"--label {quote(given)}: {error}") from None
        changes.setdefault(name, {}).update(parsed)

    async def read(installed: "Installed") -> list[Json]:
        # With a file and no install yet, everything is new.
        fresh = config is not None and await installed.data(install.CONFIG_MAP) is None
        now = await Snapshot.take(installed, Config(version=1, scopes=()) if fresh else None)
        then = (await Snapshot.take(installed, config or now.written.config)).written
        then = await then.with_holders_found()
        supposed = dict(read_list(each, then.config.live_lists) for each in lists or ())
        return await plan(now, relabelled(replace(then, lists={**then.lists, **supposed}), changes))

    show(shown(rows := on_cluster(kubeconfig, namespace, read)), output, "Nothing would change.")
    if rows and output == Format.text:
        print(f"\n{table(totals(rows))}")
        for warning in unserved(rows):
            warn(warning)
    for warning in config.warnings() if config else ():
        warn(warning)


def confirm(
    scope: str,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait for the keeper.")] = 30,
) -> None:
    """Let through the edit that a scope's brake holds."""

    async def run(installed: "Installed") -> None:
        (await installed.config()).scope(scope)
        if not ((change := (await installed.status()).change(scope)) and change.held):
            raise Problem(f"scope {quote(scope)} has no edit that a brake holds")
        await installed.confirm(scope, change.held, timeout)
        print(f"Confirmed. In scope {scope}, {change}.")

    on_cluster(kubeconfig, namespace, run)


def enable(
    scope: str,
    names: Namespaces,
    wait: Wait = False,
    timeout: Timeout = 300,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Opt namespaces in, by their labels or the live list."""
    on_cluster(kubeconfig, namespace, partial(_move, scope, names, True, timeout if wait else None))


def disable(
    scope: str,
    names: Namespaces,
    wait: Wait = False,
    timeout: Timeout = 300,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Opt namespaces out, by their labels or the live list."""
    on_cluster(kubeconfig, namespace, partial(_move, scope, names, False, timeout if wait else None))


async def _move(scope: str, names: list[str], join: bool, seconds: float | None, installed: "Installed") -> None:
    from nsgate.admin.enable import move, settle
    from nsgate.admin.reading.snapshot import Snapshot

    def say(line: str) -> None:
        print(printable(line), flush=True)

    snapshot = await Snapshot.take(installed)
    await move(snapshot, snapshot.config.scope(scope), names, join, say)
    if seconds is not None:
        await settle(installed, scope, names, seconds, say)


COMMANDS: list[Any] = [status, explain, plan, confirm, enable, disable]
