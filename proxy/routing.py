"""Choosing the way that a request takes through the proxy.

The router asks the API server whose token the request carries, and finds the scope that this caller may read through
the proxy, as its *viewer*. Then:

    a cluster-wide list or watch       is answered by `view`, with the scope's objects alone
    a write                            goes through `forward.writes`, which refuses it in a partly seen namespace
    a Lease of a sharded operator      is renamed by `sharding.leases`, so that each Pod leads for its own namespaces
    anything else                      goes to the API server unchanged, under the caller's token
"""

import logging
import re
from contextlib import nullcontext

from aiohttp import web
from prometheus_client import Gauge

from nsgate.core.base.tasks import with_timeout
from nsgate.core.kube.errors import ApiError, Forbidden
from nsgate.core.model.proxy_reports import ClientId
from nsgate.core.runtime.access import SELF_ACCESS_REVIEWS
from nsgate.proxy.forward.request import Forwarder
from nsgate.proxy.forward.writes import Writes
from nsgate.proxy.parts import Parts
from nsgate.proxy.replies import (
    being_replaced,
    error_reply,
    failure,
    is_for_lack_of_rights,
    try_another_proxy,
    turn_away,
)
from nsgate.proxy.requests import impersonates, parse_read
from nsgate.proxy.sharding.leases import LeaseRequest, parse_lease, pass_lease
from nsgate.proxy.sharding.shards import ViewerShards
from nsgate.proxy.view.reads import Reads
from nsgate.proxy.visit import Visit, target_of

log = logging.getLogger("nsgate")
OPEN = Gauge("nsgate_proxy_open_requests", "Requests that the proxy is answering now, open watches included.")

_TARGET = re.compile(r"(?=/)(/scopes/(?P<scope>[^/?]+))?(?P<path>/[^?]*)?(\?(?P<query>.*))?")
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE)
_ACCESS_REVIEWS = SELF_ACCESS_REVIEWS.path()
_NAMESPACE = re.compile(r"/api/v1/namespaces/([-a-z0-9]+)")
_SHARDS_READY_SECONDS = 10  # how long a sharded viewer's request waits for the shards, after the proxy starts


