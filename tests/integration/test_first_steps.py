"""The commands of docs/first-steps.md, as they stand there."""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from nsgate.deploy.sandbox._child import Child
from support import ROOT, clean_env, eventually

ONLY_LOOKS = ("nsgate explain", "nsgate status", "kubectl get", "kubectl auth", "kubectl --kubeconfig")


def test_each_command_prints_what_the_page_shows(tmp_path):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/first-steps.md").read_text(), re.DOTALL)
    env, exports = clean_env(), ""
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"

    def run(command, shown):
        done = subprocess.run(["bash", "-c", exports + command], cwd=tmp_path, env=env, capture_output=True, text=True)
        good = all(line in done.stdout + done.stderr for line in shown) if shown else done.returncode == 0
        assert good or command.startswith(ONLY_LOOKS), (command, done.stdout, done.stderr)
        return good

    with ExitStack() as stack:
        for command, *shown in map(str.splitlines, re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]):
            if command.startswith("nsgate sandbox"):
                sandbox = Child("sandbox", ["bash", "-c", f"cd {tmp_path} && exec {command}"], tmp_path, env)
                stack.callback(sandbox.stop)
                sandbox.wait_until(lambda: shown[0] in sandbox.stdout.read_text(), 300)  # noqa: B023
                exports = "".join(re.findall(r"export .*\n", sandbox.stdout.read_text()))
            else:
                eventually(lambda: run(command, shown))  # noqa: B023
        assert '"name": "old", "state": "left"' in sandbox.stdout.read_text()
