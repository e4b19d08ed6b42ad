"""import-linter keeps the packages in layers. This test covers the modules inside each package."""

import subprocess
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest

from support import ROOT


def test_no_modules_import_each_other():
    """Imports inside a function or under TYPE_CHECKING count too, and so do cycles through further modules."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    graph = grimp.build_graph(*project["tool"]["importlinter"]["root_packages"], cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "nsgate.controller._controller" in imports["nsgate.controller"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("these modules import each other: " + " -> ".join(reversed(error.args[1])))


def test_the_proxy_and_the_webhook_load_no_large_library_that_they_do_not_need():
    program = "import sys, nsgate.cli, nsgate.proxy.server, nsgate.webhook.server; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "aiohttp" in loaded
    assert loaded & {"cryptography", "kubernetes_asyncio", "rich", "nsgate.admin", "nsgate.deploy"} == set()
