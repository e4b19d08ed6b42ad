"""Runs the commands of docs/tutorial.md in a shell. Each must print the lines that the page shows below it."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e import manual
from nsgate.deploy.sandbox._child import Child
from support import ROOT, becomes, clean_env
from support.commands import on_path

READ_ONLY = ("nsgate explain", "nsgate status", "kubectl get", "kubectl auth", "kubectl --kubeconfig")


class Reader:
    """Someone with two terminals, who runs the sandbox in the first and types all other commands into the second."""

    def __init__(self, folder, cleanup):
        self._folder = folder
        self._cleanup = cleanup
        self._forking_nsgate = cleanup.enter_context(on_path())
        self._env = clean_env()
        self._env["PATH"] = f"{Path(sys.executable).parent}:{self._env['PATH']}"
        self._exports = ""
        self._sandbox = None
        self.printed = {}  # the latest output of each command

    def follow(self, transcript):
        for command, shown in transcript:
            if command.startswith("nsgate sandbox"):
                self._start_sandbox(command, shown[0])
            elif command.startswith(READ_ONLY):  # these may be typed again until nsgate has caught up
                becomes(lambda: self._differences(command, shown), [])  # noqa: B023
            else:
                assert self._differences(command, shown) == []

    def first_terminal(self):
        return self._sandbox.stdout.read_text()

    def _start_sandbox(self, command, ready_line):
        self._sandbox = Child(
            "sandbox", ["bash", "-c", f"cd {self._folder} && exec {command}"], self._folder, self._env
        )
        self._cleanup.callback(self._sandbox.stop)
        self._sandbox.wait_until(lambda: ready_line in self.first_terminal(), 300)
        self._exports = "".join(re.findall(r"export .*\n", self.first_terminal()))

    def _differences(self, command, shown):
        """Types a command, and returns how it differs from the page. Where the page shows nothing, it must succeed."""
        script = f"{self._exports}PATH={self._forking_nsgate}:$PATH\n{command}"
        done = subprocess.run(["bash", "-c", script], cwd=self._folder, env=self._env, capture_output=True, text=True)
        printed = done.stdout + done.stderr
        self.printed[command] = printed
        if not shown and done.returncode:
            return [(command, "failed", printed)]
        return [(command, line, printed) for line in shown if line not in printed]


@pytest.fixture
def reader(tmp_path):
    shutil.copytree(ROOT / "examples/tutorial", tmp_path, dirs_exist_ok=True)
    with ExitStack() as cleanup:
        yield Reader(tmp_path, cleanup)


def test_part_1_confines_an_operator(reader):
    reader.follow(manual.transcript("docs/tutorial.md", "Part 1"))
    assert "team-b" not in reader.printed["kubectl --kubeconfig as-operator get databases --all-namespaces"]


def test_part_2_tags_grants_and_drains(reader):
    reader.follow(manual.transcript("docs/tutorial.md", "Part 2"))
    becomes(lambda: '"name": "old", "state": "left"' in reader.first_terminal(), True)
