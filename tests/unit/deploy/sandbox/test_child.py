"""How the sandbox's child processes deal with signals. The child is `sleep`."""

import signal
import subprocess
import sys

from nsgate.deploy.sandbox._child import Child

CTRL_C_IN_FORK = """
import os, pathlib, signal, sys
from nsgate.deploy.sandbox._child import Child

os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    Child("sleep", ["sleep", "60"], pathlib.Path(sys.argv[1]))
except KeyboardInterrupt:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        print("interrupted, with no child left")
"""


def test_ctrl_c_during_a_fork_is_not_lost_and_takes_the_child_along(tmp_path):
    done = subprocess.run([sys.executable, "-c", CTRL_C_IN_FORK, tmp_path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("interrupted, with no child left\n", "")


def test_a_child_starts_with_no_signal_blocked(tmp_path):
    assert Child("sleep", ["sleep", "60"], tmp_path).stop() == -signal.SIGTERM
