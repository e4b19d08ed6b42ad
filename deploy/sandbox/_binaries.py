"""Finds etcd and the Kubernetes binaries for the sandbox, and fetches them from conda-forge on first use."""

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
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
_OPTIONAL_PROGRAM = "kube-controller-manager"  # envtest's folder lacks it
_SUPPORTED_PLATFORMS = (("Linux", "x86_64"), ("Linux", "aarch64"))
_WAY_OUT = f"set KUBEBUILDER_ASSETS to a folder that holds {', '.join(_PROGRAMS)}"


def find_binaries() -> Path:
    """Returns the folder with the binaries: the user's KUBEBUILDER_ASSETS, or else nsgate's cache."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if not assets:
        return _from_cache(os.environ.get("NSGATE_KUBERNETES_VERSION") or DEFAULT_VERSION)
    folder = Path(assets).expanduser().absolute()
    required = [name for name in _PROGRAMS if name != _OPTIONAL_PROGRAM]
    missing = [name for name in required if not os.access(folder / name, os.X_OK)]
    if missing:
        raise Problem(f"KUBEBUILDER_ASSETS: {folder} lacks {', '.join(missing)}; add that, or unset the variable")
    return folder


def _from_cache(version: str) -> Path:
    """Returns the cached binaries of a Kubernetes version. Fetches them first if needed, under a file lock."""
    if not re.fullmatch(r"1\.[0-9]+(\.[0-9]+)?", version):
        raise Problem(f"NSGATE_KUBERNETES_VERSION: {quote(version)} is not a version such as {DEFAULT_VERSION}")
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in _SUPPORTED_PLATFORMS:
        raise Problem(f"the sandbox fetches Kubernetes for Linux only, and this is {system} {machine}; {_WAY_OUT}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / "nsgate" / f"kubernetes-{version}"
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
    script = Path(__file__).with_name("_fetch.py")
    command = [sys.executable, "-P", str(script), str(prefix), *specs]
    if subprocess.run(command, check=False).returncode:
        raise Problem(f"could not fetch Kubernetes {version} for {platform.machine()}; try again, or {_WAY_OUT}")
