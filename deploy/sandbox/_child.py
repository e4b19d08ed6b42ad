"""Starts, awaits and stops the processes of the sandbox, and makes sure that none outlives the sandbox."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nsgate.core.base.errors import Problem

_PR_SET_PDEATHSIG = 1  # prctl(2): set the signal that a process gets when its parent dies
_POLL_SECONDS = 0.05
# Variables that could point a child at another cluster, config or proxy.
_FOREIGN_PREFIXES = ("NSGATE_", "KUBECONFIG", "KUBERNETES_", "ETCD_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class Child:
    """A running process, whose stdout and stderr are appended to NAME.out and NAME.log in `folder`."""

    def __init__(self, name: str, command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.name = name
        self.command = command
        self.stdout = folder / f"{name}.out"
        self.stderr = folder / f"{name}.log"
        self._start({**environment(), "TMPDIR": str(folder), **(env or {})})

    def _start(self, env: Mapping[str, str]) -> None:
        # A Ctrl-C during the fork raises KeyboardInterrupt as the inner block ends. The caller then never gets this
        # Child and cannot stop it, so `on_interrupt` kills it.
        with ExitStack() as on_interrupt:
            with self.stdout.open("ab") as stdout, self.stderr.open("ab") as stderr, _tied_to_parent() as prepare:
                # The child gets its own session, so that Ctrl-C reaches only the sandbox and things stop in order.
                self.process = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=env,
                    start_new_session=True,
                    preexec_fn=prepare,
                )
                on_interrupt.callback(self.stop, signal.SIGKILL)
            on_interrupt.pop_all()

    def check(self) -> None:
        """Raises a Problem with the end of the log if the process has ended."""
        status = self.process.poll()
        if status is not None:
            raise Problem(f"{self.name} ended with status {status}. Its last lines:\n{self._tail()}")

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        """Polls `ready`, and raises a Problem if the process ends or the time runs out first."""
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise Problem(f"{self.name} was not ready in {seconds:.0f} s. Its last lines:\n{self._tail()}")
            time.sleep(_POLL_SECONDS)

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Sends a signal, kills the process if it is still there after 15 s, and returns its exit status."""
        self.process.send_signal(number)
        try:
            return self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def _tail(self) -> str:
        return "\n".join(self.stderr.read_text(errors="replace").splitlines()[-10:])


def environment() -> dict[str, str]:
    """Returns this process's environment without the variables that a child must not inherit."""
    return {key: value for key, value in os.environ.items() if not key.upper().startswith(_FOREIGN_PREFIXES)}


@contextmanager
def _tied_to_parent() -> Iterator[Callable[[], None] | None]:
    """Yields a `preexec_fn` that makes the child die with this process, even if this process gets SIGKILL.

    Linux kills the child when the thread that forked it ends, so in any thread but the main one this yields None.
    Signals are blocked inside the block, because Python runs hooks around a fork that has a `preexec_fn`, and drops a
    KeyboardInterrupt that arrives during a hook.
    """
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        yield None
        return
    prctl = ctypes.CDLL(None).prctl
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        yield prepare
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
