"""The watcher, which lists a target, watches it from that list's version, and hands each object to a sink.

Every nsgate process follows the API server through watchers. A watcher does what client-go's Reflector does, as a state
machine that never ends:

    State      What the watcher does                 Next state
    LIST       Reads all objects, a page at a time   WATCH, or BACK_OFF after an error
    WATCH      Passes events on, until the server    WATCH again, or BACK_OFF after an error
               ends the watch
    BACK_OFF   Waits, for 0.1 s at first and for     WATCH if the last version is still usable, or else LIST
               up to 10 s

Recovery
--------
No error of the API server ends a watcher. The sink keeps its objects until a new list is complete.

- After a lost connection, a 401, 403, 429 or 503, the last version is still usable. The watcher resumes from that
  version, as a list would only add load.
- After any other error, such as a 410 for an expired version, the watcher lists again.
- If a list expires before its last page, compaction has overtaken the paging. The next list takes larger pages.
- After a 404 the resource is looked up again, as its CRD or its version may have gone. A resource that is not served
  counts as empty.
- The server is asked to end each watch after a set time. A watch that outlives that time has gone silent, and is cut
  off. A watch that ends within a second counts as an error, so that the watcher never spins.

health.py decides when such errors are reported.
"""

import asyncio
import random
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.jsonio import cut_in_place, lines_of
from nsgate.core.base.tasks import backoff
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, METADATA, METADATA_LIST, Api
from nsgate.core.kube.client.multiplex import Multiplexer, Reader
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
)
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.decoding import decode_event, read_object
from nsgate.core.kube.watch.health import WatchHealth
from nsgate.core.kube.watch.pager import PAGE_SIZE, Query
from nsgate.core.kube.watch.request import WatchRequest, fail_if_ended_at_once

WATCHES = Gauge("nsgate_watches", "Open watches.")

# The range from which a watch's duration is drawn. The duration bounds how long a silent connection goes unnoticed,
# and how long a watch goes on after its RBAC permission is revoked.
WATCH_SECONDS = (40, 70)
PINGED_WATCH_SECONDS = (300, 600)  # over HTTP/2, where pings find a silent connection
GRACE_SECONDS = 5.0  # how long a watch may outlive its duration
_MAX_BACKOFF_SECONDS = 10
_MAX_PAGE_SIZE = 32_000  # for a list that keeps expiring before its last page
_RESUMABLE_ERRORS = (NoAnswer, Unauthorized, Forbidden, Throttled, Unavailable)


class Sink(Protocol):
    """What a watcher hands its objects to. `Store` is the usual implementation."""

    def begin(self) -> None:
        """A list starts. Discard any earlier list that did not reach `synced`."""

    def listed(self, obj: Json) -> None:
        """The list holds this object."""

    def synced(self) -> None:
        """The list is complete, and replaces all that was known before."""

    def changed(self, obj: Json) -> None:
        """The object was added or modified."""

    def removed(self, obj: Json) -> None:
        """The object was deleted, or no longer matches the label selector. The event does not say which."""

    def failing(self, error: Problem | None) -> None:
        """The watcher is down because of `error`. None means that it is up again."""


@dataclass(frozen=True)
class Target:
    """The objects that a watcher follows. An empty namespace, name or label selector matches everything."""

    kind: Kind | str  # A resource name is looked up by discovery, and need not be served.
    namespace: str = ""
    name: str = ""
    labels: str = ""
    metadata_only: bool = False

    @property
    def resource(self) -> str:
        return self.kind if isinstance(self.kind, str) else self.kind.resource

    def selectors(self) -> dict[str, str]:
        """Returns the query parameters that narrow a list or a watch to this target."""
        selectors = {}
        if self.labels:
            selectors["labelSelector"] = self.labels
        if self.name:
            selectors["fieldSelector"] = f"metadata.name={self.name}"
        return selectors

    def __str__(self) -> str:
        name = f"/{self.name}" if self.name else ""
        place = f" in {self.namespace}" if self.namespace else ""
        return self.resource + name + place


@dataclass(frozen=True)
class WatcherOptions:
    """What the many watchers of one cache share. A single watcher needs none of this."""

    list_limit: asyncio.Semaphore | None = None  # held during a list, so that watchers that start together take turns
    multiplexer: Multiplexer | None = None  # carries the watches over shared connections
    read_object: Callable[[bytes, Kind], Json] = read_object  # turns an object's JSON into what the sink is given


class State(Enum):
    """What a watcher does next. The module's docstring has the transitions."""

    LIST = auto()
    WATCH = auto()
    BACK_OFF = auto()


