"""The proxy process, and the way that each request takes."""

import asyncio
import logging
import re

import aiohttp
from aiohttp import web
from prometheus_client import Counter, Gauge

from nsgate.certs.serving import ServingCertificate
from nsgate.core.base.tasks import together
from nsgate.core.kube.api import Api
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.transport import new_session, tls_context
from nsgate.core.model.clusters import LOCAL
from nsgate.core.model.config import Scope
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.options import ProxyOptions
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.runtime.serving import listening
from nsgate.proxy.callers import Callers
from nsgate.proxy.fence import Fence
from nsgate.proxy.reads import Reads
from nsgate.proxy.relay import REQUESTS, end_to_end, failure, relay, status_of
from nsgate.proxy.replicas import Replicas
from nsgate.proxy.requests import fenced_namespace, impersonates, parse_read
from nsgate.proxy.rights import ACCESS_REVIEWS
from nsgate.proxy.tunnel import tunnel
from nsgate.proxy.viewers import Viewer

log = logging.getLogger("nsgate")
OPEN = Gauge("nsgate_proxy_open_requests", "Requests in flight, watches included.")
FENCED = Counter("nsgate_proxy_fenced_writes", "Writes that were refused because their viewer saw a part.")

_TARGET = re.compile(r"(?=/)(/scopes/(?P<scope>[^/?]+))?(?P<path>/[^?]*)?(\?(?P<query>.*))?")
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE)
_NAMESPACE = re.compile(r"/api/v1/namespaces/([-a-z0-9]+)")


