"""Finding etcd and the Kubernetes binaries, or fetching them once."""

import fcntl
import importlib.util
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from nsgate.core.base.errors import Problem, quote

DEFAULT_VERSION = "1.34"
_NEEDED = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
_WAY_OUT = f"set KUBEBUILDER_ASSETS to a folder that holds {', '.join(_NEEDED)}"


def find_binaries() -> Path:
    """The folder with the binaries. Only kube-controller-manager may be missing, as it is from envtest's."""
    if not (assets := os.environ.get("KUBEBUILDER_ASSETS")):
        return _cached(os.environ.get("NSGATE_KUBERNETES_VERSION") or DEFAULT_VERSION)
    folder = Path(assets).expanduser().absolute()
    needed = (name for name in _NEEDED if name != "kube-controller-manager")
    if missing := [name for name in needed if not os.access(folder / name, os.X_OK)]:
        raise Problem(f"KUBEBUILDER_ASSETS: {folder} lacks {', '.join(missing)}; add that, or unset the variable")
    return folder


def _cached(version: str) -> Path:
    if not re.fullmatch(r"1\.[0-9]+(\.[0-9]+)?", version):
        raise Problem(f"NSGATE_KUBERNETES_VERSION: {quote(version)} is not a version such as {DEFAULT_VERSION}")
    if (system := (platform.system(), platform.machine())) not in (("Linux", "x86_64"), ("Linux", "aarch64")):
        raise Problem(f"the sandbox fetches Kubernetes for Linux only, and this is {' '.join(system)}; {_WAY_OUT}")
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nsgate" / f"kubernetes-{version}"
    complete = prefix / "complete"
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _fetch(prefix, version)
                complete.touch()
    except OSError as error:
        raise Problem(f"cannot use {prefix}: {error.strerror}; set XDG_CACHE_HOME to a folder of yours") from None
    return prefix / "bin"


def _fetch(prefix: Path, version: str) -> None:
    if not importlib.util.find_spec("rattler"):
        raise Problem(f'fetching Kubernetes needs nsgate\'s "sandbox" extra; install that, or {_WAY_OUT}')
    print(f"Fetching Kubernetes {version} and etcd from conda-forge. This happens once.", file=sys.stderr)
    specs = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"]
    command = [sys.executable, "-P", str(Path(__file__).with_name("_fetch.py")), str(prefix), *specs]
    if subprocess.run(command, check=False).returncode:
        raise Problem(f"could not fetch Kubernetes {version} for {platform.machine()}; try again, or {_WAY_OUT}")
