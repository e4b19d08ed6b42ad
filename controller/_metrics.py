"""The queue before each handler, summed over scopes and clusters."""

from collections.abc import Hashable
from functools import partial
from typing import Any
from weakref import WeakSet

from prometheus_client import Gauge

from nsgate.controller._handlers import Handler
from nsgate.core.base.queue import WorkQueue

DEPTH = Gauge("nsgate_handler_queue_depth", "Calls that wait for a worker.", ["handler"])
AGE = Gauge("nsgate_handler_queue_age_seconds", "How long the oldest has waited.", ["handler"])
_QUEUES: dict[Hashable, WeakSet[WorkQueue[Any]]] = {}


def measure(queue: WorkQueue[Any], *handlers: Handler | None) -> None:
    for name in (each.name for each in handlers if each):
        (queues := _QUEUES.setdefault(name, WeakSet())).add(queue)
        DEPTH.labels(name).set_function(partial(lambda all_: sum(each.backlog[0] for each in all_), queues))
        AGE.labels(name).set_function(partial(lambda all_: max((each.backlog[1] for each in all_), default=0), queues))
