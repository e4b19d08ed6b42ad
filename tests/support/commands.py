"""Running the `nsgate` command, forked from a warm interpreter or as the real executable.

Most of a command's CPU goes into imports. A fork inherits them, and is still a process of its own, with its own
environment, signals and exit status. A test of pipes, terminals or imports needs the executable.
"""

import functools
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

from nsgate.deploy.sandbox._child import Child, environment
from nsgate.deploy.sandbox._sandbox import NSGATE

_TIMEOUT_SECONDS = 300
_READ_AT_START = ("PYTHON", "LC_", "LANG")  # the interpreter reads these variables before any fork
_server_lock = threading.Lock()


def nsgate(*args, input="", env=None, cwd=None):
    """Runs a command to its end, and returns a CompletedProcess with text."""
    env = dict(os.environ if env is None else env)
    if _start_variables(env) != _start_variables(_START_ENV):
        return nsgate_executable(*args, input=input, env=env, cwd=cwd)
    args = [str(arg) for arg in args]
    with tempfile.TemporaryDirectory(prefix="nsgate-") as folder:
        files = {name: Path(folder, name) for name in ("stdin", "stdout", "stderr")}
        for name, file in files.items():
            file.write_text(input if name == "stdin" else "")
        process = _Fork(args, env=env, cwd=cwd or os.getcwd(), timings={}, **files)
        try:
            status = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, files["stdout"].read_text(), files["stderr"].read_text())


def nsgate_executable(*args, input="", **options):
    """Runs a command in a new interpreter, on pipes."""
    command = [*NSGATE, *map(str, args)]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, **options)


@contextmanager
def on_path():
    """Yields a folder for PATH whose `nsgate` runs as a fork, for tests that type many commands into a shell."""

    class Handler(StreamRequestHandler):
        def handle(self):
            process = _Fork(timings={}, **json.loads(self.rfile.readline()))
            try:
                self.wfile.write(b"%d\n" % process.wait())
            finally:
                process.kill()

    with tempfile.TemporaryDirectory(prefix="nsgate-") as folder:
        address = f"{folder}/socket"
        forwarder = [sys.executable, "-I", "-S", str(Path(__file__).with_name("forwarder.py")), address]
        script = Path(folder, "nsgate")
        script.write_text(f'#!/bin/sh\nexec {shlex.join(forwarder)} "$@"\n')
        script.chmod(0o700)
        with ThreadingUnixStreamServer(address, Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield Path(folder)
            finally:
                server.shutdown()


def clean_env(**extra):
    """Returns an environment that names no cluster and no config. It keeps HTTPS_PROXY and others that pip may need."""
    proxies = {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
    return {**environment(), **proxies, **extra}


class ForkedChild(Child):
    """One of nsgate's long-running processes. Its `command` is the arguments of `nsgate`."""

    def __init__(self, name, args, folder, timings):
        self._timings = timings
        super().__init__(name, args, folder, {"HOSTNAME": name})

    def _start(self, env):
        self.stdout.touch()
        self.stderr.touch()
        files = {"stdin": os.devnull, "stdout": self.stdout, "stderr": self.stderr}
        self.process = _Fork(self.command, env=env, cwd=os.getcwd(), timings=self._timings, **files)


class _Fork:
    """A process of the fork server, with the methods of Popen that tests use."""

    def __init__(self, args, **request):
        self.args = args
        self.returncode = None
        self.pid = _ask_server({"args": args, **request})
        self._lock = threading.Lock()

    def poll(self):
        with self._lock:
            if self.returncode is None:
                self.returncode = _ask_server({"poll": self.pid})
            return self.returncode

    def wait(self, timeout=_TIMEOUT_SECONDS):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        with self._lock, suppress(ProcessLookupError):
            if self.returncode is None:  # the server reaps only when polled, so the pid is still this process's
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


_START_ENV = environment()  # before any test changes a variable


def _start_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@functools.cache
def _server():
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=_START_ENV, text=True, start_new_session=True, **pipes)


def _ask_server(request):
    with _server_lock:
        server = _server()
        try:
            print(json.dumps(request, default=os.fspath), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())
        except BaseException:
            # After a test's timeout, the reply that was not read would answer the next request.
            _server.cache_clear()
            server.stdin.close()
            raise
