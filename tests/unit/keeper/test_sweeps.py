import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from nsgate.core.kube.api import Page
from nsgate.keeper.sweeps import Sweeps


async def order_of(*requests):
    """The order in which the sweeps end, when children take longer than their parents."""
    ended = []

    async def page(resource, *_):
        await asyncio.sleep(0.1 if resource == "children" else 0)
        ended.append(resource)
        return Page({})

    async def find(resource):
        return SimpleNamespace(path=lambda _: resource)

    process = Mock(api=Mock(page=page), sources=Mock(config=Mock(tagging=["children", "parents"])))
    sweeps = Sweeps(process, Mock(find=find), Mock(), Mock())
    sweeps.queue.resize(8)
    for scope, resources, in_order in requests:
        sweeps.start_all(scope, [(each, "ns") for each in resources.split()], in_order=in_order)
    task = asyncio.create_task(sweeps.queue.run())
    async with asyncio.timeout(10):
        while len(ended) < 2:
            await asyncio.sleep(0.01)
    task.cancel()
    return ended


@pytest.mark.parametrize("second", [("b", "parents", False), ("b", "parents", True), ("b", "parents children", True)])
async def test_a_second_scope_leaves_the_first_ones_order(second):
    assert await order_of(("a", "children parents", True), second) == ["children", "parents"]
