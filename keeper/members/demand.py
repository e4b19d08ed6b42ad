"""Finds the namespaces that hold an object of a kind under `namespaces.holding`, and so join a scope on demand.

The keeper watches each such kind's metadata in all namespaces. It stores the namespaces' names in the status, where
every process reads them as the scope's list of namespaces (live list). A namespace goes on the list with its first
object. It comes off once no object has come or gone there for a while, and a fresh list of that namespace finds none.
So no object is cached, replacing an object does not change membership, and an error never takes a namespace off the
list.
"""

import time
from collections.abc import Callable

from nsgate.core.base.queue import WorkQueue
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import NotServed
from nsgate.core.model import status
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.core.runtime.blockers import require_no_definition
from nsgate.keeper.status.failures import Failures
from nsgate.keeper.status.writer import Entries
from nsgate.keeper.term import Term

QUIET_SECONDS = 20.0  # a namespace stays on the list for this long after its last event

_KindInNamespace = tuple[str, str]


class Holders:
    """The namespaces that hold objects of one kind, as far as the events of that kind's watch tell.

    `on_change` is called when `names` has changed. `on_maybe_empty` is called with a namespace that may have lost its
    last object. The owner then waits for `seconds_until_quiet`, lists that namespace, and calls `found_empty` if the
    list is empty.
    """

    def __init__(
        self,
        stored: frozenset[str] | None,
        on_change: Callable[[], None],
        on_maybe_empty: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._on_change = on_change
        self._on_maybe_empty = on_maybe_empty
        self._clock = clock
        self._is_known = stored is not None
        self._active_at = dict.fromkeys(stored or (), clock())  # by namespace, when an object was last seen or removed
        self._in_latest_list: set[str] = set()

    @property
    def names(self) -> list[str] | None:
        """The namespaces, or None until this keeper or an earlier keeper has listed the kind once."""
        return sorted(self._active_at) if self._is_known else None

    def list_began(self) -> None:
        self._in_latest_list.clear()

    def object_listed(self, namespace: str) -> None:
        self._in_latest_list.add(namespace)
        self.object_seen(namespace)

    def list_ended(self) -> None:
        for namespace in self._active_at.keys() - self._in_latest_list:
            self._on_maybe_empty(namespace)
        if not self._is_known:
            self._is_known = True
            self._on_change()

    def object_seen(self, namespace: str) -> None:
        is_new = namespace not in self._active_at
        self._active_at[namespace] = self._clock()
        if is_new:
            self._on_change()

    def object_removed(self, namespace: str) -> None:
        if namespace in self._active_at:
            self._active_at[namespace] = self._clock()
            self._on_maybe_empty(namespace)

    def seconds_until_quiet(self, namespace: str) -> float:
        """The time until the namespace will have had no event for QUIET_SECONDS."""
        if namespace not in self._active_at:
            return 0
        return max(self._active_at[namespace] + QUIET_SECONDS - self._clock(), 0)

    def found_empty(self, namespace: str) -> None:
        """Takes the namespace off the list, unless an event has come since the owner began to list the namespace."""
        if namespace in self._active_at and not self.seconds_until_quiet(namespace):
            del self._active_at[namespace]
            self._on_change()


class Demand:
    """Keeps `holders` for each kind under any scope's `holding`. `keeper.watches` feeds those with events."""

    def __init__(self, term: Term, stored: Status) -> None:
        self.holders: dict[str, Holders] = {}
        self._term = term
        self._failures: Failures[_KindInNamespace] = Failures(term.writer, "Watch", "list", " in ".join)
        self._queue = WorkQueue(self._drop_if_empty, self._failures.note, workers=4, ceiling=10)
        self._update_kinds(stored)

    async def run(self) -> None:
        await self._queue.run()

    def configure(self) -> None:
        self._update_kinds(self._term.status)

    def status_entries(self) -> Entries:
        entries: Entries = {}
        for kind, holders in self.holders.items():
            names = holders.names
            if names is not None:
                entries[status.HOLDING + kind] = "\n".join(names)
        return entries

    def problems(self) -> list[KeeperProblem]:
        return self._failures.problems()

    def _update_kinds(self, stored: Status) -> None:
        """Keeps a `Holders` for each kind, also those of an edit that a brake holds: judging it needs their lists."""
        sources = self._term.process.sources
        kinds = {*sources.config.holding_kinds, *sources.written.holding_kinds}
        self.holders = {kind: self.holders.get(kind) or self._new_holders(kind, stored) for kind in kinds}

    def _new_holders(self, kind: str, stored: Status) -> Holders:
        def queue_namespace(namespace: str) -> None:
            self._queue.add((kind, namespace))

        return Holders(stored.holding.get(kind), self._term.writer.touch, queue_namespace)

    async def _drop_if_empty(self, key: _KindInNamespace) -> float | None:
        """Takes an empty namespace off the kind's list. If it had a recent event, returns the seconds to wait."""
        kind, namespace = key
        holders = self.holders.get(kind)
        if holders:
            seconds = holders.seconds_until_quiet(namespace)
            if seconds:
                return seconds
            if not await self._holds_any(kind, namespace):
                holders.found_empty(namespace)
        self._failures.forget(key)
        return None

    async def _holds_any(self, resource: str, namespace: str) -> bool:
        try:
            kind = await self._term.discovery.find(resource)
        except NotServed:
            await require_no_definition(self._term.api, resource)  # while a CRD exists, so may its objects
            return False
        page = await self._term.api.page(kind.path(namespace), {"limit": 1}, METADATA_LIST)
        return bool(page.items or page.token)
