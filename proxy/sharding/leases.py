"""Giving each replica of a sharded viewer a Lease of its own, under the name that all of them ask for."""

import re
from typing import NamedTuple

import msgspec
from aiohttp import web

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import refusal
from nsgate.core.kube.kinds import LEASES
from nsgate.core.model import install
from nsgate.proxy.callers import Caller
from nsgate.proxy.protobuf import MAGIC, field, fields

_PATH = re.compile(r"/apis/coordination\.k8s\.io/v1/namespaces/([-a-z0-9]+)/leases(?:/([-a-z0-9.]+))?")


class LeaseRequest(NamedTuple):
    namespace: str
    name: str  # empty for a POST


def parse_lease(method: str, path: str) -> LeaseRequest | None:
    """For a request about one Lease. Those of nodes elect nobody."""
    match = _PATH.fullmatch(path)
    if not match or bool(match[2]) == (method == "POST") or match[1] == "kube-node-lease":
        return None
    return LeaseRequest(match[1], match[2] or "")


def own_name(name: str, caller: Caller) -> str:
    return f"{name}-{caller.pod_name}"[:240].rstrip("-.") + f"-{caller.pod[:5]}"


def renamed(body: bytes, caller: Caller, *, owned: bool) -> tuple[bytes, str]:
    """The body about the caller's own Lease, and the name that it had. If `owned`, that goes with the Pod."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": caller.pod_name, "uid": caller.pod}
    if body.startswith(MAGIC):
        lease = field(body[len(MAGIC) :], 2)
        name = field(field(lease, 1), 1).decode()
        meta = fields((1, own_name(name, caller)), (11, fields((1, install.SHARD_LABEL), (2, caller.pod))))
        if owned:
            meta += fields((13, fields((1, "Pod"), (3, caller.pod_name), (4, caller.pod), (5, "v1"))))
        return body + fields((2, lease + fields((1, meta)))), name
    obj = msgspec.json.decode(body or b"null")
    if not (isinstance(obj, dict) and (name := (given := obj.get("metadata") or {}).get("name", ""))):
        return body, ""  # a patch, or the options of a deletion
    labels = {**(given.get("labels") or {}), install.SHARD_LABEL: caller.pod}
    owners = {"ownerReferences": [*(given.get("ownerReferences") or ()), owner]} if owned else {}
    obj["metadata"] = {**given, "name": own_name(name, caller), "labels": labels, **owners}
    return msgspec.json.encode(obj), name


async def pass_lease(
    request: web.BaseRequest, api: Api, asked: LeaseRequest, caller: Caller, home: str
) -> tuple[web.Response, Json]:
    """The reply, which is JSON, and the Lease as it is stored. `api` acts as the caller."""
    try:
        body, name = renamed(await request.read(), caller, owned=not asked.name and asked.namespace == home)
    except (msgspec.DecodeError, LookupError, ValueError, TypeError, AttributeError, RecursionError):
        message = "nsgate proxy: a sharded viewer must send its Lease as JSON or protobuf"
        raise refusal(400, {"message": message, "reason": "BadRequest"}) from None
    path = LEASES.path(asked.namespace, asked.name and own_name(asked.name, caller))
    kind = request.headers.get("Content-Type", "application/json")
    async with api.open(request.method, path, query=request.query, body=body or None, content_type=kind) as reply:
        stored: Json = msgspec.json.decode(await reply.read())
    shown = {"metadata": {**stored["metadata"], "name": asked.name or name}} if stored["kind"] == LEASES.kind else {}
    return web.json_response({**stored, **shown}, status=reply.status), stored