class Watcher:
    """Keeps a sink up to date with the objects of one target."""

    def __init__(
        self,
        api: Api,
        target: Target,
        sink: Sink,
        discovery: Discovery | None = None,
        options: WatcherOptions | None = None,
    ) -> None:
        self._api = api
        self._target = target
        self._sink = sink
        self._discovery = discovery or Discovery(api)
        self._options = options or WatcherOptions()
        self._health = WatchHealth(str(target), target.resource, sink.failing, self._discovery.missing)
        self._version = ""  # The resourceVersion to watch from. It is empty while a list is needed.
        self._page_size = PAGE_SIZE

    async def run(self) -> None:
        """Runs until it is cancelled."""
        state = State.LIST
        while True:
            try:
                state = await self._step(state)
            except Problem as error:
                self._prepare_recovery(error)
                state = State.BACK_OFF

    async def _step(self, state: State) -> State:
        """Does the work of one state, and returns the next state."""
        if state is State.BACK_OFF:
            await asyncio.sleep(backoff(self._health.failures, _MAX_BACKOFF_SECONDS))
        elif state is State.LIST:
            await self._list(await self._find_kind())
        else:
            await self._watch(await self._find_kind())
        return State.WATCH if self._version else State.LIST

    def _prepare_recovery(self, error: Problem) -> None:
        """Forgets whatever the error has shown to be outdated."""
        if not isinstance(error, _RESUMABLE_ERRORS):
            self._version = ""
        if isinstance(error, NotFound | NotServed):
            self._discovery.forget(self._target.resource)
        if isinstance(error, NotServed):  # The sink gets an empty list.
            self._sink.begin()
            self._sink.synced()
        self._health.failed(error)

    async def _find_kind(self) -> Kind:
        kind = self._target.kind
        return await self._discovery.find(kind) if isinstance(kind, str) else kind

    async def _list(self, kind: Kind) -> None:
        client = self._options.multiplexer or self._api
        query: Query = {**self._target.selectors(), "limit": self._page_size}
        accept = METADATA_LIST if self._target.metadata_only else JSON
        async with self._options.list_limit or nullcontext():
            self._sink.begin()
            try:
                async for page in client.pages(kind.path(self._target.namespace), query, accept):
                    for item in page.items:
                        _deliver(self._sink.listed, self._read_object(item, kind))
            except Expired:
                self._page_size = min(self._page_size * 4, _MAX_PAGE_SIZE)
                raise
            self._page_size = PAGE_SIZE
            self._version = page.version
            self._sink.synced()

    async def _watch(self, kind: Kind) -> None:
        opened_at = asyncio.get_running_loop().time()
        async with self._open_watch(kind) as read:
            self._health.opened()
            with WATCHES.track_inprogress():
                async for lines in lines_of(read):
                    for line in lines:
                        self._handle_event(line, kind)
                        if self._health.awaits_first_event:
                            self._health.worked()
        fail_if_ended_at_once(opened_at)
        self._health.worked()

    def _open_watch(self, kind: Kind) -> AbstractAsyncContextManager[Reader]:
        multiplexer = self._options.multiplexer
        is_pinged = multiplexer is not None and multiplexer.is_pinging
        shortest, longest = PINGED_WATCH_SECONDS if is_pinged else WATCH_SECONDS
        seconds = random.randint(shortest, longest)
        path = kind.path(self._target.namespace)
        accept = METADATA if self._target.metadata_only else JSON
        request = WatchRequest(path, self._target.selectors(), accept, self._version, seconds)
        return request.open(self._api, multiplexer, GRACE_SECONDS)

    def _handle_event(self, line: bytes, kind: Kind) -> None:
        event = decode_event(line)
        obj = self._read_object(event.object, kind)
        self._version = obj["metadata"]["resourceVersion"]
        if event.type == "DELETED":
            self._sink.removed(obj)
        elif event.type != "BOOKMARK":
            _deliver(self._sink.changed, obj)

    def _read_object(self, data: msgspec.Raw, kind: Kind) -> Json:
        try:
            return self._options.read_object(bytes(data), kind)
        except (msgspec.DecodeError, UnicodeError, KeyError, AttributeError):
            raise ApiError("the API server sent something that is not an object") from None


def _deliver(receive: Callable[[Json], None], obj: Json) -> None:
    """Hands an object to the sink. If it nests too deeply, retries with a placeholder for its deepest levels."""
    try:
        receive(obj)
    except RecursionError:
        cut_in_place(obj)
        receive(obj)
