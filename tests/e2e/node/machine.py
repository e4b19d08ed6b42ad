"""What a machine needs to run a node."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROGRAMS = ("apt-get", "bash", "chroot", "dpkg", "git", "mount", "nsenter", "setpriv", "tar", "unshare")
NAMESPACES = ("--user", "--map-root-user", "--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--mount-proc")


def _missing_requirements():
    if sys.platform != "linux":
        return ["Linux"]
    lacking = [f"the program {name}" for name in PROGRAMS if not shutil.which(name)]
    if os.geteuid() != 0:
        lacking.append("root, to give the node 65,536 user ids of its own")
    if lacking:
        return lacking
    tried = subprocess.run(["unshare", *NAMESPACES, "true"], capture_output=True, text=True)
    if tried.returncode:
        lacking.append(f"user, network, mount, PID, UTS and IPC namespaces ({tried.stderr.strip()})")
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        lacking.append("overlayfs (modprobe overlay)")
    return lacking


def complaint():
    """Returns a message that says why this machine cannot run a node, or "" if it can run one."""
    lacking = _missing_requirements()
    if not lacking:
        return ""
    return "This machine cannot run a node. It needs:\n" + "".join(f"  - {thing}\n" for thing in lacking)
