"""The webhook's HTTP face, on aiohttp's low-level server, which spares each review a router."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import NamedTuple, get_args

import msgspec
from aiohttp import web
from prometheus_client import Counter

from nsgate.core.base.errors import Problem
from nsgate.webhook.decide import Facts, Phase, mutate, refuse_join, validate
from nsgate.webhook.record import Circumstances, Recorder
from nsgate.webhook.review import MAX_BYTES, Request, parse_review, respond

REVIEWS = Counter("nsgate_reviews", "Admission reviews.", ["phase", "outcome"])

MAX_IN_FLIGHT_BYTES = 128 << 20
_LEAST_BYTES = 128 << 10  # what a review counts as, however small: so at most 1,024 at once
_READ_SECONDS = 30  # the longest that any API server waits
_PATH = re.compile(r"/(mutate|validate)(?:/([^/]+)/([^/]+))?")
_OUTCOMES = ("allowed", "patched", "refused", "malformed", "throttled")
_JSON = {"Content-Type": "application/json"}


class Route(NamedTuple):
    """/mutate or /validate, optionally followed by the /<scope>/<side> of the registration's entry that calls."""

    phase: Phase
    scope: str
    side: str


@lru_cache(1024)
def _route(path: str) -> Route | None:
    match = _PATH.fullmatch(path)
    return Route._make(match.groups("")) if match else None


class _TooLarge(Exception):
    pass


class Reviewer:
    """`handle` answers each request, with the facts that `inquire` finds for it."""

    def __init__(self, inquire: Callable[[Route, Request], Awaitable[Facts]], recorder: Recorder | None = None) -> None:
        self._inquire, self._recorder = inquire, recorder
        self._in_flight = 0
        self._counters = {phase: {each: REVIEWS.labels(phase, each) for each in _OUTCOMES} for phase in get_args(Phase)}

    async def handle(self, http: web.BaseRequest) -> web.Response:
        if not (route := _route(http.path)):
            return web.Response(status=404, text="reviews go to /mutate and /validate\n")
        if http.method != "POST":
            return web.Response(status=405, text="reviews are sent with POST\n", headers={"Allow": "POST"})
        counters, size = self._counters[route.phase], http.content_length
        weight = min(max(MAX_BYTES if size is None else size, _LEAST_BYTES), MAX_BYTES)
        if self._in_flight + weight > MAX_IN_FLIGHT_BYTES:
            counters["throttled"].inc()
            return web.Response(status=429, text="too many reviews at once\n", headers={"Retry-After": "1"})
        self._in_flight += weight
        try:
            try:
                if size and size > MAX_BYTES:
                    raise _TooLarge
                # Most bodies are here by now, which spares a timer.
                body = http.content.read_nowait() if http.content.is_eof() else await _read(http)
                review = parse_review(body)
            except _TooLarge:
                counters["malformed"].inc()
                return web.Response(status=413, text=f"a review may have up to {MAX_BYTES >> 20} MiB\n")
            except (Problem, TimeoutError, ConnectionError, web.RequestPayloadError) as error:
                counters["malformed"].inc()
                return web.Response(status=400, text=f"{str(error) or 'the body did not arrive'}\n")
            request = review.request
            facts = await self._inquire(route, request)
        finally:
            self._in_flight -= weight
        lacks_join = route.scope if route.side == "join" and route.phase == "validate" else None
        if lacks_join:
            verdict = refuse_join(request, lacks_join)
        else:
            verdict = mutate(request, facts) if route.phase == "mutate" else validate(request, facts)
        counters[
            "refused" if verdict.refusal else "patched" if verdict.labels or verdict.unselected else "allowed"
        ].inc()
        answer = respond(review, verdict)
        if self._recorder:
            self._recorder.add(body, answer, Circumstances.of(route.phase, request.namespace or "", facts, lacks_join))
        return web.Response(body=msgspec.json.encode(answer), headers=_JSON)


async def _read(http: web.BaseRequest) -> bytes:
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:  # curl does, for a large file
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    async with asyncio.timeout(_READ_SECONDS):
        async for chunk in http.content.iter_any():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BYTES:
                raise _TooLarge
    return b"".join(chunks)
