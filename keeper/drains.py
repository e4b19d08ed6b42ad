"""Takes a namespace out of a scope once the operator has no work left there. That wait is called a drain.

A namespace that opts out, or is being deleted, keeps nsgate's labels on its objects (tags) and its RoleBindings
(grants) while it drains. The keeper polls the namespace for the operator's own objects, for finalizers, and for a
clean-up that is still going on. When nothing is left, the drain closes in two steps. First the tags are removed. Then
the keeper checks once more, because the operator may have added a finalizer just before an object lost its tag. Only
after that are the grants removed.

`members.states` holds each namespace's state, and `core.model.drain` says which state follows which.
"""

import logging
import math
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nsgate.core.base.durations import seconds_of
from nsgate.core.base.queue import WorkQueue
from nsgate.core.model.clean_up import CLEAN_UP_LINE, LONGEST_SECONDS, Census, CleanUp
from nsgate.core.model.drain import DELETION, LEAVING, CheckResult, State, Wait, in_words, ways_on, what_to_wait_for
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.blockers import Blockers
from nsgate.keeper.grants.reconciler import Grants
from nsgate.keeper.members.states import Drain, NamespaceStates, ScopedNamespace
from nsgate.keeper.tags.tagger import Tagger
from nsgate.keeper.term import Term

log = logging.getLogger("nsgate")

# The pause between two checks of a drain is a tenth of its age, kept between the shortest and the longest poll.
_SHORTEST_POLL_SECONDS = 0.5
_LONGEST_POLL_SECONDS = 10
_CLEAN_UP_POLL_SECONDS = 2
_CLOSING_POLL_SECONDS = 0.1
_SETTLE_SECONDS = 2.0  # for a write that an operator began while it could still see the object
_SECONDS_BETWEEN_EVENTS = 30  # for the same drain
_MAX_NAMED_CHARACTERS = 600  # of what a drain waits for, which leaves room in an Event for the advice


@dataclass
class _Findings:
    """What one check of a namespace's objects has found."""

    waiting_for: list[str] = field(default_factory=list)  # lines for people; empty if nothing holds the drain up
    holds_objects: bool = False  # whether those lines name the operator's own objects
    census: Census | None = None  # is taken when only a clean-up by the operator can be left