class Proxy:
    """Callers' requests go by `anonymous`, whose connections carry no client certificate of ours."""

    def __init__(
        self,
        process: Process,
        served: ServedNamespaces,
        replicas: Replicas,
        anonymous: aiohttp.ClientSession,
        limit: int,
    ) -> None:
        self._api, self._sources, self._replicas, self._anonymous = process.api, process.sources, replicas, anonymous
        self._tls = tls_context(process.api.kubeconfig, identified=False)
        self._callers = Callers(process.api)
        self._fence = Fence(process.sources, served, replicas)
        self._reads = Reads(process, served, self._fence, limit)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        given = request.headers.getall("Authorization", [])
        if len(given) != 1 or not (bearer := _BEARER.fullmatch(given[0])):
            return failure(401, "send one bearer token; client certificates cannot pass through a proxy")
        if not (target := _TARGET.fullmatch(request.raw_path)):
            return failure(400, "the request's target must be a path")
        if target["scope"] and target["scope"] not in self._sources.config.by_name:
            # Not 404, which an operator would take to mean that its object is gone.
            return failure(403, "there is no such scope")
        path, query = target["path"] or "/", target["query"] or ""
        with OPEN.track_inprogress():
            try:
                caller = await self._callers.identify(bearer[1])
            except ApiError as error:
                log.warning("cannot review a token: %s", error)
                return failure(503, "cannot check the token", retry=request.method == "GET")
            viewed = self._sources.config.viewed_by.get(caller.username, [])
            match [each for each in viewed if target["scope"] in (None, each.name)]:
                case [scope]:
                    viewer = self._replicas.viewer(f"{scope.name} {caller.username} {caller.pod}")
                    response = await self._serve(request, scope, viewer, path, query)
                    self._replicas.note(viewer, f"{request.method} {path}" if response.status == 403 else "")
                    return response
                case _ if target["scope"] or not caller.username:
                    return await self._pass_on(request, path, query)
                case []:
                    return failure(403, f"{caller.username} is no scope's viewer; apply the config that names it")
            return failure(403, f"{caller.username} views {len(viewed)} scopes; choose one by the path /scopes/NAME")

    async def _serve(
        self, request: web.Request, scope: Scope, viewer: Viewer, path: str, query: str
    ) -> web.StreamResponse:
        viewer.requests += 1
        try:
            response = await self._for_viewer(request, scope, viewer, path, query)
            return await self._pass_on(request, path, query) if response is None else response
        except ApiError as error:
            return web.json_response(status := status_of(error), status=status["code"])
        finally:
            viewer.requests -= 1

    async def _pass_on(self, request: web.Request, path: str, query: str) -> web.StreamResponse:
        REQUESTS.labels("caller").inc()
        upstream = f"{path}?{query}" if query else path
        if "Upgrade" in request.headers:
            return await tunnel(request, self._api, self._tls, upstream)
        body = request.content if request.body_exists else None
        return await relay(request, self._api, self._anonymous, upstream, end_to_end(request.headers), body)

    async def _for_viewer(
        self, request: web.Request, scope: Scope, viewer: Viewer, path: str, query: str
    ) -> web.StreamResponse | None:
        """None for a request that goes as its caller."""
        if read := parse_read(request.method, path, query, request.headers):
            return await self._reads.answer(request, scope, viewer, self._as_caller(request), read)
        if not impersonates(request.headers):
            if (request.method, path) == ("POST", ACCESS_REVIEWS.path()):
                return await self._review_access(request, scope, viewer)
            if request.method == "GET" and (named := _NAMESPACE.fullmatch(path)) and named[1] in viewer.served:
                return await self._reads.as_proxy(request, path)
        acts = request.method not in ("GET", "HEAD") or ("Upgrade" in request.headers and "watch" not in request.query)
        namespace = fenced_namespace(path) if acts else None
        if namespace and (objection := await self._fence.objection(scope, viewer, namespace)):
            FENCED.inc()
            # With no Retry-After: repeated as it is, the write would still rest on the partial picture.
            return failure(409, f"writes in namespace {namespace} are fenced: {objection}")
        return None

    async def _review_access(self, request: web.Request, scope: Scope, viewer: Viewer) -> web.Response:
        """The question may be protobuf. The API server's answer repeats it, in JSON."""
        caller, body = self._as_caller(request), await request.read()
        kind = request.headers.get("Content-Type", "application/json")
        review = await caller.call("POST", ACCESS_REVIEWS.path(), body=body, content_type=kind)
        asked = review["spec"].get("resourceAttributes") or {}
        if not review["status"]["allowed"] and await self._reads.allows(scope, viewer, caller, asked):
            review["status"] = {"allowed": True, "reason": f"nsgate proxy: within scope {scope.name}"}
        return web.json_response(review, status=201)

    def _as_caller(self, request: web.Request) -> Api:
        agent = request.headers.get("User-Agent", "").encode("ascii", "replace").decode()
        return self._api.acting_as(request.headers["Authorization"], agent, self._anonymous)


async def main(process: Process, options: ProxyOptions) -> None:
    api, certificate, serving = process.api, ServingCertificate(), asyncio.Event()
    served = ServedNamespaces(LOCAL, api, process.sources, Members(api, process.sources, process.system_ns))
    replicas = Replicas(api, process.system_ns, served)
    needs = {"the certificate": certificate.ready, "the namespaces": served.members.ready, "the fence": replicas.ready}
    process.health.needs |= {name: event.is_set for name, event in {**needs, "the port": serving}.items()}

    async def listen() -> None:
        for event in needs.values():
            await event.wait()
        async with new_session(tls_context(api.kubeconfig, identified=False)) as anonymous:
            app, proxy = web.Application(), Proxy(process, served, replicas, anonymous, options.max_merged_watches)
            app.router.add_route("*", "/{anything:.*}", proxy.handle)
            settings = {"handler_cancellation": True, "auto_decompress": False, "max_line_size": 1 << 16}
            async with listening(app, options.address, "--address", certificate.context, **settings):
                serving.set()
                try:
                    await asyncio.Future()
                finally:
                    await replicas.sign_off()  # while the watches are still open

    await together(certificate.follow(api, process.system_ns, options.cert_dir), served.run(), replicas.run(), listen())
