"""The webhook's HTTP face."""

from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web
from prometheus_client import Counter

from nsgate.core.errors import Problem
from nsgate.webhook.decide import Facts, Phase, mutate, refuse_join, validate
from nsgate.webhook.record import Circumstances, Recorder
from nsgate.webhook.review import MAX_BYTES, Request, parse_review, respond

REVIEWS = Counter("nsgate_reviews", "Admission reviews.", ["phase", "outcome"])

# Is given the phase, the request, and the "scope" and "side" of the route.
Inquire = Callable[[Phase, Request, Mapping[str, str]], Awaitable[Facts]]


def make_app(inquire: Inquire, recorder: Recorder | None = None) -> web.Application:
    """Serves /mutate and /validate, each optionally followed by the /<scope>/<side> of the entry that calls."""

    def handler(phase: Phase) -> Callable[[web.Request], Awaitable[web.Response]]:
        counters = {each: REVIEWS.labels(phase, each) for each in ("allowed", "patched", "refused", "malformed")}

        async def handle(http: web.Request) -> web.Response:
            try:
                body = await http.read()
                review = parse_review(body)
            except (Problem, ConnectionError, web.RequestPayloadError) as error:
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
