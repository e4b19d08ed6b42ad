"""The webhook's HTTP handler: it reads one AdmissionReview, has it decided, and sends the response.

The handler runs on aiohttp's low-level server, which spares each review a router. This code is on the path of a write
to the cluster, so it does as little as it can.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import NamedTuple

import msgspec
from aiohttp import web
from prometheus_client import Counter

from nsgate.core.base.errors import Problem
from nsgate.webhook.decide import Facts, Phase, mutate, refuse_join, validate
from nsgate.webhook.record import Circumstances, Recorder
from nsgate.webhook.response import respond
from nsgate.webhook.review import MAX_BYTES, Request, parse_review

REVIEWS = Counter("nsgate_reviews", "Admission reviews that the webhook has received.", ["phase", "outcome"])

MAX_IN_FLIGHT_BYTES = 128 << 20
_MIN_RESERVED_BYTES = 128 << 10  # even a small review reserves this much, so at most 1,024 are in flight
_READ_SECONDS = 30  # the longest that any API server waits for a webhook
_PATH = re.compile(r"/(mutate|validate)(?:/([^/]+)/([^/]+))?")
_OUTCOMES = ("allowed", "patched", "refused", "malformed", "throttled")
_JSON_HEADERS = {"Content-Type": "application/json"}


class Endpoint(NamedTuple):
    """The path that the API server called: /mutate or /validate, optionally followed by /SCOPE/SIDE.

    The path tells which entry of the registration matched. `side` is "inside" for an entry that matches a scope's
    namespaces, "outside" for an entry that matches other namespaces, "draining" for the entry that matches what an
    operator creates, and "join" for the entry that checks who may opt in to or out of a restricted scope (its guard).
    """

    phase: Phase
    scope: str
    side: str


FindFacts = Callable[[Endpoint, Request], Awaitable[Facts]]


class _TooLarge(Exception):
    """The request's body has more than MAX_BYTES."""


class Reviewer:
    """Answers admission reviews, and limits the memory that their bodies take."""

    def __init__(self, find_facts: FindFacts, recorder: Recorder | None = None) -> None:
        self._find_facts = find_facts
        self._recorder = recorder
        self._in_flight_bytes = 0
        self._counters = {"mutate": _counters_for("mutate"), "validate": _counters_for("validate")}

    async def handle(self, http: web.BaseRequest) -> web.Response:
        endpoint = _parse_path(http.path)
        if not endpoint:
            return web.Response(status=404, text="reviews go to /mutate and /validate\n")
        if http.method != "POST":
            return web.Response(status=405, text="reviews are sent with POST\n", headers={"Allow": "POST"})
        counters = self._counters[endpoint.phase]

        size = http.content_length
        reserved = MAX_BYTES if size is None or size > MAX_BYTES else max(size, _MIN_RESERVED_BYTES)
        if self._in_flight_bytes + reserved > MAX_IN_FLIGHT_BYTES:
            counters["throttled"].inc()
            return web.Response(status=429, text="too many reviews at once\n", headers={"Retry-After": "1"})

        self._in_flight_bytes += reserved
        try:
            try:
                if size and size > MAX_BYTES:
                    raise _TooLarge
                # Most bodies have arrived by now, and reading those needs no timer.
                body = http.content.read_nowait() if http.content.is_eof() else await _wait_for_body(http)
                review = parse_review(body)
            except _TooLarge:
                counters["malformed"].inc()
                return web.Response(status=413, text=f"a review may have up to {MAX_BYTES >> 20} MiB\n")
            except (Problem, TimeoutError, ConnectionError, web.RequestPayloadError) as error:
                counters["malformed"].inc()
                reason = str(error) or "the body did not arrive"
                return web.Response(status=400, text=f"{reason}\n")
            request = review.request
            facts = await self._find_facts(endpoint, request)
        finally:
            self._in_flight_bytes -= reserved

        lacks_join = None
        if endpoint.phase == "mutate":
            verdict = mutate(request, facts)
        elif endpoint.side == "join":
            # The API server calls a guard only after its authorizer has found that the user lacks the verb `join`.
            lacks_join = endpoint.scope
            verdict = refuse_join(request, lacks_join)
        else:
            verdict = validate(request, facts)

        if verdict.refusal:
            counters["refused"].inc()
        elif verdict.labels or verdict.unselected:
            counters["patched"].inc()
        else:
            counters["allowed"].inc()

        answer = respond(review, verdict)
        if self._recorder:
            circumstances = Circumstances.of(endpoint.phase, request.namespace or "", facts, lacks_join)
            self._recorder.add(body, answer, circumstances)
        return web.Response(body=msgspec.json.encode(answer), headers=_JSON_HEADERS)


def _counters_for(phase: Phase) -> dict[str, Counter]:
    """One phase's counters by outcome. They are looked up once, because `labels` is slow."""
    return {outcome: REVIEWS.labels(phase, outcome) for outcome in _OUTCOMES}


@lru_cache(1024)
def _parse_path(path: str) -> Endpoint | None:
    match = _PATH.fullmatch(path)
    return Endpoint._make(match.groups("")) if match else None


async def _wait_for_body(http: web.BaseRequest) -> bytes:
    """Reads a body that is still arriving, within the limits on size and time."""
    # Before it sends a large file, curl asks whether to go on.
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks = []
    size = 0
    async with asyncio.timeout(_READ_SECONDS):
        async for chunk in http.content.iter_any():
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_BYTES:
                raise _TooLarge
    return b"".join(chunks)
