"""Sending a write by an operator's ServiceAccount (a viewer) to the API server, unless the proxy refuses it.

The fence refuses a write in a namespace of which the operator has seen only a part. The shards refuse a write outside
the Pod's share of the namespaces. A write that passes is read into memory and sent at most once, under one deadline.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web
from prometheus_client import Counter

from nsgate.core.kube.client.api import TIMEOUT
from nsgate.core.kube.errors import ApiError, NoAnswer
from nsgate.core.kube.watch.store import version_number
from nsgate.core.sharding.assignment import CLUSTER_SCOPED
from nsgate.proxy.fence.fence import Fence
from nsgate.proxy.forward.budget import Budget
from nsgate.proxy.forward.headers import end_to_end
from nsgate.proxy.forward.request import BUFFER_BYTES, CONNECT_SECONDS, Forwarder, Outgoing, no_answer, relay
from nsgate.proxy.replies import own_error
from nsgate.proxy.requests import EVENTS, LEASES, WriteTarget, is_proxied, parse_write
from nsgate.proxy.sharding.shards import ViewerShards
from nsgate.proxy.sharding.viewers import ShardedViewers
from nsgate.proxy.view.encoding import metadata_of
from nsgate.proxy.visit import Visit

FENCED = Counter("nsgate_proxy_fenced_writes", "Writes refused because the operator's cache was incomplete.")

_MAX_BODY_BYTES = 4 << 20  # the API server's own limit is 3 MiB


class Writes:
    """Answers the writes of viewers. The fence is asked when a write arrives, and again just before it is sent."""

    def __init__(self, forwarder: Forwarder, fence: Fence, sharded: ShardedViewers) -> None:
        self._forwarder = forwarder
        self._fence = fence
        self._sharded = sharded
        self._budgets: defaultdict[str, Budget] = defaultdict(Budget)  # by viewer

    async def answer(self, visit: Visit) -> web.StreamResponse:
        request = visit.request
        target = parse_write(visit.path)
        if target:
            target = target._replace(is_deletion=request.method == "DELETE")
            await self._admit(visit, target)
        if not target or "Upgrade" in request.headers or is_proxied(visit.path):
            # A review stores nothing. An exec may last for hours, and is checked only as it opens.
            return await self._forwarder.pass_on(request, visit.target)
        size = request.content_length or (_MAX_BODY_BYTES if request.body_exists else 0)
        if size > _MAX_BODY_BYTES:
            raise _too_large()
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(TIMEOUT) as deadline:
                    # A small Lease needs no budget, so that a leader's renewal never waits behind its other writes.
                    if target.resource != LEASES or size > BUFFER_BYTES:
                        await stack.enter_async_context(self._budgets[visit.client.id.viewer].taking(size))
                    reply, start = await self._write(visit, target, stack)
            except (aiohttp.ClientError, OSError) as error:
                raise no_answer(error) from None
            try:
                async with asyncio.timeout_at(deadline.when()):
                    return await relay(request, reply, start)
            except TimeoutError:
                return web.Response(status=reply.status)  # aiohttp needs a response, though `relay` has hung up

    async def _write(
        self, visit: Visit, target: WriteTarget, stack: AsyncExitStack
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """Reads the body and sends the write. Returns the reply, which `stack` closes, and the start of its body.

        If the client has a merged view of the resource, the write's version is recorded for `view.order`.
        """
        request = visit.request
        own_writes = visit.client.own_writes
        # The body is read first, so that a caller that stalls cannot keep a namespace from moving to another shard.
        body = await _read_up_to(request.content, _MAX_BODY_BYTES)
        if len(body) > _MAX_BODY_BYTES:
            raise _too_large()
        if request.method == "POST" and target.is_fenced and not target.name and "dryRun" not in request.query:
            reason = await self._fence.refusal_of_create(visit.client, target, body, visit.received_at)
            if reason:
                raise _fenced(target, reason)
        headers = end_to_end(request.headers)
        outgoing = Outgoing(request.method, visit.target, headers, body or None, seconds=None)
        deletes_collection = target.is_deletion and not target.name
        if deletes_collection or "dryRun" in request.query or not own_writes.is_tracked(target.resource):
            reply = await stack.enter_async_context(await self._send(visit, target, outgoing))
            return reply, await _read_up_to(reply.content, BUFFER_BYTES)
        headers.popall("Accept-Encoding", None)  # as the reply is read for its version
        with own_writes.writing(target.resource, target.namespace) as own_write:
            reply = await stack.enter_async_context(await self._send(visit, target, outgoing))
            start = await _read_up_to(reply.content, BUFFER_BYTES)
            if not reply.content.at_eof():
                await stack.enter_async_context(self._budgets[visit.client.id.viewer].large_replies)
                start += await _read_up_to(reply.content, _MAX_BODY_BYTES)
            if reply.ok:
                own_write.version = version_number(metadata_of(start).resource_version)
        return reply, start

    async def _admit(self, visit: Visit, target: WriteTarget) -> None:
        """Raises if the write is fenced as it arrives, since the operator decided on what it had seen by then."""
        client = visit.client
        shards = self._shards_for(visit, target)
        if shards and shards.unit(target.namespace) == CLUSTER_SCOPED:
            is_starting = not client.fence.is_watching and CLUSTER_SCOPED not in shards.gate.held
            if is_starting:
                await shards.admit_early(visit.caller.replica)
        self._check(visit, target)
        if target.is_fenced and await self._fence.is_joining(visit.scope, client, target.namespace):
            raise _fenced(target, "it is joining the scope")

    def _check(self, visit: Visit, target: WriteTarget) -> None:
        """Raises if the shards or the fence refuse the write now."""
        if (target.is_fenced or not target.namespace) and self._sharded.is_switching(visit.client.id):
            raise _fenced(target, "shards have just been turned on or off")
        shards = self._shards_for(visit, target)
        if shards and (reason := shards.refusal(visit.caller.replica, target.namespace)):
            raise _fenced(target, reason)
        if target.is_fenced and (reason := self._fence.refusal(visit.client, target)):
            raise _fenced(target, reason)

    def _shards_for(self, visit: Visit, target: WriteTarget) -> ViewerShards | None:
        """Returns the shards that must admit a write, or None. An Event needs them only in a shared-out namespace."""
        shards = self._sharded.of(visit.client.id)
        if shards and target.resource in EVENTS and not shards.is_shared(target.namespace):
            return None
        return shards

    async def _send(self, visit: Visit, target: WriteTarget, outgoing: Outgoing) -> aiohttp.ClientResponse:
        """Checks the write a last time and sends it."""
        shards = self._shards_for(visit, target)
        if not shards:
            self._check_again(visit, target)
            return await self._forwarder.send(outgoing)
        # The task goes on even if the caller hangs up, as the write may still be stored until its answer has come.
        task = asyncio.create_task(self._send_through_gate(visit, target, outgoing, shards))
        shards.writes.add(task)
        task.add_done_callback(shards.writes.discard)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(_discard_reply)
            raise
        if task.cancelled():
            raise NoAnswer("the proxy lost touch with the other proxies before the API server answered")
        return task.result()

    async def _send_through_gate(
        self, visit: Visit, target: WriteTarget, outgoing: Outgoing, shards: ViewerShards
    ) -> aiohttp.ClientResponse:
        """Sends a replica's write, and keeps its namespace from moving while the write may still be stored."""
        unit = shards.unit(target.namespace)
        self._check_again(visit, target)  # no await may come between this check and `writing`
        with shards.writing(unit):
            # The connection must be made before this proxy's claim runs out. To aiohttp, 0 would mean no limit.
            claim_seconds = max(shards.gate.until - time.monotonic(), 0.001)
            connect_seconds = min(claim_seconds, CONNECT_SECONDS)
            try:
                reply = await self._forwarder.send(outgoing._replace(seconds=TIMEOUT), connect_seconds)
            except NoAnswer:
                shards.keep_busy(unit)
                raise
            if reply.status >= 500:
                shards.keep_busy(unit)
            return reply

    def _check_again(self, visit: Visit, target: WriteTarget) -> None:
        """Checks the write again just before it is sent, as it may have waited for memory or for its body."""
        self._check(visit, target)
        visit.client.troubles.write_passed(target.resource, target.namespace)


async def _read_up_to(content: aiohttp.StreamReader, size: int) -> bytes:
    """Reads to the end, or until it has more than `size` bytes."""
    chunks = []
    length = 0
    while length <= size and (chunk := await content.readany()):
        chunks.append(chunk)
        length += len(chunk)
    return b"".join(chunks)


def _discard_reply(task: asyncio.Task[aiohttp.ClientResponse]) -> None:
    if not (task.cancelled() or task.exception()):
        task.result().close()


def _too_large() -> ApiError:
    return own_error(413, f"a write may have {_MAX_BODY_BYTES >> 20} MiB at most")


def _fenced(target: WriteTarget, reason: str) -> ApiError:
    """Counts a refused write and returns its error, a 503. Clients take 409 for "already exists" and 403 for "never".

    There is no Retry-After, which would make the client repeat a write that it decided on an incomplete cache.
    """
    FENCED.inc()
    where = f"in namespace {target.namespace}" if target.namespace else "of cluster-scoped objects"
    return own_error(503, f"writes {where} are fenced: {reason}")
