"""`MemoryContext` lets a user test handlers with no cluster. The handlers here are those of examples/website.py."""

import runpy

from nsgate.controller import MemoryContext
from support import ROOT

SITE = {
    "apiVersion": "example.com/v1",
    "kind": "Website",
    "metadata": {"name": "shop"},
    "spec": {"image": "i", "secret": "s"},
}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}


async def test_the_example_can_be_tested_with_no_cluster_and_its_second_call_writes_nothing():
    website = runpy.run_path(str(ROOT / "examples/website.py"))
    ctx = MemoryContext(website["controller"], SITE, SECRET)
    for _ in range(2):
        await website["deploy"](website["Website"](**SITE), ctx)
    assert ctx.writes == [
        ("apply", "deployments.apps", "shop"),
        ("apply", "services", "shop"),
        ("status", "websites.example.com", "shop"),
    ]
    keys = website["sites_using"](SECRET, MemoryContext(website["controller"], SECRET, SITE))
    assert [key.name for key in keys] == ["shop"]
