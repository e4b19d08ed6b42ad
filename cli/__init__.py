"""The `nsgate` command. Its commands and flags are public, and its Python is not.

typer turns each function in `_COMMANDS_BY_HEADING` into a command, with the function's docstring as its help. A command
checks its flags, calls the package that does the work (`admin`, `deploy` or a process) and prints the result. If a
command raises a Problem, `main` prints the message without a traceback.

A command imports its heavy modules only when it runs. So the offline commands start fast, and load no cluster client.
"""

import inspect
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer

from nsgate.cli import (
    adopt,
    audit,
    cluster,
    config,
    kubeconfig,
    manifests,
    membership,
    plan,
    processes,
    replay,
    sandbox,
    status,
    teardown,
)
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable

_COMMANDS_BY_HEADING: dict[str, list[Any]] = {
    "Try it": [sandbox.demo, sandbox.sandbox],
    "Without a cluster": [adopt.adopt, manifests.manifests, manifests.chart, config.init, config.schema, replay.replay],
    "On a cluster": [
        audit.audit,
        status.status,
        status.explain,
        plan.plan,
        membership.enable,
        membership.disable,
        membership.confirm,
        membership.release,
        kubeconfig.kubeconfig,
        teardown.prune,
        teardown.uninstall,
        cluster.cluster,
    ],
    "The processes": [processes.webhook, processes.keeper, processes.controller, processes.proxy, processes.decorator],
}

app = typer.Typer(
    help="Scope Kubernetes operators by namespace label, with no restart.\n\n"
    "A scope is a set of namespaces that an operator may work in. Those namespaces are the scope's members.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _help_of(command: Any) -> str:
    """Returns a command's docstring with each paragraph on one line, so that typer wraps it to the terminal."""
    paragraphs = inspect.cleandoc(command.__doc__).split("\n\n")
    return "\n\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)


for _heading, _commands in _COMMANDS_BY_HEADING.items():
    for _command in _commands:
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, rich_help_panel=_heading)
        else:
            app.command(help=_help_of(_command), rich_help_panel=_heading)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nsgate {version('nsgate')}")
        raise typer.Exit


@app.callback()
def _global_flags(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="nsgate")
    except Problem as error:
        sys.exit("\n".join(["error: " + printable(line) for line in str(error).split("\n")]))