class Router:
    """Answers every request that reaches the proxy, starting in `handle`."""

    def __init__(self, parts: Parts, forwarder: Forwarder, reads: Reads) -> None:
        self._parts = parts
        self._forwarder = forwarder
        self._reads = reads
        self._writes = Writes(forwarder, parts.fence, parts.sharded)
        self._open = 0
        OPEN.set_function(lambda: self._open)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        authorizations = request.headers.getall("Authorization", [])
        bearer = _BEARER.fullmatch(authorizations[0]) if len(authorizations) == 1 else None
        if not bearer:
            return failure(401, "send one bearer token; client certificates cannot pass through a proxy")
        target = _TARGET.fullmatch(request.raw_path)
        if not target:
            return failure(400, "the request's target must be a path")
        path = target["path"] or "/"
        if target["scope"] and target["scope"] not in self._parts.scopes.by_name:
            # Not 404, which an operator would take to mean that its object is gone.
            return turn_away(path, "there is no such scope")
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._open += 1
        try:
            return await self._identify(request, bearer[1], target["scope"], path, target["query"] or "")
        finally:
            self._open -= 1

    async def _identify(
        self, request: web.BaseRequest, token: str, scope_name: str | None, path: str, query: str
    ) -> web.StreamResponse:
        """Finds the caller and the scope that it views, and then serves the request or refuses it."""
        try:
            caller = await self._parts.callers.identify(token)
        except ApiError as error:
            log.warning("cannot review a token: %s", error)
            return failure(503, "cannot check the token", retry=request.method == "GET")
        if not caller:
            return failure(401, "the API server does not accept this token")
        viewed = self._parts.sources.config.viewed_by.get(caller.username, [])
        candidates = [scope for scope in viewed if scope_name in (None, scope.name)]
        if len(candidates) == 1:
            [scope] = candidates
            client = self._parts.clients.get(ClientId(scope.name, caller.username, caller.pod))
            return await self._serve(Visit(request, path, query, token, caller, scope, client))
        if scope_name:  # the caller is no viewer of that scope, and gets just what its own rights allow
            return await self._forwarder.pass_on(request, target_of(path, query))
        if not candidates:
            return turn_away(path, f"{caller.username} is no scope's viewer; apply the config that names it")
        return turn_away(path, f"{caller.username} views {len(viewed)} scopes; choose one by the path /scopes/NAME")

    async def _serve(self, visit: Visit) -> web.StreamResponse:
        """Serves a viewer's request, and records it for the fence and for `nsgate status`."""
        client = visit.client
        peers = self._parts.peers
        client.open_requests += 1
        client.fence.requested()
        peers.note_request(client)
        try:
            shards = self._parts.sharded.of(client.id)
            response = await (self._serve_replica(visit, shards) if shards else self._route(visit))
        except ApiError as error:
            response = error_reply(error)
        finally:
            client.open_requests -= 1
        if is_for_lack_of_rights(response):
            peers.note_forbidden(client, f"{visit.request.method} {visit.path}")
        return response

    async def _serve_replica(self, visit: Visit, shards: ViewerShards) -> web.StreamResponse:
        """Serves one Pod of a sharded viewer, and takes its watches and Leases as signs that the Pod is alive."""
        request = visit.request
        caller = visit.caller
        if not caller.pod:
            return turn_away(
                visit.path,
                f"{caller.username} is sharded in scope {visit.scope.name}, and this token names no Pod; use the "
                "Pod's own projected token, or one from `kubectl create token --bound-object-kind Pod`",
            )
        lease = parse_lease(request.method, visit.path)
        if lease and shards.elects_in(lease.namespace):
            return await self._serve_lease(visit, shards, lease)
        is_watch = request.method == "GET" and request.query.get("watch", "0").lower() not in ("0", "false")
        with shards.presence(caller.replica).watching() if is_watch else nullcontext():
            if not shards.ready.is_set():  # every share is empty until then, which would empty the replica's caches
                try:
                    await with_timeout(shards.ready.wait(), _SHARDS_READY_SECONDS)
                except TimeoutError:
                    return failure(503, f"cannot store the shards: {shards.failure}", retry=request.method == "GET")
            return await self._route(visit)

    async def _serve_lease(self, visit: Visit, shards: ViewerShards, lease: LeaseRequest) -> web.StreamResponse:
        """Sends a Lease request on for the Pod's own copy of the Lease, and records whether the Pod leads."""
        request = visit.request
        presence = shards.presence(visit.caller.replica)
        is_write = request.method != "GET" and "dryRun" not in request.query
        presence.elects |= is_write
        api = self._forwarder.acting_as(request)
        try:
            response, stored = await pass_lease(request, api, lease, visit.caller, visit.client.own_namespace)
        except Forbidden:
            presence.elects = True  # so the replica never counts as a leader, and gets no share
            raise
        if is_write and "spec" in stored:
            presence.note_lease(stored)
        return response

    async def _route(self, visit: Visit) -> web.StreamResponse:
        request = visit.request
        path = visit.path
        method = request.method
        released = self._parts.scopes.released_namespace(visit.client.id)
        if released and not parse_lease(method, path):
            raise being_replaced(released)
        if (method, path) == ("POST", _ACCESS_REVIEWS) and not impersonates(request.headers):
            return await self._review_access(visit)
        if read := parse_read(method, path, visit.query, request.headers):
            response = await self._reads.answer(visit, read)
            if response is not None:
                return response
        elif _may_write(request):
            if self._parts.is_stopping:  # this proxy's last report to the others might miss the write
                return try_another_proxy()
            return await self._writes.answer(visit)
        elif _is_for_served_namespace(visit):
            return await self._forwarder.get_as_proxy(request, path)
        return await self._forwarder.pass_on(request, visit.target)

    async def _review_access(self, visit: Visit) -> web.Response:
        """Answers `kubectl auth can-i`, with a yes also for the reads that only the proxy can serve.

        The question may be protobuf. The API server's answer repeats the question in JSON, so the proxy reads it there.
        """
        request = visit.request
        api = self._forwarder.acting_as(request)
        body = await request.read()
        content_type = request.headers.get("Content-Type", "application/json")
        review = await api.call("POST", _ACCESS_REVIEWS, body=body, content_type=content_type)
        asked = review["spec"].get("resourceAttributes") or {}
        if not review["status"]["allowed"] and await self._reads.allows(visit, asked):
            review["status"] = {"allowed": True, "reason": f"nsgate proxy: within scope {visit.scope.name}"}
        return web.json_response(review, status=201)


def _may_write(request: web.BaseRequest) -> bool:
    """Whether a request can change something. An exec, attach or port-forward can, though it is an upgraded GET."""
    if request.method not in ("GET", "HEAD"):
        return True
    return "Upgrade" in request.headers and "watch" not in request.query


def _is_for_served_namespace(visit: Visit) -> bool:
    """Whether a read is for a served namespace's Namespace object, which the viewer may see with no right to it."""
    named = _NAMESPACE.fullmatch(visit.path)
    return named is not None and named[1] in visit.client.served and not impersonates(visit.request.headers)
