"""The store behind a `Cache`, which shows the process's own writes before the watch reports them.

A handler that has just written an object must not read an older form of that object from the cache. So the reply to
each write goes into the store at once. The watch still delivers the events from before the write, and the store
recognises those by their resourceVersion and ignores them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.watch.entry import Entry, Packer
from nsgate.core.kube.watch.store import Store, key_of, version_number

Index = Callable[[Entry], Iterable[str]]  # returns the values under which an entry can be found
_ObjectKey = tuple[str, str]  # a namespace and a name
_IndexKey = tuple[object, str, str]  # an index's key, a namespace and a value


class _Deletion(NamedTuple):
    """An object that this process has deleted, in its last known form."""

    uid: str
    version: int

    def outdates(self, uid: str, version: str) -> bool:
        """Tells whether an object of the same name is the deleted object, or an even earlier one."""
        return uid == self.uid or version_number(version) < self.version


class WriteThroughStore(Store[Entry]):
    """A store that is never behind this process's last write, and that keeps indexes of its entries.

    `dropped` is called with the namespace, name and uid of each DELETED event, even if that event is outdated.
    """

    def __init__(
        self, packer: Packer, dropped: Callable[[str, str, str], None], indexes: Mapping[object, Index]
    ) -> None:
        super().__init__(packer.pack)
        self.found: dict[_IndexKey, set[str]] = {}  # the names of the objects for which an index returned a value
        self._dropped = dropped
        self._indexes = indexes
        self._index_keys: dict[_ObjectKey, set[_IndexKey]] = {}  # where each object appears in `found`
        self._own_writes: dict[_ObjectKey, Entry] = {}  # writes that the watch has not reached yet
        self._own_deletions: dict[_ObjectKey, _Deletion] = {}  # deletions that the watch has not reached yet
        self._watch_version = "0"  # the resourceVersion of the last event
        if indexes:
            self.replaced.connect(self._reindex)

    def written(self, obj: Json) -> None:
        """Takes the API server's reply to one of our writes, unless the store already knows a later version."""
        key = key_of(obj)
        entry = self._keep({**obj, "metadata": dict(obj["metadata"])})  # a copy, as packing removes managedFields
        stored = self.get(*key)
        stored_version = version_number(stored.version) if stored else 0
        known_version = max(version_number(self._watch_version), stored_version)
        if entry and version_number(entry.version) > known_version:
            self._own_writes[key] = entry
            self._put(*key, entry)

    def deleted(self, obj: Json) -> None:
        """Removes an object that we have deleted. `obj` is the last form of it that we know."""
        key = key_of(obj)
        deletion = _Deletion(obj["metadata"]["uid"], version_number(obj["metadata"]["resourceVersion"]))
        stored = self.get(*key)
        if stored:
            is_newer_than_store = deletion.outdates(stored.uid, stored.version)
        else:
            is_newer_than_store = deletion.version > version_number(self._watch_version)
        if is_newer_than_store:
            self._own_writes.pop(key, None)
            self._own_deletions[key] = deletion
            self._put(*key, None)

    def begin(self) -> None:
        """Forgets our earlier writes and deletions, which a list that starts now reflects."""
        super().begin()
        self._own_writes = {}
        self._own_deletions = {}

    def synced(self) -> None:
        """Corrects the list by what we wrote and deleted while it was being read, and then swaps it in."""
        for (namespace, name), deletion in self._own_deletions.items():
            listed = self._incoming.get(namespace, {}).get(name)
            if listed and deletion.outdates(listed.uid, listed.version):
                del self._incoming[namespace][name]
        for (namespace, name), written in self._own_writes.items():
            entries = self._incoming.setdefault(namespace, {})
            listed = entries.get(name)
            if listed is None or version_number(listed.version) < version_number(written.version):
                entries[name] = written
        super().synced()

    def changed(self, obj: Json) -> None:
        if self._accept_event(obj):
            self._put(*key_of(obj), self._keep(obj))

    def removed(self, obj: Json) -> None:
        key = key_of(obj)
        uid = obj["metadata"].get("uid", "")
        self._dropped(*key, uid)
        if self._accept_event(obj):
            super().removed(obj)
        deletion = self._own_deletions.get(key)
        if deletion and deletion.uid == uid:
            del self._own_deletions[key]

    def _accept_event(self, obj: Json) -> bool:
        """Records the event's version. Returns False if the event is older than one of our writes or deletions."""
        version = obj["metadata"]["resourceVersion"]
        self._watch_version = version
        if not (self._own_writes or self._own_deletions):
            return True
        key = key_of(obj)
        written = self._own_writes.get(key)
        if written and version_number(version) < version_number(written.version):
            return False
        self._own_writes.pop(key, None)
        deletion = self._own_deletions.get(key)
        return not (deletion and deletion.outdates(obj["metadata"].get("uid", ""), version))

    def _reindex(self, namespace: str, name: str, _old: Entry | None, new: Entry | None) -> None:
        for index_key in self._index_keys.pop((namespace, name), ()):
            self.found[index_key].discard(name)
            if not self.found[index_key]:
                del self.found[index_key]
        if new is None:
            return
        for key, index in self._indexes.items():
            for value in index(new):
                index_key = (key, namespace, value)
                self._index_keys.setdefault((namespace, name), set()).add(index_key)
                self.found.setdefault(index_key, set()).add(name)
