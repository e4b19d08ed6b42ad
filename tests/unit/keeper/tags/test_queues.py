"""What becomes of an object that one of the keeper's bounded queues has no room for."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from nsgate.core.base.errors import Problem
from nsgate.keeper.tags import queues
from nsgate.keeper.tags.patcher import ObjectRef
from nsgate.keeper.tags.queues import SweepKey, TagQueues
from support import config, scope_config

SCOPE = config(scope_config()).scopes[0]


@pytest.fixture(autouse=True)
def room_for_one_object(monkeypatch):
    monkeypatch.setattr(queues, "_MAX_QUEUED_OBJECTS", 1)


async def test_an_object_that_finds_no_room_has_its_namespace_swept():
    under_test = TagQueues(Mock(), Mock())
    under_test.fix_soon(ObjectRef("configmaps", "first", "a"))
    under_test.fix_soon(ObjectRef("configmaps", "second", "a"))
    swept = [name for name in ("first", "second") if under_test.is_sweeping(SweepKey("configmaps", name))]
    unfinished = [name for name in ("first", "second", "other") if not under_test.is_finished(SCOPE, name)]
    assert (swept, unfinished) == (["second"], ["first", "second"])


async def test_a_failure_that_finds_no_room_leaves_a_failing_sweep_which_holds_up_no_drain():
    reported = asyncio.Event()
    term = Mock(writer=Mock(touch=reported.set))
    under_test = TagQueues(term, Mock(read_and_patch=AsyncMock(side_effect=Problem("refused"))))
    async with asyncio.TaskGroup() as group:
        running = group.create_task(under_test.run())
        for namespace in ("first", "second"):
            reported.clear()
            under_test.fix_soon(ObjectRef("configmaps", namespace, "a"))
            await reported.wait()
        running.cancel()
    problems = [(problem.type, problem.subject) for problem in under_test.problems()]
    assert problems == [("Patch", "configmaps first/a"), ("Sweep", "configmaps in second")]
    assert not under_test.is_finished(SCOPE, "second")
    assert not under_test.is_sweeping(SweepKey("configmaps", "second"))
