"""Programs from Debian and conda-forge, unpacked into the cache. Nothing is installed on the machine."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from nsgate.deploy.sandbox import _binaries

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nsgate" / "e2e"
DEBIAN_TOOLS = (
    "buildah",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "nftables",
    "runc",
)


def run(*command, **options):
    """Returns what the command prints. If the command fails, the error holds all of its output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} ended with status {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def fingerprint(*inputs):
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def cached(name, inputs, fill):
    """The folder that `fill(folder)` has filled for these inputs. A fill that was interrupted is done again."""
    folder = CACHE / f"{name}-{fingerprint(inputs)}"
    complete = folder.with_name(f"{folder.name}.complete")
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Preparing {folder}. This happens once.", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder


def conda_program(name, package):
    def fetch(folder):
        run(sys.executable, "-P", Path(_binaries.__file__).with_name("_fetch.py"), folder, package)

    return cached(name, package, fetch) / "bin" / name


def helm():
    return conda_program("helm", "kubernetes-helm=4")


def unpack_debian(packages, root, installed="/dev/null"):
    """Unpacks packages into `root`, with those of their dependencies that the dpkg status file `installed` lacks."""
    with tempfile.TemporaryDirectory() as state:
        Path(state, "lists/partial").mkdir(parents=True)
        Path(state, "archives/partial").mkdir(parents=True)
        shutil.copyfile(installed, Path(state, "status"))
        # A config file is read last only if -c names it. The machine's hooks would change the machine's own state.
        Path(state, "apt.conf").write_text(
            f'Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}"; Dir::Log "{state}";\n'
            'APT::Sandbox::User "root"; APT::Install-Recommends "false"; Acquire::Retries "3";\n'
            "#clear APT::Update;\n#clear DPkg;\n#clear Acquire::IndexTargets::deb::DEP-11;\n"
        )
        apt = "apt-get", "-c", Path(state, "apt.conf"), "--quiet", "--yes"
        run(*apt, "update", "--error-on=any")
        run(*apt, "install", "--download-only", "--reinstall", *packages)
        for archive in sorted(Path(state, "archives").glob("*.deb")):
            run("dpkg", "-x", archive, root)


@functools.cache
def debian_tools():
    """The folder into which DEBIAN_TOOLS are unpacked, with those of their libraries that this machine lacks."""
    return cached("tools", DEBIAN_TOOLS, lambda root: unpack_debian(DEBIAN_TOOLS, root, "/var/lib/dpkg/status"))


def tool_variables(root):
    """PATH and LD_LIBRARY_PATH for running the programs that are unpacked under `root`."""
    programs = [f"{top}/{folder}" for top in (root, "") for folder in ("usr/sbin", "usr/bin", "sbin", "bin")]
    libraries = [f"{root}/{folder}/{os.uname().machine}-linux-gnu" for folder in ("usr/lib", "lib")]
    return {"PATH": ":".join(programs), "LD_LIBRARY_PATH": ":".join(libraries)}
