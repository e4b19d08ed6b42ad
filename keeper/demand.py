"""Members on demand: finding the namespaces that hold an object of a kind under `namespaces.holding`.

The keeper watches each such kind's metadata in all namespaces, and stores the names in the status, where every process
reads them as a live list. A namespace goes on the list with its first object. It comes off once no object has come or
gone there for a while, and a fresh list of that namespace finds none. So no object is cached, objects that come and go
move nothing, and an error never takes a namespace off.
"""

import logging
import time
from collections.abc import Callable

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import status
from nsgate.core.model.status import Status
from nsgate.core.runtime.blockers import require_no_definition
from nsgate.core.runtime.process import Process
from nsgate.keeper.failures import Failures
from nsgate.keeper.status_writer import StatusWriter
from nsgate.keeper.unserved import Unserved

QUIET_SECONDS = 20.0


class Holders:
    """The namespaces that hold objects of one kind, as the events of that kind's watch tell.

    `changed` is called when `names` has changed. `doubted` is called with a namespace that may have lost its last
    object; the caller looks into it when `seconds_until_quiet` says so, and calls `found_empty` if it is.
    """

    def __init__(
        self,
        stored: frozenset[str] | None,
        changed: Callable[[], None],
        doubted: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._changed, self._doubted, self._clock = changed, doubted, clock
        self._is_known = stored is not None
        self._active_at = dict.fromkeys(stored or (), clock())  # when an object was last seen or removed
        self._in_list: set[str] = set()

    @property
    def names(self) -> list[str] | None:
        """None until the kind has been listed once, by this keeper or an earlier one."""
        return sorted(self._active_at) if self._is_known else None

    def list_began(self) -> None:
        self._in_list.clear()

    def object_listed(self, namespace: str) -> None:
        self._in_list.add(namespace)
        self.object_seen(namespace)

    def list_ended(self) -> None:
        for namespace in self._active_at.keys() - self._in_list:
            self._doubted(namespace)
        if not self._is_known:
            self._is_known = True
            self._changed()

    def object_seen(self, namespace: str) -> None:
        is_new = namespace not in self._active_at
        self._active_at[namespace] = self._clock()
        if is_new:
            self._changed()

    def object_removed(self, namespace: str) -> None:
        if namespace in self._active_at:
            self._active_at[namespace] = self._clock()
            self._doubted(namespace)

    def seconds_until_quiet(self, namespace: str) -> float:
        if namespace not in self._active_at:
            return 0
        return max(self._active_at[namespace] + QUIET_SECONDS - self._clock(), 0)

    def found_empty(self, namespace: str) -> None:
        """An object that has been seen since the look began keeps the namespace on the list."""
        if namespace in self._active_at and not self.seconds_until_quiet(namespace):
            del self._active_at[namespace]
            self._changed()


class Demand:
    """Keeps one `Holders` for each kind under any scope's `holding`, and stores their names."""

    def __init__(
        self, process: Process, discovery: Discovery, writer: StatusWriter, unserved: Unserved, stored: Status
    ) -> None:
        self._process, self._discovery, self._writer, self._unserved = process, discovery, writer, unserved
        self._holders: dict[str, Holders] = {}
        self._watches: Supervisor[str] = Supervisor(self._watch)
        self._unwatched: Failures[str] = Failures(writer, "Watch", "watch")
        self._unread: Failures[tuple[str, str]] = Failures(writer, "Watch", "list", " in ".join)
        self._looks = WorkQueue(self._look, self._unread.note, workers=4, ceiling=10)
        writer.entries.append(self._entries)
        self._configure(stored)

    async def run(self) -> None:
        with self._process.sources.refreshed.connected(self._configure):
            self._configure()
            await together(self._watches.run(), self._looks.run())

    def _configure(self, stored: Status | None = None) -> None:
        """A brake can judge an edit of `holding` only once the new kinds are known, so both configs count."""
        sources = self._process.sources
        kinds = {*sources.config.holding_kinds, *sources.written.holding_kinds}
        self._holders = {
            kind: self._holders.get(kind) or self._new_holders(kind, stored or sources.status) for kind in kinds
        }
        self._watches.want(kinds)

    def _new_holders(self, kind: str, stored: Status) -> Holders:
        def doubted(namespace: str) -> None:
            self._looks.add((kind, namespace))

        return Holders(stored.holding.get(kind), self._writer.touch, doubted)

    async def _watch(self, kind: str) -> None:
        def note_failure(error: Problem | None) -> None:
            is_optional = isinstance(error, NotServed) and kind not in self._process.sources.config.required
            if error and not is_optional:
                self._unwatched.note(kind, error, logging.DEBUG)  # the watcher has logged it
            else:
                self._unwatched.forget(kind)

        sink = _Sink(kind, self._holders[kind], self._unserved, note_failure)
        try:
            await Watcher(self._process.api, Target(kind, metadata_only=True), sink, self._discovery).run()
        finally:
            self._unwatched.forget(kind)

    async def _look(self, key: tuple[str, str]) -> float | None:
        kind, namespace = key
        if holders := self._holders.get(kind):
            if seconds := holders.seconds_until_quiet(namespace):
                return seconds
            if not await self._holds_any(kind, namespace):
                holders.found_empty(namespace)
        self._unread.forget(key)
        return None

    async def _holds_any(self, kind: str, namespace: str) -> bool:
        api = self._process.api
        try:
            served = await self._discovery.find(kind)
        except NotServed:
            await require_no_definition(api, kind)
            return False
        page = await api.page(served.path(namespace), {"limit": 1}, METADATA_LIST)
        return bool(page.items or page.token)

    def _entries(self, _: Status) -> dict[str, str | None]:
        found = {kind: holders.names for kind, holders in self._holders.items()}
        return {status.HOLDING + kind: "\n".join(names) for kind, names in found.items() if names is not None}


class _Sink:
    """Passes the events of one kind's watch on."""

    def __init__(
        self, kind: str, holders: Holders, unserved: Unserved, note_failure: Callable[[Problem | None], None]
    ) -> None:
        self._kind, self._holders, self._unserved, self._note_failure = kind, holders, unserved, note_failure

    def begin(self) -> None:
        self._holders.list_began()

    def listed(self, obj: Json) -> None:
        self._holders.object_listed(obj["metadata"]["namespace"])
        self._unserved.note(self._kind, obj)

    def synced(self) -> None:
        self._holders.list_ended()

    def changed(self, obj: Json) -> None:
        self._holders.object_seen(obj["metadata"]["namespace"])
        self._unserved.note(self._kind, obj)

    def removed(self, obj: Json) -> None:
        self._holders.object_removed(obj["metadata"]["namespace"])

    def failing(self, error: Problem | None) -> None:
        self._note_failure(error)