class Drains:
    """Makes every change of a namespace's state, and has the tags and the grants follow."""

    def __init__(self, term: Term, states: NamespaceStates, tagger: Tagger, grants: Grants) -> None:
        self._term = term
        self._states = states
        self._tagger = tagger
        self._grants = grants
        self._queue = WorkQueue(self._check, self._note_failed_check, workers=4, ceiling=_LONGEST_POLL_SECONDS)

    async def run(self) -> None:
        await self._queue.run()

    def review(self, scope: str, namespace: str) -> None:
        """Updates the namespace's state in one scope, which begins or ends a drain as membership requires."""
        self._advance(ScopedNamespace(scope, namespace))

    def review_namespace(self, namespace: str) -> None:
        for scope in self._states.scopes:
            self.review(scope, namespace)

    def review_all(self) -> None:
        for key in self._states.apply_config(self._term.status):
            self._advance(key)
        self._term.writer.touch()

    def review_releases(self) -> None:
        """Checks at once each drain for which `nsgate release` has been run."""
        for key, drain in self._states.all_drains().items():
            if self._is_released(key, drain):
                self._queue.add(key)

    def _advance(self, key: ScopedNamespace, check: CheckResult | None = None) -> None:
        old_state = self._states.state(*key)
        self._states.advance(key, check)
        state = self._states.state(*key)
        has_changed = state is not old_state
        # After a check that changed nothing, `_check` itself schedules the next one.
        if state in LEAVING and (has_changed or not check):
            self._queue.add(key)
        # A namespace becomes a member or begins to drain only by an outside change, which `leader` passes on itself.
        if has_changed and state not in (State.MEMBER, State.DRAINING):
            self._tagger.review(key.scope, key.namespace)
            self._grants.review(key.namespace)

    async def _check(self, key: ScopedNamespace) -> float | None:
        """Checks a leaving namespace, and advances its drain. Returns the seconds until the next check, if any."""
        drain = self._states.drain_of(key)
        namespace = self._term.members.get(key.namespace)
        if not drain or not namespace:
            return None
        scope = self._states.scopes[key.scope]
        if not self._term.members.is_decided(scope) and not namespace.terminating:
            return None  # the namespace may still be a member
        state = self._states.state(*key)

        age = (datetime.now(UTC) - datetime.fromisoformat(drain.entry.since)).total_seconds()
        until_timeout = _timeout_of(scope) - age
        is_expired = until_timeout <= 0
        is_released = self._is_released(key, drain)
        wait = what_to_wait_for(
            guards_objects=self._waits_for_own_objects(key),
            expired=is_expired,
            released=is_released,
            operator_away=self._term.status.is_operator_away(*key),
        )
        reason = _reason_to_end(expired=is_expired, released=is_released)
        if wait is Wait.NOTHING:
            self._conclude(key, drain, CheckResult.CUT_SHORT, reason)
            return None
        if state is State.CLOSING and not self._has_settled(key, drain):
            return _CLOSING_POLL_SECONDS

        findings = await self._find_blockers(key, wait, terminating=namespace.terminating)

        # Check again at once if the drain, the namespace or the scope's config has changed during the lists.
        namespace_now = self._term.members.get(key.namespace)
        is_same_drain = self._states.drain_of(key) is drain and self._states.state(*key) is state
        is_same_namespace = namespace_now is not None and namespace_now.terminating == namespace.terminating
        is_same_scope = self._states.scopes.get(key.scope) is scope
        if not (is_same_drain and is_same_namespace and is_same_scope):
            return 0

        if findings.census:
            clean_up_seconds = self._wait_for_clean_up(key, drain, findings.census)
            if clean_up_seconds:
                return min(clean_up_seconds, _CLEAN_UP_POLL_SECONDS, until_timeout)
        if drain.clean_up and drain.clean_up.is_cut_short:
            reason = f"objects were still being deleted after the limit of {LONGEST_SECONDS // 60} minutes"
        if findings.waiting_for:
            drain.clean_up = None
            self._report_wait(key, findings.waiting_for, holds_objects=findings.holds_objects)
            self._conclude(key, drain, CheckResult.BLOCKED, reason)
        else:
            self._conclude(key, drain, CheckResult.CLEAR, reason)
        pause = min(max(age / 10, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)
        return pause if is_expired else min(pause, until_timeout)

    def _is_released(self, key: ScopedNamespace, drain: Drain) -> bool:
        return self._term.status.is_released(key.scope, key.namespace, drain.entry.since)

    def _waits_for_own_objects(self, key: ScopedNamespace) -> bool:
        """Whether the drain waits for `drain.objects`. It does not in a terminating namespace, which deletes them."""
        scope = self._states.scopes.get(key.scope)
        namespace = self._term.members.get(key.namespace)
        return bool(scope and scope.drain_objects and namespace and not namespace.terminating)

    def _has_settled(self, key: ScopedNamespace, drain: Drain) -> bool:
        """Whether the operator lost sight of a closing namespace so long ago that its last writes have been stored."""
        is_stored_as_held = key.namespace in self._term.status.held.get(key.scope, ())
        if is_stored_as_held or self._tagger.is_changing(key.namespace):
            drain.busy_at = time.monotonic()
        return time.monotonic() >= drain.busy_at + _SETTLE_SECONDS

    async def _find_blockers(self, key: ScopedNamespace, wait: Wait, *, terminating: bool) -> _Findings:
        """Looks for the operator's own objects, then for finalizers, then for a clean-up. Stops at the first hit."""
        scope = self._states.scopes[key.scope]
        state = self._states.state(*key)
        blockers = Blockers(self._term.api, self._term.discovery, scope, key.namespace)
        if not terminating:
            was_granted = bool(scope.viewers) and self._term.status.was_granted(*key)
            own_objects = await blockers.own_objects(granted=was_granted)
            if own_objects:
                return _Findings(own_objects, holds_objects=True)
        if wait is Wait.OWN_OBJECTS:
            return _Findings()
        # Once a drain has begun to close, an object may have a finalizer and no tag.
        finalizing = await blockers.clean_ups(terminating=terminating, untagged=state is not State.DRAINING)
        if finalizing:
            return _Findings(finalizing)
        if state is not State.CLOSING and self._waits_for_own_objects(key):
            return _Findings(census=await blockers.census())
        return _Findings()

    def _wait_for_clean_up(self, key: ScopedNamespace, drain: Drain, census: Census) -> float:
        """Returns the seconds for which the operator may still be deleting the children of its last object."""
        now = time.monotonic()
        if not drain.clean_up:
            had_objects = drain.has_waited or bool(self._states.scopes[key.scope].namespaces.holding)
            drain.clean_up = CleanUp(now, is_expected=had_objects)
        seconds = drain.clean_up.seconds_left(census, now)
        if seconds and census.being_deleted:
            self._report_wait(key, [name + DELETION for name in census.being_deleted], holds_objects=False)
        elif seconds and drain.clean_up.is_expected:
            self._report_wait(key, [CLEAN_UP_LINE], holds_objects=False)
        return seconds

    def _note_failed_check(self, key: ScopedNamespace, error: BaseException) -> None:
        """Reports a failed check. Objects may be left, so the drain goes on and the wait for a clean-up starts over."""
        if drain := self._states.drain_of(key):
            drain.clean_up = None
        waiting_for = [f"a check of its objects, which failed: {error}"]
        self._report_wait(key, waiting_for, holds_objects=self._waits_for_own_objects(key))

    def _report_wait(self, key: ScopedNamespace, waiting_for: list[str], *, holds_objects: bool) -> None:
        """Says what the drain waits for: in the status, in the log, and by an Event that also says how to go on."""
        drain = self._states.drain_of(key)
        namespace = self._term.members.get(key.namespace)
        if not drain or not namespace:
            return
        named = in_words(waiting_for)
        entry = drain.entry
        if waiting_for != entry.waiting_for or holds_objects != entry.holds_objects:
            entry.waiting_for = waiting_for
            entry.holds_objects = holds_objects
            log.info("scope %s: namespace %s is draining, and waits for %s", key.scope, key.namespace, named)
            self._term.writer.touch()
        elif not drain.last_event:
            return  # an earlier keeper has posted the Event
        drain.has_waited = True

        scope = self._states.scopes[key.scope]
        advice = ways_on(scope, key.namespace, holds_objects=holds_objects, terminating=namespace.terminating)
        message = f"waits for {named[:_MAX_NAMED_CHARACTERS]}. To go on, {advice}"
        now = time.monotonic()
        may_post = not drain.last_event or now > drain.last_event_at + _SECONDS_BETWEEN_EVENTS
        if may_post and message != drain.last_event:
            drain.last_event = message
            drain.last_event_at = now
            self._term.events.tell(key.scope, key.namespace, "Draining", message)

    def _conclude(self, key: ScopedNamespace, drain: Drain, check: CheckResult, reason: str) -> None:
        """Advances the drain by the result of a check. `reason` is reported if the drain ends."""
        self._advance(key, check)
        if not self._states.drain_of(key):
            log.info("scope %s: namespace %s is out: %s", key.scope, key.namespace, reason)
            if drain.has_waited:
                self._term.events.tell(key.scope, key.namespace, "Drained", reason)
        elif self._states.state(*key) is State.CLOSING:
            drain.entry.waiting_for = []
            drain.entry.holds_objects = False


def _timeout_of(scope: Scope) -> float:
    """The seconds after which a drain of this scope stops waiting for finalizers."""
    if scope.drain and scope.drain.timeout:
        return seconds_of(scope.drain.timeout)
    return math.inf


def _reason_to_end(*, expired: bool, released: bool) -> str:
    if released:
        return "it was released"
    if expired:
        return "its time is up"
    return "nothing is left to wait for"
