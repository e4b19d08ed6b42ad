"""Starting a node, waiting until it runs Pods, and removing it."""

import fcntl
import json
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from e2e.images import busybox_archive
from e2e.node import files
from e2e.node.registry import serve_registry
from e2e.packages import conda_program, debian_tools, run, tool_variables
from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox._binaries import find_binaries

# The node's user must be able to reach its folder, which a home folder does not allow.
PARENT = Path("/var/tmp")
PREFIX = "nsgate-node-"
# The node's root is this user of the machine. The ids lie above those that /etc/subuid hands out.
FIRST_ID = 1_000_000_000
START_SECONDS = 300

# As the machine's root, in a mount namespace of its own: show the cached programs to the node's user.
SHOW_PROGRAMS = """
mount --bind -o ro "$1" tools; mount --bind -o ro "$2" kubernetes; mount --bind -o ro "$3" coredns
exec unshare --user --keep-caps sh -ec "$4"
"""
# In the new user namespace: wait for its ids, become its root, and make the other namespaces, which it then owns.
BECOME_ROOT = """
echo unshared; read -r mapped
exec setpriv --reuid=0 --regid=0 --clear-groups --inh-caps=-all \
  unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc bash init.sh
"""


def is_running(folder):
    """Whether a node's owner still holds the lock in `folder`."""
    try:
        with (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def _own_folder():
    """Yields a new, locked folder, and removes it afterwards. First removes the folders that killed owners left."""
    for lock in PARENT.glob(f"{PREFIX}*/lock"):
        with suppress(FileNotFoundError):
            if lock.parent.lstat().st_uid == FIRST_ID and not is_running(lock.parent):
                shutil.rmtree(lock.parent, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=PARENT))
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield folder
        finally:
            shutil.rmtree(folder)


def _write_script(file, *command):
    """Writes a script that runs `command` with the script's own arguments added, and with kubectl on the PATH."""
    search = f'PATH="$PATH":{shlex.quote(str(find_binaries()))}'
    file.write_text(f'#!/bin/sh\n{search}\nexec {shlex.join(map(str, command))} "$@"\n')
    file.chmod(0o755)


def _write_files(folder):
    for name in ("cni", "coredns", "kubernetes", "logs", "tools"):
        (folder / name).mkdir()
    for name, text in files.node_files(folder).items():
        (folder / name).write_text(text)
    shutil.copy(Path(__file__).with_name("init.sh"), folder)
    socket = folder / "root/run/containerd/containerd.sock"
    _write_script(folder / "ctr", debian_tools() / "usr/bin/ctr", f"--address={socket}", "--namespace=k8s.io")
    _write_script(folder / "load-image", folder / "ctr", "images", "import")
    run("chown", "--recursive", f"{FIRST_ID}:{FIRST_ID}", folder)


@contextmanager
def _namespaces(folder, programs):
    """Runs init.sh in new namespaces. The process that is yielded is in the node's network namespace."""
    variables = tool_variables(folder / "tools")
    variables["PATH"] = f"{folder}/kubernetes/bin:{folder}/coredns/bin:{variables['PATH']}"
    variables |= {"NODE_ADDRESS": files.NODE_ADDRESS, "SERVICE_RANGE": files.SERVICE_RANGE}
    variables |= {"VOLUMES": str(files.VOLUMES), "GOGC": "200"}
    command = ["unshare", "--mount", "sh", "-ec", SHOW_PROGRAMS, "sh", *programs, BECOME_ROOT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (folder / "logs/init.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stderr=log, start_new_session=True, **pipes) as process,
    ):
        if process.stdout.readline():  # BECOME_ROOT has printed "unshared", and waits for its ids
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{process.pid}/{name}").write_text(f"0 {FIRST_ID} 65536")
            process.stdin.write(b"mapped\n")
            process.stdin.flush()
        yield process


class _Startup:
    """The steps from a running init.sh to a node that runs Pods."""

    def __init__(self, folder, process):
        self.folder = folder
        self.process = process
        self.deadline = time.monotonic() + START_SECONDS
        self.kubectl = folder / "enter", find_binaries() / "kubectl", "--request-timeout=20s"

    def finish(self):
        folder, pid = self.folder, self.process.pid
        self._wait("containerd", folder / "ctr", "--connect-timeout=1s", "version")
        variables = f"KUBECONFIG={folder}/admin.kubeconfig", f"KUBECACHEDIR={folder}/kubectl-cache"
        _write_script(folder / "enter", "nsenter", f"--net=/proc/{pid}/ns/net", "env", *variables)
        serve_registry(folder, pid)
        run(folder / "load-image", busybox_archive())
        self._wait("kube-apiserver", *self.kubectl, "get", "--raw=/readyz")
        (folder / "serving").touch()  # init.sh now starts the daemons that need the API server
        run(*self.kubectl, "create", "--validate=false", "-f", "-", input=json.dumps(files.storage()))
        self._wait("kubelet", *self.kubectl, "wait", "node/node", "--for=condition=Ready", "--timeout=5s")
        self._wait("kube-controller-manager", *self.kubectl, "get", "serviceaccount/default")
        nft = "env", *map("=".join, tool_variables(debian_tools()).items()), "nft"
        self._wait("kube-proxy", folder / "enter", *nft, "list", "table", "ip", "kube-proxy")

    def _wait(self, daemon, *command):
        """Repeats a command that succeeds once `daemon` is ready. Fails if any daemon ends, or at the deadline."""
        while subprocess.run(command, capture_output=True).returncode:
            if self.process.poll() is not None:
                self._fail("init", "failed")
            if (self.folder / "ended").exists():
                self._fail((self.folder / "ended").read_text().split()[0], "ended")
            if time.monotonic() > self.deadline:
                self._fail(daemon, f"was not ready in {START_SECONDS} s")
            time.sleep(0.5)

    def _fail(self, daemon, what):
        lines = (self.folder / f"logs/{daemon}.log").read_text(errors="replace").splitlines()[-15:]
        raise Problem(f"The node did not start: {daemon} {what}. Its last lines:\n" + "\n".join(lines))


@contextmanager
def running_node():
    """Yields the folder of a node that is ready."""
    kubernetes = find_binaries()
    if not (kubernetes / "kubelet").exists():
        raise Problem(f"{kubernetes} has no kubelet; unset KUBEBUILDER_ASSETS")
    programs = debian_tools(), kubernetes.parent, conda_program("coredns", "coredns").parent.parent
    with ExitStack() as stack:
        folder = stack.enter_context(_own_folder())
        _write_files(folder)
        process = stack.enter_context(_namespaces(folder, programs))
        _Startup(folder, process).finish()
        yield folder
