"""The ConfigMap in which the gates of one set of shards keep their records."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from nsgate.core.base.tasks import Signal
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
    """`stored` is the newest state that a watch or a reply has shown. `changed` is not sent for a mere beat."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self.changed: Signal[[]] = Signal()
        self.stored = Stored({}, ShardMap({}))
        self._api, self._target, self._path = (
            api,
            Target(CONFIG_MAPS, namespace, name),
            CONFIG_MAPS.path(namespace, name),
        )
        self._store: Store[Json] = Store(lambda obj: obj)
        self._store.settled.connect(lambda: self._note(self._store.get(namespace, name)))
        self.ready = self._store.ready

    async def run(self) -> None:
        await Watcher(self._api, self._target, self._store).run()

    async def swap(self, base: Stored, records: Mapping[str, GateRecord | None]) -> None:
        """Raises Conflict unless `base` is still what is stored. None removes a gate."""
        data = base.data.patch_for(records, time.time())
        body = {"metadata": {"resourceVersion": base.meta.get("resourceVersion", "1")}, "data": data}
        try:
            self._note(
                await self._api.call("PATCH", self._path, body=body, content_type=MERGE_PATCH, seconds=_REQUEST_SECONDS)
            )
        except ObjectMissing:
            await self._create()
            raise Conflict("it has only now been made", 409) from None
        except Conflict:
            found = await self._api.get(self._path, seconds=_REQUEST_SECONDS)
            if not self._note(found, overruling=self.stored is base):  # versions go back when etcd is restored
                await self._create()
            raise

    async def _create(self) -> None:
        """With the records that were last seen, as their gates may not know yet that they were deleted."""
        meta = {"name": self._target.name, "labels": install.LABELS}
        made = await self._api.apply(self._path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
        if self.stored.data.entries and not made.get("data"):
            guard = {"resourceVersion": made["metadata"]["resourceVersion"]}
            made = await self._api.patch(self._path, {"metadata": guard, "data": self.stored.data.entries})
        self._note(made)

    def _note(self, obj: Json | None, *, overruling: bool = False) -> bool:
        """False for one that has been deleted, and has yet to get its records back."""
        before, entries = self.stored, (obj or {}).get("data") or {}
        if not obj or (before.data.entries and not entries and obj["metadata"]["uid"] != before.meta["uid"]):
            return False
        known, given = (version_number(each.get("resourceVersion", "")) for each in (before.meta, obj["metadata"]))
        if given <= known and not overruling:
            return True
        self.stored = Stored(obj["metadata"], ShardMap(entries, before.data))
        if self.stored.data.texts != before.data.texts:
            self.changed.send()
        return True
