"""Answering the cluster-wide lists and watches of an operator's ServiceAccount (a viewer).

The router hands each such read to `Reads.answer`. With the help of `rights`, the read is answered in one of these ways:

    by tag          one request to the API server under the proxy's token, selecting the scope's label (its tag)
    merged          one request in each served namespace. A sharded viewer's tagged kinds are merged too
    as the caller   the proxy does not answer, and the router passes the request on unchanged

This module also limits how many merged watches a client, that is one operator Pod, may have. And it ends a watch whose
token no longer works, or that a change of the config or `nsgate release` has *revoked*.
"""

import asyncio
import logging
from contextlib import closing, suppress
from urllib.parse import quote, urlencode

from aiohttp import web

from nsgate.core.base.tasks import alongside
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.client.transport import offering_http2, tls_context
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import ApiError, NoAnswer, NotFound, Unauthorized
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.model.scope import Scope
from nsgate.core.model.tags import Tag
from nsgate.proxy.clients import Client
from nsgate.proxy.forward.request import REQUESTS, Forwarder
from nsgate.proxy.parts import Parts
from nsgate.proxy.replies import ListAgain, being_replaced, own_error, try_another_proxy
from nsgate.proxy.requests import Read
from nsgate.proxy.view.joining import stage_of
from nsgate.proxy.view.merged_list import merged_list
from nsgate.proxy.view.merged_watch import MergedWatch
from nsgate.proxy.view.rights import Rights, Way, is_read_as_proxy
from nsgate.proxy.view.stream import Stream
from nsgate.proxy.view.tagged_watch import TaggedWatch
from nsgate.proxy.view.upstream import Upstream, may_be_one_namespace_only
from nsgate.proxy.view.view import STILL_TAGGING, View
from nsgate.proxy.visit import Visit

log = logging.getLogger("nsgate")
_TOKEN_SECONDS = 5  # between reviews of an open watch's token
_ENDING_SECONDS = 2  # how long a proxy that stops waits for its merged watches to end
_ENDING_POLL_SECONDS = 0.02
_INVALID = (400, 422)  # after these, the same watch will never be accepted


