"""What the proxy knows of each scope's namespaces: which are served, granted and tagged, and which have just left.

The views and the fence ask `Scopes`, which takes its answers from the config and from the status that nsgate's
background process (the keeper) writes. A namespace is:

    served       while operators are to be shown it: it is in the scope, or is still leaving (draining)
    granted      once the keeper has made all the scope's RoleBindings there
    backfilled   once the keeper has put the scope's label (its tag) on the objects that were there when it joined
    released     when `nsgate release` ends its drain, and replaces the operator's Pods so that none sees it vanish
"""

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

_LEFT_SECONDS = 10  # how long a namespace that has left stays fenced, for work that an operator began before
_TOKEN_CACHE_SECONDS = 30  # how long a deleted Pod's token may work, by the API server's and the proxy's caches
_UNDER_WAY = math.inf  # the end time of a release that the keeper's status still lists


class Scopes:
    """Follows the config and the keeper's status for the rest of the proxy.

    The signal `moved` is sent a scope and a namespace that joins or leaves that scope. `retagged` is sent a scope and a
    namespace when the keeper begins or ends changing the tags there.
    """

    def __init__(self, sources: Sources, served: ServedNamespaces) -> None:
        self.retagged: Signal[str, str] = Signal()
        self.changed: Signal[[]] = Signal()  # the config or the status has changed
        self.moved = served.moved
        self.members = served.members
        self.discovery = served.discovery
        self.by_name: Mapping[str, Scope] = {}
        self._sources = sources
        self._served = served
        self._status = sources.status  # a status that is missing or blank never replaces this one
        self._retagging: dict[str, Retagging] = {}  # by scope
        self._backfilled: dict[str, dict[str, str]] = {}  # by scope and namespace
        self._replaced: dict[str, tuple[Replacing, float]] = {}  # by scope: a release, and when it ends
        self._just_left: TTLCache[tuple[str, str], bool] = TTLCache(math.inf, _LEFT_SECONDS)  # by scope and namespace
        served.moved.connect(self._note_move)
        sources.status_changed.connect(self._refresh)
        sources.changed.connect(self._refresh)
        self._refresh()

    def served(self, scope: str) -> Set[str]:
        return self._served.of(scope)

    def is_viewer(self, client: ClientId) -> bool:
        """Whether the present config still lists the client's account as a viewer of the client's scope."""
        return client.scope in self.by_name and client.username in self.by_name[client.scope].viewer_names

    def was_granted(self, scope: str, namespace: str) -> bool:
        return self._status.was_granted(scope, namespace)

    def backfilled(self, scope: str) -> Mapping[str, str]:
        """Returns, for each namespace, the version at which all its objects had the tag.

        The version is "" while the namespace's tags change, or while the namespace waits for its grant.
        """
        return self._backfilled.get(scope, {})

    def awaiting_tag(self, scope: Scope, resource: str) -> Set[str]:
        """Returns the served namespaces in which a change of the config has left this resource without the tag.

        A viewer may have seen those objects, and a read by tag would now leave them out.
        """
        if resource not in scope.tagged:
            return frozenset()
        retagging = self._retagging.get(scope.name, Retagging())
        if resource not in retagging.resources:
            return frozenset()
        return retagging.namespaces & self.served(scope.name)

    def released_namespace(self, client: ClientId) -> str | None:
        """Returns the namespace that this Pod must not see vanish, if `nsgate release` is replacing the Pod.

        A caller whose token names no Pod counts as being replaced only while the release is under way.
        """
        replacing, until = self._replaced.get(client.scope, (None, 0))
        if not replacing or time.monotonic() > until or not replacing.covers(client.pod):
            return None
        is_under_way = until == _UNDER_WAY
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
        """Takes in the present config and status, and sends the signals for what has changed."""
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
        """Records the scope's release, if one is under way or has just ended.

        A deleted Pod's token works a little longer, so the replaced Pods are turned away for a while after the release.
        """
        if replacing := self._status.replacing(scope):
            self._replaced[scope] = replacing, _UNDER_WAY
        elif scope in self._replaced:
            replacing, until = self._replaced.pop(scope)
            if replacing.pods is not None:  # the release got as far as naming the Pods that saw the namespace
                tokens_end_at = time.monotonic() + _TOKEN_CACHE_SECONDS
                self._replaced[scope] = replacing, min(until, tokens_end_at)

    def _note_backfills(self, viewed: list[Scope]) -> None:
        """Records the backfills, and sends `retagged` for each namespace whose entry is new, changed or gone."""
        before = self._backfilled
        self._backfilled = {scope.name: self._ready_versions(scope) for scope in viewed}
        for scope, versions in self._backfilled.items():
            changed_entries = versions.items() ^ before.get(scope, {}).items()
            changed_namespaces = {namespace for namespace, _ in changed_entries}
            for namespace in changed_namespaces:
                if namespace not in versions:
                    self.note_leaving(scope, namespace)
                self.retagged.send(scope, namespace)

    def _ready_versions(self, scope: Scope) -> dict[str, str]:
        """Returns the version of each namespace's backfill, with "" for a namespace that still waits for its grant.

        Without the grant, the operator's first writes would get 403. A namespace that is being deleted can get no
        grant, and so does not wait for one.
        """
        versions = dict(self._status.backfilled(scope))
        for namespace in versions:
            if not self.was_granted(scope.name, namespace):
                found = self.members.get(namespace)
                is_terminating = found and found.terminating
                if not is_terminating:
                    versions[namespace] = ""
        return versions
