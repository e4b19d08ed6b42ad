"""Answering a viewer's cluster-wide reads: by tag, merged, or not at all."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlencode

from aiohttp import web

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.api import Api
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import ApiError, NotFound, refusal
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.multiplex import Multiplexer
from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.kube.transport import offering_http2, tls_context
from nsgate.core.model.config import Scope
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.proxy.fence import Fence
from nsgate.proxy.merged_list import View, merged_list
from nsgate.proxy.merged_watch import MergedWatch, expired
from nsgate.proxy.relay import REQUESTS, failure, relay
from nsgate.proxy.requests import Read
from nsgate.proxy.rights import Rights
from nsgate.proxy.stream import Stream
from nsgate.proxy.tagged_watch import TaggedWatch
from nsgate.proxy.upstream import Upstream
from nsgate.proxy.viewers import Viewer

log = logging.getLogger("nsgate")
_HEADERS = ("Accept", "Accept-Encoding", "User-Agent")


class Reads:
    def __init__(self, process: Process, served: ServedNamespaces, fence: Fence, max_watches: int) -> None:
        self._api, self._sources, self._served, self._fence = process.api, process.sources, served, fence
        self._rights, self._max_watches = Rights(process.api), max_watches
        self._tls = {own: offering_http2(tls_context(process.api.kubeconfig, identified=own)) for own in (True, False)}
        self._open: dict[Callable[[], object], tuple[Scope, Viewer, str]] = {}
        self._merged: dict[Viewer, list[MergedWatch]] = {}
        process.sources.changed.connect(self._revoke)

    async def answer(
        self, request: web.BaseRequest, scope: Scope, viewer: Viewer, caller: Api, read: Read
    ) -> web.StreamResponse | None:
        """None for a read that is to go as its caller."""
        sharded = viewer.username in scope.sharded
        if read.resource in scope.tagged and read.verb == "list" and not sharded:
            viewer.listed(
                read.key, (each for each in viewer.served if not self._fence.backfilled(scope.name).get(each))
            )
            with self._revocable(scope, viewer, read.resource, None):
                return await self.as_proxy(
                    request, f"{read.path}?{urlencode(read.narrowed(scope.tag), quote_via=quote)}"
                )
        name = f"{read.resource}@{read.api_version}"
        try:
            kind = NAMESPACES if read.path == NAMESPACES.path() else await self._served.discovery.find(name)
        except NotServed as error:
            return failure(404, str(error)) if read.resource in (*scope.tagged, *scope.namespaced) else None
        try:
            way = await self._rights.way(scope, viewer, caller, read.verb, read.resource)
            if way == "as the caller":
                return None
            if way != "tagged" or sharded:
                return await self._merge(request, scope, viewer, caller, read, kind, due=way != "where allowed")
            REQUESTS.labels("proxy").inc()
            with self._revocable(scope, viewer, read.resource, None):
                return await TaggedWatch(self._api, kind, scope.tag, read, viewer, self._fence).serve(request)
        except ApiError as error:
            viewer.expect(read.key)
            if isinstance(error, NotFound):
                self._served.discovery.forget(name)
            raise

    async def as_proxy(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        REQUESTS.labels("proxy").inc()
        headers = {name: request.headers[name] for name in _HEADERS if name in request.headers}
        return await relay(request, self._api, self._api.session, target, headers | await self._api.authorization())

    async def allows(self, scope: Scope, viewer: Viewer, caller: Api, asked: Json) -> bool:
        """Whether the proxy answers what a SelfSubjectAccessReview asks about."""
        resource, verb = resources.join(asked.get("resource", ""), asked.get("group", "")), asked.get("verb")
        if asked.get("subresource"):
            return False
        if resource == NAMESPACES.resource:
            return verb in ("list", "watch") or (verb == "get" and asked.get("name") in viewer.served)
        if verb not in ("list", "watch") or asked.get("namespace") or not SUBDOMAIN.fullmatch(resource):
            return False
        try:
            await self._served.discovery.find(resource)
        except NotServed:
            return False
        return await self._rights.way(scope, viewer, caller, verb, resource) != "as the caller"

    async def _merge(
        self, request: web.BaseRequest, scope: Scope, viewer: Viewer, caller: Api, read: Read, kind: Kind, *, due: bool
    ) -> web.StreamResponse:
        if not self._served.members.is_decided(scope):
            raise refusal(503, {"message": f"nsgate proxy: the live list of scope {scope.name} cannot be read"})
        kinds = len(self._merged.get(viewer, ()))
        if error := self._over_limit(viewer, kinds + 1 if read.verb == "watch" else 1):
            raise error
        tagged = read.resource in scope.tagged
        own, query = tagged or kind == NAMESPACES, read.narrowed(scope.tag) if tagged else read.query
        REQUESTS.labels("proxy" if own else "caller").inc()
        api = self._api if own else caller
        multiplexer = None if read.verb == "list" else Multiplexer(api, self._tls[own])
        view = View(read, viewer, Upstream(api, kind, read.form, query, multiplexer), self._api, due, tagged)
        if not multiplexer:
            return await merged_list(request, view)
        stream = Stream(request)
        watch = MergedWatch(view, self._fence, stream, multiplexer)
        (watches := self._merged.setdefault(viewer, [])).append(watch)

        def enforce_limit(*_: str) -> None:
            """Ends a viewer's newest watches, when its namespaces have grown under them."""
            if error := self._over_limit(viewer, watches.index(watch) + 1):
                watch.end(error)

        try:
            with (
                self._revocable(scope, viewer, read.resource, lambda: watch.end(expired("the scope has changed"))),
                viewer.moved.connected(enforce_limit),
                self._fence.moved.connected(enforce_limit),
            ):
                await stream.serve(watch.run())
        finally:
            multiplexer.close()
            watches.remove(watch)
            if not watches:
                del self._merged[viewer]
        return stream.response

    def _over_limit(self, viewer: Viewer, kinds: int) -> ApiError | None:
        if kinds * len(viewer.served) <= self._max_watches:
            return None
        message = (
            f"nsgate proxy: {kinds} merged watches of {len(viewer.served)} namespaces each are past the limit of "
            f"{self._max_watches} for one viewer; tag some kinds instead (watch: tagged), which takes one watch each, "
            "or with shards add replicas"
        )
        return refusal(403, {"message": message})

    @contextmanager
    def _revocable(
        self, scope: Scope, viewer: Viewer, resource: str, end: Callable[[], object] | None
    ) -> Iterator[None]:
        """Without `end`, the request is cut off."""
        task = asyncio.current_task()
        assert task
        self._open[end := end or task.cancel] = scope, viewer, resource
        try:
            self._revoke([end])  # the config may have changed since the request came
            yield
        finally:
            del self._open[end]

    def _revoke(self, among: Iterable[Callable[[], object]] | None = None) -> None:
        for end in among or self._open:
            before, viewer, resource = self._open[end]
            scope = self._sources.config.by_name.get(before.name)
            ways = [(resource in it.tagged and it.tag, viewer.username in it.sharded) for it in (before, scope) if it]
            if not scope or viewer.username not in scope.viewer_names or ways[0] != ways[1]:
                log.info("closing %s's view of %s in scope %s", viewer.username, resource, before.name)
                end()
