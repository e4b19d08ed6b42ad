"""What the proxy knows of each scope's namespaces: which are served, granted and tagged, and which have just left."""

import math
import time
from collections.abc import Mapping, Set

from cachetools import TTLCache

from nsgate.core.base.tasks import Signal
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Replacing, Retagging
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.runtime.sources import Sources

_LEFT_SECONDS = 10  # for work that an operator began while it still saw the namespace
_TOKEN_CACHE_SECONDS = 30  # the API server's and the proxy's together


class Scopes:
    """Follows the config and the keeper's status for the rest of the proxy.

    `moved` is sent a scope and a namespace that joins or leaves it. `retagged` is sent the same when the keeper begins
    or ends changing the tags there.
    """

    def __init__(self, sources: Sources, served: ServedNamespaces) -> None:
        self.retagged: Signal[str, str] = Signal()
        self.changed: Signal[[]] = Signal()  # the config or the status has changed
        self.moved, self.members, self.discovery = served.moved, served.members, served.discovery
        self.by_name: Mapping[str, Scope] = {}
        self._sources, self._served = sources, served
        self._status = sources.status
        self._retagging: dict[str, Retagging] = {}
        self._backfilled: dict[str, dict[str, str]] = {}
        self._replaced: dict[str, tuple[Replacing, float]] = {}  # by scope, with when it stops counting
        self._just_left: TTLCache[tuple[str, str], bool] = TTLCache(math.inf, _LEFT_SECONDS)  # by scope and namespace
        served.moved.connect(self._note_move)
        sources.status_changed.connect(self._refresh)
        sources.changed.connect(self._refresh)
        self._refresh()

    def served(self, scope: str) -> Set[str]:
        return self._served.of(scope)

    def is_viewer(self, client: ClientId) -> bool:
        return client.scope in self.by_name and client.username in self.by_name[client.scope].viewer_names

    def was_granted(self, scope: str, namespace: str) -> bool:
        return self._status.was_granted(scope, namespace)

    def backfilled(self, scope: str) -> Mapping[str, str]:
        """For each namespace, the version at which all its objects had the tag, or "" while its tags change."""
        return self._backfilled.get(scope, {})

    def awaiting_tag(self, scope: Scope, resource: str) -> Set[str]:
        """The namespaces that a viewer may have seen, whose objects lack the tag because the config has changed."""
        if resource not in scope.tagged:
            return frozenset()
        retagging = self._retagging.get(scope.name, Retagging())
        if resource not in retagging.resources:
            return frozenset()
        return retagging.namespaces & self.served(scope.name)

    def released_namespace(self, client: ClientId) -> str | None:
        """The namespace that this Pod must not see vanish, if `nsgate release` is replacing the Pod."""
        replacing, until = self._replaced.get(client.scope, (None, 0))
        if not replacing or time.monotonic() > until or not replacing.covers(client.pod):
            return None
        is_under_way = until == math.inf
        return replacing.namespace if client.pod or is_under_way else None

    def is_leaving(self, scope: str, namespace: str) -> bool:
        """Whether an operator may still see, or act on, a namespace that is not served."""
        return namespace in self.backfilled(scope) or (scope, namespace) in self._just_left

    def note_leaving(self, scope: str, namespace: str) -> None:
        """Keeps writes in a namespace that is not served fenced for a few seconds from now."""
        self._just_left[scope, namespace] = True

    def _note_move(self, scope: str, namespace: str) -> None:
        if namespace not in self.served(scope):
            self.note_leaving(scope, namespace)

    def _refresh(self) -> None:
        if not self._sources.ready.is_set():
            return
        if self._sources.status.is_written:
            self._status = self._sources.status
        self.by_name = self._sources.config.by_name
        viewed = [scope for scope in self.by_name.values() if scope.viewers]
        self._retagging = {scope.name: self._status.retagging(scope) for scope in viewed if scope.tagged}
        for scope in viewed:
            self._note_release(scope.name)
        self._note_backfills(viewed)
        self.changed.send()

    def _note_release(self, scope: str) -> None:
        """A deleted Pod's token works a little longer, so the Pod is turned away for a while after its release."""
        if replacing := self._status.replacing(scope):
            self._replaced[scope] = replacing, math.inf
        elif scope in self._replaced:
            replacing, until = self._replaced.pop(scope)
            if replacing.pods is not None:
                self._replaced[scope] = replacing, min(until, time.monotonic() + _TOKEN_CACHE_SECONDS)

    def _note_backfills(self, viewed: list[Scope]) -> None:
        before = self._backfilled
        self._backfilled = {scope.name: self._ready_versions(scope) for scope in viewed}
        for scope, versions in self._backfilled.items():
            changed = versions.items() ^ before.get(scope, {}).items()
            for namespace in {name for name, _ in changed}:
                if namespace not in versions:
                    self.note_leaving(scope, namespace)
                self.retagged.send(scope, namespace)

    def _ready_versions(self, scope: Scope) -> dict[str, str]:
        """A backfill does not count until the grant is there, or the operator's first writes would get 403."""
        versions = dict(self._status.backfilled(scope))
        for namespace in versions:
            if not self.was_granted(scope.name, namespace):
                found = self.members.get(namespace)
                if not (found and found.terminating):
                    versions[namespace] = ""
        return versions
