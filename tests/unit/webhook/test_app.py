"""The webhook's HTTP handler, on reviews recorded from a real API server."""

import base64
import copy
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import read_config
from nsgate.webhook.app import Reviewer
from nsgate.webhook.decide import Facts
from nsgate.webhook.replay import Assumptions, replay
from nsgate.webhook.review import MAX_BYTES
from nsgate.webhook.saved import Saved
from support import ROOT, SYSTEM_NS

CONFIG = ROOT / "deploy/config.yaml"
RECORDINGS = {file.stem: json.loads(file.read_text()) for file in sorted((ROOT / "tests/recordings").glob("*.json"))}
CREATE = {key: RECORDINGS["create-without-labels"][key] for key in ("apiVersion", "kind", "request")}
MEMBER = {"nsgate.dev/demo": "true"}
ADD = [{"op": "add", "path": "/metadata/labels", "value": {"scope.nsgate.dev/demo": "true"}}]


def patch_of(answer):
    return json.loads(base64.b64decode(answer["response"]["patch"]))


@pytest.fixture
def webhook(aiohttp_client, aiohttp_raw_server):
    """Starts the handler, for which every namespace has the given labels, and returns a client of it."""

    async def start(namespace_labels=MEMBER):
        async def find_facts(*_):
            return Facts(read_config(str(CONFIG)), SYSTEM_NS, namespace_labels)

        return await aiohttp_client(await aiohttp_raw_server(Reviewer(find_facts).handle))

    return start


@pytest.mark.parametrize("name", RECORDINGS)
async def test_a_recorded_review_gets_its_recorded_answer(webhook, name):
    recording = RECORDINGS[name]
    client = await webhook(recording["nsgate"]["namespaceLabels"])
    reply = await client.post(f"/{recording['nsgate']['phase']}", json=recording)
    assert (await reply.json())["response"] == recording["response"]


async def test_v1beta1_is_answered_in_kind(webhook):
    client = await webhook()
    reply = await client.post("/mutate", json={**CREATE, "apiVersion": "admission.k8s.io/v1beta1"})
    answer = await reply.json()
    assert (answer["apiVersion"], patch_of(answer)) == ("admission.k8s.io/v1beta1", ADD)


@pytest.mark.parametrize("chunked", [None, True])
@pytest.mark.parametrize(("extra", "status"), [(0, 200), (1, 413)])
async def test_bodies_are_taken_up_to_32_mib(webhook, extra, status, chunked):
    body = json.dumps(CREATE).encode().ljust(MAX_BYTES + extra)
    client = await webhook()
    reply = await client.post("/mutate", data=io.BytesIO(body), chunked=chunked)
    assert reply.status == status


async def test_a_client_that_asks_before_it_sends_is_told_to_go_on(webhook):
    client = await webhook()
    reply = await client.post("/mutate", json=CREATE, expect100=True)
    assert patch_of(await reply.json()) == ADD


@pytest.mark.parametrize(
    ("method", "target", "status"),
    [("POST", "/mutate/demo/inside?timeout=5s", 200), ("GET", "/mutate", 405), ("POST", "/mutate/demo", 404)],
)
async def test_only_posts_to_its_routes_are_reviews(webhook, method, target, status):
    client = await webhook()
    reply = await client.request(method, target, json=CREATE)
    assert reply.status == status


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[]", "not an AdmissionReview"),
        (b'{"x":' + b"[" * 100_000, "not JSON"),
        (b'{"kind": "Pod"}', 'it must be "AdmissionReview"'),
        (json.dumps({**CREATE, "apiVersion": "v2"}), 'apiVersion is "v2"'),
        (
            json.dumps({**CREATE, "request": {"operation": "UPDATE"}}),
            "lacks request.uid, request.resource, request.object",
        ),
        (json.dumps({**CREATE, "request": {"object": {"metadata": {"labels": []}}}}), "request.object.metadata.labels"),
    ],
    ids=range(8),
)
async def test_a_malformed_request_gets_400_and_the_reason(webhook, body, reason):
    client = await webhook()
    reply = await client.post("/validate", data=body)
    assert reply.status == 400
    assert reason in await reply.text()


def places(value, at=()):
    """Yields the path of keys to `value` and to everything in its nested mappings."""
    yield at
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from places(inner, (*at, key))


@given(
    st.sampled_from([(name, at) for name, review in RECORDINGS.items() for at in places(review) if 0 < len(at) < 6]),
    st.sampled_from([None, "", "x", 1, 1.5, True, [], {}, [None], {"x": None}, "\ud800"]),
)
def test_a_damaged_review_is_answered_or_refused(place, value):
    name, (*parents, key) = place
    review = inner = copy.deepcopy(RECORDINGS[name])
    for parent in parents:
        inner = inner[parent]
    inner[key] = value
    try:
        assert "allowed" in replay(Saved("here", review), Assumptions(read_config(str(CONFIG)))).answer["response"]
    except Problem as refusal:
        assert str(refusal).startswith("here: ")
