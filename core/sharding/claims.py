"""Reads and writes the ConfigMap in which the gates of one operator keep their records.

A gate is a process that decides which replica may write in a namespace. Every write is a compare-and-swap on the
ConfigMap's resourceVersion, which the rules in `handover` rely on. `shard_map` lays out the records in the data.
"""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.watch.store import version_number
from nsgate.core.runtime.peers import PeerMap
from nsgate.core.sharding.records import GateRecord
from nsgate.core.sharding.shard_map import ShardMap

_REQUEST_SECONDS = 4


class Stored(NamedTuple):
    """One version of the ConfigMap."""

    meta: Json
    data: ShardMap

    @property
    def records(self) -> dict[str, GateRecord]:
        return self.data.records


class ClaimMap:
    """One gate's access to the ConfigMap.

    `stored` is the newest version that the watch or a reply has shown. `on_change` is called when a record has changed,
    but not when a gate has merely written the same record again.
    """

    def __init__(self, api: Api, namespace: str, name: str, on_change: Callable[[], None]) -> None:
        self.stored = Stored({}, ShardMap({}))
        self._on_change = on_change
        self._map = PeerMap(api, namespace, name, self._read_watch, _REQUEST_SECONDS)
        self.ready = self._map.ready

    async def run(self) -> None:
        await self._map.run()

    async def swap(self, base: Stored, records: Mapping[str, GateRecord | None]) -> None:
        """Stores some gates' records, where None removes a gate. Raises Conflict unless `base` is still stored."""
        data = base.data.patch_for(records, time.time())
        # If the ConfigMap has not been seen yet, the outdated version "1" makes the patch fail.
        version = base.meta.get("resourceVersion", "1")
        body = {"metadata": {"resourceVersion": version}, "data": data}
        try:
            reply = await self._map.patch(body)
        except ObjectMissing:
            await self._create()
            raise Conflict("the ConfigMap has just been created", 409) from None
        except Conflict:
            current = await self._map.fetch()
            if current is None or self._has_lost_its_records(current):
                await self._create()
            else:
                # An etcd restore lowers versions, so accept an older one unless the watch has delivered an update.
                self._take(current, even_if_older=self.stored is base)
            raise
        self._take(reply)

    async def _create(self) -> None:
        """Makes the ConfigMap, with the records that were last seen: their gates may not know of the deletion yet."""
        created = await self._map.create()
        if self.stored.data.entries and not created.get("data"):
            precondition = {"resourceVersion": created["metadata"]["resourceVersion"]}
            created = await self._map.patch({"metadata": precondition, "data": self.stored.data.entries})
        self._take(created)

    def _read_watch(self) -> None:
        obj = self._map.watched
        if obj:
            self._take(obj)

    def _has_lost_its_records(self, obj: Json) -> bool:
        """Whether the ConfigMap has been deleted and made again, and has yet to get its records back."""
        had_records = bool(self.stored.data.entries)
        return had_records and not obj.get("data") and obj["metadata"]["uid"] != self.stored.meta["uid"]

    def _take(self, obj: Json, *, even_if_older: bool = False) -> None:
        """Makes a version of the ConfigMap the `stored` one, if it is newer."""
        if self._has_lost_its_records(obj):
            return
        before = self.stored
        known_version = version_number(before.meta.get("resourceVersion", ""))
        given_version = version_number(obj["metadata"].get("resourceVersion", ""))
        if given_version <= known_version and not even_if_older:
            return
        self.stored = Stored(obj["metadata"], ShardMap(obj.get("data") or {}, before.data))
        if self.stored.data.texts != before.data.texts:
            self._on_change()
