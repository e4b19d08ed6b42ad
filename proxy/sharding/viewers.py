"""Running shards for each viewer that has `sharded: true`, and starting or stopping them as the config changes.

A *viewer* is an operator's ServiceAccount, and with *shards* each of its Pods gets a share of the namespaces. The rest
of the proxy asks `ShardedViewers` which namespaces a client, that is one operator Pod, is shown. It answers for viewers
without shards too. A *switch* is the time just after a viewer's `sharded` has changed, in which the viewer's writes are
refused.
"""

import time
from collections.abc import Set

from nsgate.core.base.tasks import Signal, Supervisor
from nsgate.core.kube import lease_times
from nsgate.core.model import install
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.model.scope import Viewer
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.proxy.sharding.shards import ViewerShards

_Key = tuple[str, str]  # a scope's name, and a viewer's username


class ShardedViewers:
    """Holds one `ViewerShards` for each sharded viewer.

    The signal `share_changed` is sent a replica, and a namespace that the replica gains or loses.
    """

    def __init__(self, process: Process, served: ServedNamespaces) -> None:
        self.share_changed: Signal[ClientId, str] = Signal()
        self._process = process
        self._served = served
        self._viewers: dict[_Key, Viewer] = {}
        self._shards: dict[_Key, ViewerShards] = {}
        self._switching_until: dict[_Key, float] = {}
        self._running: Supervisor[ViewerShards] = Supervisor(ViewerShards.run)
        process.sources.changed.connect(self._configure)
        if process.sources.ready.is_set():
            self._configure()

    def of(self, client: ClientId) -> ViewerShards | None:
        """Returns the shards of the client's viewer, or None if that viewer is not sharded."""
        return self._shards.get((client.scope, client.username))

    def served(self, client: ClientId) -> Set[str]:
        """Returns the namespaces that a client is shown: a replica's share, or else all that the scope serves."""
        shards = self.of(client)
        return shards.share(client.pod) if shards else self._served.of(client.scope)

    def is_switching(self, client: ClientId) -> bool:
        """Whether shards have just been turned on or off for the client's viewer, so that no Pod may write yet.

        After turning off, that lasts until the replicas, which all led, have lost their Leases. After turning on, it
        lasts until every proxy knows that all replicas may lead.
        """
        until = self._switching_until.get((client.scope, client.username), 0)
        return time.monotonic() < until

    async def run(self) -> None:
        await self._running.run()

    def _configure(self) -> None:
        """Follows a new config. A viewer that stays sharded keeps its running shards."""
        before = self._viewers
        self._viewers = self._configured_viewers()
        for key, viewer in self._viewers.items():
            if key in before and before[key].sharded != viewer.sharded:
                self._begin_switch(key)
        self._shards = {key: self._shards_for(key, viewer) for key, viewer in self._viewers.items() if viewer.sharded}
        self._running.want(self._shards.values())

    def _configured_viewers(self) -> dict[_Key, Viewer]:
        viewers = {}
        for scope in self._process.sources.config.scopes:
            for viewer in scope.given_viewers:
                viewers[scope.name, install.account_username(viewer.service_account)] = viewer
        return viewers

    def _begin_switch(self, key: _Key) -> None:
        until = time.monotonic() + lease_times.DURATION
        if old_shards := self._shards.get(key):
            until = max(until, old_shards.last_lease_ends_at)
        self._switching_until[key] = until

    def _shards_for(self, key: _Key, viewer: Viewer) -> ViewerShards:
        if key in self._shards:
            return self._shards[key]
        scope, _ = key
        return ViewerShards(self._process, self._served, scope, viewer.service_account, self.share_changed.send)
