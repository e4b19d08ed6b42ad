"""The store, an in-memory copy of objects that one watcher keeps up to date."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal
from nsgate.core.base.yamlio import Json

T = TypeVar("T")
_NO_ENTRIES: dict[str, Any] = {}
_MAX_VERSION_DIGITS = 39  # enough for a 128-bit number


class Store(Generic[T]):
    """A watcher's sink, which holds one entry for each object.

    `keep` turns an object into its entry, or returns None to leave the object out. Readers never see half a list: its
    entries are swapped in once it is complete. Cluster-scoped objects have the namespace "".
    """

    def __init__(self, keep: Callable[[Json], T | None]) -> None:
        # For each entry that changes, `replaced` is sent its namespace, its name, the old entry and the new entry.
        self.replaced: Signal[str, str, T | None, T | None] = Signal()
        # Then `updated` is sent the namespace and the name.
        self.updated: Signal[str, str] = Signal()
        # `settled` is sent after each list, and after each event that changed an entry.
        self.settled: Signal[[]] = Signal()
        # `failed` is sent when `failure` has changed.
        self.failed: Signal[[]] = Signal()
        self.failure: Problem | None = None  # why the watcher is down
        self.ready = asyncio.Event()  # set by the first complete list
        self._keep = keep
        self._entries: dict[str, dict[str, T]] = {}  # by namespace and name
        self._incoming: dict[str, dict[str, T]] = {}  # the entries of the list that is being read

    def get(self, namespace: str, name: str) -> T | None:
        return self._entries.get(namespace, _NO_ENTRIES).get(name)

    def within(self, namespace: str) -> Mapping[str, T]:
        """Returns the entries of one namespace, by name."""
        return self._entries.get(namespace, {})

    def namespaces(self) -> Iterator[str]:
        """Returns the namespaces that have entries."""
        return iter(self._entries)

    # The watcher calls the methods below. `Sink` in watcher.py describes them.

    def begin(self) -> None:
        self._incoming = {}

    def listed(self, obj: Json) -> None:
        namespace, name = key_of(obj)
        entry = self._keep(obj)
        if entry is None:
            return
        known = self.get(namespace, name)
        if known and known == entry:
            entry = known  # Sharing what has not changed keeps a second list from doubling the memory.
        self._incoming.setdefault(namespace, {})[name] = entry

    def synced(self) -> None:
        previous = self._entries
        self._entries = self._incoming
        self._incoming = {}
        self.ready.set()
        for namespace in previous | self._entries:
            old_entries = previous.get(namespace, {})
            new_entries = self._entries.get(namespace, {})
            for name in old_entries | new_entries:
                old_entry = old_entries.get(name)
                new_entry = new_entries.get(name)
                if old_entry is None or old_entry != new_entry:
                    self.replaced.send(namespace, name, old_entry, new_entry)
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
        """Stores an entry, or with None removes the stored entry. Listeners are told only of a real change."""
        old_entry = self.get(namespace, name)
        if entry == old_entry:
            return
        if entry is not None:
            self._entries.setdefault(namespace, {})[name] = entry
        else:
            del self._entries[namespace][name]
            if not self._entries[namespace]:
                del self._entries[namespace]
        self.replaced.send(namespace, name, old_entry, entry)
        self.updated.send(namespace, name)
        self.settled.send()


def key_of(obj: Json) -> tuple[str, str]:
    """Returns an object's namespace and name."""
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def version_number(version: str) -> int:
    """Returns a resourceVersion as a number, for comparing. Some aggregated APIs use other text, which counts as 0."""
    return int(version) if version.isdecimal() and len(version) <= _MAX_VERSION_DIGITS else 0
