"""Kubernetes Events."""

import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import ObjectMissing
from nsgate.core.kube.kinds import NAMESPACES, Kind, built_in
from nsgate.core.kube.watch.store import key_of

_EVENTS = built_in("v1", "Event")
_REPEAT_SECONDS = 60
_MAX_SERIES = 4096


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def post_event(api: Api, kind: Kind, meta: Json, reason: str, message: str, *, warning: bool = False) -> Json:
    """An Event about a Namespace goes into that namespace, where its tenants can read it."""
    own = meta["name"] if kind == NAMESPACES else meta.get("namespace", "")
    namespace, now = own or "default", timestamp()
    about = {"apiVersion": kind.api_version, "kind": kind.kind, "name": meta["name"], "uid": meta["uid"]}
    event = {
        "metadata": {"generateName": f"{api.agent}-"},
        "involvedObject": {**about, "namespace": own},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": api.agent},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    return await api.call("POST", _EVENTS.path(namespace), body=event)


@dataclass
class _Series:
    path: str
    sent: float
    count: int = 1


class Recorder:
    """An Event that repeats is one Event with a count, written at most once a minute."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._series: OrderedDict[tuple[object, ...], _Series] = OrderedDict()

    async def record(self, kind: Kind, meta: Json, reason: str, message: str, *, warning: bool = False) -> None:
        key, now = (meta["uid"], reason, message, warning), time.monotonic()
        if series := self._series.get(key):
            series.count += 1
            if now < series.sent + _REPEAT_SECONDS:
                return
            series.sent = now
            with suppress(ObjectMissing):  # it has expired
                await self._api.patch(series.path, {"count": series.count, "lastTimestamp": timestamp()})
                return
        event = await post_event(self._api, kind, meta, reason, message, warning=warning)
        self._series[key] = _Series(_EVENTS.path(*key_of(event)), now)
        if len(self._series) > _MAX_SERIES:
            self._series.popitem(last=False)
