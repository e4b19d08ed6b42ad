"""What the running webhook knows about a request's namespace."""

import logging
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress

from nsgate.core.base.errors import Problem
from nsgate.core.model.membership import is_eligible
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.members import Members, Namespace

log = logging.getLogger("nsgate")

# The API server gives up on a write after 34 seconds, so none can have raced a change that is older.
SETTLE_SECONDS = 35.0
_LOOKUP_SECONDS = 1.5


class NamespaceLookup:
    def __init__(self, members: Members, system_ns: str) -> None:
        self._members, self._system_ns = members, system_ns
        self._all_changed = time.monotonic()
        self._changed: OrderedDict[str, float] = OrderedDict()
        self._held: Mapping[str, frozenset[str]] = {}
        members.reviewed.connect(self._note_all)
        members.namespaces.updated.connect(self._note)

    async def find(self, name: str, routed: Scope | None, side: str) -> Namespace | None:
        """The namespace. The API server chose the route from its cache: where ours disagrees, we ask."""
        found = self._members.get(name)
        if found and (
            routed is None
            or (side == "inside" and name in self._members.of(routed.name))
            or side not in ("inside", "outside")
            or is_eligible(routed, name, found.labels, self._system_ns) == (side == "inside")
        ):
            return found
        try:
            return await self._members.fetch(name, _LOOKUP_SECONDS)
        except Problem as error:
            log.warning("cannot read namespace %s, so the keeper will see to this write: %s", name, error)
            return None

    async def is_settled(self, name: str) -> bool:
        """Whether the namespace, the config and the lists are the same as when any live request began."""
        cached = self._members.get(name)
        if time.monotonic() - max(self._all_changed, self._changed.get(name, 0)) > SETTLE_SECONDS:
            with suppress(Problem):
                return cached is not None and cached == await self._members.fetch(name, _LOOKUP_SECONDS)
        return False

    def note_held(self, held: Mapping[str, frozenset[str]]) -> None:
        for scope in {*held, *self._held}:
            for name in held.get(scope, frozenset()) ^ self._held.get(scope, frozenset()):
                self._note(scope, name)
        self._held = held

    def _note_all(self) -> None:
        self._all_changed = time.monotonic()

    def _note(self, _: str, name: str) -> None:
        now = time.monotonic()
        self._changed[name] = now
        self._changed.move_to_end(name)
        while next(iter(self._changed.values())) < now - SETTLE_SECONDS:
            self._changed.popitem(last=False)
