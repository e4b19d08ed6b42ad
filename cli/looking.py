"""The commands that show what a cluster's scopes are doing, and move namespaces in and out."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nsgate.cli.admin import on_cluster
from nsgate.cli.flags import Format, Home, Kubeconfig, Output
from nsgate.cli.tables import show, table
from nsgate.core import install
from nsgate.core.config import Config
from nsgate.core.configfile import read_config
from nsgate.core.documents import Json
from nsgate.core.errors import Problem, quote
from nsgate.core.logs import printable
from nsgate.core.selector import label_key, parse_labels

if TYPE_CHECKING:
    from nsgate.deploy.installed import Installed

Namespaces = Annotated[list[str], Argument(metavar="NAMESPACE...")]
Wait = Annotated[bool, Option("--wait", help="Return only once tags and grants have followed.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For --wait.")]


def status(
    kubeconfig: Kubeconfig = None, namespace: Home = install.DEFAULT_NAMESPACE, output: Output = Format.text
) -> None:
    """Show each scope, and diagnose the install. Exits with 1 on any problem."""
    from nsgate.deploy.reports import status_report
    from nsgate.deploy.survey import Survey

    async def read(installed: "Installed") -> Json:
        return await status_report(await Survey.take(installed))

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
    namespace: Home = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Say why a namespace or an object is served, or is not."""
    from nsgate.deploy import reports
    from nsgate.deploy.survey import Survey

    async def read(installed: "Installed") -> list[Json]:
        return await reports.explain(await Survey.take(installed), name, target)

    show(on_cluster(kubeconfig, namespace, read), output, "The config has no scopes.")


def plan(
    file: Annotated[
        str | None, Option("--file", "-f", metavar="FILE", help="A new config. Default: the installed one.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAMESPACE:K=V", help="Suppose a label; K- removes one. May be repeated.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: Home = install.DEFAULT_NAMESPACE,
    output: Output = Format.text,
) -> None:
    """Show what a new config or label would tag, untag, grant, revoke and strand."""
    from nsgate.deploy.optin import relabelled
    from nsgate.deploy.plan import plan
    from nsgate.deploy.survey import Survey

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
        now = await Survey.take(installed, Config(version=1, scopes=()) if fresh else None)
        return await plan(now, relabelled(await Survey.take(installed, config or now.config), changes))

    show(on_cluster(kubeconfig, namespace, read), output, "Nothing would change.")


def enable(
    scope: str,
    names: Namespaces,
    wait: Wait = False,
    timeout: Timeout = 300,
    kubeconfig: Kubeconfig = None,
    namespace: Home = install.DEFAULT_NAMESPACE,
) -> None:
    """Opt namespaces in, by their labels or the live list."""
    on_cluster(kubeconfig, namespace, partial(_move, scope, names, True, timeout if wait else None))


def disable(
    scope: str,
    names: Namespaces,
    wait: Wait = False,
    timeout: Timeout = 300,
    kubeconfig: Kubeconfig = None,
    namespace: Home = install.DEFAULT_NAMESPACE,
) -> None:
    """Opt namespaces out, by their labels or the live list."""
    on_cluster(kubeconfig, namespace, partial(_move, scope, names, False, timeout if wait else None))


async def _move(scope: str, names: list[str], join: bool, seconds: float | None, installed: "Installed") -> None:
    from nsgate.deploy.optin import move, settle
    from nsgate.deploy.survey import Survey

    def say(line: str) -> None:
        print(printable(line), flush=True)

    survey = await Survey.take(installed)
    await move(survey, survey.config.scope(scope), names, join, say)
    if seconds is not None:
        await settle(installed, scope, names, seconds, say)


COMMANDS: list[Any] = [status, explain, plan, enable, disable]
