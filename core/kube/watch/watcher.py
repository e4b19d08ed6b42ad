"""List, then watch, for ever."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import msgspec
from prometheus_client import Counter, Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.jsonio import decode, flatten, lines_of
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import backoff
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, METADATA, METADATA_LIST, PAGE_SIZE, Api
from nsgate.core.kube.client.multiplex import Multiplexer, stream_over_http1
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import (
    ApiError,
    Expired,
    Forbidden,
    NoAnswer,
    NotFound,
    Throttled,
    Unauthorized,
    Unavailable,
    refusal,
)
from nsgate.core.kube.kinds import Kind

log = logging.getLogger("nsgate")
WATCHES = Gauge("nsgate_watches", "Open watches.")
ERRORS = Counter("nsgate_watch_errors", "Lists and watches that failed.", ["resource"])

# We ask the server to end each watch. One that outlives its time has gone silent, so this bounds how long
# silence can go unnoticed, and how long a watch outlives the right to it.
WATCH_SECONDS = (40, 70)
SHARED_SECONDS = (300, 600)  # where pings find silence
GRACE_SECONDS = 5.0
_RETRY_CEILING = 10
_LARGEST_PAGE_SIZE = 32_000  # for a list that keeps expiring before its last page
_QUIET_FAILURES = 3  # a new RoleBinding takes a moment to count


class Sink(Protocol):
    def begin(self) -> None:
        """A list starts. Any that did not reach `synced` is void."""

    def listed(self, obj: Json) -> None: ...

    def synced(self) -> None:
        """The list is complete."""

    def changed(self, obj: Json) -> None: ...

    def removed(self, obj: Json) -> None:
        """Deleted, or no longer matched by the label selector. The event does not say which."""

    def failing(self, error: Problem | None) -> None:
        """Why the watch is down, or None once it is up."""


@dataclass(frozen=True)
class Target:
    kind: Kind | str  # a resource name is looked up, and may be absent
    namespace: str = ""
    name: str = ""
    labels: str = ""
    metadata_only: bool = False

    @property
    def resource(self) -> str:
        return self.kind if isinstance(self.kind, str) else self.kind.resource

    def __str__(self) -> str:
        name = f"/{self.name}" if self.name else ""
        return self.resource + name + (f" in {self.namespace}" if self.namespace else "")


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_EVENT = msgspec.json.Decoder(_Event)


def read_object(data: bytes, kind: Kind) -> Json:
    """Items of built-in kinds lack their type in a list, but have it in a watch."""
    obj: Json = decode(data)
    obj.setdefault("apiVersion", kind.api_version)
    obj.setdefault("kind", kind.kind)
    return obj


class Watcher:
    """Feeds a sink. It outlasts every API error; a resource that is not served counts as empty.

    `gate` is held while listing, so that watchers that start together can take turns. With a `multiplexer` they
    share connections too.
    """

    def __init__(
        self,
        api: Api,
        target: Target,
        sink: Sink,
        discovery: Discovery | None = None,
        gate: AbstractAsyncContextManager[object] | None = None,
        multiplexer: Multiplexer | None = None,
        read: Callable[[bytes, Kind], Json] = read_object,
    ) -> None:
        self._multiplexer, self._read = multiplexer, read
        self._api, self._target, self._sink = api, target, sink
        self._discovery = discovery or Discovery(api)
        self._gate = gate or nullcontext()
        self._selectors = {"labelSelector": target.labels} if target.labels else {}
        if target.name:
            self._selectors["fieldSelector"] = f"metadata.name={target.name}"
        self._version = ""  # where to watch from; empty when a list is due
        self._page_size = PAGE_SIZE
        self._errors = ERRORS.labels(target.resource)
        self._failures = 0
        self._opened = False  # this watch is open, and has yet to show that it works
        self._down = LogOnce()

    async def run(self) -> None:
        while True:
            broke_off, self._opened = self._opened, False
            try:
                kind = self._target.kind
                if isinstance(kind, str):
                    kind = await self._discovery.find(kind)
                if not self._version:
                    async with self._gate:
                        await self._list(kind)
                await self._watch(kind, broke_off)
            except Problem as error:
                self._failed(error)
                await asyncio.sleep(backoff(self._failures, _RETRY_CEILING))

    def _failed(self, error: Problem) -> None:
        self._failures += 1
        # After these the version is as good as before, and listing would only add load.
        if not isinstance(error, NoAnswer | Unauthorized | Forbidden | Throttled | Unavailable):
            self._version = ""
        if isinstance(error, NotFound | NotServed):
            self._discovery.forget(self._target.resource)
        if isinstance(error, NotServed):
            self._sink.begin()
            self._sink.synced()
        elif isinstance(error, Expired):  # the list that follows mends that
            log.debug("watching %s failed: %s", self._target, error)
            self._opened = False
            return
        else:
            self._errors.inc()
        log.debug("watching %s failed: %s", self._target, error)
        if self._failures < _QUIET_FAILURES:
            return
        message, level = f"cannot watch {self._target}, and will keep trying: {error}", logging.WARNING
        if isinstance(error, NotServed):
            self._discovery.missing.say(f"cannot watch, and will keep trying: {error}", self._target.resource)
            level = logging.DEBUG
        if self._down.say(message, level=level):
            self._sink.failing(error)

    def _up(self) -> None:
        if self._down.forget():
            log.info("watching %s again", self._target)
            self._failures = 0
            self._sink.failing(None)

    async def _list(self, kind: Kind) -> None:
        self._sink.begin()
        query: dict[str, str | int] = {**self._selectors, "limit": self._page_size}
        accept = METADATA_LIST if self._target.metadata_only else JSON
        try:
            async for page in (self._multiplexer or self._api).pages(kind.path(self._target.namespace), query, accept):
                for item in page.items or ():
                    _deliver(self._sink.listed, self._object(item, kind))
        except Expired:  # compaction overtook the paging: take fewer, larger steps
            self._page_size = min(self._page_size * 4, _LARGEST_PAGE_SIZE)
            raise
        self._page_size = PAGE_SIZE
        self._version = page.metadata["resourceVersion"]
        self._sink.synced()

    async def _watch(self, kind: Kind, broke_off: bool) -> None:
        seconds = random.randint(
            *(SHARED_SECONDS if self._multiplexer and self._multiplexer.is_pinging else WATCH_SECONDS)
        )
        query: dict[str, str | int] = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": seconds,
        }
        accept = METADATA if self._target.metadata_only else JSON
        path = kind.path(self._target.namespace)
        started = time.monotonic()
        opening = self._multiplexer.watch if self._multiplexer else partial(stream_over_http1, self._api)
        async with opening(path, query, accept, seconds + GRACE_SECONDS) as read:
            # Opening proves that a refusal has ended. Of a watch that fails later, it proves nothing.
            if not broke_off:
                self._up()
            self._opened = True
            with WATCHES.track_inprogress():
                async for lines in lines_of(read):
                    for line in lines:
                        self._handle(line, kind)
                        if self._opened:
                            self._working()
        if time.monotonic() - started < 1:
            raise NoAnswer("the server ended the watch at once")
        self._working()

    def _working(self) -> None:
        self._failures, self._opened = 0, False
        self._up()

    def _object(self, data: msgspec.Raw, kind: Kind) -> Json:
        try:
            return self._read(bytes(data), kind)
        except (msgspec.DecodeError, UnicodeError, KeyError, AttributeError):
            raise ApiError("the API server sent something that is not an object") from None

    def _handle(self, line: bytes, kind: Kind) -> None:
        try:
            event = decode(line, _EVENT.decode)
            if (what := event.type) == "ERROR":
                status = msgspec.json.decode(event.object, type=dict[str, Any])
                raise refusal(status.get("code") or 500, status)
        except (msgspec.DecodeError, UnicodeError):
            raise ApiError("the watch sent something that is not an event") from None
        obj = self._object(event.object, kind)
        self._version = obj["metadata"]["resourceVersion"]
        if what == "DELETED":
            self._sink.removed(obj)
        elif what != "BOOKMARK":
            _deliver(self._sink.changed, obj)


def _deliver(receive: Callable[[Json], None], obj: Json) -> None:
    try:
        receive(obj)
    except RecursionError:
        flatten(obj)
        receive(obj)
