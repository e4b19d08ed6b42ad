import pytest

from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox import _binaries
from nsgate.deploy.sandbox.fixtures import nsgate_config, nsgate_sandbox  # noqa: F401


def test_an_unsupported_platform_is_told_what_to_set(monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setattr(_binaries.platform, "system", lambda: "Darwin")
    with pytest.raises(Problem, match=r"this is Darwin.*set KUBEBUILDER_ASSETS"):
        _binaries.find_binaries()
