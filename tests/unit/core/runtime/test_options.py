"""How a process takes its options from flags and from NSGATE_* variables."""

import pytest

from nsgate.core.base.errors import Problem
from nsgate.core.runtime.options import ControllerOptions


def test_a_flag_beats_its_variable_and_an_empty_variable_is_unset(monkeypatch):
    variables = {"WORKERS": "3", "LEASE": "theirs", "LOG_LEVEL": "", "NAMESPACED": "1", "ALLOW_EXEC": "a b"}
    for name, value in variables.items():
        monkeypatch.setenv(f"NSGATE_{name}", value)
    options = ControllerOptions.resolve(lease="mine", allow_exec=[])
    assert (options.workers, options.lease, options.log_level) == (3, "mine", None)
    assert (options.namespaced, options.allow_exec) == (True, ("a", "b"))
    assert not ControllerOptions.resolve(namespaced=False).namespaced


def test_an_empty_list_of_namespaces_means_none(monkeypatch):
    monkeypatch.setenv("NSGATE_WATCH_NAMESPACE", "")
    assert ControllerOptions.resolve().watch_namespace == ""


@pytest.mark.parametrize("name", ["workers", "log_level", "namespace", "lease", "health_address", "namespaced"])
def test_a_bad_value_is_refused_under_its_flags_name(name):
    with pytest.raises(Problem, match=f'^--{name.replace("_", "-")}: "A b"'):
        ControllerOptions.resolve(**{name: "A b"})
