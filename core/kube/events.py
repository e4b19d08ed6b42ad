"""The recorder, through which every nsgate process writes Kubernetes Events.

A caller that must know the outcome awaits `Recorder.write`. A caller that must not wait hands the Event to
`Recorder.submit`, and `Recorder.run` writes it in the background. The recorder's `Throttle` limits the writes.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from cachetools import FIFOCache, TTLCache

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import ObjectMissing
from nsgate.core.kube.kinds import NAMESPACES, Kind, built_in
from nsgate.core.kube.watch.store import key_of

log = logging.getLogger("nsgate")

_EVENTS = built_in("v1", "Event")
_MAX_MESSAGE_LENGTH = 1024
_MAX_WAITING = 1000  # submitted Events that are not written yet
_MAX_SERIES = 4096  # stored Events whose repeats are counted
_MAX_QUIET_OBJECTS = 10_000  # objects that are remembered for `Throttle.quiet_per_object`


@dataclass(frozen=True)
class Event:
    """Something to tell users about one object. `meta` is that object's metadata, with at least its name and uid."""

    kind: Kind
    meta: Json
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Throttle:
    """How a recorder limits its writes. All values are seconds, and zero turns a limit off."""

    # An Event that repeats raises the first Event's count, at most this often. That needs the right to patch Events.
    count_repeats_every: float = 0
    # A submitted Event waits at least this long before it is written.
    delay: float = 0
    # The pause before each submitted Event is written.
    pause: float = 0
    # After an Event has been submitted about an object, further ones about that object are dropped for this long.
    quiet_per_object: float = 0


Compose = Callable[[], Awaitable[Event | None]]


class _Submitted(NamedTuple):
    uid: str
    write_at: float
    compose: Compose


@dataclass
class _Series:
    """A stored Event, and how often the same thing has happened since."""

    path: str
    written_at: float
    count: int = 1


class Recorder:
    """Writes Events as one account. A submitted Event is never retried, and is dropped if too many are waiting."""

    def __init__(self, api: Api, throttle: Throttle | None = None) -> None:
        self._api = api
        self._throttle = throttle or Throttle()
        self._waiting: asyncio.Queue[_Submitted] = asyncio.Queue(_MAX_WAITING)
        self._series: FIFOCache[tuple[object, ...], _Series] = FIFOCache(_MAX_SERIES)
        self._quiet_uids: TTLCache[str, None] = TTLCache(_MAX_QUIET_OBJECTS, self._throttle.quiet_per_object)

    async def write(self, event: Event) -> None:
        """Writes the Event now, or counts it as a repeat. Raises an ApiError if the API server does not take it."""
        if not self._throttle.count_repeats_every:
            await self._create(event)
            return
        key = (event.meta["uid"], event.reason, event.message, event.warning)
        now = time.monotonic()
        series = self._series.get(key)
        if series:
            series.count += 1
            if now < series.written_at + self._throttle.count_repeats_every:
                return
            series.written_at = now
            with suppress(ObjectMissing):  # The stored Event has expired, so a new series begins.
                await self._api.patch(series.path, {"count": series.count, "lastTimestamp": timestamp()})
                return
        stored = await self._create(event)
        self._series[key] = _Series(_EVENTS.path(*key_of(stored)), now)

    def submit(self, event: Event) -> None:
        """Queues the Event for `run` to write."""

        async def compose() -> Event:
            return event

        self.submit_lazily(event.meta["uid"], compose)

    def submit_lazily(self, uid: str, compose: Compose) -> None:
        """Queues an Event about the object with that uid, to be composed only when its turn comes.

        `compose` returns None if there is nothing to tell by then.
        """
        if self._waiting.full() or uid in self._quiet_uids:
            return
        if self._throttle.quiet_per_object:
            self._quiet_uids[uid] = None
        write_at = time.monotonic() + self._throttle.delay
        self._waiting.put_nowait(_Submitted(uid, write_at, compose))

    async def run(self) -> None:
        """Writes the submitted Events in order, one at a time, until it is cancelled."""
        while True:
            submitted = await self._waiting.get()
            await asyncio.sleep(max(submitted.write_at - time.monotonic(), self._throttle.pause))
            try:
                event = await submitted.compose()
                if event:
                    await self.write(event)
            except Problem as error:
                log.debug("cannot post an Event about the object with uid %s: %s", submitted.uid, error)

    async def _create(self, event: Event) -> Json:
        """Stores a new Event. An Event about a Namespace goes into that namespace, where its tenants can read it."""
        kind, meta = event.kind, event.meta
        namespace = meta["name"] if kind == NAMESPACES else meta.get("namespace", "")
        now = timestamp()
        body = {
            "metadata": {"generateName": f"{self._api.agent}-"},
            "involvedObject": {
                "apiVersion": kind.api_version,
                "kind": kind.kind,
                "name": meta["name"],
                "uid": meta["uid"],
                "namespace": namespace,
            },
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_MAX_MESSAGE_LENGTH],
            "source": {"component": self._api.agent},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        return await self._api.call("POST", _EVENTS.path(namespace or "default"), body=body)


def timestamp() -> str:
    """Returns the present time in the form that Events and conditions use."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
