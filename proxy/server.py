"""The proxy process, and the way that each request takes."""

import asyncio
import logging
import re
from contextlib import nullcontext
from functools import partial

from aiohttp import web
from prometheus_client import Gauge

from nsgate.certs.serving import ServingCertificate
from nsgate.core.base.tasks import together, within
from nsgate.core.kube.errors import ApiError, Forbidden
from nsgate.core.kube.transport import new_session, tls_context
from nsgate.core.model.clusters import LOCAL
from nsgate.core.model.config import Scope
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.options import ProxyOptions
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.runtime.serving import listening
from nsgate.proxy.callers import Caller, Callers
from nsgate.proxy.fence import Fence
from nsgate.proxy.forward import Forwarder
from nsgate.proxy.leases import parse_lease, pass_lease
from nsgate.proxy.reads import Reads
from nsgate.proxy.relay import failure, status_of, turn_away
from nsgate.proxy.replicas import Replicas
from nsgate.proxy.requests import impersonates, parse_read
from nsgate.proxy.rights import ACCESS_REVIEWS
from nsgate.proxy.shards import ShardedViewers, ViewerShards
from nsgate.proxy.viewers import Viewer
from nsgate.proxy.writes import Writes

log = logging.getLogger("nsgate")
OPEN = Gauge("nsgate_proxy_open_requests", "Requests in flight, watches included.")

_TARGET = re.compile(r"(?=/)(/scopes/(?P<scope>[^/?]+))?(?P<path>/[^?]*)?(\?(?P<query>.*))?")
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE)
_ACCESS_REVIEWS = ACCESS_REVIEWS.path()
_NAMESPACE = re.compile(r"/api/v1/namespaces/([-a-z0-9]+)")


