"""A `MergedWatch` between a model of the API server and a model of an operator's informer. Time is virtual.

Whatever the order of events, each event that the informer gets must fit its cache, and the cache must end up equal to
the server's objects. The server is a fake, as a real one cannot be made to delay one namespace's events behind
another's. The namespaces "a" and "b" are served at first, and "own" is the operator's own namespace.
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
from support import config, in_virtual_time, scope_config

SPACES = ["a", "b", "c"]
NEVER_LEAVES = {"a"}
STREAMING = "sendInitialEvents=true"


class Server(Upstream):
    """A fake API server. Each object has a `spec`, which a DELETED event must carry too."""

    def __init__(self):
        super().__init__(None, CONFIG_MAPS, "", {})
        self.log = []  # each event's type and metadata; an event's resourceVersion is its index plus one
        self.compacted = 0  # an older version gets 410
        self.drops = 0  # raising this ends every open watch
        self.forbidden = {"own"}  # the namespaces that answer 403
        self.delayed = set()  # the namespaces whose events are held back
        self.unwatchable = set()  # the namespaces that allow a list and refuse a watch

    def objects(self, namespace, version=None):
        """Returns the metadata of a namespace's objects by name, as of `version` or of now."""
        latest = {meta["name"]: (what, meta) for what, meta in self.log[:version] if meta["namespace"] == namespace}
        return {name: meta for name, (what, meta) in sorted(latest.items()) if what != "DELETED"}

    def write(self, namespace, name, delete=False):
        old = self.objects(namespace).get(name)
        version = str(len(self.log) + 1)
        meta = {"name": name, "namespace": namespace, "uid": old["uid"] if old else version, "resourceVersion": version}
        change = "DELETED" if delete else "MODIFIED"
        self.log.append((change if old else "ADDED", meta))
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
        version = (await self.page(namespace)).version
        found = self.objects(namespace).values()
        return Survey(version, len(found), max((int(meta["resourceVersion"]) for meta in found), default=0))

    async def page(self, namespace, *, version="", token="", grown_size=0):
        """Returns a page of at most two objects."""
        await asyncio.sleep(0.01)
        at, start = json.loads(token) if token else (int(version or len(self.log)), 0)
        self._check(namespace, at)
        items = [{"metadata": meta, "spec": {}} for meta in self.objects(namespace, at).values()][start:]
        meta = {"resourceVersion": str(at), "continue": json.dumps([at, start + 2]) if items[2:] else ""}
        return self.codec.read_page(json.dumps({"metadata": meta, "items": items[:2]}).encode())

    @asynccontextmanager
    async def watch(self, namespace, version, seconds):
        at = int(version)
        drops = self.drops
        self._check(namespace, at)
        if namespace in self.unwatchable:
            raise refusal(403, {})

        async def read():
            nonlocal at
            while drops == self.drops:
                while at < len(self.log) and namespace not in self.delayed:
                    what, meta = self.log[at]
                    at += 1
                    if meta["namespace"] == namespace:
                        return json.dumps({"type": what, "object": {"metadata": meta, "spec": {}}}).encode() + b"\n"
                await asyncio.sleep(0.1)
            return b""

        yield read


class FakeStream:
    """The reply to a watch, which passes each event to `put`."""

    def __init__(self, put):
        self.put = put
        self.failed = False
        self.ending = asyncio.Event()
        self.end = self.ending.set
        self.response = SimpleNamespace(headers=CIMultiDict())

    async def flushed(self):
        await asyncio.sleep(0.01)

    room = nearly_flushed = flushed


class World:
    """The operator's informer and its cache. It also stands in for the proxy's `Scopes`, `Fence` and own `Api`."""

    def __init__(self, **scope):
        self.server = Server()
        self.served_now = {"a", "b"}
        self.server.write("outside", "x")
        self.by_name = config(scope_config(watch="namespaced", **scope)).by_name
        self.members = SimpleNamespace(get=lambda _: SimpleNamespace(terminating=False))
        client_id = ClientId("a", "system:serviceaccount:own:operator", "pod")
        self.client = Client(client_id, lambda: self.served_now, lambda: None, asyncio.get_running_loop().time)
        self.client.own_writes.track("configmaps")
        self.cache = {}  # each object's metadata, by namespace and name
        self.version = ""  # the version that the informer resumes from, or "" if it must list
        self.highest = 0  # the highest version that the informer has had
        self.unread = []  # the events that were sent and are not in the cache yet
        self.initial = {}  # the list that is being received, which then replaces the cache
        self.own_writes = []  # the version and the name of each object that the operator has written in "a"
        self.errors = []  # the status of each error that ended a watch
        self.task = asyncio.create_task(self._run_informer())

    # What the proxy calls on its `Scopes`, `Fence` and `Api`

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

    # The informer, and the steps of a test

    async def _run_informer(self):
        while True:
            start = f"resourceVersion={self.version}" if self.version else STREAMING
            read = parse_read("GET", CONFIG_MAPS.path(), f"watch=1&allowWatchBookmarks=true&{start}", {})
            self.initial = {}
            self.stream = FakeStream(lambda event: self.unread.append(json.loads(event)))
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
        """Applies the unread events to the cache, and checks each one. The first bookmark ends a list."""
        for event in self.unread:
            meta = event["object"]["metadata"]
            cache = self.cache if self.version else self.initial
            if event["type"] != "BOOKMARK":
                key = (meta["namespace"], meta["name"])
                known = cache.pop(key, None)
                assert (event["type"] == "ADDED") == (known is None) and "spec" in event["object"], event
                assert not known or int(known["resourceVersion"]) <= int(meta["resourceVersion"]), event
                if event["type"] != "DELETED":
                    cache[key] = meta
            elif not self.version:
                must_be_listed = {namespace for namespace, _ in self.cache} & NEVER_LEAVES
                assert must_be_listed <= self.listed(meta), "a partial list"
                self.own_writes = [write for write in self.own_writes if write[0] > int(meta["resourceVersion"])]
            if self.version or event["type"] == "BOOKMARK":
                self.cache = cache
                self.version = meta["resourceVersion"]
                self.highest = max(self.highest, int(self.version))
                self._check_own_writes()
        self.unread = []

    def listed(self, bookmark):
        """The namespaces that are in the new list, or were truly empty at its version."""
        empty = {name for name in SPACES if not self.server.objects(name, int(bookmark["resourceVersion"]))}
        return empty | {namespace for namespace, _ in self.initial}

    def _check_own_writes(self):
        """Checks that the cache has each own write up to the cache's version, as a controller relies on that."""
        for version, name in self.own_writes:
            if version <= int(self.version):
                assert int(self.cache.get(("a", name), {}).get("resourceVersion", 0)) >= version

    async def step(self, what, namespace, number):
        """Makes one thing happen. `number`, from 0 to 3, chooses a variant, such as the object or the delay."""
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
        elif what == "flip" and namespace not in NEVER_LEAVES:  # the namespace joins or leaves
            self.served_now ^= {namespace}
            self.client.note_move(namespace)
        elif what == "anew":
            self.client.show_anew.send(namespace)
        elif what in ("forbidden", "delayed"):  # turns that fault on or off
            getattr(server, what).symmetric_difference_update([namespace])
        elif what == "drop":
            server.drops += 1
            if number % 2:
                server.compacted = len(server.log)
        elif what == "timeout":
            with suppress(AttributeError):  # there is no stream before the informer has started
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
        """Lets time pass, raises any failure of the informer, and brings the cache up to date."""
        await asyncio.sleep(seconds)
        if self.task.done():
            self.task.result()
        self.take_in()

    def truth(self):
        return {(ns, name): meta for ns in self.served_now for name, meta in self.server.objects(ns).items()}


