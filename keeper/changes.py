"""Announcing an edit that moves a large part of a scope, and holding it where the scope has a brake."""

import logging
import time
from contextlib import suppress

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.queue import WorkQueue
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import brake, install, status
from nsgate.core.model.brake import MembershipRule
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Change, Status
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
LARGE = Gauge("nsgate_large_change_seconds", "When an edit last moved a large part of a scope.", ["scope"])
HELD = Gauge("nsgate_held_changes", "Scopes whose brake holds a change.")


class Changes:
    """It starts from what the last keeper stored, so an edit that was made meanwhile counts too."""

    def __init__(self, process: Process, members: Members, writer: StatusWriter, stored: Status) -> None:
        self._process, self._sources, self._members, self._writer = process, process.sources, members, writer
        self._config = Config(version=1, scopes=())
        with suppress(KeyError, Problem):
            self._config = parse_config(stored.data[install.CONFIG_KEY], install.STATUS_MAP)
        self._accepted: dict[str, MembershipRule] = {
            each.name: rule
            for each in self._config.scopes
            if (rule := brake.accepted(each.name, stored) or brake.with_stored_list(each.namespaces, stored))
        }
        self.new_scopes = self._sources.config.by_name.keys() - self._config.by_name.keys()
        self._pending: dict[str, MembershipRule] = {}
        self._changes = {name: change for name in self._accepted if (change := stored.change(name))}
        self._lists: dict[str, Names] = {}
        self._removed: dict[str, tuple[str, ...]] = {}
        self._log = LogOnce()
        self._recorder = Recorder(process.api)
        self._events = WorkQueue(self._post, lambda _, error: log.debug("%s", error), workers=1, ceiling=60)
        writer.entries.append(self._entries)

    async def run(self) -> None:
        try:
            with self._sources.refreshed.connected(self._review_all):
                self._review_all()
                await self._events.run()
        finally:
            LARGE.clear()
            HELD.set(0)

    def _review_all(self) -> None:
        before, self._config = self._config, self._sources.written
        for name in before.by_name.keys() - self._config.by_name.keys():
            self._removed[name] = before.by_name[name].viewers
            for known in (self._accepted, self._pending, self._changes):
                known.pop(name, None)
        self._log.say("; ".join(warnings)) if (warnings := self._config.warnings()) else self._log.forget()
        earlier, self._lists = self._lists, (lists := self._sources.written_lists)
        for name, (namespaces, listed) in self._accepted.items():
            source = namespaces.from_config_map or ""
            left = (
                source in earlier
                and source in lists
                and name in self._pending
                and brake.opted_out(earlier[source], lists[source])
            )
            if left and listed:
                self._accepted[name] = MembershipRule(namespaces, Names([*listed.patterns, f"!{left}"]))
        known_lists = {"", *lists, *self._sources.status.holding_lists(self._config)}
        for scope in self._config.scopes:
            if scope.namespaces.live_list in known_lists:
                self._review(scope, brake.rule_of(scope, lists))
        LARGE.clear()
        for name, change in self._changes.items():
            if not change.held:
                LARGE.labels(name).set(change.at)
        HELD.set(len(self._pending))

    def _review(self, scope: Scope, new: MembershipRule) -> None:
        name, old = scope.name, self._accepted.get(scope.name, new)
        self._pending.pop(name, None)
        known = self._changes.get(name)
        if known and (known.held or known.at + brake.NOTICE_SECONDS < time.time()):
            del self._changes[name]
        self._accepted[name] = new
        if old == new or old.digest == new.digest:
            return
        labels = {each: found.labels for each, found in self._members.namespaces.within("").items()}
        before, after = (rule.members(labels, self._process.system_ns, self._sources.status) for rule in (old, new))
        change = brake.change_between(before, after)
        confirmed = self._sources.status.data.get(status.CONFIRM + name) == new.digest
        # With no rule stored, the other processes have taken the new one already.
        holds = status.RULE + name in self._sources.status.data and not confirmed
        if scope.brake and holds and brake.exceeds(scope.brake, old, new, before, after):
            self._accepted[name], self._pending[name], change.held = old, new, new.digest
            if known and known.held == new.digest:
                change.at, self._changes[name] = known.at, change
            else:
                self._announce(name, change, "ChangeHeld", f"the brake holds an edit by which {change}")
        elif brake.exceeds(brake.LARGE, old, new, before, after):
            self._announce(name, change, "LargeChange", f"by one edit, {change}")

    def _announce(self, scope: str, change: Change, reason: str, message: str) -> None:
        self._changes[scope] = change
        log.warning("scope %s: %s", scope, message)
        self._events.add((reason, f"scope {scope}: {message}"))

    async def _post(self, event: tuple[str, str]) -> None:
        api, path = self._process.api, CONFIG_MAPS.path(self._process.system_ns, self._process.options.configmap)
        if found := await api.get(path, accept=METADATA):
            await self._recorder.write(Event(CONFIG_MAPS, found["metadata"], *event, warning=True))

    def _entries(self, stored: Status) -> dict[str, str | None]:
        scopes = self._config.by_name
        entries: dict[str, str | None] = {status.REMOVED + name: None for name in scopes}
        for name, viewers in list(self._removed.items()):
            if name in scopes or status.REMOVED + name in stored.data:
                del self._removed[name]
            else:
                entries[status.REMOVED + name] = msgspec.json.encode(viewers).decode()
        entries |= {status.RULE + name: rule.text for name, rule in self._accepted.items() if scopes[name].brake}
        entries |= {status.CHANGE + name: msgspec.json.encode(each).decode() for name, each in self._changes.items()}
        for name, new in self._pending.items():
            if stored.data.get(status.CONFIRM + name) == new.digest:  # we have yet to hear of it
                entries[status.CONFIRM + name] = new.digest
        for name, (namespaces, listed) in self._accepted.items():
            superseded = name in self._pending or namespaces.from_config_map not in self._sources.lists
            if scopes[name].brake and listed and superseded:
                entries[f"{status.LIST}{namespaces.from_config_map}"] = "\n".join(listed.patterns)
        return entries
