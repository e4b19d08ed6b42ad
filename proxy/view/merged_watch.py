"""A cluster-wide watch that the proxy makes from one watch in each namespace that the client is shown.

When a namespace joins, the client gets its objects as ADDED events. When a namespace leaves, the client gets them as
DELETED events.

`Reads` makes one `MergedWatch` for each such request. It runs a `NamespaceWatch` for each namespace, and those send
their events through one `Outbox`. The watch starts from a *position*, which has a *cursor* for each namespace: the
version up to which the client has that namespace. `resume` keeps the position between a client's requests.
"""

import asyncio
from contextlib import ExitStack, aclosing, suppress

from nsgate.core.base.tasks import alongside, with_timeout
from nsgate.core.kube.errors import ApiError, Unauthorized
from nsgate.proxy.fence.fence import Fence
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.joining import wait_for_turn_to_list
from nsgate.proxy.view.namespace_watch import Merge, NamespaceWatch
from nsgate.proxy.view.outbox import Outbox
from nsgate.proxy.view.resume import Position
from nsgate.proxy.view.snapshot import ContinueToken, Snapshot, position_at
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.tasks import watch_tasks
from nsgate.proxy.view.upstream import GRACE_SECONDS
from nsgate.proxy.view.view import View

_CLOSING_SECONDS = 0.1  # for the client's last watch to close, and to leave its position behind
_CLOSING_WAITS = 15  # how many such waits there may be, while the last watch is open on another proxy
_LAST_BOOKMARK_SECONDS = 2  # how long the end of a watch waits for a bookmark that the client can resume from


class MergedWatch:
    """Serves one client's watch: `prepare` before the reply begins, and then `run` until the watch ends."""

    def __init__(self, view: View, fence: Fence, stream: Stream) -> None:
        self._view = view
        self._client = view.client
        self._read = view.read
        self._fence = fence
        self._stream = stream
        self._start: Position | None = None  # stays None if the client asks for a version that cannot be resumed from
        self._watches: dict[str, NamespaceWatch] = {}  # by namespace

    async def prepare(self) -> None:
        """Finds where the watch starts. Raises what is wrong with the request, before the reply has begun."""
        view = self._view
        read = self._read
        if read.version:
            if kept := await self._kept_position():
                self._start = kept.for_watch()
                return
        else:
            await wait_for_turn_to_list(self._client, view.scope, read, view.upstream)
        # With shards, a version that is read after the namespaces includes all that their former replicas wrote.
        namespaces = view.namespaces()
        probe = await view.probe()
        self._stream.response.headers.extend(("Warning", warning) for warning in probe.warnings)
        if not read.version:
            read.check_version(probe.version)
            self._start = position_at(probe.version, namespaces)

    async def _kept_position(self) -> Position | None:
        """Returns the position at the version that the client asks to resume from, or None if there is none.

        The client's last watch may still be closing, so the position is given a moment to appear.
        """
        client = self._client
        read = self._read
        for _ in range(_CLOSING_WAITS):
            if client.positions.get(read.key, read.version):
                break
            await asyncio.sleep(_CLOSING_SECONDS)
            # If the watch is open on another proxy, the position may yet come in that proxy's last report.
            if not client.fence.is_open_elsewhere(read.key):
                break
        return client.positions.get(read.key, read.version)

    async def run(self) -> None:
        """Sends events until the watch ends. Raises ListAgain if `prepare` has found no position to start from."""
        read = self._read
        position = self._start
        if not position:
            raise ListAgain("a merged watch cannot resume from this version")
        timer = asyncio.get_running_loop().call_later(read.seconds, self._stream.end)
        try:
            if not read.version:
                await with_timeout(self._send_initial_events(position), read.seconds + GRACE_SECONDS)
            await self._send_live_events(position)
        finally:
            timer.cancel()

    async def _send_initial_events(self, position: Position) -> None:
        """Reads every namespace at the position's version, and sends the objects as ADDED if the client wants them.

        The namespaces are read in any case, because the position must count their objects.
        """
        read = self._read
        codec = self._view.upstream.codec
        positions = self._client.positions
        snapshot = Snapshot(self._view, position, ContinueToken(position.version))
        async with aclosing(snapshot.items()) as items:
            async for _, item in items:
                if read.wants_initial_events:
                    meta = codec.read_item(item)
                    positions.forget(read.key, meta.resource_version)
                    self._stream.put(codec.event("ADDED", item, meta))
                    await self._stream.nearly_flushed()
        await self._stream.flushed()
        self._client.troubles.read_worked(read.resource, "")
        if read.flag("allowWatchBookmarks"):
            self._stream.put(codec.first_bookmark(position.version, read))
        if read.wants_initial_events and not read.flag("sendInitialEvents"):
            # One of the objects may have had this version, and the client cannot tell where the initial events ended.
            # So the version is no point to resume from.
            position.version = ""
        else:
            positions.keep_list(read.key, position.for_watch())

    async def _send_live_events(self, position: Position) -> None:
        """Sends the events that follow the position, and tells the fence when the watch opens and how it ends."""
        view = self._view
        client = self._client
        outbox = Outbox(view, self._stream, position)
        with outbox.open():
            state = client.fence.opened(self._read.key, view.stage, view.synced_with(position.cursors))
            try:
                await self._merge(Merge(view, self._stream, outbox, self._fence, state))
            except Unauthorized:  # the watch ends with no ERROR, and the client resumes with its new token
                client.fence.token_refused()
                self._stream.failed = True
            except ApiError:
                self._stream.failed = True
                raise
            finally:
                client.fence.closed(state, failed=self._stream.failed)

    async def _merge(self, merge: Merge) -> None:
        """Watches the namespaces. A client that allows bookmarks gets them meanwhile, and a last one to resume from."""
        if not self._read.flag("allowWatchBookmarks"):
            await self._watch_namespaces(merge)
            return
        await alongside(self._watch_namespaces(merge), merge.outbox.keep_sending_bookmarks())
        with suppress(TimeoutError):
            await with_timeout(merge.outbox.send_present_version(is_last=True), _LAST_BOOKMARK_SECONDS)

    async def _watch_namespaces(self, merge: Merge) -> None:
        """Runs a `NamespaceWatch` for each namespace, until the stream is to end."""
        client = self._client
        async with watch_tasks() as tasks:

            def review(namespace: str) -> None:
                """Starts the watch of a namespace, or makes a running watch choose its next step again."""
                if namespace in self._watches:
                    self._watches[namespace].wake()
                else:
                    self._watches[namespace] = NamespaceWatch(merge, namespace)
                    tasks.start(self._watch_namespace(namespace))

            with ExitStack() as signals:
                signals.enter_context(client.moved.connected(review))
                signals.enter_context(client.show_anew.connected(self._show_anew))
                if self._view.way == "tagged":
                    signals.enter_context(client.retagged.connected(review))
                for namespace in {*self._view.namespaces(), *merge.outbox.position.cursors}:
                    review(namespace)
                await self._stream.ending.wait()
                # The client could not resume from a watch that ended while a namespace was half sent.
                with suppress(TimeoutError):
                    await with_timeout(merge.outbox.wait_until_none_partial(), GRACE_SECONDS)

    async def _watch_namespace(self, namespace: str) -> None:
        await self._watches[namespace].run()
        del self._watches[namespace]

    def _show_anew(self, namespace: str) -> None:
        """Makes a namespace's watch send its objects again as MODIFIED, so that the operator repeats refused writes."""
        if namespace in self._watches:
            self._watches[namespace].show_anew()
