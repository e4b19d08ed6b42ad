"""Telling the demo's steps, running their commands, and checking their claims."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable

from rich.console import Console

from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox._sandbox import Sandbox

TAG = "scope.nsgate.dev/demo"
_PATIENCE = 60


class Narrator:
    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self.sandbox, self._console = sandbox, console
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print(f"\n{self._steps}. {title}", style="bold")

    def run(self, command: str, input: str | None = None) -> str:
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
        words, _, output = command.partition(" > ")
        program = [sys.executable, "-m", "nsgate.cli", *shlex.split(words)[1:]]
        folder, env = self.sandbox._folder, self.sandbox._env()
        done = subprocess.run(program, cwd=folder, env=env, capture_output=True, text=True, input="", timeout=300)
        if done.returncode != exit_code:
            raise Problem(f"step {self._steps}: nsgate exited with {done.returncode}: {done.stderr}{done.stdout}")
        if output:
            (folder / output).write_text(done.stdout)
        return done

    def confirm(self, claim: str, holds: bool) -> None:
        if not holds:
            raise Problem(f"step {self._steps} does not hold: {claim}")
        self._console.print(f"   ok: {claim}", style="green")

    def expect(self, claim: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not (held := holds()) and time.monotonic() < deadline:
            self.sandbox._check()
            time.sleep(0.1)
        self.confirm(claim, held)

    def is_tagged(self, namespace: str, name: str) -> bool:
        found = json.loads(self.sandbox.kubectl("get", "configmap", name, "-n", namespace, "-o", "json"))
        return TAG in found["metadata"].get("labels", {})

    def states(self, namespace: str, name: str) -> list[str]:
        calls = map(json.loads, self.sandbox.output("controller").rpartition("\n")[0].splitlines())
        return [call["state"] for call in calls if (call["namespace"], call["name"]) == (namespace, name)]

    def expect_call(self, namespace: str, name: str, state: str) -> None:
        claim = f'the controller reports {namespace}/{name} as "{state}"'
        self.expect(claim, lambda: self.states(namespace, name)[-1:] == [state])
