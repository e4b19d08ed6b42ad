"""The merge against a model: whatever the order of events, the client's cache ends equal to the members' objects.

The server is a fake, as a real one cannot be made to delay one namespace's events behind another's.
"""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from nsgate.core.base.tasks import Signal
from nsgate.core.kube.api import Page
from nsgate.core.kube.errors import ApiError, refusal
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.proxy.merged_list import View
from nsgate.proxy.merged_watch import MergedWatch
from nsgate.proxy.requests import parse_read
from nsgate.proxy.upstream import Upstream
from nsgate.proxy.viewers import Viewer

SPACES = ["a", "b", "c"]
STREAMING = "sendInitialEvents=true"


class HastyLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self.now, self._selector.select = 0.0, self._jump

    def time(self):
        return self.now

    def _jump(self, seconds):
        self.now += seconds
        return []


class Server(Upstream):
    """It is the multiplexer too."""

    def __init__(self):
        super().__init__(None, CONFIG_MAPS, "", {})
        self.log, self.compacted, self.drops = [], 0, 0
        self.forbidden, self.delayed = set(), set()

    def objects(self, namespace, version=None):
        latest = {meta["name"]: (what, meta) for what, meta in self.log[:version] if meta["namespace"] == namespace}
        return {name: meta for name, (what, meta) in sorted(latest.items()) if what != "DELETED"}

    def write(self, namespace, name, delete):
        old, version = self.objects(namespace).get(name), str(len(self.log) + 1)
        meta = {"name": name, "namespace": namespace, "uid": old["uid"] if old else version, "resourceVersion": version}
        self.log.append(("ADDED" if not old else "DELETED" if delete else "MODIFIED", meta))

    def _check(self, namespace, version):
        if namespace in self.forbidden or version < self.compacted:
            raise refusal(403 if namespace in self.forbidden else 410, {})

    async def page(self, namespace, *, version="", token="", limit=0, times=1):
        """Of two objects."""
        await asyncio.sleep(0.01)
        at, start = json.loads(token) if token else (int(version or len(self.log)), 0)
        self._check(namespace, at)
        items = [{"metadata": meta} for meta in self.objects(namespace, at).values()][start:]
        meta = {"resourceVersion": str(at), "continue": json.dumps([at, start + 2]) if items[2:] else ""}
        return self.codec.read_page(json.dumps({"metadata": meta, "items": items[:2]}).encode())

    @asynccontextmanager
    async def watch(self, path, query, accept, seconds):
        namespace, at, drops = path.split("/")[4], int(query["resourceVersion"]), self.drops
        self._check(namespace, at)

        async def read():
            nonlocal at
            while drops == self.drops:
                while at < len(self.log) and namespace not in self.delayed:
                    (what, meta), at = self.log[at], at + 1
                    if meta["namespace"] == namespace:
                        return json.dumps({"type": what, "object": {"metadata": meta}}).encode() + b"\n"
                await asyncio.sleep(0.1)
            return b""

        yield read


class World:
    """It stands in for the fence, the stream and the proxy's own client, and holds the client's cache."""

    failed = False

    def __init__(self):
        self.server, self.members, self.moved = Server(), {"a", "b"}, Signal()
        self.retagged = Signal()
        self.server.write("outside", "x", False)
        self.viewer = Viewer("s system:serviceaccount:own:operator ", lambda *_: self.members, lambda: None)
        self.cache, self.version, self.unread, self.initial, self.task = {}, "", [], {}, None

    async def page(self, *_):
        return Page({"resourceVersion": len(self.server.log)})

    def put(self, event):
        self.unread.append(json.loads(event))

    async def flushed(self, but=0):
        await asyncio.sleep(0.01)

    room = flushed

    async def retract(self, viewer, watch, namespace):
        viewer.hide(watch, namespace)
        await asyncio.sleep(0.3)

    def note_leaving(self, scope, namespace):
        pass

    note_refusal = note_leaving

    async def client(self):
        while True:
            start = f"resourceVersion={self.version}" if self.version else STREAMING
            read = parse_read("GET", CONFIG_MAPS.path(), f"watch=1&allowWatchBookmarks=true&{start}", {})
            self.initial = {}
            with suppress(ApiError):
                await MergedWatch(View(read, self.viewer, self.server, self, True), self, self, self.server).run()
            self.unread, self.version = [], ""
            await asyncio.sleep(0.1)

    def take_in(self):
        for event in self.unread:
            meta, cache = event["object"]["metadata"], self.cache if self.version else self.initial
            if event["type"] != "BOOKMARK":
                known = cache.pop(key := (meta["namespace"], meta["name"]), None)
                assert (event["type"] == "ADDED") == (known is None), event
                assert not known or int(known["resourceVersion"]) <= int(meta["resourceVersion"]), event
                if event["type"] != "DELETED":
                    cache[key] = meta
            if self.version or event["type"] == "BOOKMARK":
                self.cache, self.version = cache, meta["resourceVersion"]
        self.unread = []

    async def step(self, what, namespace, number):
        server = self.server
        if what in ("write", "delete"):
            server.write(namespace, f"o{number}", what == "delete")
        elif what == "flip":
            self.members ^= {namespace}
            for watch in self.viewer.watches:
                self.viewer.hide(watch, namespace)
            self.moved.send("s", namespace)
        elif what in ("forbidden", "delayed"):
            getattr(server, what).symmetric_difference_update([namespace])
        elif what == "drop":
            server.drops, server.compacted = server.drops + 1, len(server.log) if number % 2 else server.compacted
        elif what == "reconnect":  # and the last few events are lost on the way
            self.task.cancel()
            await asyncio.wait([self.task])
            del self.unread[max(len(self.unread) - number, 0) :]
            self.take_in()
            self.task = asyncio.create_task(self.client())
        else:
            await asyncio.sleep([0.015, 0.11, 0.35, 1.5][number])


STEPS = st.tuples(
    st.sampled_from(
        [*["write", "wait"] * 4, "delete", "flip", "forbidden", "delayed", "drop", "reconnect", "reconnect"]
    ),
    st.sampled_from(SPACES),
    st.integers(0, 3),
)


@settings(max_examples=200)
@given(st.lists(STEPS, min_size=25, max_size=60))
def test_events_are_in_order_for_each_object_and_the_cache_ends_true(steps):
    async def play():
        world = World()
        world.task = asyncio.create_task(world.client())
        for step in steps:
            await world.step(*step)
        world.server.forbidden.clear()
        world.server.delayed.clear()
        await asyncio.sleep(14)
        world.take_in()
        truth = {(ns, name): meta for ns in world.members for name, meta in world.server.objects(ns).items()}
        assert (world.cache, world.task.done()) == (truth, False)
        assert world.viewer.watches[-1].whole.keys() == world.members

    with asyncio.Runner(loop_factory=HastyLoop) as runner:
        runner.run(play())
