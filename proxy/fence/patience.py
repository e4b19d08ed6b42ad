"""How long the fence goes on counting a watch that has ended.

The operator still has the cache that the watch filled, and an informer will open the watch again. But a watch may also
have ended for good, and must not fence new namespaces for ever. So it is given up once the Pod has had every chance.
"""

from collections.abc import Iterable

from nsgate.proxy.fence.contact import Contact
from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.watch import Absence, WatchState


class Patience:
    """Judges the absent watches of one Pod. `names_pod` says whether the caller's token is bound to a Pod."""

    def __init__(self, timings: Timings, contact: Contact, *, names_pod: bool) -> None:
        self._timings, self._contact, self._names_pod = timings, contact, names_pod

    def is_over(self, watch: WatchState, open_watches: Iterable[WatchState], now: float) -> bool:
        """Whether an absent watch is no longer expected back."""
        absent_for = now - watch.absent_since
        if watch.absence is Absence.LISTED:
            return absent_for > self._timings.list_to_watch
        if not self._names_pod and absent_for > self._timings.podless_memory:
            return True
        in_touch_since = max(watch.absent_since + (watch.outage or 0), self._contact.began_at)
        return self._contact.heard_at > in_touch_since + self.seconds_for(watch, open_watches)

    def seconds_for(self, watch: WatchState, open_watches: Iterable[WatchState]) -> float:
        """For how long a Pod that is in touch may take to bring a watch back. Its backoff doubles during an outage."""
        timings = self._timings
        if any(other.key == watch.key and other.opened_at > watch.opened_at for other in open_watches):
            return timings.quick_return  # the watch came back before its old connection was found to be dead
        if watch.absence is Absence.HANGING:
            return timings.hanging_return
        if watch.absence is not Absence.ENDED or watch.outage is None:
            return timings.slow_return
        longest = timings.slow_return if self._names_pod else timings.podless_return
        return min(timings.quick_return + 4 * watch.outage, longest)
