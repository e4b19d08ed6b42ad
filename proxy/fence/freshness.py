"""Whether an operator's cache of one resource is fresh enough for a create with a generated name.

When a proxy dies during a create, the operator gets an error although the object may have been stored. The operator's
watches die with the same proxy, so its cache does not show the object, and it creates the object again through the next
proxy. The API server refuses a second object of the same name, but with `generateName` the operator would have two.

So `Fence.refusal_of_create` refuses such a create while a watch of that resource has been lost with another proxy, or
has only just come back. A watch that fails on this proxy for another reason, such as a restart of the API server, is no
worse than without a proxy, and does not count. Another proxy's report does not say why a watch has failed, so there
every failure counts.

A *peer* is another proxy. A watch's *key* names its resource and selectors, and so one of the operator's caches.
"""

from collections.abc import Collection
from enum import IntEnum

from nsgate.core.model.proxy_reports import resource_of
from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.watch import PeerState, WatchState


class Freshness(IntEnum):
    """What is known of a cache, from best to worst."""

    FRESH = 0
    UNCONFIRMED = 1  # the cache's watch is on another proxy, which has not reported since the Pod turned to this proxy
    STALE = 2


class CacheCheck:
    """Judges one create that a Pod sent at `sent_at`. The Pod has been in touch with this proxy since `here_since`."""

    def __init__(self, timings: Timings, *, sent_at: float, here_since: float) -> None:
        self._timings = timings
        self._sent_at = sent_at
        self._here_since = here_since

    def freshness(self, resource: str, watches: Collection[WatchState], peers: Collection[PeerState]) -> Freshness:
        """Returns the freshness of the worst of the Pod's caches of a resource. With no cache, nothing can be stale."""
        keys = {watch.key for watch in watches}
        for peer in peers:
            keys.update(peer.watches.watches)
        verdicts = [self._of_key(key, watches, peers) for key in keys if resource_of(key) == resource]
        return max(verdicts, default=Freshness.FRESH)

    def _of_key(self, key: str, watches: Collection[WatchState], peers: Collection[PeerState]) -> Freshness:
        """Returns the freshness of one cache, whose watch may be open here, open on another proxy, or open nowhere."""
        here = [watch for watch in watches if watch.key == key]
        if open_here := [watch for watch in here if not watch.absence]:
            returned_at = max(watch.returned_at for watch in open_here)
            has_settled = self._sent_at >= returned_at + self._timings.settle
            return Freshness.FRESH if has_settled else Freshness.STALE
        if open_there := [peer for peer in peers if key in peer.watches.open]:
            # A proxy's last report can reach us a moment after its death.
            is_alive = any(peer.read_at > self._here_since + self._timings.peer_notice for peer in open_there)
            return Freshness.FRESH if is_alive else Freshness.UNCONFIRMED
        has_failed_here = any(watch.was_lost_with_proxy for watch in here)
        # A report gives the seconds that an ended watch may take to return, and a failed watch is given the long time.
        return_seconds = (peer.watches.watches.get(key) or 0 for peer in peers)
        has_failed_there = any(seconds >= self._timings.slow_return for seconds in return_seconds)
        return Freshness.STALE if has_failed_here or has_failed_there else Freshness.FRESH
