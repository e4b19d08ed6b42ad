"""`nsgate demo`, `nsgate sandbox` and the pytest fixture `nsgate_sandbox`, run as a user would run them."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from nsgate.deploy.sandbox.fixtures import nsgate_config, nsgate_sandbox  # noqa: F401
from support import ROOT, becomes, clean_env


def processes_using(folder):
    """Returns the /proc entries of the processes whose command line names the folder."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # the process may have ended
            if str(folder).encode() in file.read_bytes():
                found.append(file)
    return found


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    source, site, scratch = tmp_path / "source", tmp_path / "site", tmp_path / "scratch"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", site, source]
    subprocess.run(install, check=True)
    scratch.mkdir()

    # The wheel's packages come first on the path, so they hide the checkout's.
    env = clean_env(PYTHONPATH=f"{site}{os.pathsep}{sysconfig.get_path('purelib')}", TMPDIR=str(scratch))
    done = subprocess.run(
        [sys.executable, "-S", site / "bin/nsgate", "demo"], env=env, cwd=scratch, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Every step held" in done.stdout, done.stdout + done.stderr
    assert (list(scratch.iterdir()), processes_using(scratch)) == ([], [])
    assert {file.name for file in site.glob("nsgate/*")} == {file.parent.name for file in ROOT.glob("*/py.typed")}


@pytest.mark.parametrize("when", ["Starting", "Ctrl-C"])
def test_ctrl_c_leaves_nothing_behind(tmp_path, when):
    """The signal is sent once the sandbox has printed `when`: while it starts, or once it is ready."""
    command = [sys.executable, "-m", "nsgate.cli", "sandbox"]
    env = clean_env(TMPDIR=str(tmp_path))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as sandbox:
        said = ""
        while when not in said:
            line = sandbox.stdout.readline()
            said += line
            assert line, said
        becomes(lambda: bool(processes_using(tmp_path)), True)
        if when == "Ctrl-C":
            assert Path(re.search(r"KUBECONFIG=(\S+)", said)[1]).exists()
        sandbox.send_signal(signal.SIGINT)
        assert sandbox.wait(60) == 0
    assert (list(tmp_path.iterdir()), processes_using(tmp_path)) == ([], [])


def test_the_fixture_gives_a_working_install(nsgate_sandbox):  # noqa: F811
    nsgate_sandbox.kubectl("label", "namespace", "default", "nsgate.dev/demo=true")
    nsgate_sandbox.kubectl("create", "configmap", "c")
    becomes(lambda: '"name": "c", "state": "present"' in nsgate_sandbox.output("controller"), True)


def test_a_config_with_canaries_gets_the_namespace_that_its_role_needs(nsgate_sandbox):  # noqa: F811
    nsgate_sandbox.kubectl("create", "namespace", "old")
    config = yaml.safe_load((ROOT / "deploy/config.yaml").read_text())
    sharded = {"sharded": True, "canaries": [{"namespaces": "ring=first", "pods": "track=new"}]}
    config["scopes"][0]["viewers"] = [{"serviceAccount": f"{ns}/operator", **sharded} for ns in ("old", "new")]
    nsgate_sandbox.apply(yaml.safe_dump(config))
    for ns in ("old", "new"):
        assert "nsgate-proxy-canaries" in nsgate_sandbox.kubectl("get", "roles", "-n", ns)
