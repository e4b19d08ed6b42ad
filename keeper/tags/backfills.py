"""Keeps the proxy from showing a namespace while its objects gain or lose the scope's label (tag).

When a namespace joins, its existing objects are labelled (a backfill), and it gets a version in the `BackfillRecord`
once every patch is done. When a namespace leaves, its version is withdrawn first. Its tags go only after the proxies
have had time to read that.
"""

import asyncio
import logging
import time

from nsgate.core.base.queue import WorkQueue
from nsgate.core.model.scope import Scope
from nsgate.keeper.members.states import NamespaceStates, ScopedNamespace
from nsgate.keeper.tags.backfill_record import CHANGING, BackfillRecord, recorded_scopes
from nsgate.keeper.tags.queues import TagQueues
from nsgate.keeper.term import Term

log = logging.getLogger("nsgate")

_NOTICE_SECONDS = 0.5  # for the proxies to read a withdrawal once it is stored
_SHORTEST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 2


class Backfills:
    """Follows each namespace from the change of its state until its tags are right."""

    def __init__(self, term: Term, states: NamespaceStates, record: BackfillRecord, queues: TagQueues) -> None:
        self._term = term
        self._states = states
        self._record = record
        self._queues = queues
        self._started_at: dict[ScopedNamespace, float] = {}
        # The workers mostly sleep. There are many, so that many withdrawals can wait for the proxies at once.
        self._queue = WorkQueue(self._follow, _log_failure, workers=256, ceiling=10)

    async def run(self) -> None:
        await self._queue.run()

    def review_all(self) -> None:
        """Applies a new config, and reviews every namespace except those that are served and have a version."""
        record = self._record
        old_scopes = record.scopes
        record.scopes = recorded_scopes(self._term.config)
        for name in old_scopes.keys() | record.scopes.keys():
            if not _has_same_tagging(old_scopes.get(name), record.scopes.get(name)):
                for namespace in record.versions.pop(name, {}):
                    self._queues.sweep_namespace(name, namespace)

        for name, scope in record.scopes.items():
            versions = record.versions.setdefault(name, {})
            if not self._term.members.is_decided(scope):
                continue
            held = self._term.status.held.get(name, ())
            for namespace in {*versions, *held, *self._term.members.of(name)}:
                if not (versions.get(namespace) and self._states.is_served(name, namespace)):
                    self.review(name, namespace)
        self._term.writer.touch()

    def review(self, scope: str, namespace: str) -> None:
        """Marks the namespace's tags as changing, and starts a sweep."""
        versions = self._record.versions.get(scope)
        if versions is None:
            return
        key = ScopedNamespace(scope, namespace)
        if versions.get(namespace):
            is_draining = self._states.is_held(scope, namespace) and not self._states.wants_tags(scope, namespace)
            if is_draining:
                return  # a draining namespace keeps its tags, so the proxy can go on showing it
            self._record.withdrawn.add(key)
        versions[namespace] = CHANGING
        self._started_at[key] = time.monotonic()
        self._queues.sweep_namespace(scope, namespace)
        self._term.writer.touch()
        self._queue.add(key)

    async def _follow(self, key: ScopedNamespace) -> float | None:
        """Records the outcome once the namespace's patches are done. Until then, returns the seconds to wait."""
        if key in self._record.withdrawn:
            await self._publish_withdrawal(key)
        scope = self._record.scopes.get(key.scope)
        if scope and self._record.versions[key.scope].get(key.namespace) == CHANGING:
            if not self._queues.is_finished(scope, key.namespace):
                elapsed = time.monotonic() - self._started_at[key]
                return min(max(elapsed / 10, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)
            versions = self._record.versions[key.scope]
            if self._states.is_served(key.scope, key.namespace):
                versions[key.namespace] = str(self._record.newest_version)
            else:
                del versions[key.namespace]
            self._term.writer.touch()
        self._started_at.pop(key, None)
        return None

    async def _publish_withdrawal(self, key: ScopedNamespace) -> None:
        """Stores a withdrawal and waits for the proxies to read it. Only the sweep after that may remove tags."""
        await self._term.writer.flush()
        await asyncio.sleep(_NOTICE_SECONDS)
        self._record.withdrawn.discard(key)
        self._queues.sweep_namespace(key.scope, key.namespace)


def _has_same_tagging(old: Scope | None, new: Scope | None) -> bool:
    """Whether both versions of a scope exist, and put the same tag on the same kinds."""
    if not old or not new:
        return False
    return old.tag == new.tag and set(old.tagged) == set(new.tagged)


def _log_failure(key: ScopedNamespace, error: BaseException) -> None:
    log.error("scope %s: cannot follow the tags of namespace %s: %s", key.scope, key.namespace, error)
