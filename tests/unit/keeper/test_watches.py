"""Which watches the keeper opens on users' objects, and who is told about each object."""

import asyncio
from unittest.mock import AsyncMock, Mock

from nsgate.keeper import watches
from support import config, scope_config

WIDGETS = "widgets.example.com"
GADGETS = "gadgets.example.com"


async def test_a_kind_that_is_both_tagged_and_under_holding_is_watched_once(monkeypatch):
    watched = []
    all_listed = asyncio.Event()

    class ListsOneObject:
        def __init__(self, _api, target, sink, _discovery):
            self.resource, self.sink = target.resource, sink

        async def run(self):
            watched.append(self.resource)
            self.sink.listed({"metadata": {"namespace": "team", "name": "one"}})
            if {*watched} == {"configmaps", GADGETS, WIDGETS}:
                all_listed.set()
            await asyncio.Future()

    monkeypatch.setattr(watches, "Watcher", ListsOneObject)
    term = Mock(config=config(scope_config(resources=["configmaps", WIDGETS])), writer=Mock(flush=AsyncMock()))
    tagger = Mock()
    unserved = Mock()
    holders = {WIDGETS: Mock(), GADGETS: Mock()}
    under_test = watches.Watches(term, tagger, Mock(holders=holders), unserved)
    under_test.configure()
    async with asyncio.TaskGroup() as group:
        running = group.create_task(under_test.run())
        await all_listed.wait()
        running.cancel()

    assert sorted(watched) == ["configmaps", GADGETS, WIDGETS]
    assert sorted(call.args[0] for call in tagger.object_listed.call_args_list) == ["configmaps", WIDGETS]
    assert unserved.object_seen.call_count == 3
    for kind in holders:
        holders[kind].object_listed.assert_called_once_with("team")
