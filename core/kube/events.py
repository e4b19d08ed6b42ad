"""Kubernetes Events."""

from datetime import UTC, datetime

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.api import Api
from nsgate.core.kube.kinds import NAMESPACES, Kind, built_in

_EVENTS = built_in("v1", "Event")


async def post_event(api: Api, kind: Kind, meta: Json, reason: str, message: str, *, warning: bool = False) -> None:
    """An Event about a Namespace goes into that namespace, where its tenants can read it."""
    own = meta["name"] if kind == NAMESPACES else meta.get("namespace", "")
    namespace, now = own or "default", datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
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
    await api.call("POST", _EVENTS.path(namespace), body=event)
