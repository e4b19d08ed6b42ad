import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support", "informer", "replicas", "e2e.user")

from support import Cluster  # noqa: E402

settings.register_profile("ci", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.load_profile("ci")


@pytest.fixture(scope="module")
def cluster(request):
    """A sandbox for the module's CONFIG, without the processes in its WITHOUT."""
    running = Cluster(request.module.CONFIG, without=getattr(request.module, "WITHOUT", ()))
    running._controllers = getattr(request.module, "CONTROLLERS", running._controllers)
    running._api_server_flags = getattr(request.module, "FLAGS", ())
    with running:
        yield running
        for name in running._children:
            assert "will start again" not in running.logs(name), running.logs(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    running = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and running:
        for log in sorted(running._folder.glob("*.log")):
            if not log.name.startswith(("etcd", "kube-")):
                report.sections.append((log.name, "\n".join(log.read_text().splitlines()[-12:])))
    return report
