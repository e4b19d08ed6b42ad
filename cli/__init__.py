"""The nsgate command. Its commands and flags are public; its Python is not.

Commands import what they need when they run, so the offline ones start fast and load no cluster client.
"""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from nsgate.cli import audit, clusters, offline, processes, rendering, sandbox, status, teardown
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable

app = typer.Typer(
    help="Scope Kubernetes operators by namespace label, with no restart.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _commands in {
    "Try it": sandbox.COMMANDS,
    "Without a cluster": rendering.COMMANDS + offline.COMMANDS,
    "On a cluster": audit.COMMANDS + status.COMMANDS + teardown.COMMANDS + clusters.COMMANDS,
    "The processes": processes.COMMANDS,
}.items():
    for _command in _commands:
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, rich_help_panel=_panel)
        else:
            app.command(rich_help_panel=_panel)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nsgate {version('nsgate')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="nsgate")
    except Problem as error:
        sys.exit("\n".join(["error: " + printable(line) for line in str(error).split("\n")]))
