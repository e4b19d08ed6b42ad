"""Advice for `status` and `explain` on a namespace that waits for its operator before it leaves a scope (a drain)."""

from nsgate.admin.reading.snapshot import Snapshot
from nsgate.core.model.drain import ways_on
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Draining


def advice_on_drain(snapshot: Snapshot, scope: Scope, namespace: str, drain: Draining) -> str | None:
    """Says how the drain can be ended. Returns None if the drain waits for nothing, and so ends by itself."""
    if not drain.waiting_for:
        return None
    return ways_on(scope, namespace, holds_objects=drain.holds_objects, terminating=namespace in snapshot.terminating)
