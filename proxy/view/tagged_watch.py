"""A watch on a kind whose objects carry the scope's label (its tag): one watch, whose events pass through in order.

`Reads` makes one `TaggedWatch` for each such request. It selects by the tag under the proxy's token, so joins and
leaves arrive as ordinary events, as nsgate's background process (the keeper) changes the tags. What remains is to
report when the client has all of a namespace (it is *synced*), because until then its writes there are refused (the
*fence*). For that, the keeper must have tagged the objects there (the *backfill*), and the newest object must have been
sent. A *survey*, a list of the namespace's metadata, finds that object's version.

A kind with a *stage* above 0 is shown last. Its stream waits at a joining namespace's first object until it is the
kind's *turn* there, which comes when the other kinds have been sent and writes pass.
"""

import asyncio
from contextlib import AsyncExitStack, ExitStack, suppress

from aiohttp import ClientError

from nsgate.core.base.jsonio import lines_of
from nsgate.core.base.tasks import alongside, backoff, with_timeout
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.client.multiplex import Reader
from nsgate.core.kube.errors import ApiError, NoAnswer
from nsgate.core.kube.watch.store import version_number
from nsgate.proxy.fence.watch import WatchState
from nsgate.proxy.replies import ListAgain
from nsgate.proxy.view.encoding import Meta
from nsgate.proxy.view.joining import holds_children
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.tasks import Tasks, watch_tasks
from nsgate.proxy.view.upstream import Survey
from nsgate.proxy.view.view import STILL_TAGGING, View

_ONE_BY_ONE = 20  # up to this many namespaces are surveyed one by one, and more in one list of the whole cluster
_HOLD_SECONDS = 5  # the longest that one joining namespace keeps the others waiting
_SURVEYS_AT_ONCE = 4
_MAX_SURVEY_BACKOFF_SECONDS = 10
_MAX_TAG_BACKOFF_SECONDS = 2  # between checks of an object that has lost its tag


