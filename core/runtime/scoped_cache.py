"""A cache of one resource that follows the namespaces which a process serves.

The controller and the decorator read all namespaced objects through this class. It starts and stops watches as
namespaces join and leave, and it shows the process's own writes before the watch reports them.
"""

from collections.abc import Set

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.watch.cache import Cache, WriteThroughStore
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.tags import Tag
from nsgate.core.runtime.served import Served


class ScopedCache:
    """Keeps a `Cache` watching one resource in the served namespaces of one scope.

    `extra_namespaces` are watched whether or not the scope serves them. With `follows_scope` false, only those are.
    """

    def __init__(
        self,
        cache: Cache,
        served: Served,
        scope_name: str,
        *,
        extra_namespaces: Set[str] = frozenset(),
        follows_scope: bool = True,
    ) -> None:
        self.tag: Tag | None = None  # if set, the cache holds only the objects that carry this tag
        self.is_stopped = False
        self._cache = cache
        self._served = served
        self._scope_name = scope_name
        self._extra_namespaces = extra_namespaces
        self._follows_scope = follows_scope

    async def run(self) -> None:
        """Watches until cancelled."""
        with self._served.moved.connected(self._note_move):
            self._update_watches()
            await self._cache.run()

    def select(self, tag: Tag | None) -> None:
        """From now on, caches the objects that carry `tag`, or all objects if `tag` is None. This undoes `stop`."""
        self.tag = tag
        self.is_stopped = False
        self._update_watches()

    def stop(self) -> None:
        """Ends all watches, as if every namespace had left the scope."""
        self.tag = None
        self.is_stopped = True
        self._update_watches()

    def includes(self, namespace: str) -> bool:
        """Whether the objects of this namespace are wanted. Their watch may not have synced yet."""
        if self.is_stopped:
            return False
        if self._follows_scope and namespace in self._served.of(self._scope_name):
            return True
        return namespace in self._extra_namespaces

    def selects(self, obj: Json) -> bool:
        """Whether the object's labels let the watches see the object."""
        return self.tag is None or self.tag.is_on(obj["metadata"].get("labels") or {})

    def synced_store(self, namespace: str) -> WriteThroughStore | None:
        """The store that holds the namespace's objects, or None if no watch has listed them yet."""
        return self._cache.store_for(namespace)

    def note_write(self, before: Json | None, after: Json | None) -> None:
        """Puts the result of this process's own write into the cache, so that the next read sees the write.

        `before` is None for a creation, and `after` is None if the object no longer exists.
        """
        obj = after or before
        if not obj:
            return
        namespace, _ = key_of(obj)
        store = self.synced_store(namespace)
        if not store or not self.selects(obj):
            return
        if after:
            store.written(obj)
        else:
            store.deleted(obj)

    def _update_watches(self) -> None:
        if self.is_stopped:
            self._cache.follow(None, ())
        elif self.tag is None:
            self._cache.follow(None, self._namespaces())
        elif self._served.is_sharded:
            self._cache.follow(str(self.tag), self._namespaces())
        else:
            # One watch of the whole cluster is enough, as only the objects of served namespaces are tagged.
            self._cache.follow(str(self.tag), None)

    def _namespaces(self) -> Set[str]:
        if not self._follows_scope:
            return self._extra_namespaces
        return self._served.of(self._scope_name) | self._extra_namespaces

    def _note_move(self, scope_name: str, namespace: str) -> None:
        if scope_name == self._scope_name and not self._cache.is_cluster_wide:
            self._cache.set(namespace, self.includes(namespace))
