"""Giving each replica of a sharded operator a Lease of its own, so that all of them become leaders.

Every replica asks for the Lease that the operator elects its leader by, and the router hands such a request to
`pass_lease`. That adds the Pod's name to the Lease's name on the way to the API server, and takes the Pod's name off
again in the reply.
"""

import re
from typing import NamedTuple

import msgspec
from aiohttp import web

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import LEASES
from nsgate.core.model import install
from nsgate.proxy import protobuf
from nsgate.proxy.callers import Caller
from nsgate.proxy.protobuf import read_field, write_field
from nsgate.proxy.replies import own_error

_PATH = re.compile(r"/apis/coordination\.k8s\.io/v1/namespaces/([-a-z0-9]+)/leases(?:/([-a-z0-9.]+))?")
_MALFORMED = (msgspec.DecodeError, LookupError, ValueError, TypeError, AttributeError, RecursionError)
_MAX_PREFIX_LENGTH = 240  # leaves room for the start of the Pod's uid, as a name may have 253 characters
_UID_LENGTH = 5

# The numbers of protobuf fields, in one entry of a map and in an OwnerReference.
_ENTRY_KEY = 1
_ENTRY_VALUE = 2
_OWNER_KIND = 1
_OWNER_NAME = 3
_OWNER_UID = 4
_OWNER_API_VERSION = 5


class LeaseRequest(NamedTuple):
    """The Lease that a request's path names. The name is empty for a create, which has it in the body."""

    namespace: str
    name: str


def parse_lease(method: str, path: str) -> LeaseRequest | None:
    """Returns the Lease that a request is about, or None unless that is a single Lease which may elect a leader.

    The Leases of nodes never elect a leader.
    """
    match = _PATH.fullmatch(path)
    if not match:
        return None
    lease = LeaseRequest(namespace=match[1], name=match[2] or "")
    has_name = bool(lease.name)
    is_about_one = not has_name if method == "POST" else has_name  # a create has the name in its body instead
    if not is_about_one or lease.namespace == "kube-node-lease":
        return None
    return lease


def own_name(name: str, caller: Caller) -> str:
    """Returns the name under which the caller's Lease is stored. A part of the uid tells Pods of one name apart."""
    prefix = f"{name}-{caller.pod_name}"[:_MAX_PREFIX_LENGTH].rstrip("-.")
    return f"{prefix}-{caller.pod[:_UID_LENGTH]}"


def renamed(body: bytes, caller: Caller, *, owned: bool) -> tuple[bytes, str]:
    """Rewrites a request's body to be about the caller's own Lease. Returns the new body, and the name in the old body.

    The Lease is labelled with the uid of the caller's Pod. With `owned`, that Pod also becomes the Lease's owner, so
    that Kubernetes deletes the two together.
    """
    if body.startswith(protobuf.MAGIC):
        return _renamed_in_protobuf(body, caller, owned=owned)
    lease = msgspec.json.decode(body or b"null")
    metadata = (lease.get("metadata") or {}) if isinstance(lease, dict) else {}
    name = metadata.get("name")
    if not name:
        return body, ""  # a patch
    metadata["name"] = own_name(name, caller)
    metadata["labels"] = {**(metadata.get("labels") or {}), install.SHARD_LABEL: caller.pod}
    if owned:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": caller.pod_name, "uid": caller.pod}
        metadata["ownerReferences"] = [*(metadata.get("ownerReferences") or ()), owner]
    return msgspec.json.encode(lease), name


def _renamed_in_protobuf(body: bytes, caller: Caller, *, owned: bool) -> tuple[bytes, str]:
    """Does what `renamed` does, for protobuf. Nothing is cut out: the new fields are appended, and override the old."""
    lease = protobuf.object_in(body)
    metadata = read_field(lease, protobuf.OBJECT_METADATA)
    name = read_field(metadata, protobuf.METADATA_NAME).decode()
    label = write_field(_ENTRY_KEY, install.SHARD_LABEL) + write_field(_ENTRY_VALUE, caller.pod)
    changes = write_field(protobuf.METADATA_NAME, own_name(name, caller))
    changes += write_field(protobuf.METADATA_LABEL, label)
    if owned:
        owner = {_OWNER_KIND: "Pod", _OWNER_NAME: caller.pod_name, _OWNER_UID: caller.pod, _OWNER_API_VERSION: "v1"}
        reference = b"".join(write_field(number, value) for number, value in owner.items())
        changes += write_field(protobuf.METADATA_OWNER, reference)
    lease += write_field(protobuf.OBJECT_METADATA, changes)
    return body + write_field(protobuf.ENVELOPE_OBJECT, lease), name


async def pass_lease(
    request: web.BaseRequest, api: Api, asked: LeaseRequest, caller: Caller, pod_namespace: str
) -> tuple[web.Response, Json]:
    """Sends the request on for the caller's own Lease, through an `api` that acts as the caller.

    Returns the reply for the caller, which is JSON, and the object as the API server has sent it.
    """
    # A Pod can own a Lease only in its own namespace.
    is_created_beside_pod = not asked.name and asked.namespace == pod_namespace
    body = await request.read()
    name_in_body = ""
    try:
        if request.method != "DELETE":  # the body of a deletion holds options, and no Lease
            body, name_in_body = renamed(body, caller, owned=is_created_beside_pod)
    except _MALFORMED:
        raise own_error(400, "a sharded viewer must send its Lease as JSON or protobuf") from None
    name_in_path = own_name(asked.name, caller) if asked.name else ""
    path = LEASES.path(asked.namespace, name_in_path)
    content_type = request.headers.get("Content-Type", "application/json")
    async with api.open(
        request.method, path, query=request.query, body=body or None, content_type=content_type
    ) as reply:
        stored: Json = msgspec.json.decode(await reply.read())
    shown = dict(stored)
    if stored["kind"] == LEASES.kind:  # a deletion may be answered with a Status
        shown["metadata"] = {**stored["metadata"], "name": asked.name or name_in_body}
    return web.json_response(shown, status=reply.status), stored
