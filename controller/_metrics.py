"""The Prometheus metrics about handlers: their calls, and the queues in front of them.

Each series is labelled with a handler's function name, and is summed over all scopes and clusters.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any
from weakref import WeakSet

from prometheus_client import REGISTRY, Counter, Gauge, Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nsgate.core.base.queue import WorkQueue

CALL_FAILURES = Counter("nsgate_call_failures", "Calls for an object that raised an error and will be retried.")
_QUEUE_DEPTH = Gauge("nsgate_handler_queue_depth", "Calls of the handler that wait for a worker.", ["handler"])
_QUEUE_AGE = Gauge("nsgate_handler_queue_age_seconds", "How long the handler's oldest call has waited.", ["handler"])
_BUCKET_SECONDS = (0.001, 0.01, 0.1, 1, 10, 60, math.inf)


@dataclass(slots=True)
class HandlerStats:
    """The counts for one handler.

    They are plain numbers, because prometheus_client's locks would add a tenth to a quick handler's time.
    """

    calls: int = 0
    errors: int = 0
    seconds: float = 0  # the sum over all calls
    buckets: list[int] = field(default_factory=lambda: [0] * len(_BUCKET_SECONDS))  # calls by duration, not cumulative

    def add_duration(self, seconds: float) -> None:
        self.seconds += seconds
        self.buckets[bisect_left(_BUCKET_SECONDS, seconds)] += 1


STATS_BY_HANDLER: defaultdict[str, HandlerStats] = defaultdict(HandlerStats)
CALLS_BY_STATE = {"present": 0, "left": 0, "deleted": 0}
_QUEUES_BY_HANDLER: defaultdict[str, WeakSet[WorkQueue[Any]]] = defaultdict(WeakSet)


def measure_queue(queue: WorkQueue[Any], handler_names: Iterable[str]) -> None:
    """Counts a queue in the queue metrics of these handlers, for as long as the queue exists."""
    for name in handler_names:
        queues = _QUEUES_BY_HANDLER[name]
        queues.add(queue)
        _QUEUE_DEPTH.labels(name).set_function(partial(_total_depth, queues))
        _QUEUE_AGE.labels(name).set_function(partial(_longest_wait, queues))


def _total_depth(queues: Iterable[WorkQueue[Any]]) -> float:
    backlogs = [queue.backlog for queue in queues]
    return sum(depth for depth, _ in backlogs)


def _longest_wait(queues: Iterable[WorkQueue[Any]]) -> float:
    backlogs = [queue.backlog for queue in queues]
    return max((seconds for _, seconds in backlogs), default=0)


class _StatsCollector(Collector):
    """Turns the plain counts into metrics at each scrape."""

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("nsgate_handler_calls", "Calls of the handler.", labels=["handler"])
        errors = CounterMetricFamily("nsgate_handler_errors", "Calls of the handler that raised.", labels=["handler"])
        durations = HistogramMetricFamily("nsgate_handler_seconds", "How long the handler ran.", labels=["handler"])
        bounds: list[str] = list(map(floatToGoString, _BUCKET_SECONDS))
        for name, stats in STATS_BY_HANDLER.items():
            calls.add_metric([name], stats.calls)
            errors.add_metric([name], stats.errors)
            buckets = list(zip(bounds, accumulate(stats.buckets), strict=True))
            durations.add_metric([name], buckets, stats.seconds)

        states = CounterMetricFamily(
            "nsgate_calls", "Objects handed to handlers, by state: present, left or deleted.", labels=["state"]
        )
        for state, count in CALLS_BY_STATE.items():
            states.add_metric([state], count)
        yield from (calls, errors, durations, states)


REGISTRY.register(_StatsCollector())
