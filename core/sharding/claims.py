"""Reads and writes the ConfigMap in which the gates of one operator keep their records.

Every write is a compare-and-swap on the ConfigMap's resourceVersion, which the rules in `handover` rest on. `shard_map`
says how the records are laid out in the ConfigMap's data.
"""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import MERGE_PATCH, Api
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.store import Store, version_number
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install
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
        self._api = api
        self._target = Target(CONFIG_MAPS, namespace, name)
        self._path = CONFIG_MAPS.path(namespace, name)
        self._on_change = on_change
        self._store: Store[Json] = Store(lambda obj: obj)
        self._store.settled.connect(self._read_watch)
        self.ready = self._store.ready

    async def run(self) -> None:
        await Watcher(self._api, self._target, self._store).run()

    async def swap(self, base: Stored, records: Mapping[str, GateRecord | None]) -> None:
        """Stores some gates' records, where None removes a gate. Raises Conflict unless `base` is still stored."""
        data = base.data.patch_for(records, time.time())
        # Before the ConfigMap has been seen, any version serves that makes the patch fail.
        version = base.meta.get("resourceVersion", "1")
        body = {"metadata": {"resourceVersion": version}, "data": data}
        try:
            reply = await self._api.call(
                "PATCH", self._path, body=body, content_type=MERGE_PATCH, seconds=_REQUEST_SECONDS
            )
        except ObjectMissing:
            await self._create()
            raise Conflict("it has only now been made", 409) from None
        except Conflict:
            current = await self._api.get(self._path, seconds=_REQUEST_SECONDS)
            if current is None or self._has_lost_its_records(current):
                await self._create()
            else:
                # Versions go back when etcd is restored. So unless the watch has moved on, this reply is the truth.
                self._take(current, even_if_older=self.stored is base)
            raise
        self._take(reply)

    async def _create(self) -> None:
        """Makes the ConfigMap, with the records that were last seen: their gates may not know of the deletion yet."""
        meta = {"name": self._target.name, "labels": install.LABELS}
        created = await self._api.apply(self._path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
        if self.stored.data.entries and not created.get("data"):
            precondition = {"resourceVersion": created["metadata"]["resourceVersion"]}
            created = await self._api.patch(self._path, {"metadata": precondition, "data": self.stored.data.entries})
        self._take(created)

    def _read_watch(self) -> None:
        obj = self._store.get(self._target.namespace, self._target.name)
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
