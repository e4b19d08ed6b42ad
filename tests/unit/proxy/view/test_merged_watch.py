"""The merge against a model: whatever the order of events, the client is told the truth, and its cache ends true.

The server is a fake, as a real one cannot be made to delay one namespace's events behind another's.
"""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from multidict import CIMultiDict

from nsgate.core.kube.errors import ApiError, refusal
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.pager import Page
from nsgate.core.model.proxy_reports import ClientId
from nsgate.proxy.clients import Client
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.requests import parse_read
from nsgate.proxy.view.merged_watch import MergedWatch
from nsgate.proxy.view.upstream import Probe, Survey, Upstream
from nsgate.proxy.view.view import View
from support import HastyLoop, config, scope_config

SPACES = ["a", "b", "c"]
STREAMING = "sendInitialEvents=true"


class Server(Upstream):
    """Each object has a `spec`, which a DELETED event must carry too."""

    def __init__(self):
        super().__init__(None, CONFIG_MAPS, "", {})
        self.log, self.compacted, self.drops = [], 0, 0
        self.forbidden, self.delayed, self.unwatchable = {"own"}, set(), set()

    def objects(self, namespace, version=None):
        latest = {meta["name"]: (what, meta) for what, meta in self.log[:version] if meta["namespace"] == namespace}
        return {name: meta for name, (what, meta) in sorted(latest.items()) if what != "DELETED"}

    def write(self, namespace, name, delete=False):
        old, version = self.objects(namespace).get(name), str(len(self.log) + 1)
        meta = {"name": name, "namespace": namespace, "uid": old["uid"] if old else version, "resourceVersion": version}
        self.log.append(("ADDED" if not old else "DELETED" if delete else "MODIFIED", meta))
        return int(version)

    def _check(self, namespace, version):
        if namespace in self.forbidden or version < self.compacted:
            raise refusal(403 if namespace in self.forbidden else 410, {})

    async def probe(self, namespace):
        return Probe((await self.page(namespace)).version, [])

    async def metadata(self, namespace):
        await self.page(namespace)
        for meta in self.objects(namespace).values():
            yield meta

    async def survey(self, namespace):
        version, found = (await self.page(namespace)).version, self.objects(namespace).values()
        return Survey(version, len(found), max((int(meta["resourceVersion"]) for meta in found), default=0))

    async def page(self, namespace, *, version="", token="", grown_size=0):
        """Of two objects."""
        await asyncio.sleep(0.01)
        at, start = json.loads(token) if token else (int(version or len(self.log)), 0)
        self._check(namespace, at)
        items = [{"metadata": meta, "spec": {}} for meta in self.objects(namespace, at).values()][start:]
        meta = {"resourceVersion": str(at), "continue": json.dumps([at, start + 2]) if items[2:] else ""}
        return self.codec.read_page(json.dumps({"metadata": meta, "items": items[:2]}).encode())

    @asynccontextmanager
    async def watch(self, namespace, version, seconds):
        at, drops = int(version), self.drops
        self._check(namespace, at)
        if namespace in self.unwatchable:
            raise refusal(403, {})

        async def read():
            nonlocal at
            while drops == self.drops:
                while at < len(self.log) and namespace not in self.delayed:
                    (what, meta), at = self.log[at], at + 1
                    if meta["namespace"] == namespace:
                        return json.dumps({"type": what, "object": {"metadata": meta, "spec": {}}}).encode() + b"\n"
                await asyncio.sleep(0.1)
            return b""

        yield read


class FakeStream:
    def __init__(self, put):
        self.put, self.failed, self.ending = put, False, asyncio.Event()
        self.end, self.response = self.ending.set, SimpleNamespace(headers=CIMultiDict())

    async def flushed(self):
        await asyncio.sleep(0.01)

    room = nearly_flushed = flushed


