"""The fixtures of the end-to-end tests, which run real Pods.

They run on the cluster in NSGATE_E2E_KUBECONFIG, or else on the node in NSGATE_E2E_NODE, or else on a new node.
"""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from e2e.day_two.tenants import Tenants
from e2e.evidence import evidence
from e2e.kube import Kube
from e2e.node.machine import complaint
from e2e.node.owner import is_running
from e2e.user import User
from support import ROOT, SYSTEM_NS

TEST_SECONDS = 1200
RUNNING = pytest.StashKey[Kube]()


def pytest_collection_modifyitems(items):
    """Gives each test here a time limit. It does not count fixtures, whose first run downloads and builds."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(TEST_SECONDS, func_only=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.config.stash.get(RUNNING, None)):
        report.sections.extend(evidence(cluster))
    return report


@contextmanager
def _new_node():
    """Starts a node and yields its folder. The node is removed when its standard input closes, even if pytest dies."""
    command = [sys.executable, "-m", "e2e.node", "--for-parent"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT / "tests", text=True, start_new_session=True, **pipes) as owner:
        printed = []
        for line in owner.stdout:
            if line.startswith("ready "):
                yield Path(line.removeprefix("ready ").strip())
                return
            printed.append(line)
        pytest.exit("".join(printed), returncode=1)


def _on_node(folder, node):
    return Kube(folder, node / "admin.kubeconfig", [node / "load-image"], [node / "enter"])


@contextmanager
def _cluster(folder):
    if kubeconfig := os.environ.get("NSGATE_E2E_KUBECONFIG"):
        if not (loader := shlex.split(os.environ.get("NSGATE_E2E_LOAD", ""))):
            example = "kind load image-archive"
            pytest.exit(f'Set NSGATE_E2E_LOAD to a command that loads a Docker archive, such as "{example}".', 1)
        cluster = Kube(folder, Path(kubeconfig).absolute(), loader)
        if cluster.kubectl("get", "deployments", "-A", "--selector=app.kubernetes.io/name=nsgate", "--output=name"):
            pytest.exit("NSGATE_E2E_KUBECONFIG: that cluster has nsgate, which the tests would uninstall.", 1)
        yield cluster
    elif node := os.environ.get("NSGATE_E2E_NODE"):
        if not is_running(Path(node)):
            pytest.exit(f"NSGATE_E2E_NODE: no node runs in {node}. `make node` starts one.", 1)
        yield _on_node(folder, Path(node))
    else:
        with _new_node() as node:
            yield _on_node(folder, node)


@pytest.fixture(scope="session")
def kube(tmp_path_factory, pytestconfig):
    """A cluster with no nsgate on it. A module that installs something removes it again."""
    if reason := complaint():
        pytest.exit(reason, returncode=1)
    with _cluster(tmp_path_factory.mktemp("kube")) as cluster:
        pytestconfig.stash[RUNNING] = cluster
        yield cluster
        del pytestconfig.stash[RUNNING]


@pytest.fixture
def user(kube, tmp_path):
    """A user in an empty folder. What the test has made through it is removed afterwards, and so is nsgate."""
    someone = User(kube, tmp_path)
    if kube.get(f"namespace/{SYSTEM_NS}"):  # an earlier test has left it, or it is still being deleted
        someone.clean_up()
    yield someone
    someone.clean_up()


@pytest.fixture(scope="module")
def tenants(release):
    """Tenants who keep giving work to the operators of the module's `release` fixture."""
    with Tenants(release.user).at_work() as tenants:
        yield tenants
