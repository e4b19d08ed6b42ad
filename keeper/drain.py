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
from nsgate.core.model.clean_up import AFTER_OBJECTS, JUST_IN_CASE, Census, CleanUp
from nsgate.core.model.drain import HELD, LEAVING, Look, State, Wait, next_state, ways_on, what_to_wait_for
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Draining, Status
from nsgate.core.runtime.blockers import Blockers
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
DRAINING = Gauge("nsgate_draining_namespaces", "Namespaces that are draining, counted once per scope.")

Place = tuple[str, str]  # scope, namespace
_POLL = (0.5, 10)
_CLEAN_UP_POLL_SECONDS = 2
_TELL_SECONDS = 30  # between Events about one drain
_TOLD_CHARACTERS = 600  # of what a drain waits for, which leaves an Event room for the ways on
_DETAIL_BYTES = 64 << 10  # of what all drains wait for
_SETTLE_SECONDS = 2.0  # for a write that an operator began while it could still see the object


@dataclass
class _Record:
    state: State = State.OUT
    uid: str = ""
    entry: Draining | None = None  # while it is leaving
    waited: bool = False
    clean_up: CleanUp | None = None  # while it is leaving, and nothing else is left to wait for
    settled_at: float = 0
    told_at: float = 0
    told: str = ""  # the message of the last Event


