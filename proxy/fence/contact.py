"""When one operator Pod was last heard, by this proxy or by another.

A Pod is *heard* when it sends a request, or keeps a watch open with a token that works. The fence, which refuses the
Pod's writes in a namespace that it has seen only in part, needs these times for two things. A Pod that cannot reach a
proxy has no chance to bring its watches back, so that time must not count against the watches. And a Pod whose requests
come with no gap may have an older write waiting in its rate limiter, so the fence stays closed for longer.
"""

from collections.abc import Callable

from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.watch import NEVER


class Contact:
    """The times at which a Pod was heard. Any code may read the times, and only `FenceState` notes new ones."""

    def __init__(self, clock: Callable[[], float], timings: Timings) -> None:
        self._clock = clock
        self._timings = timings
        self.heard_at = NEVER  # by any proxy
        self.heard_here_at = NEVER  # by this proxy
        self.heard_by_peer_at = NEVER  # by another proxy, counted from when its report was read
        self.began_at = NEVER  # when the Pod was first heard after its last silence
        self.began_here_at = NEVER  # the same, for this proxy alone
        self._last_request_at = NEVER
        self._gap_ended_at = NEVER  # when the last pause between the Pod's requests ended

    def note_request(self) -> None:
        now = self._clock()
        if now > self._last_request_at + self._timings.request_gap:
            self._gap_ended_at = now
        self._last_request_at = now

    def note_heard(self, *, by_peer: bool) -> None:
        now = self._clock()
        if now > self.heard_at + self._timings.contact_gap:
            self.began_at = now
        self.heard_at = now
        if by_peer:
            self.heard_by_peer_at = now
            return
        if now > self.heard_here_at + self._timings.contact_gap:
            self.began_here_at = now
        self.heard_here_at = now

    def has_settled(self, sent_at: float | None) -> bool:
        """Whether a write that arrives now was decided after the Pod took in what it was sent at `sent_at`.

        None means that the Pod has not been sent the namespace. A pause in the Pod's requests since `sent_at` shows
        that no older write is waiting in its rate limiter, and so a shorter time is enough.
        """
        if sent_at is None:
            return False
        now = self._clock()
        timings = self._timings
        is_in_a_gap = now > self._last_request_at + timings.request_gap
        gap_ended_at = now if is_in_a_gap else self._gap_ended_at
        has_paused = gap_ended_at > sent_at + timings.request_gap
        settle_seconds = timings.settle if has_paused else timings.busy_settle
        return now >= sent_at + settle_seconds
