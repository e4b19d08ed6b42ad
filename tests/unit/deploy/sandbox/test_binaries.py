"""How the sandbox gets Kubernetes and etcd. Nothing is downloaded, as a stub stands in for the rattler library."""

from contextlib import nullcontext

import pytest

from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox import _binaries


def test_an_unsupported_platform_is_told_what_to_set(monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setattr(_binaries.platform, "system", lambda: "Darwin")
    with pytest.raises(Problem, match=r"this is Darwin.*set KUBEBUILDER_ASSETS"):
        _binaries.find_binaries()


RATTLER = """
import atexit, os
from unittest.mock import AsyncMock, Mock

atexit.register(os.abort)
Gateway = VirtualPackage = Mock()
solve, install = AsyncMock(return_value=[]), AsyncMock(side_effect={error})
"""


@pytest.mark.parametrize("error", [None, 'OSError("the disk is full")'])
def test_a_fetch_ends_with_its_own_result_though_the_library_would_crash_at_exit(monkeypatch, tmp_path, capfd, error):
    (tmp_path / "rattler.py").write_text(RATTLER.format(error=error))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(Problem, match="could not fetch") if error else nullcontext():
        _binaries._fetch(tmp_path, "1.34")
    assert ("the disk is full" if error else "Installing 0 packages") in capfd.readouterr().err
