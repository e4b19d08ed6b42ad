"""Where one operator Pod's writes are refused (its fence), as a state machine: events and a clock in, a verdict out.

The Pod's lists and watches and the *peers*, the other proxies, supply the events. `Fence` asks for the verdicts.

An operator's caches fill one kind at a time. If the operator sees a parent before the children, it creates the children
again. So a write in a namespace passes only when every watch of the Pod has that namespace synced or deferred:

    missing  -> synced     the watch has sent all of the namespace; the fence opens once that has settled
    missing  -> deferred   the watch's kind has a later *stage*, so it is shown last, and nothing has been sent
    deferred -> synced     the watch's turn came when the fence opened, and the fence stays open
    any      -> missing    the namespace left, or cannot be read, or its tags are changing

Objects have *settled* once the operator has had time to take them in. A watch that has ended is *absent*. The Pod still
has its cache, so an absent watch counts until it comes back, or until the Pod has had every chance to bring it back.
Time in which the Pod can reach no proxy gives it no chance.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Set

from nsgate.core.model.proxy_reports import PodWatches, resource_of
from nsgate.proxy.fence.contact import Contact
from nsgate.proxy.fence.freshness import CacheCheck, Freshness
from nsgate.proxy.fence.patience import Patience
from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.watch import NEVER, STAGE_BUILT_IN, Absence, PeerState, WatchState


class FenceState:
    """Records what one Pod has been sent, and decides from that whether the Pod's writes may pass.

    A watch's `key` names its resource and selectors, and stays the same when the Pod opens the watch again.
    `changed` is called with the namespace whose state has changed, or with "" when any may have.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        served: Callable[[], Set[str]],
        changed: Callable[[str], None],
        timings: Timings,
        *,
        names_pod: bool,
    ) -> None:
        self._clock = clock
        self._served = served
        self._changed = changed
        self._timings = timings
        self._names_pod = names_pod
        self._open: list[WatchState] = []
        self._absent: dict[str, WatchState] = {}  # by key
        self._peers: dict[str, PeerState] = {}  # by name, the other proxies that have watches of this Pod
        self._gained_at: dict[str, float] = {}  # when a watch, here or elsewhere, last stopped lacking a namespace
        self._shown_at: dict[str, float] = {}  # when a deferred watch last sent objects of a namespace
        self.contact = Contact(clock, timings)
        self._patience = Patience(timings, self.contact, names_pod=names_pod)

    # Events of the Pod's lists and watches

    def opened(self, key: str, stage: int, namespaces: Iterable[str]) -> WatchState:
        """Records a watch that begins to send live events. The Pod's cache for the watch has all of `namespaces`.

        A new informer's first list needs no settling, because the operator waits for that list before it acts.
        """
        watch = WatchState(key, stage, self._settled(namespaces), opened_at=self._clock())
        earlier = self._absent.pop(key, None)
        if earlier:
            self._inherit(watch, earlier)
        was_elsewhere = any(key in peer.watches.watches for peer in self._peers.values())
        if was_elsewhere or (earlier and earlier.was_lost_with_proxy):
            watch.returned_at = watch.opened_at
        self._open.append(watch)
        self._changed("")
        return watch

    def listed(self, key: str, stage: int, namespaces: Iterable[str], causes: Mapping[str, str]) -> None:
        """Records a list that held all of `namespaces`. `causes` says why the list lacks other namespaces."""
        earlier = self._absent.get(key)
        if earlier and earlier.absence is not Absence.LISTED:
            # An informer is listing again, and the watch that follows will say what it has. Only its first list renews
            # the wait for that watch, or a Pod that now polls would be waited for without end.
            if not earlier.has_listed:
                self._note_failure(earlier)
            earlier.has_listed = True
            return
        self._absent.pop(key, None)
        self._keep_absent(WatchState(key, stage, self._settled(namespaces), causes=dict(causes)), Absence.LISTED)

    def synced(self, watch: WatchState, namespace: str, *, sent_objects: bool) -> None:
        """Records that a watch has sent all of a namespace. Only objects that were not deferred need to settle."""
        if namespace not in self._served() or namespace in watch.synced:
            return
        now = self._clock()
        watch.causes.pop(namespace, None)
        if namespace in watch.deferred:
            watch.deferred.remove(namespace)
            watch.synced[namespace] = NEVER
            if sent_objects:
                self._shown_at[namespace] = now
        else:
            watch.synced[namespace] = now if sent_objects else NEVER
            self._gained_at[namespace] = now
        self._changed(namespace)

    def deferred(self, watch: WatchState, namespace: str) -> None:
        """Records that a watch can read the namespace, and waits for its turn to send the namespace."""
        if namespace not in self._served():
            return
        if watch.lacks(namespace):
            self._gained_at[namespace] = self._clock()
        watch.causes.pop(namespace, None)
        watch.synced.pop(namespace, None)
        watch.deferred.add(namespace)
        self._changed(namespace)

    def list_held(self, watch: WatchState, stage: int, namespaces: Set[str]) -> float:
        """Defers these namespaces for an absent watch whose list awaits its turn. Returns how long the list may wait.

        The seconds count from the first such list, or a client that times out and tries again would never be answered.
        """
        watch.stage = stage  # a watch that was taken over from a peer has none yet
        if watch.held_until == NEVER:
            watch.held_until = self._clock() + self._timings.slow_return
        for namespace in namespaces - watch.synced.keys():  # all at once, or two lists could wait for each other
            self.deferred(watch, namespace)
        return watch.held_until - self._clock()

    def lost(self, watch: WatchState, namespace: str, cause: str = "") -> None:
        """Records that a watch lacks a namespace, which fences the namespace. A refusal then names the `cause`."""
        if cause and namespace in self._served():
            watch.causes[namespace] = cause
        else:
            watch.causes.pop(namespace, None)
        if not watch.lacks(namespace):
            watch.synced.pop(namespace, None)
            watch.deferred.discard(namespace)
            self._changed(namespace)

    def closed(self, watch: WatchState, *, failed: bool) -> None:
        """Makes an open watch absent. After a recent error the client still backs off, so that counts as a failure."""
        self._open.remove(watch)
        watch.ended_in_order = not failed
        failed_lately = self._names_pod and self._clock() < watch.failed_at + self._timings.backoff_memory
        self._keep_absent(watch, Absence.FAILED if failed or failed_lately else Absence.ENDED)
        if self._open:  # another watch shows that the Pod is still in touch
            watch.outage = 0

    def turned_away(self, key: str) -> None:
        """Records that the Pod has tried to bring a watch back and got an error, so it will back off and retry."""
        watch = self._absent.get(key)
        if watch and watch.absence is not Absence.LISTED:
            self._note_failure(watch)

    def token_refused(self) -> None:
        """Records that the Pod's token no longer works, so its tries to bring watches back have been failing unseen."""
        for watch in self._absent.values():
            if watch.absence is Absence.ENDED:
                self._note_failure(watch)

    def abandoned(self, key: str) -> None:
        """Forgets an absent watch that will not come back, as when its kind is gone or its selectors are invalid."""
        if self._absent.pop(key, None):
            self._changed("")

    # Events of the scope

    def moved(self, namespace: str) -> None:
        """Follows a namespace that has joined or left what the Pod is served. Every watch loses one that has left."""
        if namespace in self._served():
            return
        for watch in (*self._open, *self._absent.values()):
            self.lost(watch, namespace)
        for peer in self._peers.values():
            peer.synced.pop(namespace, None)

    def retagged(self, namespace: str, resources: Collection[str]) -> None:
        """Makes the watches of these resources lose a namespace whose tags have begun or ended changing."""
        for watch in (*self._open, *self._absent.values()):
            if resource_of(watch.key) in resources:
                self.lost(watch, namespace)

    # Signs of life

    def requested(self) -> None:
        self.contact.note_request()
        self.heard()

    def heard(self, *, by_peer: bool = False) -> None:
        """Records that the Pod can reach this proxy, or a peer, with a token that works."""
        self.contact.note_heard(by_peer=by_peer)
        for watch in self._absent.values():
            if watch.outage is None:
                watch.outage = self.contact.heard_at - watch.absent_since

    # Events of the other proxies

    def peer_reported(self, name: str, watches: PodWatches | None) -> None:
        """Records a peer's report of this Pod's watches. `watches` is None if that peer has no watch of the Pod."""
        before = self._peers.pop(name, None)
        if watches is None:
            if before:
                self._changed("")
            return
        now = self._clock()
        known = before.synced if before else dict.fromkeys(watches.synced, NEVER)  # a first report needs no settling
        synced = {namespace: known.get(namespace, now) for namespace in watches.synced}
        self._peers[name] = PeerState(watches, synced, now)
        if watches.open:
            self.heard(by_peer=True)
        self._hand_over(watches.open)
        for namespace in synced.keys() - known.keys():
            self._gained_at[namespace] = now
            self._changed(namespace)
        if not before or before.watches.open != watches.open:
            self._changed("")

    def peer_gone(self, name: str, *, fell_silent: bool) -> None:
        """Turns the watches of a peer that is gone into absent watches here, unless they have come back already."""
        peer = self._peers.pop(name, None)
        if not peer:
            return
        # A watch has come back if it is open here, has opened here since the report, or has a list waiting here.
        returned = {watch.key for watch in self._open}
        returned |= {key for key, watch in self._absent.items() if watch.opened_at > peer.read_at}
        returned |= {key for key, watch in self._absent.items() if self._clock() < watch.held_until}
        hanging = set(peer.watches.hanging)
        if fell_silent:
            hanging.update(peer.watches.open)
        for key, seconds in peer.watches.watches.items():
            if key in returned:
                continue
            if key in hanging:
                absence = Absence.HANGING
            elif seconds is not None and seconds < self._timings.slow_return:  # the peer expected a quick return
                absence = Absence.ENDED
            else:
                absence = Absence.FAILED
            self._keep_absent(WatchState(key, synced=dict(peer.synced), was_elsewhere=True), absence)
        self._changed("")

    def tick(self) -> None:
        """Forgets the absent watches that will not come back. To be called about twice a second."""
        now = self._clock()
        for key, watch in list(self._absent.items()):
            if self._patience.is_over(watch, self._open, now):
                self.abandoned(key)
        horizon = now - self._timings.busy_settle - self._timings.peer_notice
        self._gained_at = {namespace: at for namespace, at in self._gained_at.items() if at > horizon}
        self._shown_at = {namespace: at for namespace, at in self._shown_at.items() if at > horizon}

    # Verdicts

    @property
    def is_watching(self) -> bool:
        """Whether the Pod has a watch on any proxy, and so keeps a cache. A Pod that only lists keeps none."""
        return bool(self._peers or self._watches())

    @property
    def rests_on_peers(self) -> bool:
        """Whether other proxies may have watches of this Pod, so that a verdict needs their reports."""
        return bool(self._peers) or not self._open

    def refusal(self, namespace: str) -> str | None:
        """Returns why a write in a served namespace must not pass, or None if the write may pass."""
        watches = self._counted()
        if not self.is_watching:  # a Pod that only lists is fenced only where its last list is known to be incomplete
            watches = [watch for watch in watches if namespace in watch.causes]
        for watch in watches:
            if namespace not in watch.deferred and not self.contact.has_settled(watch.synced.get(namespace)):
                return watch.describe(namespace)
        for peer in self._peers.values():
            if not self.contact.has_settled(peer.synced.get(namespace)):
                return "your watches on another proxy have not caught up with it"
        return None

    def freshness(self, resource: str, sent_at: float) -> Freshness:
        """Returns whether the Pod's cache of a resource was live when the Pod sent a create at `sent_at`."""
        check = CacheCheck(self._timings, sent_at=sent_at, here_since=self.contact.began_here_at)
        return check.freshness(resource, self._watches(), self._peers.values())

    def seconds_until_turn(self, watch: WatchState, namespace: str) -> float:
        """Returns the seconds until a deferred watch should ask again: 0 at its turn, infinite until a change."""
        timings = self._timings
        now = self._clock()
        for other in self._counted():
            if other.lacks(namespace):
                return math.inf
            if namespace in other.deferred and other.stage < watch.stage:  # the other watch's turn comes first
                return math.inf
        if any(namespace not in peer.synced for peer in self._peers.values()):
            return math.inf
        gained_at = self._gained_at.get(namespace, NEVER)
        turn_at = NEVER
        if watch.stage > STAGE_BUILT_IN:  # what the stage before has sent must settle first
            turn_at = self._shown_at.get(namespace, NEVER) + timings.settle
        uses_peers = self._peers or now < self.contact.heard_by_peer_at + timings.contact_gap
        if uses_peers:
            # The write may go to another proxy, whose fence opens by its own count of the Pod's requests.
            turn_at = max(turn_at, gained_at + timings.busy_settle + timings.peer_notice)
        if self.refusal(namespace):  # a pause in the Pod's requests may open the fence, and no event announces that
            next_check_at = now + timings.request_gap / 4
            turn_at = max(turn_at, gained_at + timings.settle, next_check_at)
        return max(turn_at - now, 0)

    def unsent(self, key: str) -> set[str]:
        """Returns the served namespaces that the Pod may lack for this key, if its watch is absent or on a peer."""
        known = [peer.synced for peer in self._peers.values() if key in peer.watches.watches]
        known += [watch.synced for watch in self._watches() if watch.key == key and watch.absence]
        unsent: set[str] = set()
        for synced in known:
            unsent |= self._served() - synced.keys()
        return unsent

    def absent(self, key: str) -> WatchState | None:
        """Returns the watch with this key that has ended and that the Pod is expected to bring back, or None."""
        return next((watch for watch in self._watches() if watch.key == key and watch.absence), None)

    def is_open_elsewhere(self, key: str) -> bool:
        return any(key in peer.watches.open for peer in self._peers.values())

    def has_shown_all(self, namespace: str) -> bool:
        """Whether writes in the namespace pass, no kind waits for its turn, and no watch is absent."""
        for watch in self._watches():
            if watch.absence or namespace in watch.deferred:
                return False
        return self.refusal(namespace) is None

    def missing(self) -> dict[str, str]:
        """Returns each served namespace that a watch on this proxy lacks, with the reason."""
        found: dict[str, str] = {}
        for watch in self._watches():
            for namespace in self._served() - watch.synced.keys() - watch.deferred:
                if namespace not in found or namespace in watch.causes:
                    found[namespace] = watch.describe(namespace)
        return found

    def report(self) -> PodWatches | None:
        """Returns what the peers need to know of the Pod's watches on this proxy, or None if there are no watches."""
        watches = self._watches()
        if not watches:
            return None
        # A watch whose list is held here counts as open, or the peers would wait for the watch, and the list for them.
        absent = [watch for watch in watches if watch.absence and self._clock() >= watch.held_until]
        keys: dict[str, float | None] = {watch.key: self._patience.seconds_for(watch, self._open) for watch in absent}
        keys |= dict.fromkeys(watch.key for watch in watches if watch not in absent)  # None says that a watch is open
        synced = set.intersection(*(watch.synced.keys() | watch.deferred for watch in watches))
        hanging = [watch.key for watch in absent if watch.absence is Absence.HANGING]
        return PodWatches(keys, sorted(synced), hanging)

    def _counted(self) -> list[WatchState]:
        """Returns the open and the absent watches. An absent watch does not count while a peer has its key open."""
        elsewhere = {key for peer in self._peers.values() for key in peer.watches.open}
        absent = [watch for key, watch in self._absent.items() if key not in elsewhere]
        return [*self._open, *absent]

    def _watches(self) -> list[WatchState]:
        """Returns the watches that count, without the lists that no watch has followed."""
        return [watch for watch in self._counted() if watch.absence is not Absence.LISTED]

    def _settled(self, namespaces: Iterable[str]) -> dict[str, float]:
        """Returns a `WatchState.synced` for those of the namespaces that are served, with no need to settle."""
        served = self._served()
        return {namespace: NEVER for namespace in namespaces if namespace in served}

    def _inherit(self, watch: WatchState, earlier: WatchState) -> None:
        """Carries an absent watch's state over to its successor. What only the successor has must settle from now."""
        has_just_failed = earlier.absence is Absence.FAILED and not earlier.ended_in_order
        watch.failed_at = watch.opened_at if has_just_failed else earlier.failed_at
        watch.deferred = earlier.deferred - watch.synced.keys()
        for namespace in watch.synced:
            if earlier.lacks(namespace):
                watch.synced[namespace] = watch.opened_at
                self._gained_at[namespace] = watch.opened_at
            else:
                watch.synced[namespace] = earlier.synced.get(namespace, NEVER)

    def _keep_absent(self, watch: WatchState, absence: Absence) -> None:
        """Records a watch as absent. Two absent watches with one key become one, which has only what both have."""
        if twin := self._absent.get(watch.key):
            watch.synced = {name: since for name, since in watch.synced.items() if not twin.lacks(name)}
            watch.deferred = {name for name in watch.deferred if not twin.lacks(name)}
            if twin.absence is Absence.HANGING:
                absence = Absence.HANGING
        watch.absence = absence
        watch.absent_since = self._clock()
        self._absent[watch.key] = watch
        self._changed("")

    def _note_failure(self, watch: WatchState) -> None:
        """Marks an absent watch as having failed just now, which restarts the wait for its return."""
        watch.absence = Absence.FAILED
        watch.absent_since = self._clock()
        watch.ended_in_order = False

    def _hand_over(self, open_elsewhere: Iterable[str]) -> None:
        """Forgets the absent watches that a peer has open, once the peer's report cannot be older than their end."""
        for key in open_elsewhere:
            watch = self._absent.get(key)
            if watch and self._clock() > watch.absent_since + self._timings.peer_staleness:
                del self._absent[key]
