"""Public pytest fixtures. In conftest.py: pytest_plugins = ["nsgate.deploy.sandbox.fixtures"]"""

from collections.abc import Iterator
from pathlib import Path

import pytest

from nsgate.deploy.sandbox import Sandbox


@pytest.fixture(scope="module")
def nsgate_config() -> str | Path | None:
    """Override this with the config's text, or its path."""
    return None


@pytest.fixture(scope="module")
def nsgate_sandbox(nsgate_config: str | Path | None) -> Iterator[Sandbox]:
    """One running sandbox for the tests of a module."""
    with Sandbox(nsgate_config) as sandbox:
        yield sandbox
