"""The commands that show what a cluster's scopes are doing, and move namespaces in and out."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nsgate.cli.flags import Format, Kubeconfig, Output, SystemNamespace
from nsgate.cli.tables import show, table
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import label_key, parse_labels
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import read_config

if TYPE_CHECKING:
    from nsgate.admin.installed import Installed

Namespaces = Annotated[list[str], Argument(metavar="NAMESPACE...")]
Wait = Annotated[bool, Option("--wait", help="Return only once tags and grants have followed.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For --wait.")]


def status(
    kubeconfig: Kubeconfig = None, namespace: SystemNamespace = install.DEFAULT_NAMESPACE, output: Output = Format.text
) -> None:
    """Show each scope, and diagnose the install. Exits with 1 on any problem."""
    from nsgate.admin.snapshot import Snapshot
    from nsgate.admin.status import status_report

    async def read(installed: "Installed") -> Json:
        return await status_report(await Snapshot.take(installed))

    report = on_cluster(kubeconfig, namespace, read)
    if output == Format.json:
        print(json.dumps(report, indent=2))
    else:
        parts = [table(report[key]) for key in ("scopes", "draining", "clusters")]
        parts.append(
            report["certificateExpires"] and f"The certificate expires on {report['certificateExpires'][:10]}."
        )
        parts += [f"Problem: {printable(each['problem'])}\n    Fix: {each['fix']}" for each in report["problems"]]
        print("\n\n".join(filter(None, [*parts, "" if report["problems"] else "No problems found."])))
    raise Exit(1 if report["problems"] else 0)


def explain(
    name: Annotated[str, Argument(metavar="NAMESPACE")],
    target: Annotated[str | None, Argument(metavar="[KIND/NAME]")] = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Say why a namespace or an object is served, or is not."""
    from nsgate.admin import status as reports
    from nsgate.admin.snapshot import Snapshot

    async def read(installed: "Installed") -> list[Json]:
        return await reports.explain(await Snapshot.take(installed), name, target)

    show(on_cluster(kubeconfig, namespace, read), output, "The config has no scopes.")


def plan(
    file: Annotated[
        str | None, Option("--file", "-f", metavar="FILE", help="A new config. Default: the installed one.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAMESPACE:K=V", help="Suppose a label; K- removes one. May be repeated.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Show what a new config or label would tag, untag, grant, revoke and strand."""
    from nsgate.admin.enable import relabelled
    from nsgate.admin.plan import plan
    from nsgate.admin.snapshot import Snapshot

    config = read_config(file) if file else None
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
        return await plan(now, relabelled(await Snapshot.take(installed, config or now.config), changes))

    show(on_cluster(kubeconfig, namespace, read), output, "Nothing would change.")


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
    from nsgate.admin.snapshot import Snapshot

    def say(line: str) -> None:
        print(printable(line), flush=True)

    snapshot = await Snapshot.take(installed)
    await move(snapshot, snapshot.config.scope(scope), names, join, say)
    if seconds is not None:
        await settle(installed, scope, names, seconds, say)


COMMANDS: list[Any] = [status, explain, plan, enable, disable]
