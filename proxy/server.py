"""The proxy process."""

import asyncio
import logging
import re
from pathlib import Path

import aiohttp
from aiohttp import web
from prometheus_client import Counter, Gauge

from nsgate.certs.serving import ServingCertificate
from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import together
from nsgate.core.kube.transport import new_session, tls_context
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.serving import listening
from nsgate.proxy.callers import Callers
from nsgate.proxy.relay import end_to_end, failure, relay
from nsgate.proxy.rewrite import ScopedRead, narrow

log = logging.getLogger("nsgate")
REQUESTS = Counter("nsgate_proxy_requests", "Requests sent upstream, by whose identity.", ["identity"])
OPEN = Gauge("nsgate_proxy_open_requests", "Requests in flight, watches included.")

_TARGET = re.compile(r"/scopes/(?P<scope>[^/?]+)(?P<path>/[^?]*)?(\?(?P<query>.*))?")
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE)
_LENT_HEADERS = ("Accept", "Accept-Encoding", "User-Agent")


class Proxy:
    def __init__(self, process: Process, anonymous: aiohttp.ClientSession) -> None:
        self._api, self._sources, self._anonymous = process.api, process.sources, anonymous
        self._callers = Callers(process.api)
        self._lent: dict[asyncio.Task[object], tuple[ScopedRead, str]] = {}
        process.sources.changed.connect(self._revoke)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if not (target := _TARGET.fullmatch(request.raw_path)):
            return failure(404, "the API is under /scopes/NAME; see `nsgate kubeconfig`")
        given = request.headers.getall("Authorization", [])
        if len(given) != 1 or not (bearer := _BEARER.fullmatch(given[0])):
            return failure(401, "send one bearer token; client certificates cannot pass through a proxy")
        if not (scope := self._sources.config.by_name.get(target["scope"])):
            # Not 404, which an operator would take to mean that its object is gone.
            return failure(403, "there is no such scope")
        if "Upgrade" in request.headers:
            return failure(400, "exec, attach, port-forward and WebSockets are not carried; go to the API server")
        path, query = target["path"] or "/", target["query"] or ""
        with OPEN.track_inprogress():
            if scoped := narrow(scope, request.method, path, query, request.headers):
                try:
                    username = await self._callers.identify(bearer[1])
                except Problem as error:
                    log.warning("cannot review a token: %s", error)
                    return failure(503, "cannot check the token")
                if scoped.is_due_to(username, self._sources.config):
                    return await self._read_scoped(request, path, scoped, username)
            REQUESTS.labels("caller").inc()
            body = request.content if request.body_exists else None
            upstream = f"{path}?{query}" if query else path
            return await relay(request, self._api, self._anonymous, upstream, end_to_end(request.headers), body)

    async def _read_scoped(
        self, request: web.Request, path: str, scoped: ScopedRead, username: str
    ) -> web.StreamResponse:
        REQUESTS.labels("proxy").inc()
        log.debug("%s reads %s in scope %s", username, scoped.resource, scoped.scope)
        task = asyncio.current_task()
        assert task
        self._lent[task] = scoped, username
        try:
            headers = {name: request.headers[name] for name in _LENT_HEADERS if name in request.headers}
            headers |= await self._api.authorization()
            return await relay(request, self._api, self._api.session, f"{path}?{scoped.query}", headers)
        finally:
            del self._lent[task]

    def _revoke(self) -> None:
        for task, (scoped, username) in self._lent.items():
            if not scoped.is_due_to(username, self._sources.config):
                log.info("closing %s's view of %s in scope %s", username, scoped.resource, scoped.scope)
                task.cancel()


async def main(process: Process, address: str, cert_dir: Path | None) -> None:
    certificate, serving = ServingCertificate(), asyncio.Event()
    process.health.needs["the certificate"] = certificate.ready.is_set
    process.health.needs["the port"] = serving.is_set

    async def listen() -> None:
        await process.sources.ready.wait()
        await certificate.ready.wait()
        # Callers' requests take connections of their own, on which no client certificate of ours can ride.
        async with new_session(tls_context(process.api.kubeconfig, identified=False)) as anonymous:
            app = web.Application()
            app.router.add_route("*", "/{anything:.*}", Proxy(process, anonymous).handle)
            options = {"handler_cancellation": True, "auto_decompress": False, "max_line_size": 1 << 16}
            async with listening(app, address, "--address", certificate.context, **options):
                serving.set()
                await asyncio.Future()

    await together(certificate.follow(process.api, process.system_ns, cert_dir), listen())
