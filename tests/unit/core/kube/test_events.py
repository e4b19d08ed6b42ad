"""How the `Recorder` throttles and orders Events, against a fake API client.

The integration tests show the Events themselves on a real API server.
"""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from nsgate.core.kube import events
from nsgate.core.kube.errors import Forbidden, ObjectMissing
from nsgate.core.kube.events import Event, Recorder, Throttle
from nsgate.core.kube.kinds import CONFIG_MAPS


class Server:
    """Notes the reason of each new Event, and the count of each patched Event. It refuses the reason "Refused"."""

    agent = "test"

    def __init__(self):
        self.writes = []
        self.has_expired = False
        self.saw_last = asyncio.Event()

    async def call(self, _method, _path, body):
        if body["reason"] == "Refused":
            raise Forbidden("the namespace is being deleted", 403)
        self.writes.append(body["reason"])
        if body["reason"] == "Last":
            self.saw_last.set()
        return {"metadata": {"namespace": "ns", "name": "event"}}

    async def patch(self, _path, changes):
        if self.has_expired:
            raise ObjectMissing("not found", 404)
        self.writes.append(changes["count"])


def event(reason, uid="1"):
    return Event(CONFIG_MAPS, {"namespace": "ns", "name": "map", "uid": uid}, reason, "message")


@asynccontextmanager
async def running(recorder):
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        task = group.create_task(recorder.run())
        yield
        task.cancel()


async def test_repeats_raise_one_events_count_once_a_period_and_start_anew_when_it_has_expired(monkeypatch):
    server = Server()
    recorder = Recorder(server, Throttle(count_repeats_every=60))

    async def write_at(now):
        monkeypatch.setattr(events, "time", SimpleNamespace(monotonic=lambda: now))
        await recorder.write(event("Failed"))

    for now in (0, 1, 59, 60, 61):
        await write_at(now)
    server.has_expired = True
    await write_at(4000)
    assert server.writes == ["Failed", 4, "Failed"]


async def test_by_default_a_repeat_is_a_new_event_so_that_no_right_to_patch_is_needed():
    server = Server()
    recorder = Recorder(server)
    await recorder.write(event("Joined"))
    await recorder.write(event("Joined"))
    assert server.writes == ["Joined", "Joined"]


async def test_submitted_events_keep_their_order_and_one_that_fails_or_is_withdrawn_stops_no_other():
    async def withdraw():
        return None

    server = Server()
    recorder = Recorder(server)
    recorder.submit(event("First"))
    recorder.submit(event("Refused"))
    recorder.submit_lazily("1", withdraw)
    recorder.submit(event("Last"))
    async with running(recorder):
        await server.saw_last.wait()
    assert server.writes == ["First", "Last"]


async def test_a_quiet_period_drops_further_events_about_the_same_object_only():
    server = Server()
    recorder = Recorder(server, Throttle(quiet_per_object=3600))
    recorder.submit(event("First"))
    recorder.submit(event("Second"))
    recorder.submit(event("Last", uid="2"))
    async with running(recorder):
        await server.saw_last.wait()
    assert server.writes == ["First", "Last"]


async def test_an_event_that_a_flood_drops_starts_no_quiet_period(monkeypatch):
    monkeypatch.setattr(events, "_MAX_WAITING", 1)
    server = Server()
    recorder = Recorder(server, Throttle(quiet_per_object=3600))
    recorder.submit(event("Last"))
    recorder.submit(event("Dropped", uid="2"))
    async with running(recorder):
        await server.saw_last.wait()
        server.saw_last.clear()
        recorder.submit(event("Last", uid="2"))
        await server.saw_last.wait()
    assert server.writes == ["Last", "Last"]
