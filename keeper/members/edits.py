"""Judges each edit of the config or of a ConfigMap of namespace names (live list) by how many namespaces it moves.

An edit that moves a large part of a scope's namespaces in or out is announced by a log line, a metric and an Event. If
the scope has a limit on such moves (`brake`) and the edit exceeds it, the keeper holds the edit until `nsgate confirm`
lets it through. To hold an edit, the keeper leaves the scope's old rule in the status, and every process goes by that
rule. `core.model.brake` has the arithmetic.
"""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.logs import LogOnce
from nsgate.core.base.queue import WorkQueue
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import brake, status
from nsgate.core.model.brake import MembershipRule
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Change, Status
from nsgate.keeper.status.sources import stored_config
from nsgate.keeper.status.writer import Entries
from nsgate.keeper.term import Term

log = logging.getLogger("nsgate")
LARGE = Gauge("nsgate_large_change_seconds", "When an edit last moved a large part of a scope.", ["scope"])
HELD = Gauge("nsgate_held_changes", "Scopes whose brake holds a change.")


class _Announcement(NamedTuple):
    """A Warning Event on nsgate's ConfigMap."""

    reason: str
    message: str


class Edits:
    """Compares each scope's membership rule, as it is now written, with the rule that was last accepted.

    The accepted rules start from what the last keeper stored, so an edit that was made while no keeper ran counts too.
    `new_scopes` names the scopes that the last keeper did not know.
    """

    def __init__(self, term: Term, stored: Status) -> None:
        self._term = term
        self._sources = term.process.sources
        # The config and the live lists as they were written at the last review.
        self._config = stored_config(stored)
        self._lists: dict[str, Names] = {}
        self.new_scopes = term.config.by_name.keys() - self._config.by_name.keys()

        # These are all by the scope's name.
        self._accepted_rules: dict[str, MembershipRule] = {}
        self._held_rules: dict[str, MembershipRule] = {}
        self._announced_changes: dict[str, Change] = {}
        self._viewers_of_removed: dict[str, tuple[str, ...]] = {}
        for scope in self._config.scopes:
            rule = brake.accepted(scope.name, stored) or brake.with_stored_list(scope.namespaces, stored)
            if rule:
                self._accepted_rules[scope.name] = rule
                change = stored.change(scope.name)
                if change:
                    self._announced_changes[scope.name] = change

        self._warning_log = LogOnce()
        self._recorder = Recorder(term.api)
        # Unlike other Events these are retried, because they report a mistake that somebody must see.
        self._announcements = WorkQueue(self._write_event, _log_failure, workers=1, ceiling=60)

    async def run(self) -> None:
        try:
            await self._announcements.run()
        finally:
            LARGE.clear()
            HELD.set(0)

    def review_all(self) -> None:
        """Judges the config and the lists as they are written now."""
        old_config = self._config
        old_lists = self._lists
        self._config = self._sources.written
        self._lists = self._sources.written_lists
        for scope in old_config.scopes:
            if scope.name not in self._config.by_name:
                self._forget(scope)
        self._log_config_warnings()
        self._accept_single_opt_outs(old_lists)

        readable_lists = {*self._lists, *self._term.status.holding_lists(self._config)}
        for scope in self._config.scopes:
            list_name = scope.namespaces.live_list
            if not list_name or list_name in readable_lists:
                self._review(scope)

        LARGE.clear()
        for name, change in self._announced_changes.items():
            if not change.held:
                LARGE.labels(name).set(change.at)
        HELD.set(len(self._held_rules))

    def status_entries(self, stored: Status) -> Entries:
        entries = self._removed_scope_entries(stored)
        for name, rule in self._accepted_rules.items():
            if not self._config.by_name[name].brake:
                continue
            entries[status.RULE + name] = rule.text
            # The stored copy of the list must stay the accepted one while the written list differs or is out of use.
            list_name = rule.namespaces.from_config_map
            if rule.listed and (name in self._held_rules or list_name not in self._sources.lists):
                entries[f"{status.LIST}{list_name}"] = "\n".join(rule.listed.patterns)
        for name, change in self._announced_changes.items():
            entries[status.CHANGE + name] = msgspec.json.encode(change).decode()
        for name, rule in self._held_rules.items():
            # A confirmation that is stored, but that this process's watch has not delivered yet, must not be removed.
            if stored.data.get(status.CONFIRM + name) == rule.digest:
                entries[status.CONFIRM + name] = rule.digest
        return entries

    def _removed_scope_entries(self, stored: Status) -> Entries:
        """Records the viewers of each removed scope once. The record stays until a prune, or the scope's return."""
        scopes = self._config.by_name
        entries: Entries = {status.REMOVED + name: None for name in scopes}
        for name, viewers in list(self._viewers_of_removed.items()):
            if name in scopes or status.REMOVED + name in stored.data:
                del self._viewers_of_removed[name]
            else:
                entries[status.REMOVED + name] = msgspec.json.encode(viewers).decode()
        return entries

    def _forget(self, scope: Scope) -> None:
        self._viewers_of_removed[scope.name] = scope.viewers
        self._accepted_rules.pop(scope.name, None)
        self._held_rules.pop(scope.name, None)
        self._announced_changes.pop(scope.name, None)

    def _log_config_warnings(self) -> None:
        warnings = self._config.warnings()
        if warnings:
            self._warning_log.say("; ".join(warnings))
        else:
            self._warning_log.forget()

    def _accept_single_opt_outs(self, old_lists: Mapping[str, Names]) -> None:
        """Lets one namespace leave a live list by name, even while the brake holds another edit of that scope."""
        for name in self._held_rules:
            rule = self._accepted_rules[name]
            list_name = rule.namespaces.from_config_map or ""
            if not rule.listed or list_name not in old_lists or list_name not in self._lists:
                continue
            namespace = brake.opted_out(old_lists[list_name], self._lists[list_name])
            if namespace:
                listed = Names([*rule.listed.patterns, f"!{namespace}"])
                self._accepted_rules[name] = MembershipRule(rule.namespaces, listed)

    def _review(self, scope: Scope) -> None:
        """Accepts the scope's written rule, or holds that rule if it exceeds the scope's brake."""
        name = scope.name
        new_rule = brake.rule_of(scope, self._lists)
        old_rule = self._accepted_rules.get(name, new_rule)
        announced = self._announced_changes.get(name)

        # Start from the usual outcome: the rule is accepted, and only a recent large change is still shown.
        self._accepted_rules[name] = new_rule
        self._held_rules.pop(name, None)
        if announced and (announced.held or announced.at + brake.NOTICE_SECONDS < time.time()):
            del self._announced_changes[name]
        if old_rule == new_rule or old_rule.digest == new_rule.digest:
            return

        before = self._members_under(old_rule)
        after = self._members_under(new_rule)
        change = brake.change_between(before, after)
        limit = scope.brake
        if limit and self._can_hold(name, new_rule) and brake.exceeds(limit, old_rule, new_rule, before, after):
            self._accepted_rules[name] = old_rule
            self._held_rules[name] = new_rule
            change.held = new_rule.digest
            if announced and announced.held == new_rule.digest:  # this edit has been announced already
                change.at = announced.at
                self._announced_changes[name] = change
            else:
                self._announce(name, change, "ChangeHeld", f"the brake holds an edit by which {change}")
        elif brake.exceeds(brake.LARGE, old_rule, new_rule, before, after):
            self._announce(name, change, "LargeChange", f"by one edit, {change}")

    def _members_under(self, rule: MembershipRule) -> set[str]:
        namespaces = self._term.members.namespaces.within("")
        labels = {name: namespace.labels for name, namespace in namespaces.items()}
        return rule.members(labels, self._term.process.system_ns, self._term.status)

    def _can_hold(self, scope: str, new_rule: MembershipRule) -> bool:
        """Whether the edit is unconfirmed, and the status has an old rule that the other processes still follow."""
        stored = self._term.status.data
        is_confirmed = stored.get(status.CONFIRM + scope) == new_rule.digest
        return status.RULE + scope in stored and not is_confirmed

    def _announce(self, scope: str, change: Change, reason: str, message: str) -> None:
        self._announced_changes[scope] = change
        log.warning("scope %s: %s", scope, message)
        self._announcements.add(_Announcement(reason, f"scope {scope}: {message}"))

    async def _write_event(self, announcement: _Announcement) -> None:
        process = self._term.process
        path = CONFIG_MAPS.path(process.system_ns, process.options.configmap)
        config_map = await process.api.get(path, accept=METADATA)
        if config_map:
            event = Event(CONFIG_MAPS, config_map["metadata"], announcement.reason, announcement.message, warning=True)
            await self._recorder.write(event)


def _log_failure(announcement: _Announcement, error: BaseException) -> None:
    log.debug("cannot post the Event %s: %s", announcement.reason, error)
