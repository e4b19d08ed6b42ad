"""A node leaves nothing behind, however it is ended. These tests start nodes of their own."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from e2e.evidence import without_tokens
from support import ROOT, becomes

OWNER = sys.executable, "-m", "e2e.node", "--for-parent"


def processes_in(user_namespace):
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended meanwhile
            if (process / "ns/user").readlink() == user_namespace:
                names.append((process / "comm").read_text().strip())
    return names


@pytest.mark.parametrize("ending", ["owner killed", "Ctrl-C", "parent gone"])
def test_no_process_outlives_the_node(ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(OWNER, cwd=ROOT / "tests", text=True, **pipes) as owner:
        folder = Path(owner.stdout.readline().removeprefix("ready ").strip())
        [first_process] = Path(f"/proc/{owner.pid}/task/{owner.pid}/children").read_text().split()
        user_namespace = Path(f"/proc/{first_process}/ns/user").readlink()
        assert {"kubelet", "containerd"} <= set(processes_in(user_namespace))
        if ending == "parent gone":
            owner.stdin.close()
        else:
            owner.send_signal(signal.SIGINT if ending == "Ctrl-C" else signal.SIGKILL)
        owner.wait()
    becomes(lambda: processes_in(user_namespace), [])
    if ending != "owner killed":  # then the next owner removes the folder
        assert not folder.exists()


def test_a_machine_that_lacks_a_program_is_told_so():
    done = subprocess.run(OWNER, cwd=ROOT / "tests", env={"PATH": "/nowhere"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "This machine cannot run a node" in done.stderr
    assert "the program unshare" in done.stderr


def test_a_failure_report_holds_no_token():
    log = "token eyJhbGciOi.eyJhdWQi.c2ln-x refused; Authorization: Bearer 0123abcd"
    assert without_tokens(log) == "token [token] refused; Authorization: Bearer [token]"
