"""Refusing a viewer's writes in a namespace of which it sees only a part."""

import asyncio
import time
from collections.abc import Mapping

from nsgate.core.base.tasks import Signal
from nsgate.core.model.config import Scope
from nsgate.core.model.names import DNS_LABEL
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.runtime.sources import Sources
from nsgate.proxy.replicas import Replicas
from nsgate.proxy.viewers import Viewer, Watch

_LEFT_SECONDS = 10  # for work that began while the viewer saw the namespace
_NOTICE_SECONDS = 0.3  # for the other replicas to read ours


class Fence:
    """`moved` is sent a scope and a namespace that joins or leaves, and `retagged` one whose backfill does."""

    def __init__(self, sources: Sources, served: ServedNamespaces, replicas: Replicas) -> None:
        self.moved: Signal[str, str] = Signal()
        self.retagged: Signal[str, str] = Signal()
        self._sources, self._served, self._replicas = sources, served, replicas
        self._backfilled: dict[str, dict[str, str]] = {}
        self._left: dict[tuple[str, str], float] = {}
        served.moved.connect(self._note_move)
        sources.status_changed.connect(self._note_backfills)
        sources.changed.connect(self._note_backfills)
        self._note_backfills()

    def backfilled(self, scope: str) -> Mapping[str, str]:
        return self._backfilled.get(scope, {})

    async def objection(self, scope: Scope, viewer: Viewer, namespace: str) -> str | None:
        members, now = self._served.members, time.monotonic()
        if now < viewer.holes.get(namespace, 0):
            return "your last list lacked a part of it"
        if not (viewer.elsewhere or any(now < each.until for each in viewer.watches)):
            return None  # whoever watches nothing has no picture to be wrong about
        if namespace in viewer.served:
            if viewer.username in scope.sharded and scope.tagged and not self.backfilled(scope.name).get(namespace):
                return "its objects are still being tagged"
            failure = members.namespaces.failure or self._replicas.failure
            return f"the proxy has lost track of changes ({failure})" if failure else viewer.objection(namespace)
        if namespace in self.backfilled(scope.name) or now < self._left.get((scope.name, namespace), 0):
            return "it is leaving the scope"
        # The keeper, or another replica, may have heard of an opt-in before us.
        live = DNS_LABEL.fullmatch(namespace) and await members.fetch(namespace, 10)
        return "it is joining the scope" if live and members.judge(scope, namespace, live.labels) else None

    async def retract(self, viewer: Viewer, watch: Watch, namespace: str) -> None:
        """Returns once every replica refuses writes there, so that its objects may vanish."""
        viewer.hide(watch, namespace)
        self.note_leaving(viewer.scope, namespace)
        await self._replicas.flush()
        await asyncio.sleep(_NOTICE_SECONDS)

    def note_refusal(self, viewer: Viewer, what: str) -> None:
        self._replicas.note(viewer, what)

    def note_leaving(self, scope: str, namespace: str) -> None:
        now = time.monotonic()
        self._left.pop((scope, namespace), None)
        self._left[scope, namespace] = now + _LEFT_SECONDS
        while self._left[oldest := next(iter(self._left))] < now:
            del self._left[oldest]

    def _note_move(self, scope: str, namespace: str) -> None:
        if namespace not in self._served.of(scope):
            self.note_leaving(scope, namespace)
            self._hide(scope, namespace, None)
        self.moved.send(scope, namespace)

    def _note_backfills(self) -> None:
        before, status = self._backfilled, self._sources.status
        self._backfilled = {each.name: status.backfilled(each) for each in self._sources.config.scopes if each.viewers}
        for scope, versions in self._backfilled.items():
            for namespace in {name for name, _ in versions.items() ^ before.get(scope, {}).items()}:
                if namespace not in versions:
                    self.note_leaving(scope, namespace)
                self._hide(scope, namespace, self._sources.config.by_name[scope].tagged)
                self.retagged.send(scope, namespace)

    def _hide(self, scope: str, namespace: str, resources: tuple[str, ...] | None) -> None:
        for viewer in (each for each in self._replicas.viewers.values() if each.scope == scope):
            for watch in (each for each in viewer.watches if resources is None or each.resource in resources):
                viewer.hide(watch, namespace)
