"""`nsgate prune` and `nsgate uninstall`, which remove things with the rights of whoever runs them.

Both show their steps and ask before they act. `admin.prune` and `admin.uninstall` plan the steps.
"""

import signal
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from nsgate.cli.connection import with_nsgate
from nsgate.cli.flags import Kubeconfig, SystemNamespace
from nsgate.core.base.errors import Problem
from nsgate.core.model import install
from nsgate.core.model.configfile import read_config

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed
    from nsgate.admin.removal.steps import Step

Planner = Callable[["Installed"], Awaitable[list["Step"]]]
DryRun = Annotated[bool, Option("--dry-run", help="Show the steps, and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Take the steps without asking first.")]


def prune(
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove what an earlier config has left in the cluster.

    When a scope or a resource leaves the config, nsgate keeps its labels, RoleBindings and processes, so that a
    mistake in the file takes nothing away. This command lists them, asks, and removes them.
    """
    from nsgate.admin.prune import plan_prune

    with_nsgate(kubeconfig, namespace, partial(_show_ask_and_run, plan=plan_prune, dry_run=dry_run, yes=yes))


def uninstall(
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    file: Annotated[
        list[str] | None,
        Option(
            "--file",
            "-f",
            metavar="FILE",
            help="The config, which tells what to remove if nsgate's ConfigMaps are gone already. May be repeated.",
        ),
    ] = None,
    leave_manifests: Annotated[
        bool,
        Option(
            "--leave-manifests",
            help="Stop nsgate and remove what it has created, and leave its other manifests to Helm or GitOps.",
        ),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove nsgate, with the labels and RoleBindings that it has made.

    Lists the steps and asks first. If the command is interrupted, run it again.
    """
    from nsgate.admin.uninstall import plan_uninstall

    config = read_config(*file) if file else None
    plan = partial(plan_uninstall, config=config, leave_manifests=leave_manifests)
    with_nsgate(kubeconfig, namespace, partial(_show_ask_and_run, plan=plan, dry_run=dry_run, yes=yes))


async def _show_ask_and_run(installed: "Installed", plan: Planner, dry_run: bool, yes: bool) -> None:
    from nsgate.admin.removal.steps import refuse_unshown

    steps = await plan(installed)
    if not steps:
        print("Nothing to do.")
        return
    print(f"On {installed.cluster_title}:")
    for step in steps:
        print(f"  {step.title}")
        if step.warning:
            print(f"    warning: {step.warning}")
    if dry_run:
        return
    if not yes:
        _ask_to_go_ahead()
        # The cluster may have changed while the user was answering.
        shown_steps = steps
        steps = await plan(installed)
        refuse_unshown(shown_steps, steps)
    await run_steps(steps)


def _ask_to_go_ahead() -> None:
    """Returns if the user answers yes, and ends the command otherwise."""
    if not sys.stdin.isatty():
        raise Problem("nothing was changed: there is no terminal to ask on; pass --yes")
    # With asyncio's handler, Ctrl-C would take effect only after an answer.
    asyncio_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    typer.confirm("Go ahead?", abort=True)
    signal.signal(signal.SIGINT, asyncio_handler)


async def run_steps(steps: list["Step"]) -> None:
    """Runs the steps in order, each with a progress bar on a terminal. Stops at the first step that fails."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    for number, step in enumerate(steps, 1):
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, transient=True, disable=not sys.stdout.isatty()) as progress:
            task = progress.add_task(step.title, total=step.size)
            try:
                await step.run(partial(progress.advance, task))
            except Problem as error:
                raise Problem(f"could not {step.title}: {error}\nFix that, and run the command again.") from None
        print(f"[{number}/{len(steps)}] done: {step.title}", flush=True)