class TaggedWatch:
    """Serves one client's watch: `prepare` before the reply begins, and then `run` until the watch ends."""

    _state: WatchState  # the fence's record of this watch
    _tasks: Tasks

    def __init__(self, view: View, stream: Stream) -> None:
        self._view = view
        self._client = view.client
        self._read = view.read
        self._stream = stream
        self._upstream = view.upstream
        self._codec = view.upstream.codec
        self._version = view.read.version  # of the last event that was sent
        self._sending = asyncio.Lock()  # keeps live events apart from objects that are sent anew
        self._progress = asyncio.Event()  # wakes those who wait for `_version` to advance
        self._surveying = asyncio.Semaphore(_SURVEYS_AT_ONCE)
        self._catching_up: dict[str, asyncio.Task[None]] = {}  # by namespace: the task that will mark it as synced
        self._turns: dict[str, asyncio.Event] = {}  # set for a joining namespace whose events may pass
        self._tag_restored: set[str] = set()  # uids of objects whose DELETED was kept back

    async def prepare(self) -> None:
        """Finds where the watch starts. Raises what is wrong with the request, before the reply has begun."""
        probe = await self._upstream.probe(self._client.own_namespace)  # any one namespace is quicker than all
        self._stream.response.headers.extend(("Warning", warning) for warning in probe.warnings)
        if not self._version:
            self._read.check_version(probe.version)
            self._version = probe.version

    async def run(self) -> None:
        """Sends events until the watch ends, and tells the fence when the watch opens and how it ends."""
        read = self._read
        if not read.version and read.wants_initial_events:
            await self._send_initial_events()
        async with AsyncExitStack() as stack:
            synced = await self._synced_at_start()
            upstream = await stack.enter_async_context(self._upstream.watch("", self._version, read.seconds))
            if not read.version and read.flag("allowWatchBookmarks"):
                self._stream.put(self._codec.first_bookmark(self._version, read))
            self._client.troubles.read_worked(read.resource, "")
            self._state = self._client.fence.opened(read.key, self._view.stage, self._still_tagged(synced))
            try:
                await self._send_live_events(upstream)
            except ApiError:
                self._stream.failed = True
                raise
            finally:
                self._client.fence.closed(self._state, failed=self._stream.failed)

    async def _send_initial_events(self) -> None:
        """Makes the ADDED events from a list, as not every API server can stream one."""
        async for page in self._upstream.pages("", self._version):
            for item in page.items:
                self._stream.put(self._codec.event("ADDED", item, self._codec.read_item(item)))
                await self._stream.nearly_flushed()
        await self._stream.flushed()

    async def _synced_at_start(self) -> dict[str, str]:
        """Returns the namespaces that are synced at the watch's first version, each with the version of its backfill.

        A namespace whose backfill ended after the first version counts too, if none of its objects is newer than the
        first version.
        """
        start = version_number(self._version)
        backfilled = dict(self._view.scopes.backfilled(self._client.id.scope))
        later = [namespace for namespace, version in backfilled.items() if version_number(version) > start]
        if len(later) > _ONE_BY_ONE:
            surveys = await self._upstream.surveys("")
            behind = {namespace for namespace in later if surveys[namespace].newest > start}
        else:
            behind = set()
            for namespace in later:
                survey = await self._upstream.survey(namespace)
                if survey.newest > start:
                    behind.add(namespace)
        return {namespace: version for namespace, version in backfilled.items() if version and namespace not in behind}

    def _still_tagged(self, backfilled: dict[str, str]) -> list[str]:
        """Returns the namespaces in `backfilled` whose tags the keeper has not changed since those versions."""
        now = self._view.scopes.backfilled(self._client.id.scope)
        return [namespace for namespace, version in backfilled.items() if now.get(namespace) == version]

    async def _send_live_events(self, upstream: Reader) -> None:
        """Passes events on until the stream is to end, and meanwhile follows the namespaces that join and leave."""
        client = self._client
        async with watch_tasks() as self._tasks:
            with ExitStack() as signals:
                signals.enter_context(client.moved.connected(self._note_move))
                signals.enter_context(client.retagged.connected(self._review))
                signals.enter_context(client.show_anew.connected(self._show_anew))
                for namespace in client.served - self._state.synced.keys():
                    self._review(namespace)
                await alongside(self._stream.ending.wait(), self._pass_on(upstream))

    async def _pass_on(self, upstream: Reader) -> None:
        """Passes the API server's events on to the client, a batch at a time, and then ends the stream.

        If the kind is sent at once and the client allows bookmarks, no event is held or dropped. Then only the last
        event of a batch is decoded, as that has the latest version, and an ERROR is always the last.
        """
        try:
            async for lines in lines_of(upstream):
                can_skip_decoding = not self._view.stage and self._read.flag("allowWatchBookmarks")
                first_to_decode = -1 if can_skip_decoding else 0
                async with self._sending:
                    for line in lines[:first_to_decode]:
                        self._stream.put(line)
                    for line in lines[first_to_decode:]:
                        await self._pass_event(line)
                await self._stream.nearly_flushed()  # the API server ends a watch that stays behind
        except (NoAnswer, ClientError, TimeoutError):
            self._stream.failed = True  # with no ERROR event the client resumes, and need not list again
        self._stream.end()

    async def _pass_event(self, line: bytes) -> None:
        """Decodes one event, and sends it unless it is a bookmark that the client does not allow.

        An object that loses its tag and gets it back arrives as DELETED and ADDED. For the operator's own objects, the
        client is sent one MODIFIED instead.
        """
        event_type, meta = self._codec.read_event(line)
        if event_type == "ADDED" and meta.uid in self._tag_restored:
            self._tag_restored.remove(meta.uid)
            line = self._codec.retyped("MODIFIED", line)
        elif event_type == "ADDED" and self._view.stage:
            await self._hold_if_joining(meta.namespace)
        elif event_type == "DELETED" and await self._lost_only_its_tag(meta):
            self._tag_restored.add(meta.uid)
            return
        if event_type != "BOOKMARK" or self._read.flag("allowWatchBookmarks"):
            self._stream.put(line)
        self._version = meta.resource_version or self._version
        self._progress.set()
        self._progress.clear()

    async def _hold_if_joining(self, namespace: str) -> None:
        """Holds the stream for a few seconds at most, until this kind's turn in a namespace that is not synced."""
        if namespace not in self._state.synced:
            turn = self._turns.setdefault(namespace, asyncio.Event())
            with suppress(TimeoutError):
                await with_timeout(turn.wait(), _HOLD_SECONDS)
            turn.set()  # after a timeout, the namespace's other objects do not wait again

    async def _lost_only_its_tag(self, meta: Meta) -> bool:
        """Whether a DELETED event is for one of the operator's own objects that still exists, and has its tag again.

        A write can drop the tag while the webhook is down. The stream then waits until the keeper has put the tag back.
        """
        view = self._view
        read = self._read
        if read.resource not in view.scope.drain_objects or read.has_selectors:
            return False
        path = self._upstream.kind.path(meta.namespace)
        query = {"fieldSelector": f"metadata.name={meta.name}"}
        checks = 0
        while meta.namespace in self._client.served:
            page = await view.own_api.page(path, query, METADATA_LIST)
            found = next(page.objects(), None)
            if not found or found["metadata"]["uid"] != meta.uid:
                break
            labels = found["metadata"].get("labels") or {}
            if not view.scope.tag.is_missing_from(labels):
                self._client.troubles.read_worked(read.resource, meta.namespace)
                return view.scope.tag.is_on(labels)  # false if the key now has another operator's value
            self._client.troubles.read_failed(read.resource, meta.namespace, f"{meta.name} has lost its tag")
            checks += 1
            await asyncio.sleep(backoff(checks, _MAX_TAG_BACKOFF_SECONDS))
        return False

    def _note_move(self, namespace: str) -> None:
        """Follows a namespace that has joined or left. The stream no longer waits for one that has left."""
        if namespace not in self._client.served:
            turn = self._turns.pop(namespace, None)
            if turn:
                turn.set()
        self._review(namespace)

    def _review(self, namespace: str) -> None:
        """Cancels a namespace's catching up, and starts it again if the namespace is served and has its tags."""
        if task := self._catching_up.pop(namespace, None):
            task.cancel()
        if namespace not in self._client.served:
            return
        if not self._view.is_tagged_in(namespace):
            self._client.fence.lost(self._state, namespace, STILL_TAGGING)
        elif task := self._tasks.start(self._catch_up(namespace)):
            self._catching_up[namespace] = task

    async def _catch_up(self, namespace: str) -> None:
        """Marks a namespace as synced once the client has been sent the newest object that the namespace holds now.

        For a kind that is shown last, this first waits for the kind's turn, and then lets the namespace's events pass.
        """
        survey = await self._survey(namespace)
        if self._view.stage:
            if not holds_children(self._view.scope, survey):
                await self._client.wait_for_turn(self._state, namespace, _HOLD_SECONDS)
            self._turns.setdefault(namespace, asyncio.Event()).set()
        while version_number(self._version) < survey.newest:
            await self._progress.wait()
        await self._stream.flushed()
        self._client.fence.synced(self._state, namespace, sent_objects=survey.count > 0)
        del self._catching_up[namespace]

    async def _survey(self, namespace: str) -> Survey:
        """Surveys a namespace, and tries again until that works. A failure fences the namespace."""
        failures = 0
        while True:
            try:
                async with self._surveying:
                    return await self._upstream.survey(namespace)
            except ApiError as error:
                self._client.fence.lost(self._state, namespace, str(error))
                failures += 1
                await asyncio.sleep(backoff(failures, _MAX_SURVEY_BACKOFF_SECONDS))

    def _show_anew(self, namespace: str) -> None:
        self._tasks.start(self._send_anew(namespace))

    async def _send_anew(self, namespace: str) -> None:
        """Sends each object of a namespace as MODIFIED, for an operator that gave up while its writes were refused.

        A bookmark follows, or the client would resume from one of the objects' old versions. A client that allows no
        bookmarks must list again instead.
        """
        async with self._sending:
            needs_bookmark = False
            async for page in self._upstream.pages(namespace):
                for item in page.items:
                    meta = self._codec.read_item(item)
                    if version_number(meta.resource_version) > version_number(self._version):
                        continue  # its event is still to come
                    if not self._read.flag("allowWatchBookmarks"):
                        raise ListAgain(f"namespace {namespace} is to be shown anew")
                    self._stream.put(self._codec.event("MODIFIED", item, meta))
                    needs_bookmark = True
                if needs_bookmark:
                    self._stream.put(self._codec.bookmark(self._version))
                await self._stream.nearly_flushed()
