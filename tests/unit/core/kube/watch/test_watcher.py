"""How a `Watcher` resumes, lists again and reports failures. Time is virtual.

The API client follows a script, for the failures that a real server cannot be made to show.
"""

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
    """A fake API client that plays the given watches in turn, and then sets `ended`.

    Each watch is an error to raise at once, or a list of events and errors that come ten seconds apart.
    """

    def __init__(self, watches):
        self.watches = list(watches)
        self.requests = []  # "list" for a list, and for a watch the resourceVersion that it starts from
        self.ended = asyncio.Event()

    async def pages(self, *_):
        self.requests.append("list")
        yield Page(version="1")

    @asynccontextmanager
    async def open(self, *_, query, **__):
        if not self.watches:
            self.ended.set()
            await asyncio.Future()
        self.requests.append(query["resourceVersion"])
        steps = self.watches.pop(0)
        if isinstance(steps, Exception):
            raise steps

        async def readany():
            await asyncio.sleep(10)
            if not steps:
                return b""
            step = steps.pop(0)
            if isinstance(step, Exception):
                raise step
            return json.dumps(step).encode() + b"\n"

        yield SimpleNamespace(content=SimpleNamespace(readany=readany))


async def play(script):
    """Runs a Watcher to the end of a script. Returns each failure that its store reported, and None for a recovery."""
    store = Store(lambda obj: obj)
    reports = []
    store.failed.connect(lambda: reports.append(store.failure and str(store.failure)))
    task = asyncio.create_task(Watcher(script, Target(CONFIG_MAPS), store).run())
    await asyncio.wait_for(script.ended.wait(), 3600)
    task.cancel()
    return reports


@pytest.mark.parametrize(("step", "report"), [(NoAnswer("timed out"), "timed out"), (error(504), "504: no")])
@in_virtual_time
async def test_a_watch_that_keeps_failing_slowly_is_reported_once_until_it_works(step, report):
    assert await play(Script([step] for _ in range(6))) == [report]
    assert await play(Script([*([step] for _ in range(6)), [ADDED]])) == [report, None]


@in_virtual_time
async def test_failures_with_events_between_them_are_not_reported():
    assert await play(Script([ADDED, NoAnswer("reset")] for _ in range(6))) == []


@in_virtual_time
async def test_a_refusal_is_over_as_soon_as_a_watch_opens():
    refusals = [Forbidden("no", 403)] * 3
    reports = await play(Script([*refusals, [NoAnswer("reset")]]))
    assert reports[:2] == ["403: no", None]


@in_virtual_time
async def test_a_watch_resumes_and_only_an_expired_version_is_listed_again():
    script = Script([[ADDED], NoAnswer("refused"), [error(410)], []])
    await play(script)
    assert script.requests == ["list", "1", "2", "2", "list", "1"]


@in_virtual_time
async def test_an_outage_that_ends_with_an_expired_version_is_over_without_any_event():
    outage = [NoAnswer("refused")] * 3
    assert await play(Script([*outage, [error(410)], [NoAnswer("reset")]])) == ["refused", None]


class ExpiringLists(Script):
    """A script in which `expiries` says whether each list expires, and every watch finds its version expired."""

    def __init__(self, expiries):
        super().__init__([[error(410)] for _ in range(expiries.count(False) - 1)])
        self.expiries = list(expiries)
        self.limits = []  # the page size that each list asked for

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
    await play(script)
    assert script.limits == limits
