"""The loop that the controller and the decorator share: caches feed a queue of keys, and workers reconcile each key.

The controller has one reconciler for each resource of each scope, and the decorator has one for each entry under the
config's `decorators`. A subclass says which changes queue which keys, and what reconciling a key means.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Generic, TypeVar

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import together
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served, ServedNamespaces

KeyT = TypeVar("KeyT", bound=Hashable)

MAX_RETRY_SECONDS = 300


class Reconciler(ABC, Generic[KeyT]):
    """Reconciles the objects of one scope, with a queue and workers of its own.

    - A key is never reconciled twice at once, and a key whose reconciliation raises is retried with backoff.
    - The number of workers follows the live config.
    - With shards, no work starts in another replica's namespace, and a namespace is not handed to another replica
      while work runs in it.
    """

    def __init__(self, process: Process, served: Served, scope_name: str) -> None:
        self._process = process
        self._served = served
        self._scope_name = scope_name
        serves_everything = isinstance(served, ServedNamespaces)
        work = self._reconcile if serves_everything else self._reconcile_in_shard
        self._queue = WorkQueue(work, self._log_failure, workers=process.workers, ceiling=MAX_RETRY_SECONDS)

    async def run(self) -> None:
        """Watches and reconciles until cancelled. The queue is then emptied, and `run` may be called again."""
        with (
            self._served.moved.connected(self._note_move_in_any_scope),
            self._process.sources.changed.connected(self._resize_queue),
        ):
            self._resize_queue()
            await together(self._watch(), self._queue.run())

    @abstractmethod
    async def _watch(self) -> None:
        """Runs the caches whose changes add keys to the queue."""

    @abstractmethod
    async def _reconcile(self, key: KeyT) -> float | None:
        """Reconciles one key. Returns the seconds after which to reconcile the key again, if any."""

    @abstractmethod
    def _namespace_of(self, key: KeyT) -> str:
        """The namespace whose shard the key belongs to, or "" for a cluster-scoped object."""

    @abstractmethod
    def _forget(self, key: KeyT) -> None:
        """Drops all that is remembered about a key. Called when another replica has taken over the key's namespace."""

    @abstractmethod
    def _note_move(self, namespace: str) -> None:
        """Queues the keys that are affected when a namespace begins or ceases to be served."""

    @abstractmethod
    def _log_failure(self, key: KeyT, error: BaseException) -> None:
        """Logs an error that `_reconcile` has raised. The queue retries the key in any case."""

    async def _reconcile_in_shard(self, key: KeyT) -> float | None:
        namespace = self._namespace_of(key)
        if self._served.is_elsewhere(self._scope_name, namespace):
            self._forget(key)
            return None
        with self._served.working(namespace):
            return await self._reconcile(key)

    def _note_move_in_any_scope(self, scope_name: str, namespace: str) -> None:
        if scope_name == self._scope_name:
            self._note_move(namespace)

    def _resize_queue(self) -> None:
        self._queue.resize(self._process.workers)


def traceback_for(error: BaseException) -> BaseException | None:
    """The `exc_info` with which to log an error. A Problem explains itself, so only other errors get a traceback."""
    return None if isinstance(error, Problem) else error
