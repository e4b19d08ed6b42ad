"""How long the fence goes on counting a watch that has ended, which it calls an *absent* watch.

The fence refuses an operator's writes in a namespace until its watches have sent all of it. The operator still has the
cache that an absent watch filled, and an informer will open the watch again. But a watch may also have ended for good,
and must not block writes in new namespaces for ever. So `FenceState` gives an absent watch up once the Pod has been *in
touch*, that is heard by some proxy, for long enough to have brought the watch back.
"""

from collections.abc import Iterable

from nsgate.proxy.fence.contact import Contact
from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.watch import Absence, WatchState

_WAIT_PER_OUTAGE_SECOND = 4  # a client's backoff doubles during an outage, so a longer outage means a later next try


class Patience:
    """Judges the absent watches of one Pod. `names_pod` says whether the caller's token is bound to a Pod."""

    def __init__(self, timings: Timings, contact: Contact, *, names_pod: bool) -> None:
        self._timings = timings
        self._contact = contact
        self._names_pod = names_pod

    def is_over(self, watch: WatchState, open_watches: Iterable[WatchState], now: float) -> bool:
        """Whether an absent watch is no longer expected back."""
        absent_for = now - watch.absent_since
        if watch.absence is Absence.LISTED:
            return absent_for > self._timings.list_to_watch
        if not self._names_pod and absent_for > self._timings.podless_memory:
            return True
        outage_ended_at = watch.absent_since + (watch.outage or 0)
        in_touch_since = max(outage_ended_at, self._contact.began_at)
        return self._contact.heard_at > in_touch_since + self.seconds_for(watch, open_watches)

    def seconds_for(self, watch: WatchState, open_watches: Iterable[WatchState]) -> float:
        """Returns the seconds that a Pod which is in touch may take to bring an absent watch back."""
        timings = self._timings
        has_successor = any(other.key == watch.key and other.opened_at > watch.opened_at for other in open_watches)
        if has_successor:
            return timings.quick_return  # the watch came back before its old connection was found to be dead
        if watch.absence is Absence.HANGING:
            return timings.hanging_return
        if watch.absence is not Absence.ENDED or watch.outage is None:
            return timings.slow_return  # the watch has failed, or the Pod has not been heard since its end
        longest = timings.slow_return if self._names_pod else timings.podless_return
        return min(timings.quick_return + _WAIT_PER_OUTAGE_SECOND * watch.outage, longest)
