"""A viewer's writes, which pass the fence and, for a replica, the gate of its shards."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from prometheus_client import Counter

from nsgate.core.model.config import Scope
from nsgate.core.model.shards import CLUSTER_SCOPED
from nsgate.proxy.callers import Caller
from nsgate.proxy.fence import Fence
from nsgate.proxy.forward import Forwarder
from nsgate.proxy.relay import failure
from nsgate.proxy.requests import EVENTS, Place, parse_write
from nsgate.proxy.shards import ShardedViewers, ViewerShards
from nsgate.proxy.viewers import Viewer

FENCED = Counter("nsgate_proxy_fenced_writes", "Writes that were refused because their viewer saw a part.")


class Writes:
    def __init__(self, forwarder: Forwarder, fence: Fence, sharded: ShardedViewers) -> None:
        self._forwarder, self._fence, self._sharded = forwarder, fence, sharded

    async def answer(
        self, request: web.BaseRequest, scope: Scope, viewer: Viewer, caller: Caller, path: str, query: str
    ) -> web.StreamResponse:
        body = await self._forwarder.read_whole(request, path)  # first, so that a replica that stalls holds up no move
        send = partial(self._forwarder.send, request, path, query, body)
        if not (place := parse_write(path)):
            return await send()
        if (place.is_fenced or not place.namespace) and self._sharded.is_switching(scope.name, viewer.username):
            return _refusal(place, "shards have just been turned on or off")
        shards = self._sharded.of(scope.name, viewer.username)
        if shards and place.resource in EVENTS and not shards.is_shared(place.namespace):
            shards = None
        if shards and not (shards.unit(place.namespace) or viewer.watches or CLUSTER_SCOPED in shards.gate.held):
            await shards.welcome(caller.replica)
        if shards and (objection := shards.objection(caller.replica, place.namespace)):
            return _refusal(place, objection)
        if place.is_fenced and (objection := await self._fence.objection(scope, viewer, place.namespace)):
            return _refusal(place, objection)
        if not shards or "Upgrade" in request.headers:  # an exec may last for hours
            return await send()
        # It is seen through even if its caller dies, as only the answer says that it will not land later.
        shards.writes.add(task := asyncio.create_task(self._write(shards, caller, place, send)))
        task.add_done_callback(shards.writes.discard)
        return await asyncio.shield(task)

    async def _write(
        self, shards: ViewerShards, caller: Caller, place: Place, send: Callable[..., Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if objection := shards.objection(
            caller.replica, place.namespace
        ):  # nothing may come between this and `writing`
            return _refusal(place, objection)
        with shards.writing(unit := shards.unit(place.namespace)):
            response = await send(lambda: time.monotonic() < shards.gate.until)
            if response.status >= 500:
                shards.linger(unit)
            return response


def _refusal(place: Place, objection: str) -> web.Response:
    """With no Retry-After: repeated as it is, the write would still rest on the partial picture."""
    FENCED.inc()
    where = f"in namespace {place.namespace}" if place.namespace else "of cluster-scoped objects"
    return failure(409, f"writes {where} are fenced: {objection}")
