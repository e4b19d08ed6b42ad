"""The fixture `cluster`, the order of the test modules, and the settings that all the suites share."""

import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support", "informer", "replicas", "e2e.user")

from support import Cluster, QuickCluster, planes  # noqa: E402

settings.register_profile("ci", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.load_profile("ci")

# The slowest integration modules, in the order in which they start. Those that mostly wait alternate with those that
# mostly compute.
LONGEST = (
    "sharded_viewers", "mistakes", "grants", "sandbox", "decorators", "guides", "fence", "proxy", "truthful",
    "admission", "guards", "tutorial", "controller", "policy_engine", "sharded_processes", "leaving",
    "many_namespaces", "least_privilege", "differential", "on_demand", "merged_faults", "commands", "merged",
    "proxy_problems", "clusters",
)  # fmt: skip


@pytest.fixture(scope="module")
def cluster(request):
    """A sandbox for the module's CONFIG.

    The module may name processes not to start in WITHOUT, the controllers of kube-controller-manager in CONTROLLERS,
    flags of the API server in FLAGS, and other timings in TIMINGS (see QuickCluster). Outside tests/integration, tests
    measure or break their cluster, so they get a control plane of their own and the real executable.
    """
    kind = QuickCluster if request.path.parent.name == "integration" else Cluster
    running = kind(request.module.CONFIG, without=getattr(request.module, "WITHOUT", ()))
    running._controllers = getattr(request.module, "CONTROLLERS", running._controllers)
    running._api_server_flags = getattr(request.module, "FLAGS", ())
    running.timings = getattr(request.module, "TIMINGS", {})
    with running:
        yield running
        for name in running._children:
            assert "will start again" not in running.logs(name), running.logs(name)


def pytest_collection_modifyitems(items):
    """Puts the long modules first and the short ones last, so that the workers end together."""

    def rank(item):
        if item.path.parent.name != "integration":
            return len(LONGEST) + 1
        name = item.path.stem.removeprefix("test_")
        return LONGEST.index(name) if name in LONGEST else len(LONGEST)

    items.sort(key=rank)


def pytest_collection_finish(session):
    """Saves CPU, which is what the integration tests run out of."""
    gc.freeze()  # or the garbage collector would walk all that has been imported, again and again
    gc.set_threshold(20_000)
    if sys.platform == "linux" and any(item.path.parent.name == "integration" for item in session.items):
        # Dozens of processes wake each other all the time. Under this policy, which they inherit, one that wakes does
        # not interrupt one that runs. That saves a quarter of the CPU.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def pytest_sessionfinish():
    planes.remove_idle_plane()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the end of each nsgate process's log to the report of a failed test."""
    report = yield
    running = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and running:
        for log in sorted(running._folder.glob("*.log")):
            if not log.name.startswith(("etcd", "kube-")):
                report.sections.append((log.name, "\n".join(log.read_text().splitlines()[-12:])))
    return report
