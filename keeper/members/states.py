"""The state of each namespace in each scope: selected (a member), leaving but still served (draining), or out.

nsgate's labels on objects (tags) and its RoleBindings (grants) go by these states. `core.model.drain` defines the
states and their order. This module keeps the present state of every namespace, and stores it in the status.
`keeper.drains` decides when a namespace changes state.

A namespace is *held* from when it joins a scope that drains until its drain closes. The status lists the held
namespaces. So one that opted out while no keeper ran drains too, and one that never joined does not.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from prometheus_client import Gauge

from nsgate.core.model import status
from nsgate.core.model.clean_up import CleanUp
from nsgate.core.model.drain import HELD, LEAVING, CheckResult, Facts, State, next_state
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Draining, Status
from nsgate.keeper.status.writer import Entries
from nsgate.keeper.term import Term

DRAINING = Gauge("nsgate_draining_namespaces", "Namespaces that are draining, counted once per scope.")

_MAX_DETAIL_BYTES = 64 << 10  # for the names of what all drains together wait for, in the status


class ScopedNamespace(NamedTuple):
    """One namespace, as one scope sees it."""

    scope: str
    namespace: str


@dataclass
class Drain:
    """The progress of one namespace that is leaving one scope."""

    entry: Draining  # the part that is stored in the status
    has_waited: bool = False  # whether anything has ever held the drain up
    busy_at: float = float("-inf")  # when the namespace's state or tags were last seen to change
    clean_up: CleanUp | None = None  # is set while only the operator's clean-up is left to wait for
    last_event: str = ""  # the message of the last Event about this drain
    last_event_at: float = 0


@dataclass
class _Record:
    """The state of one namespace in one scope."""

    state: State = State.OUT
    uid: str = ""  # the namespace's; empty in a record that has just been read from the status
    drain: Drain | None = None  # is set while the namespace is leaving


class NamespaceStates:
    """Holds a record for each namespace that is not out. `scopes` are the scopes whose records have been loaded."""

    def __init__(self, term: Term, stored: Status) -> None:
        self.scopes: dict[str, Scope] = {}
        self._term = term
        self._records: dict[str, dict[str, _Record]] = {}  # by scope and namespace
        for key in self.apply_config(stored):
            self.advance(key)

    def state(self, scope: str, namespace: str) -> State:
        record = self._records.get(scope, {}).get(namespace)
        return record.state if record else State.OUT

    def is_held(self, scope: str, namespace: str) -> bool:
        """Whether the scope drains, and the namespace is a member or has a drain that has not closed."""
        return self.state(scope, namespace) in HELD and self.scopes[scope].drains

    def is_served(self, scope: str, namespace: str) -> bool:
        """Whether the scope's operator should work in the namespace."""
        return namespace in self._term.members.of(scope) or self.is_held(scope, namespace)

    def wants_tags(self, scope: str, namespace: str) -> bool:
        """Whether every object in the namespace should get the scope's tag."""
        return namespace in self._term.members.of(scope) or self.state(scope, namespace) is State.REOPENED

    def wants_grants(self, scope: str, namespace: str) -> bool:
        """Whether the namespace should have the scope's grants."""
        return self.is_served(scope, namespace) and self.state(scope, namespace) is not State.RELEASED

    def keeping_grants(self, scope: str) -> set[str]:
        """The namespaces that keep the scope's grants: members, and namespaces whose drain has not ended."""
        keeping = (State.MEMBER, *LEAVING)
        return {name for name, record in self._records.get(scope, {}).items() if record.state in keeping}

    def drain_of(self, key: ScopedNamespace) -> Drain | None:
        record = self._records.get(key.scope, {}).get(key.namespace)
        return record.drain if record else None

    def all_drains(self) -> dict[ScopedNamespace, Drain]:
        drains = {}
        for scope, records in self._records.items():
            for name, record in records.items():
                if record.drain:
                    drains[ScopedNamespace(scope, name)] = record.drain
        return drains

    def apply_config(self, stored: Status) -> list[ScopedNamespace]:
        """Loads the records of new scopes and drops those of removed scopes. Returns every key to `advance` now."""
        scopes = self._term.config.by_name
        for scope in scopes.keys() - self.scopes.keys():
            self._records[scope] = _stored_records(scope, stored)
        self.scopes = dict(scopes)
        self._records = {scope: self._records[scope] for scope in scopes}

        members = self._term.members
        # A namespace that is being deleted may need a drain even if the scope's members are not known.
        terminating = [name for name, namespace in members.namespaces.within("").items() if namespace.terminating]
        keys = []
        for scope, records in self._records.items():
            keys += [ScopedNamespace(scope, name) for name in {*records, *members.of(scope), *terminating}]
        return keys

    def advance(self, key: ScopedNamespace, check: CheckResult | None = None) -> None:
        """Updates the namespace's state from its membership, and from `check`, the result of checking its objects."""
        scope = self._term.config.by_name.get(key.scope)
        if not scope or key.scope not in self.scopes:
            return  # the config has just changed, and `apply_config` follows
        records = self._records[key.scope]
        record = records.get(key.namespace) or _Record()
        old_state = record.state
        record.state = self._next_state(scope, key.namespace, record, check)

        namespace = self._term.members.get(key.namespace)
        if namespace:
            record.uid = namespace.uid
        if record.state not in LEAVING:
            record.drain = None
        elif not record.drain:
            since = datetime.now(UTC).isoformat(timespec="milliseconds")
            record.drain = Drain(Draining(since, []))

        if record.state is State.OUT:
            records.pop(key.namespace, None)
        else:
            records[key.namespace] = record
        if record.state is not old_state:
            if record.drain:
                record.drain.busy_at = time.monotonic()
            self._term.writer.touch()

    def status_entries(self, stored: Status) -> Entries:
        drains = self.all_drains()
        DRAINING.set(len(drains))
        # A scope may be missing from the config by mistake, so its keys stay until `nsgate prune`.
        orphans: Entries = {key: stored.data[key] for key in stored.orphans(self.scopes)}
        return {**orphans, **self._held_entries(), **_draining_entries(drains), **_spent_releases(drains, stored)}

    def _next_state(self, scope: Scope, name: str, record: _Record, check: CheckResult | None) -> State:
        members = self._term.members
        namespace = members.get(name)
        if not namespace:
            return State.OUT
        is_recreated = record.uid not in ("", namespace.uid)
        is_member = name in members.of(scope.name)
        facts = Facts(
            member=is_member if members.is_decided(scope) else None,
            terminating=namespace.terminating,
            drains=scope.drains,
            grants=bool(scope.grants),
        )
        return next_state(State.OUT if is_recreated else record.state, facts, check)

    def _held_entries(self) -> Entries:
        entries: Entries = {}
        for scope, records in self._records.items():
            held = sorted(name for name in records if self.is_held(scope, name))
            if held:
                entries[status.HELD + scope] = "\n".join(held)
        return entries


