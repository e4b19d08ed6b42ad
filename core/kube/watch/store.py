"""A cache that a watcher keeps current."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal
from nsgate.core.base.yamlio import Json

T = TypeVar("T")
_NONE: dict[str, Any] = {}


class Store(Generic[T]):
    """Holds what `keep` makes of each object, unless that is None. A list is swapped in whole.

    `updated` is sent the namespace and name of each entry that changed, and `settled` after each list or
    event. Cluster-scoped objects have the namespace "".
    """

    def __init__(self, keep: Callable[[Json], T | None]) -> None:
        self.updated: Signal[str, str] = Signal()
        self.replaced: Signal[str, str, T | None, T | None] = Signal()  # before `updated`, with the old and the new
        self.settled: Signal[[]] = Signal()
        self.failed: Signal[[]] = Signal()  # `failure` has changed
        self.ready = asyncio.Event()
        self.failure: Problem | None = None
        self._keep = keep
        self._entries: dict[str, dict[str, T]] = {}
        self._incoming: dict[str, dict[str, T]] = {}

    def get(self, namespace: str, name: str) -> T | None:
        return self._entries.get(namespace, _NONE).get(name)

    def within(self, namespace: str) -> Mapping[str, T]:
        return self._entries.get(namespace, {})

    def namespaces(self) -> Iterator[str]:
        return iter(self._entries)

    def begin(self) -> None:
        self._incoming = {}

    def listed(self, obj: Json) -> None:
        namespace, name = key_of(obj)
        if (entry := self._keep(obj)) is not None:
            known = self.get(namespace, name)
            # Sharing what has not changed keeps a second list from doubling the memory.
            self._incoming.setdefault(namespace, {})[name] = known if known and known == entry else entry

    def synced(self) -> None:
        old, self._entries, self._incoming = self._entries, self._incoming, {}
        self.ready.set()
        for namespace in old | self._entries:
            before, now = old.get(namespace, {}), self._entries.get(namespace, {})
            for name in before | now:
                old_entry, entry = before.get(name), now.get(name)
                if old_entry is None or old_entry != entry:
                    self.replaced.send(namespace, name, old_entry, entry)
                    self.updated.send(namespace, name)
        self.settled.send()

    def changed(self, obj: Json) -> None:
        self._put(*key_of(obj), self._keep(obj))

    def removed(self, obj: Json) -> None:
        self._put(*key_of(obj), None)

    def failing(self, error: Problem | None) -> None:
        self.failure = error
        self.failed.send()

    def _put(self, namespace: str, name: str, entry: T | None) -> None:
        if entry == (before := self.get(namespace, name)):
            return
        if entry is not None:
            self._entries.setdefault(namespace, {})[name] = entry
        else:
            del self._entries[namespace][name]
            if not self._entries[namespace]:
                del self._entries[namespace]
        self.replaced.send(namespace, name, before, entry)
        self.updated.send(namespace, name)
        self.settled.send()


def key_of(obj: Json) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def version_number(version: str) -> int:
    """A resourceVersion, for comparing. One that is no number, as from some aggregated APIs, counts as 0."""
    return int(version) if version.isdecimal() and len(version) < 40 else 0
