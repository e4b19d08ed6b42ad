"""Against a scripted server, for the failures that a real one cannot be made to show."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from nsgate.core.kube.errors import Expired, Forbidden, NoAnswer
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.pager import Page
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from support import in_virtual_time

ADDED = {"type": "ADDED", "object": {"metadata": {"name": "a", "resourceVersion": "2"}}}


def error(code):
    return {"type": "ERROR", "object": {"code": code, "message": "no"}}


class Script:
    """Each watch is an error to raise at once, or a list of events and errors that come ten seconds apart."""

    def __init__(self, watches):
        self.watches, self.requests, self.ended = list(watches), [], asyncio.Event()

    async def pages(self, *_):
        self.requests.append("list")
        yield Page(version="1")

    @asynccontextmanager
    async def open(self, *_, query, **__):
        if not self.watches:
            self.ended.set()
            await asyncio.Future()
        self.requests.append(query["resourceVersion"])
        if isinstance(steps := self.watches.pop(0), Exception):
            raise steps

        async def readany():
            await asyncio.sleep(10)
            if isinstance(step := steps.pop(0) if steps else None, Exception):
                raise step
            return json.dumps(step).encode() + b"\n" if step else b""

        yield SimpleNamespace(content=SimpleNamespace(readany=readany))


async def play(*watches):
    script, store, told = Script(watches), Store(lambda obj: obj), []
    store.failed.connect(lambda: told.append(store.failure and str(store.failure)))
    task = asyncio.create_task(Watcher(script, Target(CONFIG_MAPS), store).run())
    await asyncio.wait_for(script.ended.wait(), 3600)
    task.cancel()
    return script.requests, told


@pytest.mark.parametrize(("step", "told"), [(NoAnswer("timed out"), "timed out"), (error(504), "504: no")])
@in_virtual_time
async def test_a_watch_that_keeps_failing_slowly_is_reported_once_until_it_works(step, told):
    assert (await play(*([step] for _ in range(6))))[1] == [told]
    assert (await play(*([step] for _ in range(6)), [ADDED]))[1] == [told, None]


@in_virtual_time
async def test_failures_with_events_between_them_are_not_reported():
    assert (await play(*([ADDED, NoAnswer("reset")] for _ in range(6))))[1] == []


@in_virtual_time
async def test_a_refusal_is_over_as_soon_as_a_watch_opens():
    assert (await play(*[Forbidden("no", 403)] * 3, [NoAnswer("reset")]))[1][:2] == ["403: no", None]


@in_virtual_time
async def test_a_watch_resumes_and_only_an_expired_version_is_listed_again():
    requests, _ = await play([ADDED], NoAnswer("refused"), [error(410)], [])
    assert requests == ["list", "1", "2", "2", "list", "1"]


@in_virtual_time
async def test_an_outage_that_ends_with_an_expired_version_is_over_without_any_event():
    assert (await play(*[NoAnswer("refused")] * 3, [error(410)], [NoAnswer("reset")]))[1] == ["refused", None]


class ExpiringLists(Script):
    """Each list either expires or succeeds, and each watch finds its version expired."""

    def __init__(self, expiries):
        super().__init__([[error(410)] for _ in range(expiries.count(False) - 1)])
        self.expiries, self.limits = list(expiries), []

    async def pages(self, _, query, __):
        self.limits.append(query["limit"])
        if self.expiries.pop(0):
            raise Expired("the continue token is too old", 410)
        yield Page(version="1")


@pytest.mark.parametrize(
    ("expiries", "limits"),
    [
        ([True, True, False, False, True, False], [500, 2000, 8000, 500, 500, 2000]),
        ([True] * 5 + [False], [500, 2000, 8000, 32_000, 32_000, 32_000]),
    ],
)
@in_virtual_time
async def test_pages_grow_up_to_a_limit_while_lists_expire_and_shrink_once_one_succeeds(expiries, limits):
    script = ExpiringLists(expiries)
    task = asyncio.create_task(Watcher(script, Target(CONFIG_MAPS), Store(lambda obj: obj)).run())
    await asyncio.wait_for(script.ended.wait(), 3600)
    task.cancel()
    assert script.limits == limits
