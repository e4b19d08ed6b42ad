"""Public pytest fixtures that give a user's tests a sandbox.

To use them, write in conftest.py: pytest_plugins = ["nsgate.deploy.sandbox.fixtures"]
"""

from collections.abc import Iterator
from pathlib import Path

import pytest

from nsgate.deploy.sandbox import Sandbox


@pytest.fixture(scope="module")
def nsgate_config() -> str | Path | None:
    """Override this fixture to return the config's text or path. None means the demo's config."""
    return None


@pytest.fixture(scope="module")
def nsgate_sandbox(nsgate_config: str | Path | None) -> Iterator[Sandbox]:
    """One running sandbox for the tests of a module."""
    with Sandbox(nsgate_config) as sandbox:
        yield sandbox
