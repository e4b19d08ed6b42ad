"""How the keeper logs a failure that repeats, and reports it in the status."""

from unittest.mock import Mock

from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import Forbidden
from nsgate.keeper.status.failures import Failures


def test_a_failure_is_logged_once_and_reported_with_its_type_until_it_ends(caplog):
    failures = Failures(Mock(), "Watch", "watch")
    for _ in range(2):
        failures.note("pods", Forbidden("no", 403))
        failures.note("widgets", NotServed("absent"))
    reported = [(problem.type, problem.subject) for problem in failures.problems()]
    assert reported == [("NotServed", "widgets"), ("Watch", "pods")]
    assert len(caplog.records) == 2
    assert failures.forget("pods")
    assert list(failures) == ["widgets"]