FAULTS = ["delete", "flip", "flip", "anew", "forbidden", "delayed", "drop", "timeout", "reconnect", "reconnect"]
STEPS = st.tuples(
    st.sampled_from([*["write", "wait", "wait", "own write"] * 3, *FAULTS]), st.sampled_from(SPACES), st.integers(0, 3)
)


@settings(max_examples=200)
@given(st.lists(STEPS, min_size=25, max_size=60))
def test_events_are_true_and_in_order_and_the_cache_ends_true(steps):
    @in_virtual_time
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

    play()


@in_virtual_time
async def test_an_expired_version_costs_a_new_list_only_if_something_has_changed():
    world = World()
    world.server.write("a", "x")
    await world.settle(2)

    # The version expires while nothing has changed in a served namespace.
    world.server.write("outside", "x")
    await world.step("drop", "a", 1)
    await world.settle()
    assert world.errors == []

    # The version expires before a deletion has been sent.
    world.server.delayed.add("a")
    world.server.write("a", "x", delete=True)
    await world.step("drop", "a", 1)
    await world.settle()
    assert (world.errors, world.cache) == ([410], {})
    await world.stop()


@in_virtual_time
async def test_the_operators_own_objects_do_not_vanish_even_if_their_namespace_leaves_with_them():
    world = World(drain={"objects": ["configmaps"]})
    world.server.write("b", "x")
    await world.settle(2)

    # The namespace leaves, and then loses its grant.
    await world.step("flip", "b", 0)
    await world.settle(2)
    world.server.forbidden.add("b")
    await world.settle()
    [trouble] = world.client.troubles.report("viewer", {})
    assert (list(world.cache), trouble.type) == ([("b", "x")], "stranded")

    # A new list fails, as it would leave the object out.
    world.version = ""
    await world.step("reconnect", "b", 0)
    await world.settle(2)
    assert (list(world.cache), set(world.errors)) == ([("b", "x")], {503})

    # The namespace joins again.
    world.server.forbidden.remove("b")
    await world.step("flip", "b", 0)
    await world.settle()
    assert (world.cache, world.client.troubles.report("viewer", {})) == (world.truth(), [])
    await world.stop()


@in_virtual_time
async def test_what_the_platform_puts_into_every_namespace_leaves_with_it():
    world = World(drain={"objects": ["configmaps"]})
    world.server.write("b", "kube-root-ca.crt")
    await world.settle(2)
    assert list(world.cache) == [("b", "kube-root-ca.crt")]
    await world.step("flip", "b", 0)
    await world.settle()
    assert (world.cache, world.errors, world.client.troubles.report("viewer", {})) == ({}, [], [])
    await world.stop()


@in_virtual_time
async def test_the_viewers_own_namespace_is_polled_where_its_role_allows_a_list_and_no_watch():
    world = World()
    world.server.forbidden = set()
    world.server.unwatchable = {"own"}
    world.server.write("own", "first")
    await world.settle(100)
    assert (list(world.cache), world.errors) == ([("own", "first")], [])
    assert world.client.troubles.report("viewer", {}) == []
    world.server.write("own", "second")
    await world.settle(31)
    assert (len(world.cache), world.errors) == (2, [410])
    await world.stop()


@in_virtual_time
async def test_two_watches_with_one_key_do_not_resume_from_each_others_position():
    async def watch(world, server, start, sent):
        read = parse_read("GET", CONFIG_MAPS.path(), f"watch=1&allowWatchBookmarks=true&{start}", {})
        merged = MergedWatch(View(read, world.client, world, "merged", server, world), world, FakeStream(sent.append))
        await merged.prepare()
        await merged.run()

    world = World()
    lagging = Server()
    await world.stop()
    lagging.log = world.server.log
    lagging.delayed = {"a"}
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
