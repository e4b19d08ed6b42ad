"""The webhook's HTTP face."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web
from prometheus_client import Counter

from nsgate.core.errors import Problem
from nsgate.webhook.decide import Facts, Phase, mutate, refuse_join, validate
from nsgate.webhook.record import Circumstances, Recorder
from nsgate.webhook.review import MAX_BYTES, Request, parse_review, respond

REVIEWS = Counter("nsgate_reviews", "Admission reviews.", ["phase", "outcome"])

MAX_IN_FLIGHT_BYTES = 128 << 20
_LEAST_BYTES = 128 << 10  # what a review counts as, however small: so at most 1,024 at once
_READ_SECONDS = 30  # the longest that any API server waits

# Is given the phase, the request, and the "scope" and "side" of the route.
Inquire = Callable[[Phase, Request, Mapping[str, str]], Awaitable[Facts]]


def make_app(inquire: Inquire, recorder: Recorder | None = None) -> web.Application:
    """Serves /mutate and /validate, each optionally followed by the /<scope>/<side> of the entry that calls."""

    in_flight = 0

    def handler(phase: Phase) -> Callable[[web.Request], Awaitable[web.Response]]:
        counters = {
            each: REVIEWS.labels(phase, each) for each in ("allowed", "patched", "refused", "malformed", "throttled")
        }

        async def handle(http: web.Request) -> web.Response:
            nonlocal in_flight
            size = http.content_length
            if size and size > MAX_BYTES:
                counters["malformed"].inc()
                return web.Response(status=413, text=f"a review may have up to {MAX_BYTES >> 20} MiB\n")
            size = max(MAX_BYTES if size is None else size, _LEAST_BYTES)
            if in_flight + size > MAX_IN_FLIGHT_BYTES:
                counters["throttled"].inc()
                return web.Response(status=429, text="too many reviews at once\n", headers={"Retry-After": "1"})
            in_flight += size
            try:
                return await review_one(http)
            finally:
                in_flight -= size

        async def review_one(http: web.Request) -> web.Response:
            try:
                body = await _read(http)
                review = parse_review(body)
            except (Problem, TimeoutError, ConnectionError, web.RequestPayloadError) as error:
                counters["malformed"].inc()
                return web.Response(status=400, text=f"{error}\n")
            request, route = review.request, http.match_info
            facts = await inquire(phase, request, route)
            lacks_join = route["scope"] if phase == "validate" and route.get("side") == "join" else None
            if lacks_join:
                verdict = refuse_join(request, lacks_join)
            else:
                verdict = mutate(request, facts) if phase == "mutate" else validate(request, facts)
            counters["refused" if verdict.refusal else "patched" if verdict.labels else "allowed"].inc()
            answer = respond(review, verdict)
            if recorder:
                recorder.add(body, answer, Circumstances.of(phase, request.namespace or "", facts, lacks_join))
            return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

        return handle

    app = web.Application(client_max_size=MAX_BYTES)
    phases: tuple[Phase, ...] = ("mutate", "validate")
    for phase in phases:
        app.router.add_post(f"/{phase}", handler(phase))
        app.router.add_post(f"/{phase}/{{scope}}/{{side}}", handler(phase))
    return app


async def _read(http: web.Request) -> bytes:
    if http.content.is_eof():  # as most are by now, which spares a timer
        return await http.read()
    async with asyncio.timeout(_READ_SECONDS):
        return await http.read()
