"""The calls of each handler and the queue before it, summed over scopes and clusters."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any
from weakref import WeakSet

from prometheus_client import REGISTRY, Gauge, Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nsgate.core.base.queue import WorkQueue

DEPTH = Gauge("nsgate_handler_queue_depth", "Calls that wait for a worker.", ["handler"])
AGE = Gauge("nsgate_handler_queue_age_seconds", "How long the oldest has waited.", ["handler"])
_QUEUES: dict[Hashable, WeakSet[WorkQueue[Any]]] = {}


def measure(queue: WorkQueue[Any], names: Iterable[str]) -> None:
    for name in names:
        (queues := _QUEUES.setdefault(name, WeakSet())).add(queue)
        DEPTH.labels(name).set_function(partial(lambda all_: sum(each.backlog[0] for each in all_), queues))
        AGE.labels(name).set_function(partial(lambda all_: max((each.backlog[1] for each in all_), default=0), queues))


BUCKETS = (0.001, 0.01, 0.1, 1, 10, 60, math.inf)


@dataclass(slots=True)
class Tally:
    """Plain numbers, as the client library's locks would cost a quick handler a tenth of its time."""

    calls: int = 0
    errors: int = 0
    seconds: float = 0
    buckets: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))


TALLIES: defaultdict[str, Tally] = defaultdict(Tally)  # by handler
STATES: Counter[str] = Counter(present=0, left=0, deleted=0)


class _Tallies(Collector):
    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("nsgate_handler_calls", "Calls of each handler.", labels=["handler"])
        errors = CounterMetricFamily("nsgate_handler_errors", "Those that raised.", labels=["handler"])
        seconds = HistogramMetricFamily("nsgate_handler_seconds", "How long they took.", labels=["handler"])
        states = CounterMetricFamily("nsgate_calls", "Objects handed to handlers.", labels=["state"])
        for name, tally in TALLIES.items():
            calls.add_metric([name], tally.calls)
            errors.add_metric([name], tally.errors)
            buckets = zip(map(floatToGoString, BUCKETS), accumulate(tally.buckets), strict=True)
            seconds.add_metric([name], list(buckets), tally.seconds)
        for state, count in STATES.items():
            states.add_metric([state], count)
        yield from (calls, errors, seconds, states)


REGISTRY.register(_Tallies())
