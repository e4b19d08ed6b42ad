"""A watch on a tagged kind: one upstream, as the proxy, whose events pass through as they are.

A namespace is whole on it once the keeper's backfill has ended, and the newest object there has been sent.
"""

import asyncio
from contextlib import AsyncExitStack

from aiohttp import ClientError, ClientResponse, web

from nsgate.core.base.jsonio import lines_of
from nsgate.core.base.tasks import backoff, task_group
from nsgate.core.kube.api import Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.store import number
from nsgate.core.model.config import Tag
from nsgate.proxy.fence import Fence
from nsgate.proxy.forms import INITIAL_EVENTS_END
from nsgate.proxy.frames import frames_of, version_in
from nsgate.proxy.requests import Read
from nsgate.proxy.stream import Stream, is_websocket
from nsgate.proxy.upstream import Upstream
from nsgate.proxy.viewers import Viewer

_GRACE_SECONDS = 30  # a watch that outlives its time by this has gone silent
_LONGEST_SECONDS = 3600
_BUFFER_BYTES = 256 << 10
_ONE_BY_ONE = 20  # namespaces; more are checked in one list of all


class TaggedWatch:
    def __init__(self, api: Api, kind: Kind, tag: Tag, read: Read, viewer: Viewer, fence: Fence) -> None:
        self._api, self._read, self._viewer, self._fence = api, read, viewer, fence
        self._query = read.narrowed(tag)
        self._upstream = Upstream(api, kind, read.form, self._query)
        self._metadata = Upstream(api, kind, "PartialObjectMetadata", self._query)
        self._start, self._last, self._protobuf = number(read.version), b"", False
        self._passed_on, self._checking = asyncio.Event(), asyncio.Semaphore(4)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        read, streaming = self._read, self._read.flag("sendInitialEvents")
        accept = self._upstream.codec.watch_accept
        async with AsyncExitStack() as stack:
            reply = None
            if not read.version:
                self._start = number((await self._metadata.page("", limit=1)).version)
            if not streaming:
                accept = accept if is_websocket(request) else request.headers.get("Accept", accept)
                reply = await self._open(stack, accept)
            content_type = reply.headers.get("Content-Type", "") if reply else "application/json"
            self._stream, self._protobuf = Stream(request, content_type), "protobuf" in content_type
            self._watch = self._viewer.open(read.key)
            try:
                await self._stream.serve(self._run(stack, reply))
            finally:
                failed = self._stream.failed or bool(self._last and not self._version())
                self._viewer.close(self._watch, failed=failed)
        return self._stream.response

    async def _open(self, stack: AsyncExitStack, accept: str) -> ClientResponse:
        seconds = (self._read.count("timeoutSeconds") or _LONGEST_SECONDS) + _GRACE_SECONDS
        opening = self._api.open("GET", self._read.path, query=self._query, accept=accept, seconds=seconds)
        return await stack.enter_async_context(opening)

    async def _run(self, stack: AsyncExitStack, reply: ClientResponse | None) -> None:
        try:
            if not reply:
                await self._send_initial_events()
                reply = await self._open(stack, self._upstream.codec.watch_accept)
            async with task_group() as group:
                await self._pass_on(reply, group)
        except (ClientError, TimeoutError, ApiError) as error:  # the client resumes, or lists again
            self._stream.failed = True
            raise ConnectionAbortedError from error

    async def _send_initial_events(self) -> None:
        """Made from a list, as not every API server can stream one."""
        codec = self._upstream.codec
        async for page in self._upstream.pages("", str(self._start)):
            for item in page.items:
                self._stream.put(codec.event("ADDED", item, codec.read_item(item)))
                await self._stream.flushed(but=_BUFFER_BYTES)
        if self._read.flag("allowWatchBookmarks"):
            self._stream.put(codec.bookmark(page.version, INITIAL_EVENTS_END))
        await self._stream.flushed()
        for name in ("sendInitialEvents", "resourceVersionMatch"):
            self._query.pop(name, None)
        self._query["resourceVersion"] = page.version

    async def _pass_on(self, reply: ClientResponse, group: asyncio.TaskGroup) -> None:
        def review(scope: str, namespace: str, newest: int | None = None) -> None:
            if scope == self._viewer.scope:
                if namespace in self._tasks:
                    self._tasks.pop(namespace).cancel()
                if self._fence.backfilled(scope).get(namespace) and namespace in self._viewer.served:
                    self._tasks[namespace] = group.create_task(self._catch_up(namespace, newest))

        scope = self._viewer.scope
        before = dict(self._fence.backfilled(scope))
        newest = await self._newest([name for name, version in before.items() if number(version) > self._start])
        now = self._fence.backfilled(scope)
        known = {name: newest.get(name, 0) for name, version in now.items() if version and before.get(name) == version}
        self._viewer.start(self._watch, (name for name, version in known.items() if version <= self._start))
        with self._fence.moved.connected(review), self._fence.retagged.connected(review):
            try:
                for namespace in now.keys() - self._watch.whole.keys():
                    review(scope, namespace, known.get(namespace))
                async for events in (frames_of if self._protobuf else lines_of)(reply.content.readany):
                    for event in events:
                        self._stream.put(event)
                    self._last = events[-1]
                    self._passed_on.set()
                    self._passed_on.clear()
                    await self._stream.flushed(but=_BUFFER_BYTES)  # the API server ends a watch that stays behind
            finally:
                for task in self._tasks.values():
                    task.cancel()

    async def _catch_up(self, namespace: str, newest: int | None) -> None:
        failures = 0
        while newest is None:
            try:
                async with self._checking:
                    newest = (await self._newest([namespace])).get(namespace, 0)
            except ApiError as error:
                self._watch.causes[namespace] = str(error)
                await asyncio.sleep(backoff(failures := failures + 1, 10))
        while max(self._start, number(self._version())) < newest:
            await self._passed_on.wait()
        await self._stream.flushed()
        self._viewer.show(self._watch, namespace)
        del self._tasks[namespace]

    async def _newest(self, namespaces: list[str]) -> dict[str, int]:
        """For each, the version of the last change that this watch will carry."""
        found: dict[str, int] = {}
        for namespace in namespaces if len(namespaces) <= _ONE_BY_ONE else [""]:
            async for page in self._metadata.pages(namespace):
                for meta in map(self._metadata.codec.read_item, page.items):
                    found[meta.namespace] = max(found.get(meta.namespace, 0), number(meta.resource_version))
        return {name: found.get(name, 0) for name in namespaces}

    def _version(self) -> str:
        """Of the last event."""
        if self._protobuf:
            return version_in(self._last)
        try:
            return self._upstream.codec.read_event(self._last)[1].resource_version
        except ApiError:
            return ""
