"""The framework for writing an operator in Python. The names below are public; see docs/reference/handlers.md.

A program registers handlers with a `Controller` and runs it. `_process.py` checks the handlers against the config and
takes the Lease. Each cluster then gets a `ClusterRuntime`: the local cluster, and every remote one that `_fleet.py`
finds. The runtime keeps one `Dispatcher` for each resource of each scope. A watch event updates the dispatcher's cache
and queues the object's name, and `_triggers.py` also queues the object's owner and the keys that `map` handlers give.
A worker then calls the `reconcile`, `cleanup` or `gone` handler with a `LiveContext`. The context reads from the
caches, writes to the API server, and puts each result back into the cache.
"""

from nsgate.controller._context import Context, Key
from nsgate.controller._controller import Controller
from nsgate.controller._memory_context import MemoryContext
from nsgate.controller._predicates import generation_changed, labelled
from nsgate.core.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound

__all__ = [
    "ApiError",
    "Conflict",
    "Context",
    "Controller",
    "Forbidden",
    "Invalid",
    "Key",
    "MemoryContext",
    "NotFound",
    "generation_changed",
    "labelled",
]
