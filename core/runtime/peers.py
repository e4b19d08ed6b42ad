"""How the Pods of one nsgate process (peers) keep track of each other, with no leader and no direct connections.

They share one ConfigMap, in which each peer rewrites a key of its own every few seconds. A peer whose key stops
changing is taken for dead. The proxies use this to share what each has sent to an operator, so that they can refuse
writes that rest on a partly seen namespace (the fence). Sharding uses it to record which replica may write in which
namespace, and writes by compare-and-swap.
"""

from collections.abc import Callable, Mapping

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, MERGE_PATCH, Api
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install


class PeerMap:
    """One peer's access to the shared ConfigMap.

    `on_change` is called after each list and each event of the watch. `seconds` limits a read or a patch, and should be
    well below the time after which a peer is taken for dead.
    """

    def __init__(self, api: Api, namespace: str, name: str, on_change: Callable[[], None], seconds: float) -> None:
        self._api = api
        self._seconds = seconds
        self._target = Target(CONFIG_MAPS, namespace, name)
        self._path = CONFIG_MAPS.path(namespace, name)
        self._store: Store[Json] = Store(lambda obj: obj)
        self._store.settled.connect(on_change)
        self.ready = self._store.ready

    @property
    def watched(self) -> Json | None:
        """The ConfigMap as the watch last showed it, or None if it does not exist."""
        return self._store.get(self._target.namespace, self._target.name)

    @property
    def failure(self) -> Problem | None:
        """Why the watch is down, if it is."""
        return self._store.failure

    async def run(self) -> None:
        await Watcher(self._api, self._target, self._store).run()

    async def fetch(self) -> Json | None:
        return await self._api.get(self._path, seconds=self._seconds)

    async def patch(self, changes: Json, accept: str = JSON) -> Json:
        """Sends a merge patch. Raises ObjectMissing until a peer has called `create`."""
        return await self._api.call(
            "PATCH", self._path, body=changes, content_type=MERGE_PATCH, accept=accept, seconds=self._seconds
        )

    async def create(self) -> Json:
        """Makes an empty ConfigMap, or leaves the keys of an existing one alone. Returns the ConfigMap."""
        meta = {"name": self._target.name, "labels": install.LABELS}
        return await self._api.apply(self._path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})


class Heartbeats:
    """Times how long each peer's key has been unchanged, by this process's clock, so clock skew does not matter."""

    def __init__(self) -> None:
        self._values: dict[str, object] = {}
        self._changed_at: dict[str, float] = {}

    def note(self, values: Mapping[str, object], now: float) -> list[str]:
        """Records every peer's key as it is now, and returns the peers that are new or whose key has changed."""
        changed = [peer for peer, value in values.items() if self._values.get(peer) != value]
        self._changed_at = {peer: now if peer in changed else self._changed_at[peer] for peer in values}
        self._values = dict(values)
        return changed

    def silence(self, peer: str, now: float) -> float:
        """The seconds since a peer's key last changed."""
        return now - self._changed_at[peer]
