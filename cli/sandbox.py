"""The commands that run a control plane on this machine."""

import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import dump_config, read_config


@contextmanager
def _interruptible() -> Iterator[None]:
    """Any of the usual signals unwinds the stack, once: a second Ctrl-C must not cut the clean-up short."""
    if sys.platform == "win32":
        raise Problem("the sandbox needs Linux; on Windows, run it in WSL")
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
    yield


def demo() -> None:
    """Watch nsgate work on a real API server. Needs no cluster."""
    with _interruptible():
        from rich.console import Console

        from nsgate.deploy.sandbox import _demo

        _demo.demo(Console(highlight=False, markup=False, soft_wrap=True))


def sandbox(
    file: Annotated[
        list[str] | None, Option("--file", "-f", metavar="FILE", help="The config. Default: the demo's.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="PROCESS", help="Leave a process for you to run. May be repeated.")
    ] = None,
) -> None:
    """Run a real API server with nsgate installed, until Ctrl-C."""
    with _interruptible(), suppress(KeyboardInterrupt):
        from nsgate.deploy.render.manifests import processes
        from nsgate.deploy.sandbox import Sandbox

        box = Sandbox(dump_config(read_config(*file)) if file else None, without=without or ())
        print("Starting ...", file=sys.stderr)
        with box:
            for process in processes(box._config):
                box.kubeconfig_for(f"{box.namespace}/nsgate-{process}")
            calls_note = "The controller's calls appear below. " if "controller" in processes(box._config) else ""
            print(
                "Ready. In another terminal:\n\n"
                f"  export KUBECONFIG={shlex.quote(str(box.kubeconfig))}\n"
                f"  export NSGATE_NAMESPACE={box.namespace}\n"
                f"  export PATH={shlex.quote(f'{box._plane.binaries}:{Path(sys.executable).parent}')}:$PATH\n\n"
                f"Each process's log and kubeconfig are in {box._folder}. No Pod runs here.\n"
                f"{calls_note}Ctrl-C removes everything.",
                flush=True,
            )
            calls = box._folder / "controller.out"
            calls.touch()
            with calls.open() as lines:
                while True:
                    box._check()
                    print(lines.read(), end="", flush=True)
                    time.sleep(0.2)


COMMANDS: list[Any] = [demo, sandbox]
