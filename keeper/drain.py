"""Taking each namespace through the states of `core.model.drain`, and storing them."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.durations import seconds_of
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Signal
from nsgate.core.kube.discovery import Discovery
from nsgate.core.model import status
from nsgate.core.model.config import Scope
from nsgate.core.model.drain import HELD, LEAVING, Look, State, next_state
from nsgate.core.model.status import Draining, Status
from nsgate.core.runtime.blockers import find_blockers
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
DRAINING = Gauge("nsgate_draining_namespaces", "Namespaces that are draining, counted once per scope.")

Place = tuple[str, str]  # scope, namespace
_POLL = (0.5, 10)
_TELL_SECONDS = 30  # between Events about one drain
_DETAIL_BYTES = 64 << 10  # of what all drains wait for
_SETTLE_SECONDS = 2.0  # for a write that an operator began while it could still see the object


@dataclass
class _Record:
    state: State = State.OUT
    uid: str = ""
    entry: Draining | None = None  # while it is leaving
    waited: bool = False
    settled_at: float = 0
    told_at: float = 0


class Drains:
    """`moved` is sent the scope and the namespace when a drain closes, reopens or ends.

    A namespace is *held* from when it joins a scope that drains until its drain closes. That is stored, so a
    namespace that left while the keeper was down drains too, and one that never joined does not.
    """

    def __init__(
        self, process: Process, members: Members, discovery: Discovery, writer: StatusWriter, stored: Status
    ) -> None:
        self.moved: Signal[str, str] = Signal()
        self.events: Signal[str, str, str, str] = Signal()  # the scope, the namespace, a reason and a message
        self.is_sweeping: Callable[[str], bool] = lambda namespace: False
        self._process, self._members, self._discovery, self._writer = process, members, discovery, writer
        self._records: dict[Place, _Record] = {}
        self._scopes: dict[str, Scope] = {}  # those whose records have been loaded
        self._queue = WorkQueue(self._check, self._failed, workers=4, ceiling=_POLL[1])
        writer.entries.append(self._entries)
        self._review_all(stored)

    def state(self, scope: str, namespace: str) -> State:
        return record.state if (record := self._records.get((scope, namespace))) else State.OUT

    def holds(self, scope: str, namespace: str) -> bool:
        return self.state(scope, namespace) in HELD and self._scopes[scope].drains

    def wants_tags(self, scope: str, namespace: str) -> bool:
        return namespace in self._members.of(scope) or self.state(scope, namespace) is State.REOPENED

    def is_entitled(self, scope: str, namespace: str) -> bool:
        """Whether the namespace should have the scope's grants."""
        served = namespace in self._members.of(scope) or self.holds(scope, namespace)
        return served and self.state(scope, namespace) is not State.RELEASED

    async def run(self) -> None:
        members = self._members
        with (
            members.moved.connected(self._review),
            members.reviewed.connected(self._review_all),
            members.namespaces.updated.connected(self._review_namespace),
            self._process.sources.status_changed.connected(self._take_releases),
        ):
            self._review_all()
            await self._queue.run()

    def _review_all(self, stored: Status | None = None) -> None:
        scopes, stored = self._process.sources.config.by_name, stored or self._process.sources.status
        for scope in scopes.keys() - self._scopes.keys():
            held, draining = stored.held.get(scope, frozenset()), stored.draining(scope)
            for name in held.union(draining):
                state = State.MEMBER if name not in draining else State.DRAINING if name in held else State.CLOSING
                entry = draining.get(name)
                self._records[scope, name] = _Record(state, "", entry, bool(entry and entry.waiting_for))
        self._scopes = dict(scopes)
        self._records = {place: record for place, record in self._records.items() if place[0] in scopes}
        places = {(scope, name) for scope in scopes for name in self._members.of(scope)}
        doomed = [name for name, found in self._members.namespaces.within("").items() if found.terminating]
        for place in places.union(self._records, product(scopes, doomed)):
            self._review(*place)
        self._writer.touch()

    def _review_namespace(self, _: str, name: str) -> None:
        for scope in self._scopes:
            self._review(scope, name)

    def _review(self, scope_name: str, name: str, look: Look | None = None) -> None:
        place, scope = (scope_name, name), self._process.sources.config.by_name.get(scope_name)
        if not scope or scope_name not in self._scopes:  # `_review_all` follows
            return
        record, found = self._records.get(place) or _Record(), self._members.get(name)
        before, state = record.state, State.OUT
        if found:
            state = next_state(
                before if record.uid in ("", found.uid) else State.OUT,  # else a new namespace of the old name
                member=name in self._members.of(scope_name) if self._members.is_decided(scope) else None,
                terminating=found.terminating,
                drains=scope.drains,
                grants=bool(scope.grants),
                look=look,
            )
            record.uid = found.uid
        record.state, self._records[place] = state, record
        if state in LEAVING:
            record.entry = record.entry or Draining(datetime.now(UTC).isoformat(timespec="milliseconds"), [])
            if state is not before or not look:
                self._queue.add(place)
        else:
            record.entry, record.waited = None, False
        if state is State.OUT:
            del self._records[place]
        if state is not before:
            record.settled_at = time.monotonic() + _SETTLE_SECONDS
            self._writer.touch()
            if state not in (State.MEMBER, State.DRAINING):
                self.moved.send(*place)

    def _take_releases(self) -> None:
        for place, entry in self._leaving().items():
            if self._is_released(place, entry):
                self._queue.add(place)

    def _leaving(self) -> dict[Place, Draining]:
        return {place: record.entry for place, record in self._records.items() if record.entry}

    def _is_released(self, place: Place, entry: Draining) -> bool:
        # A release names the drain that it is for, so one that was left lying cannot end a later drain.
        return self._process.sources.status.data.get(status.release_key(*place)) == entry.since

    async def _check(self, place: Place) -> float | None:
        record, found, name = self._records.get(place), self._members.get(place[1]), place[1]
        if not (record and (entry := record.entry) and found):
            return None
        scope, state = self._scopes[place[0]], record.state
        if not (self._members.is_decided(scope) or found.terminating):
            return None
        age = (datetime.now(UTC) - datetime.fromisoformat(entry.since)).total_seconds()
        left = (seconds_of(scope.drain.timeout) if scope.drain and scope.drain.timeout else float("inf")) - age
        if left <= 0 or self._is_released(place, entry):
            self._conclude(place, Look.CUT_SHORT, "its time is up" if left <= 0 else "it was released")
            return None
        if state is State.CLOSING:
            if self.is_sweeping(name) or name in self._process.sources.status.held.get(scope.name, ()):
                record.settled_at = time.monotonic() + _SETTLE_SECONDS
            if time.monotonic() < record.settled_at:
                return 0.1
        untagged = state is not State.DRAINING
        waiting = await find_blockers(
            self._process.api, self._discovery, scope, name, terminating=found.terminating, untagged=untagged
        )
        now = self._members.get(name)
        if record.entry is not entry or record.state is not state or not now or now.terminating != found.terminating:
            return 0
        if waiting:
            self._wait_for(place, waiting)
        self._conclude(place, Look.BLOCKED if waiting else Look.CLEAR, "nothing is left to wait for")
        return min(max(age / 10, _POLL[0]), _POLL[1], left)

    def _failed(self, place: Place, error: BaseException) -> None:
        self._wait_for(place, [f"a look at its objects, which failed: {error}"])

    def _wait_for(self, place: Place, waiting: list[str]) -> None:
        if (record := self._records.get(place)) and record.entry and waiting != record.entry.waiting_for:
            if not record.waited or time.monotonic() > record.told_at + _TELL_SECONDS:
                record.told_at = time.monotonic()
                self.events.send(*place, "Draining", f"waits for {'; '.join(waiting)}")
            record.entry.waiting_for, record.waited = waiting, True
            log.info("scope %s: namespace %s is draining, and waits for %s", *place, "; ".join(waiting))
            self._writer.touch()

    def _conclude(self, place: Place, look: Look, why: str) -> None:
        record = self._records[place]
        waited = record.waited
        self._review(*place, look)
        if not record.entry:
            log.info("scope %s: namespace %s is out: %s", *place, why)
            if waited:
                self.events.send(*place, "Drained", why)
        elif record.state is State.CLOSING:
            record.entry.waiting_for = []

    def _entries(self, stored: Status) -> dict[str, str | None]:
        leaving = self._leaving()
        DRAINING.set(len(leaving))
        held: dict[str, list[str]] = {}
        draining: dict[str, dict[str, Draining]] = {}
        room = _DETAIL_BYTES
        for scope, name in sorted(self._records):
            if self.holds(scope, name):
                held.setdefault(scope, []).append(name)
            if entry := leaving.get((scope, name)):
                room -= sum(map(len, entry.waiting_for))
                brief = room < 0 and entry.waiting_for
                draining.setdefault(scope, {})[name] = Draining(entry.since, [status.UNNAMED]) if brief else entry
        pending = {status.release_key(*place): entry.since for place, entry in leaving.items()}
        return {
            # A scope may be missing from the config by mistake. Its records stay until it is pruned.
            **{key: stored.data[key] for key in stored.orphans(self._scopes)},
            **{status.HELD + scope: "\n".join(names) for scope, names in held.items()},
            **{status.DRAINING + scope: msgspec.json.encode(each).decode() for scope, each in draining.items()},
            **{k: None for k, v in stored.data.items() if k.startswith(status.RELEASE) and pending.get(k) != v},
        }
