"""The waiting times of the fence, which refuses an operator's writes in a namespace that it has seen only in part.

The figures come from how client-go behaves. `clients` holds the one `Timings` of a running proxy, and passes it to each
Pod's `FenceState`. To *settle* is to give the operator time to take in what it was sent. A *peer* is another proxy. A
watch *returns* when the operator opens it again after it has ended.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timings:
    """The fence's waiting times, all in seconds."""

    settle: float = 0.5  # for the operator to take in the last event, and to send what it decided before
    busy_settle: float = 1.5  # the same, while a write may be waiting in the operator's rate limiter
    request_gap: float = 0.25  # a pause this long between requests shows that no write is waiting
    peer_notice: float = 0.5  # for one proxy's report to reach the other proxies
    peer_staleness: float = 5  # a peer's report is at most this old when it is read
    list_to_watch: float = 2  # an informer opens its watch this soon after its list
    quick_return: float = 10  # an informer that met no error opens its next watch at once
    slow_return: float = 70  # after an error, client-go waits up to a minute
    hanging_return: float = 900  # Linux gives up a connection to a dead machine after about this long
    backoff_memory: float = 120  # client-go resets its backoff after this long
    contact_gap: float = 15  # a Pod that has not been heard for this long is out of touch
    # Callers whose token names no Pod cannot be told apart, so a silence may only mean that one of them has finished.
    podless_return: float = 30  # such a caller, while in touch, reopens a watch that met no error within this time
    podless_memory: float = 600  # such a caller's ended watch is forgotten after this long, even in silence
