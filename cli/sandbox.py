"""`nsgate demo` and `nsgate sandbox`, which run a control plane on this machine. The work is in `deploy.sandbox`."""

import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import dump_config, read_config

if TYPE_CHECKING:
    from nsgate.deploy.sandbox import Sandbox


def _handle_stop_signals() -> None:
    """Makes the first stop signal raise KeyboardInterrupt. Later ones are ignored, so that the clean-up can finish."""
    if sys.platform == "win32":
        raise Problem("the sandbox needs Linux; on Windows, run it in WSL")
    stop_signals = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def interrupt(*_: object) -> None:
        for number in stop_signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in stop_signals:
        signal.signal(number, interrupt)


def demo() -> None:
    """Watch nsgate work on a local API server. Needs no cluster."""
    _handle_stop_signals()
    from rich.console import Console

    from nsgate.deploy.sandbox import _demo

    _demo.demo(Console(highlight=False, markup=False, soft_wrap=True))


def sandbox(
    file: Annotated[
        list[str] | None,
        Option(
            "--file",
            "-f",
            metavar="FILE",
            help="A config file, or a directory of them. May be repeated. Default: the config of `nsgate demo`.",
        ),
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(metavar="PROCESS", help="Do not start this process of nsgate, so that you can run it. May be repeated."),
    ] = None,
) -> None:
    """Run a local API server with nsgate installed, until Ctrl-C.

    Prints how to point kubectl at it. Needs no Docker and no root. There is no node, so no Pod runs.
    """
    _handle_stop_signals()
    with suppress(KeyboardInterrupt):
        from nsgate.deploy.sandbox import Sandbox

        config = dump_config(read_config(*file)) if file else None
        box = Sandbox(config, without=without or ())
        print("Starting ...", file=sys.stderr)
        with box:
            _print_instructions(box)
            _follow_controller(box)


def _print_instructions(box: "Sandbox") -> None:
    from nsgate.deploy.render.manifests import processes

    installed = processes(box._config)
    for process in installed:
        box.kubeconfig_for(f"{box.namespace}/nsgate-{process}")  # writes the file, for a process that the user runs
    programs = f"{box._plane.binaries}:{Path(sys.executable).parent}"
    calls_note = "The controller's calls appear below. " if "controller" in installed else ""
    print(
        "Ready. In another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(box.kubeconfig))}\n"
        f"  export NSGATE_NAMESPACE={box.namespace}\n"
        f"  export PATH={shlex.quote(programs)}:$PATH\n\n"
        f"Each process's log and kubeconfig are in {box._folder}. No Pod runs here.\n"
        f"{calls_note}Ctrl-C removes everything.",
        flush=True,
    )


def _follow_controller(box: "Sandbox") -> None:
    """Copies the controller's output to stdout, until Ctrl-C or until a process of the sandbox fails."""
    calls = box._folder / "controller.out"
    calls.touch()
    with calls.open() as lines:
        while True:
            box._check()
            print(lines.read(), end="", flush=True)
            time.sleep(0.2)
