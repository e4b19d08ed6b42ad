"""The commands that change an install, with the rights of whoever runs them."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from nsgate.admin.kubeconfig import POD_TOKEN, operator_kubeconfig
from nsgate.cli.flags import Kubeconfig, SystemNamespace
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.model import install
from nsgate.core.model.configfile import read_config
from nsgate.core.runtime.options import check_namespace, parse_address

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed
    from nsgate.admin.removal.steps import Step

T = TypeVar("T")
DryRun = Annotated[bool, Option("--dry-run", help="Show the steps and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]


def on_cluster(kubeconfig: str | None, system_ns: str, work: Callable[["Installed"], Awaitable[T]]) -> T:
    from nsgate.admin.reading.installed import Installed
    from nsgate.core.kube.client.connect import connect

    async def run() -> T:
        async with connect("nsgate-cli", kubeconfig, check_namespace(system_ns)) as (api, _):
            return await work(Installed(api, system_ns))

    return asyncio.run(run())


def kubeconfig(
    scope: Annotated[str, Option(help="The scope that the operator is to see.")],
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    server: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where the operator reaches the proxy. Default: its Service.")
    ] = None,
    token_file: Annotated[str, Option(metavar="PATH", help="The operator's own token.")] = POD_TOKEN,
    ca_file: Annotated[
        str | None, Option(metavar="PATH", help="Refer to a CA file in the operator's pod instead of embedding it.")
    ] = None,
) -> None:
    """Print a kubeconfig that points an operator's pod at the proxy."""
    if server:
        parse_address(server, "--server")
    work = partial(operator_kubeconfig, scope_name=scope, server=server, token_file=token_file, ca_file=ca_file)
    sys.stdout.write(dump_yaml(on_cluster(kubeconfig, namespace, work)))


def release(
    scope: str,
    name: Annotated[str, Argument(metavar="NAMESPACE")],
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long to wait for the keeper, and for Pods past their grace period.")
    ] = 30,
    operator_stopped: Annotated[
        bool, Option("--operator-stopped", help="You have stopped the operator where it runs in no viewer's Pod.")
    ] = False,
) -> None:
    """End a namespace's drain now. If it holds the operator's objects, replace the operator's Pods."""
    from nsgate.admin.prune import plan_strays
    from nsgate.admin.reading.snapshot import Snapshot
    from nsgate.admin.release import Release

    def say(line: str) -> None:
        print(printable(line), flush=True)

    async def run(installed: "Installed") -> list[str]:
        config = await installed.config()
        waited_for = await Release(installed, config.scope(scope), name, timeout, say).run(operator_stopped)
        print(f"Released {name} from scope {scope}.")
        await _run_steps(await plan_strays(await Snapshot.take(installed), name))
        return [line for line in waited_for if "metacontroller.io/" not in line]

    left = on_cluster(kubeconfig, namespace, run)
    if left:
        print("These are now yours to clean up:")
        for line in left:
            print(f"  {printable(line.removesuffix(': deletion'))}")


def prune(
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove the tags, grants and roles that the config no longer has."""
    from nsgate.admin.prune import plan_prune

    _plan_and_run(kubeconfig, namespace, plan_prune, dry_run, yes)


def uninstall(
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    file: Annotated[
        list[str] | None,
        Option("--file", "-f", metavar="FILE", help="The config, for its tags, if nsgate's ConfigMaps are gone."),
    ] = None,
    leave_manifests: Annotated[
        bool, Option("--leave-manifests", help="Stop nsgate and remove what it made. Helm or GitOps removes the rest.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove nsgate, its tags and its grants, in a safe order."""
    from nsgate.admin.uninstall import plan_uninstall

    config = read_config(*file) if file else None
    _plan_and_run(
        kubeconfig, namespace, partial(plan_uninstall, config=config, whole=not leave_manifests), dry_run, yes
    )


def _plan_and_run(
    kubeconfig: str | None,
    system_ns: str,
    plan: Callable[["Installed"], Awaitable[list["Step"]]],
    dry_run: bool,
    yes: bool,
) -> None:
    from nsgate.admin.removal.steps import refuse_unshown

    async def run(installed: "Installed") -> None:
        steps = await plan(installed)
        print(f"On {installed.place}:" if steps else "Nothing to do.")
        for step in steps:
            print(f"  {step.title}" + (f"\n    warning: {step.warning}" if step.warning else ""))
        if dry_run or not steps:
            return
        if not yes:
            if not sys.stdin.isatty():
                raise Problem("nothing was changed: there is no terminal to ask on; pass --yes")
            interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's would wait for an answer
            typer.confirm("Go ahead?", abort=True)
            signal.signal(signal.SIGINT, interrupt)
            shown, steps = steps, await plan(installed)
            refuse_unshown(shown, steps)
        await _run_steps(steps)

    on_cluster(kubeconfig, system_ns, run)


async def _run_steps(steps: list["Step"]) -> None:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    for number, step in enumerate(steps, 1):
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, transient=True, disable=not sys.stdout.isatty()) as progress:
            try:
                await step.run(partial(progress.advance, progress.add_task(step.title, total=step.size)))
            except Problem as error:
                raise Problem(f"could not {step.title}: {error}\nMend that, and run the command again.") from None
        print(f"[{number}/{len(steps)}] done: {step.title}", flush=True)


COMMANDS: list[Any] = [kubeconfig, release, prune, uninstall]
