"""A process that the sandbox owns."""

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

_PR_SET_PDEATHSIG = 1


class Child:
    def __init__(self, name: str, command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.name, self.command = name, command
        self.stdout, self.stderr = folder / f"{name}.out", folder / f"{name}.log"
        with ExitStack() as interrupted:
            with self.stdout.open("ab") as stdout, self.stderr.open("ab") as stderr, _forking() as prepare:
                # In a session of its own, so that Ctrl-C reaches only us and things stop in order.
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env={**environment(), "TMPDIR": str(folder), **(env or {})},
                    start_new_session=True,
                    preexec_fn=prepare,
                )
                interrupted.callback(self.stop, signal.SIGKILL)
            interrupted.pop_all()

    def check(self) -> None:
        if (code := self.process.poll()) is not None:
            raise Problem(f"{self.name} ended with status {code}. Its last lines:\n{self._tail()}")

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise Problem(f"{self.name} was not ready in {seconds:.0f} s. Its last lines:\n{self._tail()}")
            time.sleep(0.1)

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        try:
            return self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def _tail(self) -> str:
        return "\n".join(self.stderr.read_text(errors="replace").splitlines()[-10:])


def environment() -> dict[str, str]:
    """Ours, without what could point a child at another cluster, config or proxy."""
    foreign = ("NSGATE_", "KUBECONFIG", "KUBERNETES_", "ETCD_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    return {key: value for key, value in os.environ.items() if not key.upper().startswith(foreign)}


@contextmanager
def _forking() -> Iterator[Callable[[], None] | None]:
    """Gives what makes a child die with us, even by kill -9. Linux ties that to a thread, so only the main one will do.

    Signals wait meanwhile: Python runs hooks around such a fork, and drops a KeyboardInterrupt that comes in one.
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