class Reads:
    """Takes each cluster-wide list or watch, and hands it to the tagged or the merged view."""

    def __init__(self, parts: Parts, forwarder: Forwarder, max_merged_watches: int) -> None:
        self._parts = parts
        self._api = parts.api
        self._scopes = parts.scopes
        self._forwarder = forwarder
        self._max_watches = max_merged_watches
        self._rights = Rights(parts.api)
        # The TLS settings for merged watches, by whether the read goes under the proxy's own identity.
        self._tls = {own: offering_http2(tls_context(parts.api.kubeconfig, identified=own)) for own in (True, False)}
        self._merged: dict[Client, list[Stream]] = {}  # each client's open merged watches, oldest first

    async def answer(self, visit: Visit, read: Read) -> web.StreamResponse | None:
        """Returns the reply, or None if the read is to go to the API server as its caller sent it."""
        try:
            return await self._answer(visit, read)
        except ApiError as error:
            self._note_error(visit.client, read, error)
            raise

    async def end_merged_watches(self) -> None:
        """Ends all merged watches in good order as the proxy stops, so that each client can resume elsewhere."""
        for streams in self._merged.values():
            for stream in streams:
                stream.failed = True  # The fence then waits longer, as the client may be slow to find another proxy.
                stream.end()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDING_SECONDS):
                while self._merged:
                    await asyncio.sleep(_ENDING_POLL_SECONDS)

    async def allows(self, visit: Visit, asked: Json) -> bool:
        """Whether the proxy itself would answer the read in `asked`, a SelfSubjectAccessReview's resourceAttributes."""
        resource = resources.join(asked.get("resource", ""), asked.get("group", ""))
        verb = asked.get("verb")
        if asked.get("subresource"):
            return False
        if resource == NAMESPACES.resource:
            if verb == "get":
                return asked.get("name") in visit.client.served
            return verb in ("list", "watch")
        if verb not in ("list", "watch") or asked.get("namespace") or not SUBDOMAIN.fullmatch(resource):
            return False
        try:
            await self._scopes.discovery.find(resource)
        except NotServed:
            return False
        return await self._way(visit, verb, resource) != "as the caller"

    async def _answer(self, visit: Visit, read: Read) -> web.StreamResponse | None:
        scope = visit.scope
        client = visit.client
        if waiting := self._scopes.awaiting_tag(scope, read.resource):
            raise own_error(503, f"{read.resource} in namespace {min(waiting)} are still being given the scope's tag")
        is_by_tag = read.resource in scope.tagged and client.id.username not in scope.sharded
        if is_by_tag and read.verb == "list":
            return await self._list_by_tag(visit, read)
        kind = await self._find_kind(scope, read)
        if not kind:
            return None
        way = await self._way(visit, read.verb, read.resource)
        if way == "as the caller":
            return None
        read.check_options()
        if error := self._revocation(visit, read):  # the config may have changed since the request came
            raise error
        if is_by_tag:
            stream = Stream(visit.request)
            watch = TaggedWatch(self._view(visit, read, kind, way), stream)
            return await self._watch(visit, read, stream, watch)
        if not self._scopes.members.is_decided(scope):
            raise own_error(503, f"the live list of scope {scope.name} cannot be read")
        other_watches = len(self._merged.get(client, ())) if read.verb == "watch" else 0  # a list counts by itself
        if error := self._over_limit(client, other_watches + 1):
            raise error
        client.own_writes.track(read.resource)
        if read.verb == "list":
            return await merged_list(visit.request, self._view(visit, read, kind, way))
        return await self._watch_merged(visit, read, kind, way)

    async def _find_kind(self, scope: Scope, read: Read) -> Kind | None:
        """Returns the kind that a read is for, or None if the kind is cluster-scoped or is not served.

        Namespaces are the one cluster-scoped kind that is returned. A kind that the scope lists raises a 404 in place
        of None.
        """
        if read.path == NAMESPACES.path():
            return NAMESPACES
        try:
            return await self._scopes.discovery.find(f"{read.resource}@{read.api_version}")
        except NotServed as error:
            if read.resource in (*scope.tagged, *scope.namespaced):
                raise own_error(404, str(error)) from None
            return None

    async def _way(self, visit: Visit, verb: str, resource: str) -> Way:
        caller = self._forwarder.acting_as(visit.request)
        return await self._rights.way(visit.scope, visit.client, caller, verb, resource)

    def _view(self, visit: Visit, read: Read, kind: Kind, way: Way, multiplexer: Multiplexer | None = None) -> View:
        """Builds the `View` for a read that the proxy answers, and counts the read in the metric of requests."""
        identity = "proxy" if is_read_as_proxy(way, kind) else "caller"
        REQUESTS.labels(identity).inc()
        query = read.narrowed(visit.scope.tag) if way == "tagged" else read.query
        upstream = Upstream(self._reader(visit, kind, way), kind, read.form, query, multiplexer)
        return View(read, visit.client, self._scopes, way, upstream, self._api)

    def _reader(self, visit: Visit, kind: Kind, way: Way) -> Api:
        """Returns the API client for a read, which has either the proxy's token or the caller's."""
        return self._api if is_read_as_proxy(way, kind) else self._forwarder.acting_as(visit.request)

    async def _list_by_tag(self, visit: Visit, read: Read) -> web.StreamResponse:
        """Passes a list on under the proxy's token, narrowed to the tag, and tells the fence what the list held."""
        scope = visit.scope
        client = visit.client
        # The list is complete in the namespaces whose objects all have the tag before the list is sent.
        backfilled = self._scopes.backfilled(scope.name)
        synced = {namespace for namespace in client.served if backfilled.get(namespace)}
        causes = dict.fromkeys(client.served - synced, STILL_TAGGING)
        query = urlencode(read.narrowed(scope.tag), quote_via=quote)
        response = await self._forwarder.get_as_proxy(visit.request, f"{read.path}?{query}")
        if response.status != 200:
            self._note_error(client, read, own_error(response.status, f"the API server answers {response.status}"))
        elif not read.query.get("continue"):
            client.troubles.read_worked(read.resource, "")
            client.fence.listed(read.key, stage_of(scope, read.resource), synced, causes)
        return response

    async def _watch_merged(self, visit: Visit, read: Read, kind: Kind, way: Way) -> web.StreamResponse:
        """Serves a merged watch over connections of its own, and counts it against the client's limit meanwhile."""
        if self._parts.is_stopping:
            return try_another_proxy()
        client = visit.client
        stream = Stream(visit.request)
        streams = self._merged.setdefault(client, [])

        def enforce_limit(_: str) -> None:
            """Ends this watch if new namespaces have put it past the limit. The client's older watches count first."""
            if error := self._over_limit(client, streams.index(stream) + 1):
                stream.break_off(error)

        multiplexer = Multiplexer(self._reader(visit, kind, way), self._tls[is_read_as_proxy(way, kind)])
        streams.append(stream)
        try:
            with closing(multiplexer), client.moved.connected(enforce_limit):
                watch = MergedWatch(self._view(visit, read, kind, way, multiplexer), self._parts.fence, stream)
                return await self._watch(visit, read, stream, watch)
        finally:
            streams.remove(stream)
            if not streams:
                del self._merged[client]

    async def _watch(
        self, visit: Visit, read: Read, stream: Stream, watch: MergedWatch | TaggedWatch
    ) -> web.StreamResponse:
        """Serves a watch until it ends or is revoked, and then records the error that ended it, if there was one."""

        def end_if_revoked() -> None:
            if error := self._revocation(visit, read):
                log.info("closing %s's watch of %s: %s", visit.caller.username, read.resource, error)
                stream.break_off(error)

        with self._scopes.changed.connected(end_if_revoked):
            await watch.prepare()
            await alongside(stream.serve(watch.run()), self._check_token(visit, stream))
        if stream.error and stream.error.status in _INVALID:
            visit.client.fence.abandoned(read.key)
        elif stream.error:
            self._note_error(visit.client, read, stream.error)
        return stream.response

    async def _check_token(self, visit: Visit, stream: Stream) -> None:
        """Keeps reviewing an open watch's token, and ends the watch once the token no longer works.

        An open watch shows the fence that its client is in touch, but only while its token could open another watch.
        """
        while True:
            await asyncio.sleep(_TOKEN_SECONDS)
            with suppress(ApiError):
                if await self._parts.callers.identify(visit.token) != visit.caller:
                    visit.client.fence.token_refused()
                    stream.failed = True
                    stream.end()
                    return
                visit.client.fence.heard()

    def _revocation(self, visit: Visit, read: Read) -> ApiError | None:
        """Returns the error that must end a read, if the config or the status has changed under the read."""
        client_id = visit.client.id
        if namespace := self._scopes.released_namespace(client_id):
            return being_replaced(namespace)
        if not self._scopes.is_viewer(client_id):
            return own_error(403, f"{client_id.username} is no longer a viewer of scope {client_id.scope}")
        before = visit.scope
        now = self._scopes.by_name[client_id.scope]
        was_sharded = client_id.username in before.sharded
        is_sharded = client_id.username in now.sharded
        if _tag_of(before, read) != _tag_of(now, read) or was_sharded != is_sharded:
            return ListAgain("the scope has changed")
        return None

    def _note_error(self, client: Client, read: Read, error: ApiError) -> None:
        """Tells the fence of a failed read, and keeps a 403, 429, 5xx or missing answer for `nsgate status`."""
        if isinstance(error, NotFound):
            self._scopes.discovery.forget(f"{read.resource}@{read.api_version}")
            client.fence.abandoned(read.key)
        if isinstance(error, Unauthorized):
            client.fence.token_refused()
        client.fence.turned_away(read.key)
        if may_be_one_namespace_only(error) or isinstance(error, NoAnswer):
            cause = str(error.body.get("message") or error).removeprefix("nsgate proxy: ")
            client.troubles.read_failed(read.resource, "", cause)

    def _over_limit(self, client: Client, kinds: int) -> ApiError | None:
        """Returns an error if merged watches of so many kinds would take more watches than one client may have."""
        if kinds * len(client.served) <= self._max_watches:
            return None
        message = (
            f"{kinds} merged watches of {len(client.served)} namespaces each are past the limit of "
            f"{self._max_watches} for one viewer; tag some kinds instead (watch: tagged), which takes one watch each, "
            "or with shards add replicas"
        )
        return own_error(403, message)


def _tag_of(scope: Scope, read: Read) -> Tag | None:
    """Returns the tag by which the read selects, or None if the read's kind is not tagged."""
    return scope.tag if read.resource in scope.tagged else None
