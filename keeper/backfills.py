"""Telling the proxy in which namespaces every object has its tag, and giving it notice before one loses it."""

import asyncio
import logging
import time

from nsgate.core.base.queue import WorkQueue
from nsgate.core.model import status
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Status
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.drain import Drains, Place
from nsgate.keeper.status_writer import StatusWriter
from nsgate.keeper.tags import Tags

log = logging.getLogger("nsgate")
_NOTICE_SECONDS = 0.5


class Backfills:
    """For scopes with viewers and tagged resources. `Status.backfilled` is the other end."""

    def __init__(
        self, process: Process, members: Members, writer: StatusWriter, drains: Drains, tags: Tags, stored: Status
    ) -> None:
        self._process, self._members, self._writer, self._drains, self._tags = process, members, writer, drains, tags
        self._scopes = self._viewed()
        self._versions = {name: dict(stored.backfilled(scope)) for name, scope in self._scopes.items()}
        self._noticed: set[Place] = set()  # the proxy may not have heard yet
        self._since: dict[Place, float] = {}
        self._queue = WorkQueue(
            self._follow, lambda place, error: log.error("%s: %s", place, error), workers=256, ceiling=10
        )
        writer.entries.append(self._entries)
        tags.patches.is_shown = self._is_shown

    def is_changing(self, namespace: str) -> bool:
        """Whether the keeper is at work on the namespace's tags, or about to be."""
        return self._tags.is_sweeping(namespace) or any(
            self._is_shown(scope, namespace) and not self._is_served(scope, namespace) for scope in self._scopes
        )

    async def run(self) -> None:
        with (
            self._members.reviewed.connected(self._review_all),
            self._members.moved.connected(self._review),
            self._drains.moved.connected(self._review),
        ):
            self._review_all()
            await self._queue.run()

    def _viewed(self) -> dict[str, Scope]:
        return {each.name: each for each in self._process.sources.config.scopes if each.viewers and each.tagged}

    def _is_shown(self, scope: str, namespace: str) -> bool:
        return bool(self._versions.get(scope, {}).get(namespace)) or (scope, namespace) in self._noticed

    def _is_served(self, scope: str, namespace: str) -> bool:
        return namespace in self._members.of(scope) or self._drains.holds(scope, namespace)

    def _review_all(self) -> None:
        before, self._scopes = self._scopes, self._viewed()
        for name in before.keys() | self._scopes.keys():
            old, new = before.get(name), self._scopes.get(name)
            if not (old and new and (old.tag, {*old.tagged}) == (new.tag, {*new.tagged})):
                for namespace in self._versions.pop(name, {}):
                    self._tags.sweep(name, namespace)
        for name, scope in self._scopes.items():
            versions = self._versions.setdefault(name, {})
            held = self._process.sources.status.held.get(name, ())
            for namespace in {*versions, *held, *self._members.of(name)} if self._members.is_decided(scope) else ():
                if not (versions.get(namespace) and self._is_served(name, namespace)):
                    self._review(name, namespace)
        self._writer.touch()

    def _review(self, scope: str, namespace: str) -> None:
        if (versions := self._versions.get(scope)) is None:
            return
        draining = self._drains.holds(scope, namespace) and not self._drains.wants_tags(scope, namespace)
        if versions.get(namespace):
            if draining:
                return
            self._noticed.add((scope, namespace))
        versions[namespace], self._since[scope, namespace] = "", time.monotonic()
        self._tags.sweep(scope, namespace)
        self._writer.touch()
        self._queue.add((scope, namespace))

    async def _follow(self, place: Place) -> float | None:
        if place in self._noticed:
            await self._writer.flush()
            await asyncio.sleep(_NOTICE_SECONDS)
            self._noticed.discard(place)
            self._tags.sweep(*place)
        scope, namespace = self._scopes.get(place[0]), place[1]
        if scope and self._versions[scope.name].get(namespace) == "":
            if not self._tags.is_done(scope, namespace):
                return min(max((time.monotonic() - self._since[place]) / 10, 0.02), 2)
            if self._is_served(*place):
                self._versions[scope.name][namespace] = str(self._tags.patches.version)
            else:
                del self._versions[scope.name][namespace]
            self._writer.touch()
        self._since.pop(place, None)
        return None

    def _entries(self, stored: Status) -> dict[str, str]:
        entries = {}
        for name, scope in self._scopes.items():
            versions, retagging = self._versions[name], stored.retagging(scope)
            waiting = (namespace for namespace in retagging.namespaces if not versions.get(namespace))
            retagging.namespaces = {namespace for namespace in waiting if self._is_served(name, namespace)}
            key, value = status.backfilled_entry(scope, versions, retagging)
            entries[key] = value
        return entries