def _stored_records(scope: str, stored: Status) -> dict[str, _Record]:
    """A scope's records as the last keeper left them. A draining namespace that is no longer held is closing."""
    held = stored.held.get(scope, frozenset())
    records = {name: _Record(State.MEMBER) for name in held}
    for name, entry in stored.draining(scope).items():
        state = State.DRAINING if name in held else State.CLOSING
        records[name] = _Record(state, drain=Drain(entry, has_waited=bool(entry.waiting_for)))
    return records


def _draining_entries(drains: dict[ScopedNamespace, Drain]) -> Entries:
    """The status entries for all drains. Beyond _MAX_DETAIL_BYTES, a drain does not name what it waits for."""
    by_scope: dict[str, dict[str, Draining]] = {}
    room = _MAX_DETAIL_BYTES
    for key in sorted(drains):
        entry = drains[key].entry
        room -= sum(len(line) for line in entry.waiting_for)
        if room < 0 and entry.waiting_for:
            entry = msgspec.structs.replace(entry, waiting_for=[status.UNNAMED])
        by_scope.setdefault(key.scope, {})[key.namespace] = entry
    return {status.DRAINING + scope: msgspec.json.encode(entries).decode() for scope, entries in by_scope.items()}


def _spent_releases(drains: dict[ScopedNamespace, Drain], stored: Status) -> Entries:
    """The entries that remove the keys of `nsgate release` from the status, except those of unfinished drains."""
    pending = set()
    for key, drain in drains.items():
        if stored.is_released(key.scope, key.namespace, drain.entry.since):
            pending.add(status.release_key(key.scope, key.namespace))
    return {key: None for key in stored.data if key.startswith(status.RELEASE) and key not in pending}