class Proxy:
    def __init__(
        self,
        process: Process,
        served: ServedNamespaces,
        replicas: Replicas,
        sharded: ShardedViewers,
        forwarder: Forwarder,
        limit: int,
    ) -> None:
        self._sources, self._replicas, self._sharded, self._forwarder = process.sources, replicas, sharded, forwarder
        self._callers, self._open = Callers(process.api), 0
        fence = Fence(process.sources, served, replicas)
        self._reads, self._writes = Reads(process, served, fence, limit), Writes(forwarder, fence, sharded)
        OPEN.set_function(lambda: self._open)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        given = request.headers.getall("Authorization", [])
        if len(given) != 1 or not (bearer := _BEARER.fullmatch(given[0])):
            return failure(401, "send one bearer token; client certificates cannot pass through a proxy")
        if not (target := _TARGET.fullmatch(request.raw_path)):
            return failure(400, "the request's target must be a path")
        path = target["path"] or "/"
        if target["scope"] and target["scope"] not in self._sources.config.by_name:
            # Not 404, which an operator would take to mean that its object is gone.
            return turn_away(path, "there is no such scope")
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._open += 1
        try:
            return await self._route(request, bearer[1], target["scope"], path, target["query"] or "")
        finally:
            self._open -= 1

    async def _route(
        self, request: web.BaseRequest, token: str, named: str | None, path: str, query: str
    ) -> web.StreamResponse:
        try:
            caller = await self._callers.identify(token)
        except ApiError as error:
            log.warning("cannot review a token: %s", error)
            return failure(503, "cannot check the token", retry=request.method == "GET")
        viewed = self._sources.config.viewed_by.get(caller.username, [])
        match [each for each in viewed if named in (None, each.name)]:
            case [scope]:
                viewer = self._replicas.viewer(f"{scope.name} {caller.username} {caller.pod}")
                viewer.requests += 1
                viewer.note_request()
                try:
                    shards = self._sharded.of(scope.name, caller.username)
                    serve = partial(self._for_replica, shards) if shards else self._for_viewer
                    response = await serve(request, scope, viewer, caller, path, query)
                except ApiError as error:
                    response = web.json_response(status := status_of(error), status=status["code"])
                finally:
                    viewer.requests -= 1
                self._replicas.note(viewer, f"{request.method} {path}" if response.status == 403 else "")
                return response
            case _ if named or not caller.username:
                return await self._forwarder.send(request, path, query, None)
            case []:
                return turn_away(path, f"{caller.username} is no scope's viewer; apply the config that names it")
        return turn_away(path, f"{caller.username} views {len(viewed)} scopes; choose one by the path /scopes/NAME")

    async def _for_replica(
        self,
        shards: ViewerShards,
        request: web.BaseRequest,
        scope: Scope,
        viewer: Viewer,
        caller: Caller,
        path: str,
        query: str,
    ) -> web.StreamResponse:
        if not caller.pod:
            return turn_away(
                path,
                f"{caller.username} is sharded in scope {scope.name}, and this token names no Pod; use the Pod's own "
                "projected token, or one from `kubectl create token --bound-object-kind Pod`",
            )
        if (asked := parse_lease(request.method, path)) and shards.elects_in(asked.namespace):
            life, writes = shards.life(caller.replica), request.method != "GET" and "dryRun" not in request.query
            life.elects |= writes
            try:
                response, stored = await pass_lease(
                    request, self._forwarder.acting_as(request), asked, caller, viewer.namespace
                )
            except Forbidden:
                life.elects = True  # and it will never lead
                raise
            if writes and "spec" in stored:
                life.note_lease(stored)
            return response
        watches = request.method == "GET" and request.query.get("watch", "0").lower() not in ("0", "false")
        with shards.life(caller.replica).watching() if watches else nullcontext():
            if not shards.ready.is_set():  # or a restart of the proxy would empty the replica's caches
                try:
                    await within(shards.ready.wait(), 10)
                except TimeoutError:
                    return failure(503, f"cannot store the shards: {shards.failure}", retry=request.method == "GET")
            return await self._for_viewer(request, scope, viewer, caller, path, query)

    async def _for_viewer(
        self, request: web.BaseRequest, scope: Scope, viewer: Viewer, caller: Caller, path: str, query: str
    ) -> web.StreamResponse:
        method, headers, response = request.method, request.headers, None
        if (method, path) == ("POST", _ACCESS_REVIEWS) and not impersonates(headers):
            return await self._review_access(request, scope, viewer)
        if method not in ("GET", "HEAD") or ("Upgrade" in headers and "watch" not in request.query):
            return await self._writes.answer(request, scope, viewer, caller, path, query)
        if read := parse_read(method, path, query, headers):
            response = await self._reads.answer(request, scope, viewer, self._forwarder.acting_as(request), read)
        elif (named := _NAMESPACE.fullmatch(path)) and named[1] in viewer.served and not impersonates(headers):
            response = await self._reads.as_proxy(request, path)
        return await self._forwarder.send(request, path, query, None) if response is None else response

    async def _review_access(self, request: web.BaseRequest, scope: Scope, viewer: Viewer) -> web.Response:
        """The question may be protobuf. The API server's answer repeats it, in JSON."""
        caller, body = self._forwarder.acting_as(request), await request.read()
        kind = request.headers.get("Content-Type", "application/json")
        review = await caller.call("POST", _ACCESS_REVIEWS, body=body, content_type=kind)
        asked = review["spec"].get("resourceAttributes") or {}
        if not review["status"]["allowed"] and await self._reads.allows(scope, viewer, caller, asked):
            review["status"] = {"allowed": True, "reason": f"nsgate proxy: within scope {scope.name}"}
        return web.json_response(review, status=201)


async def main(process: Process, options: ProxyOptions) -> None:
    api, certificate, serving = process.api, ServingCertificate(), asyncio.Event()
    served = ServedNamespaces(LOCAL, api, process.sources, Members(api, process.sources, process.system_ns))
    sharded = ShardedViewers(process, served)
    replicas = Replicas(api, process.system_ns, served, sharded)
    needs = {"the certificate": certificate.ready, "the namespaces": served.members.ready, "the fence": replicas.ready}
    process.health.needs |= {name: event.is_set for name, event in {**needs, "the port": serving}.items()}

    async def listen() -> None:
        for event in needs.values():
            await event.wait()
        async with new_session(tls_context(api.kubeconfig, identified=False)) as anonymous:
            proxy = Proxy(process, served, replicas, sharded, Forwarder(api, anonymous), options.max_merged_watches)
            settings = {"handler_cancellation": True, "auto_decompress": False, "max_line_size": 1 << 16}
            async with listening(proxy.handle, options.address, "--address", certificate.context, **settings):
                serving.set()
                try:
                    await asyncio.Future()
                finally:
                    await replicas.sign_off()  # while the watches are still open

    following = certificate.follow(api, process.system_ns, options.cert_dir)
    await together(following, served.run(), replicas.run(), sharded.run(), listen())