def _why_out(*, expired: bool, released: bool) -> str:
    if released:
        return "it was released"
    return "its time is up" if expired else "nothing is left to wait for"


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

    def with_grants(self, scope: str) -> set[str]:
        """The namespaces that keep the scope's grants: members, and those whose drain has not ended."""
        keeping = (State.MEMBER, *LEAVING)
        return {name for (owner, name), record in self._records.items() if owner == scope and record.state in keeping}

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
            record.entry, record.waited, record.told, record.clean_up = None, False, "", None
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
        return self._process.sources.status.is_released(*place, entry.since)

    async def _check(self, place: Place) -> float | None:
        record, found, name = self._records.get(place), self._members.get(place[1]), place[1]
        if not (record and (entry := record.entry) and found):
            return None
        scope, state = self._scopes[place[0]], record.state
        if not (self._members.is_decided(scope) or found.terminating):
            return None
        age = (datetime.now(UTC) - datetime.fromisoformat(entry.since)).total_seconds()
        left = (seconds_of(scope.drain.timeout) if scope.drain and scope.drain.timeout else float("inf")) - age
        released = self._is_released(place, entry)
        wait = what_to_wait_for(
            guards_objects=self._guards_objects(place),
            expired=left <= 0,
            released=released,
            operator_away=self._process.sources.status.is_operator_away(*place),
        )
        why = _why_out(expired=left <= 0, released=released)
        if wait is Wait.NOTHING:
            self._conclude(place, Look.CUT_SHORT, why)
            return None
        if state is State.CLOSING:
            if self.is_sweeping(name) or name in self._process.sources.status.held.get(scope.name, ()):
                record.settled_at = time.monotonic() + _SETTLE_SECONDS
            if time.monotonic() < record.settled_at:
                return 0.1
        waiting, holds_objects = await self._look(place, wait, terminating=found.terminating)
        census = None
        if not waiting and wait is Wait.EVERYTHING and state is not State.CLOSING and self._guards_objects(place):
            census = await Blockers(self._process.api, self._discovery, scope, name).census()
        now = self._members.get(name)
        if record.entry is not entry or record.state is not state or not now or now.terminating != found.terminating:
            return 0
        if self._scopes.get(scope.name) is not scope:  # the config has changed, and may name other kinds
            return 0
        if census and (seconds := self._wait_for_clean_up(place, census)):
            return min(seconds, _CLEAN_UP_POLL_SECONDS, left)
        if waiting:
            record.clean_up = None
            self._wait_for(place, waiting, holds_objects=holds_objects)
        self._conclude(place, Look.BLOCKED if waiting else Look.CLEAR, why)
        pause = min(max(age / 10, _POLL[0]), _POLL[1])
        return min(pause, left) if left > 0 else pause

    def _wait_for_clean_up(self, place: Place, census: Census) -> float:
        """Returns the seconds for which the operator may still be deleting the children of its last object."""
        record, now = self._records[place], time.monotonic()
        if not record.clean_up:
            had_objects = record.waited or bool(self._scopes[place[0]].namespaces.holding)
            record.clean_up = CleanUp(AFTER_OBJECTS if had_objects else JUST_IN_CASE, now)
        seconds = record.clean_up.seconds_left(census, now)
        if seconds and census.being_deleted:
            self._wait_for(place, [f"{name}: deletion" for name in census.being_deleted], holds_objects=False)
        elif seconds and record.waited:
            self._wait_for(place, ["the operator's clean-up"], holds_objects=False)
        return seconds

    def _guards_objects(self, place: Place) -> bool:
        """In a namespace that is being deleted, the operator's objects really go."""
        scope, found = self._scopes.get(place[0]), self._members.get(place[1])
        return bool(scope and scope.drain_objects and found and not found.terminating)

    async def _look(self, place: Place, wait: Wait, *, terminating: bool) -> tuple[list[str], bool]:
        """What the namespace waits for, and whether that is the operator's own objects."""
        scope, name = self._scopes[place[0]], place[1]
        blockers = Blockers(self._process.api, self._discovery, scope, name)
        untagged = self.state(*place) is not State.DRAINING
        granted = bool(scope.viewers) and self._process.sources.status.was_granted(*place)
        if not terminating and (objects := await blockers.own_objects(granted=granted)):
            return objects, True
        if wait is Wait.OWN_OBJECTS:
            return [], False
        return await blockers.clean_ups(terminating=terminating, untagged=untagged), False

    def _failed(self, place: Place, error: BaseException) -> None:
        waiting = [f"a look at its objects, which failed: {error}"]
        self._wait_for(place, waiting, holds_objects=self._guards_objects(place))

    def _wait_for(self, place: Place, waiting: list[str], *, holds_objects: bool) -> None:
        record, found = self._records.get(place), self._members.get(place[1])
        if not (record and record.entry and found):
            return
        named = "; ".join(waiting)
        if (waiting, holds_objects) != (record.entry.waiting_for, record.entry.holds_objects):
            record.entry.waiting_for, record.entry.holds_objects = waiting, holds_objects
            log.info("scope %s: namespace %s is draining, and waits for %s", *place, named)
            self._writer.touch()
        elif not record.told:
            return  # an earlier keeper has told it
        ways = ways_on(self._scopes[place[0]], place[1], holds_objects=holds_objects, terminating=found.terminating)
        message = f"waits for {named[:_TOLD_CHARACTERS]}. To go on, {ways}"
        is_due = not record.told or time.monotonic() > record.told_at + _TELL_SECONDS
        if is_due and message != record.told:
            record.told, record.told_at = message, time.monotonic()
            self.events.send(*place, "Draining", message)
        record.waited = True

    def _conclude(self, place: Place, look: Look, why: str) -> None:
        record = self._records[place]
        waited = record.waited
        self._review(*place, look)
        if not record.entry:
            log.info("scope %s: namespace %s is out: %s", *place, why)
            if waited:
                self.events.send(*place, "Drained", why)
        elif record.state is State.CLOSING:
            record.entry.waiting_for, record.entry.holds_objects = [], False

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
                shown = msgspec.structs.replace(entry, waiting_for=[status.UNNAMED]) if brief else entry
                draining.setdefault(scope, {})[name] = shown
        pending = {
            status.release_key(*place) for place, entry in leaving.items() if stored.is_released(*place, entry.since)
        }
        return {
            # A scope may be missing from the config by mistake. Its records stay until it is pruned.
            **{key: stored.data[key] for key in stored.orphans(self._scopes)},
            **{status.HELD + scope: "\n".join(names) for scope, names in held.items()},
            **{status.DRAINING + scope: msgspec.json.encode(each).decode() for scope, each in draining.items()},
            **{key: None for key in stored.data if key.startswith(status.RELEASE) and key not in pending},
        }
