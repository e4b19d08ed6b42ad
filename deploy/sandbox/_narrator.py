"""Prints the steps of `nsgate demo`, runs their commands in the sandbox, and checks what they say has happened."""

import shlex
import subprocess
import time
from collections.abc import Callable

from rich.console import Console

from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox._sandbox import NSGATE, Sandbox

_WAIT_SECONDS = 60


class Narrator:
    """Prints and checks the demo's steps. A failed command or a false claim raises a Problem that names the step."""

    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self.sandbox = sandbox
        self._console = console
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print(f"\n{self._steps}. {title}", style="bold")

    def kubectl(self, command: str, input: str | None = None) -> str:
        """Shows and runs a kubectl command, and returns its warnings and its output."""
        self._console.print(f"   $ kubectl {command}", style="cyan")
        done = self.sandbox._kubectl(*shlex.split(command), input=input)
        self.say(done.stderr + done.stdout)
        if done.returncode:
            raise Problem(f"step {self._steps}: kubectl failed")
        return done.stderr + done.stdout

    def say(self, text: str) -> None:
        for line in text.splitlines():
            self._console.print(f"   {line}")

    def nsgate(self, command: str, *, exit_code: int = 0) -> subprocess.CompletedProcess[str]:
        """Runs a command line that begins with "nsgate", and may end with "> FILE", in the sandbox's folder."""
        self._console.print(f"   $ {command}", style="cyan")
        words, _, output_file = command.partition(" > ")
        program = [*NSGATE, *shlex.split(words)[1:]]
        folder, env = self.sandbox._folder, self.sandbox._env()
        done = subprocess.run(program, cwd=folder, env=env, capture_output=True, text=True, input="", timeout=300)
        if done.returncode != exit_code:
            raise Problem(f"step {self._steps}: nsgate exited with {done.returncode}: {done.stderr}{done.stdout}")
        if output_file:
            (folder / output_file).write_text(done.stdout)
        return done

    def confirm(self, claim: str, holds: bool) -> None:
        if not holds:
            raise Problem(f"step {self._steps} does not hold: {claim}")
        self._console.print(f"   ok: {claim}", style="green")

    def expect(self, claim: str, holds: Callable[[], bool]) -> None:
        """Confirms a claim that may take a while to become true."""
        deadline = time.monotonic() + _WAIT_SECONDS
        held = holds()
        while not held and time.monotonic() < deadline:
            self.sandbox._check()
            time.sleep(0.25)
            held = holds()
        self.confirm(claim, held)