class World:
    """It stands in for the scopes, the fence and the proxy's own client, and holds the operator's cache."""

    def __init__(self, **scope):
        self.server, self.served_now = Server(), {"a", "b"}
        self.server.write("outside", "x")
        self.by_name = config(scope_config(watch="namespaced", **scope)).by_name
        self.members = SimpleNamespace(get=lambda _: SimpleNamespace(terminating=False))
        client_id = ClientId("a", "system:serviceaccount:own:operator", "pod")
        self.client = Client(client_id, lambda: self.served_now, lambda: None, asyncio.get_running_loop().time)
        self.client.own_writes.track("configmaps")
        self.cache, self.version, self.unread, self.initial = {}, "", [], {}
        self.own_writes, self.highest, self.errors = [], 0, []
        self.task = asyncio.create_task(self._run_informer())

    def served(self, scope):
        return self.served_now

    def was_granted(self, scope, namespace):
        return True

    def note_leaving(self, *_):
        pass

    note_forbidden = released_namespace = note_leaving

    async def close(self, client, watch, namespace):
        client.fence.lost(watch, namespace)
        await asyncio.sleep(0.3)

    async def page(self, *_):
        return Page(version=str(len(self.server.log)))

    async def _run_informer(self):
        while True:
            start = f"resourceVersion={self.version}" if self.version else STREAMING
            read = parse_read("GET", CONFIG_MAPS.path(), f"watch=1&allowWatchBookmarks=true&{start}", {})
            self.initial, self.stream = {}, FakeStream(lambda event: self.unread.append(json.loads(event)))
            watch = MergedWatch(View(read, self.client, self, "merged", self.server, self), self, self.stream)
            try:
                await watch.prepare()
                await watch.run()
                self.take_in()
            except ApiError as error:
                self.take_in()
                self.version = ""
                self.errors.append(error.status)
            await asyncio.sleep(0.1)

    def take_in(self):
        for event in self.unread:
            meta, cache = event["object"]["metadata"], self.cache if self.version else self.initial
            if event["type"] != "BOOKMARK":
                known = cache.pop(key := (meta["namespace"], meta["name"]), None)
                assert (event["type"] == "ADDED") == (known is None) and "spec" in event["object"], event
                assert not known or int(known["resourceVersion"]) <= int(meta["resourceVersion"]), event
                if event["type"] != "DELETED":
                    cache[key] = meta
            elif not self.version:
                assert {namespace for namespace, _ in self.cache} & self.kept <= self.listed(meta), "a partial list"
                self.own_writes = [write for write in self.own_writes if write[0] > int(meta["resourceVersion"])]
            if self.version or event["type"] == "BOOKMARK":
                self.cache, self.version = cache, meta["resourceVersion"]
                self.highest = max(self.highest, int(self.version))
                self._check_own_writes()
        self.unread = []

    kept = frozenset("a")  # which never leaves

    def listed(self, bookmark):
        """The namespaces that are in the new list, or were truly empty at its version."""
        empty = {name for name in SPACES if not self.server.objects(name, int(bookmark["resourceVersion"]))}
        return empty | {namespace for namespace, _ in self.initial}

    def _check_own_writes(self):
        """A controller takes its write to be in its cache, once the cache's last version has reached it."""
        for version, name in self.own_writes:
            if version <= int(self.version):
                assert int(self.cache.get(("a", name), {}).get("resourceVersion", 0)) >= version

    async def step(self, what, namespace, number):
        server = self.server
        if what in ("write", "delete"):
            server.write(namespace, f"o{number}", what == "delete")
        elif what == "own write":
            with self.client.own_writes.writing("configmaps", "a") as write:
                version = server.write("a", f"own{number}")
                self.own_writes.append((version, f"own{number}"))
                server.write(namespace, "after")
                await asyncio.sleep(0.05 * number)
                write.version = version
        elif what == "flip" and namespace not in self.kept:
            self.served_now ^= {namespace}
            self.client.note_move(namespace)
        elif what == "anew":
            self.client.show_anew.send(namespace)
        elif what in ("forbidden", "delayed"):
            getattr(server, what).symmetric_difference_update([namespace])
        elif what == "drop":
            server.drops, server.compacted = server.drops + 1, len(server.log) if number % 2 else server.compacted
        elif what == "timeout":
            with suppress(AttributeError):
                self.stream.end()
        elif what == "reconnect":  # and the last few events are lost on the way
            await self.stop()
            del self.unread[max(len(self.unread) - number, 0) :]
            self.take_in()
            self.task = asyncio.create_task(self._run_informer())
        else:
            await asyncio.sleep([0.015, 0.11, 0.35, 1.5][number])

    async def stop(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task

    async def settle(self, seconds=20):
        await asyncio.sleep(seconds)
        if self.task.done():
            self.task.result()
        self.take_in()

    def truth(self):
        return {(ns, name): meta for ns in self.served_now for name, meta in self.server.objects(ns).items()}


def in_virtual_time(play):
    with asyncio.Runner(loop_factory=HastyLoop) as runner:
        runner.run(play())


FAULTS = ["delete", "flip", "flip", "anew", "forbidden", "delayed", "drop", "timeout", "reconnect", "reconnect"]
STEPS = st.tuples(
    st.sampled_from([*["write", "wait", "wait", "own write"] * 3, *FAULTS]), st.sampled_from(SPACES), st.integers(0, 3)
)


@settings(max_examples=200)
@given(st.lists(STEPS, min_size=25, max_size=60))
def test_events_are_true_and_in_order_and_the_cache_ends_true(steps):
    async def play():
        world = World()
        for step in steps:
            await world.step(*step)
        world.server.forbidden = {"own"}
        world.server.delayed.clear()
        await world.settle()
        assert world.cache == world.truth()
        assert int(world.version) == world.highest
        assert not any(map(world.client.fence.refusal, world.served_now))
        await world.stop()

    in_virtual_time(play)


def test_an_expired_version_costs_a_new_list_only_if_something_has_changed():
    async def play():
        world = World()
        world.server.write("a", "x")
        await world.settle(2)
        world.server.write("outside", "x")
        await world.step("drop", "a", 1)
        await world.settle()
        assert world.errors == []
        world.server.delayed.add("a")
        world.server.write("a", "x", delete=True)
        await world.step("drop", "a", 1)
        await world.settle()
        assert (world.errors, world.cache) == ([410], {})
        await world.stop()

    in_virtual_time(play)


def test_the_operators_own_objects_do_not_vanish_even_if_their_namespace_leaves_with_them():
    async def play():
        world = World(drain={"objects": ["configmaps"]})
        world.server.write("b", "x")
        await world.settle(2)
        await world.step("flip", "b", 0)
        await world.settle(2)
        world.server.forbidden.add("b")
        await world.settle()
        [trouble] = world.client.troubles.report("viewer", {})
        assert (list(world.cache), trouble.type) == ([("b", "x")], "stranded")
        world.version = ""
        await world.step("reconnect", "b", 0)
        await world.settle(2)
        assert (list(world.cache), set(world.errors)) == ([("b", "x")], {503})
        world.server.forbidden.remove("b")
        await world.step("flip", "b", 0)
        await world.settle()
        assert (world.cache, world.client.troubles.report("viewer", {})) == (world.truth(), [])
        await world.stop()

    in_virtual_time(play)


def test_what_the_platform_puts_into_every_namespace_leaves_with_it():
    async def play():
        world = World(drain={"objects": ["configmaps"]})
        world.server.write("b", "kube-root-ca.crt")
        await world.settle(2)
        assert list(world.cache) == [("b", "kube-root-ca.crt")]
        await world.step("flip", "b", 0)
        await world.settle()
        assert (world.cache, world.errors, world.client.troubles.report("viewer", {})) == ({}, [], [])
        await world.stop()

    in_virtual_time(play)


def test_the_viewers_own_namespace_is_polled_where_its_role_allows_a_list_and_no_watch():
    async def play():
        world = World()
        world.server.forbidden, world.server.unwatchable = set(), {"own"}
        world.server.write("own", "first")
        await world.settle(100)
        assert (list(world.cache), world.errors) == ([("own", "first")], [])
        assert world.client.troubles.report("viewer", {}) == []
        world.server.write("own", "second")
        await world.settle(31)
        assert (len(world.cache), world.errors) == (2, [410])
        await world.stop()

    in_virtual_time(play)


def test_two_watches_with_one_key_do_not_resume_from_each_others_position():
    async def watch(world, server, start, sent):
        read = parse_read("GET", CONFIG_MAPS.path(), f"watch=1&allowWatchBookmarks=true&{start}", {})
        merged = MergedWatch(View(read, world.client, world, "merged", server, world), world, FakeStream(sent.append))
        await merged.prepare()
        await merged.run()

    async def play():
        world, lagging = World(), Server()
        await world.stop()
        lagging.log, lagging.delayed = world.server.log, {"a"}
        twins = [asyncio.create_task(watch(world, server, STREAMING, [])) for server in (world.server, lagging)]
        for namespace in "ab":
            await asyncio.sleep(0.3)
            version = world.server.write(namespace, "x")
        await asyncio.sleep(0.3)
        for twin in twins:
            twin.cancel()
            await asyncio.wait([twin])
        with pytest.raises(ListAgain):
            await asyncio.wait_for(watch(world, lagging, f"resourceVersion={version}", []), 10)

    in_virtual_time(play)
